import type { Logger } from 'pino';
import { type Finding, isError } from '../core/api/findings.ts';
import { errorMessage, shorten } from '../core/text.ts';
import { type AdmissionRequest, HttpError, type ObjectKind, parseReview, requestFor } from './admission-review.ts';
import type { HeapBudget } from './body-limits.ts';
import { type AdmissionResponse, ALLOWED, encodeFailure, encodeResponse } from './response.ts';

/** The length of the longest valid `namespace/name`. */
const MAX_LOGGED_LENGTH = 317;

/**
 * Decides one request. A handler returns a promise only when it must wait for Hetzner. An immediate answer stays in its
 * `Batch`, and the two together save about 40% of the CPU time of a review in `npm run bench`.
 */
export type Handler<T> = (request: AdmissionRequest<T>) => AdmissionResponse | Promise<AdmissionResponse>;

/**
 * The `verdict` label of the review metric. A `refused` request got an HTTP error, and `error` means the handler threw.
 */
export type ReviewOutcome = 'allowed' | 'denied' | 'refused' | 'error';

export interface AdmissionReply {
  readonly status: number;
  readonly body: string;
  readonly verdict: ReviewOutcome;
  readonly findings?: readonly Finding[];
}

interface AdmissionHandlerOptions<T> {
  readonly kind: ObjectKind;
  readonly handler: Handler<T>;
  /** Whether the request is allowed when the handler throws. */
  readonly failsOpen: boolean;
  readonly budget: HeapBudget;
  readonly log: Logger;
}

/** Serves one webhook: parses the body, runs the handler, and encodes its response or its failure. */
export class AdmissionHandler<T> {
  readonly #options: AdmissionHandlerOptions<T>;

  constructor(options: AdmissionHandlerOptions<T>) {
    this.#options = options;
  }

  answer(body: Buffer): AdmissionReply | Promise<AdmissionReply> {
    try {
      this.#options.budget.check(body);
      const review = parseReview(body);
      const request = requestFor<T>(review, this.#options.kind);
      return request ? this.#runHandler(request, body) : this.#allowUnchanged(review.uid, 'allowed');
    } catch (error) {
      if (error instanceof HttpError) return errorReply(error);
      throw error;
    }
  }

  #runHandler(request: AdmissionRequest<T>, body: Buffer): AdmissionReply | Promise<AdmissionReply> {
    try {
      const response = this.#options.handler(request);
      if (!(response instanceof Promise)) return this.#reply(request, response);
      return this.#options.budget
        .holdUntil(body, response)
        .then((settled) => this.#reply(request, settled))
        .catch((error: unknown) => this.#replyToFailure(request, error));
    } catch (error) {
      return this.#replyToFailure(request, error);
    }
  }

  #reply(request: AdmissionRequest<T>, response: AdmissionResponse): AdmissionReply {
    const { findings } = response;
    const body = encodeResponse({ uid: request.uid, kind: this.#options.kind.name, name: request.name }, response);
    if (!response.allowed) {
      const codes = [...new Set(findings?.filter(isError).map((finding) => finding.code))];
      this.#options.log.info({ ...this.#logFields(request), codes }, `Denied a ${this.#options.kind.name}`);
    }
    return { status: 200, body, verdict: response.allowed ? 'allowed' : 'denied', findings };
  }

  #replyToFailure(request: AdmissionRequest<T>, error: unknown): AdmissionReply {
    const { kind, log, failsOpen } = this.#options;
    const trace = shorten((error instanceof Error && error.stack) || errorMessage(error), 2000);
    log.error({ ...this.#logFields(request), error: trace }, `Could not review a ${kind.name}`);
    if (failsOpen) return this.#allowUnchanged(request.uid, 'error');
    // This is an HTTP error and not a denial, so that the webhook's failurePolicy decides what happens.
    const message = `hcloud-warden could not review this ${kind.name}. Its log has the cause, under uid ${request.uid}.`;
    return { status: 500, body: encodeFailure(500, message), verdict: 'error' };
  }

  #allowUnchanged(uid: string, verdict: ReviewOutcome): AdmissionReply {
    return { status: 200, body: encodeResponse({ uid, kind: this.#options.kind.name, name: '' }, ALLOWED), verdict };
  }

  #logFields({ uid, operation, namespace, name, dryRun, userInfo }: AdmissionRequest<T>): object {
    return {
      uid,
      operation,
      dryRun,
      [this.#options.kind.name.toLowerCase()]: shorten(namespace ? `${namespace}/${name}` : name, MAX_LOGGED_LENGTH),
      user: shorten(userInfo.username ?? '', MAX_LOGGED_LENGTH),
    };
  }
}

export function errorReply(httpError: HttpError): AdmissionReply {
  return { status: httpError.status, body: encodeFailure(httpError.status, httpError.message), verdict: 'refused' };
}
