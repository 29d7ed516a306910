import { parseAnnotations } from '../core/annotations/parse.ts';
import { tlsSecretNames } from '../core/annotations/tls-secrets.ts';
import type { Service } from '../core/api/service.ts';
import type { KubeClient } from '../kube/client.ts';
import { TokenBucket } from '../runtime/token-bucket.ts';

interface AccessReview {
  readonly status?: { readonly allowed?: boolean };
}

const ACCESS_REVIEWS = '/apis/authorization.k8s.io/v1/selfsubjectaccessreviews';
const DEADLINE_MS = 1500;
/** Anyone who can reach the webhook can cause a question, so their number is limited. */
const QUESTION_LIMIT = { burst: 300, refillMs: 200 };

/**
 * Asks the API server whether hcloud-warden may watch the Secrets that a Service names. It reads no Secret, so that a
 * review cannot be used to learn which ones exist. No answer is kept, so a Role counts as soon as it has been added.
 */
export class SecretAccess {
  readonly #client: KubeClient;
  readonly #tokenBucket = new TokenBucket(QUESTION_LIMIT);

  constructor(client: KubeClient) {
    this.#client = client;
  }

  /** The result is a promise only when there is a question to ask. Without an answer, the Service is not forbidden. */
  isForbidden(service: Service): Promise<boolean> | false {
    if (!Object.keys(service.metadata.annotations ?? {}).some((key) => key.endsWith('tls-secret'))) return false;
    const [name] = tlsSecretNames(service, parseAnnotations(service));
    if (name === undefined || !this.#tokenBucket.take(performance.now())) return false;
    const resourceAttributes = { verb: 'watch', resource: 'secrets', namespace: service.metadata.namespace, name };
    const review = {
      apiVersion: 'authorization.k8s.io/v1',
      kind: 'SelfSubjectAccessReview',
      spec: { resourceAttributes },
    };
    const answer = this.#client.create<AccessReview>(ACCESS_REVIEWS, review, AbortSignal.timeout(DEADLINE_MS));
    return answer.then(({ status }) => status?.allowed === false).catch(() => false);
  }
}
