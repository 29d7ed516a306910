import { PRODUCT, TLS_SECRET } from '../../core/api/names.ts';
import { ConfigReader } from '../../state/container-variables.ts';
import type { ClusterRead } from '../../state/read-once.ts';
import {
  bundlesOf,
  CONFIGURATION_RESOURCES,
  hostsOf,
  readConfigurations,
  type WebhookConfiguration,
} from '../../tls/configurations.ts';
import { covers, expiryOf, isIssuedBy, splitBundle } from '../../tls/inspect.ts';
import { notRunning } from './controller.ts';
import { type DoctorFinding, kubectl, problem } from './findings.ts';

export interface WebhookReport {
  readonly registered: boolean;
  readonly certificateExpires?: string | undefined;
}

/** Checks that the webhooks are registered, have a replica behind them, and serve a certificate that is trusted. */
export async function examineWebhooks(
  clusterRead: ClusterRead,
): Promise<{ webhooks?: WebhookReport; problems: DoctorFinding[]; addsSleep?: boolean }> {
  const { client, readErrors, install, snapshot } = clusterRead;
  const read = readConfigurations(client, new AbortController().signal);
  const configurations = await readErrors.tryRead('extras', 'the webhook configurations', read);
  if (!configurations) return { problems: [] };
  const problems = checkRegistration(configurations, clusterRead);
  if (configurations.length === 0) return { webhooks: { registered: false }, problems };

  const reader = new ConfigReader(client, snapshot.policy.namespace);
  const stored = await reader.variable('Secret', { name: TLS_SECRET, key: 'tls.crt' });
  if (stored.unreadable) readErrors.add('extras', "the webhooks' certificate", stored.unreadable);
  const chain = splitBundle(stored.value ?? '');
  const fault = certificateFault(configurations, chain, Date.now());
  if (fault && typeof install !== 'string') {
    const message = `${fault}, so the API server cannot call the webhooks.`;
    const remedy =
      'A running replica renews the certificate within seconds, unless cert-manager does that here. If this lasts, the log has the error:';
    const commands = [kubectl('logs', 'deployment', install)];
    problems.push(problem('webhook-certificate', undefined, { message, remedy, commands }));
  }
  const certificateExpires = chain[0] && new Date(expiryOf(chain[0])).toISOString();
  const addsSleep = configurations.some(({ webhooks }) => webhooks.some(({ name }) => name === `pods.${PRODUCT}.io`));
  return { webhooks: { registered: true, certificateExpires }, problems, addsSleep };
}

function checkRegistration(configurations: readonly WebhookConfiguration[], { install }: ClusterRead): DoctorFinding[] {
  if (install === 'unknown') return [];
  const present = configurations.map(({ resource }) => resource);
  const callsPods = configurations.some(({ webhooks }) => webhooks.some(({ clientConfig }) => clientConfig.service));
  const effect = 'Unless their failurePolicy is Ignore, no LoadBalancer Service can be created or changed.';
  if (install === 'absent') {
    if (!callsPods) return [];
    const message = `The webhooks are registered, and hcloud-warden is not installed. ${effect}`;
    const commands = present.map((resource) => `kubectl delete ${resource} ${PRODUCT}`);
    return [problem('webhook-down', undefined, { message, remedy: 'Install it again, or remove them:', commands })];
  }
  const problems = CONFIGURATION_RESOURCES.filter((resource) => !present.includes(resource)).map((resource) =>
    problem('webhook-missing', undefined, {
      message: `There is no ${resource.slice(0, -1)} named ${PRODUCT}, so that part of admission is off.`,
      remedy: 'Apply the chart or the manifest again.',
    }),
  );
  if (!callsPods || install.status?.availableReplicas) return problems;
  const message = `The webhooks are registered, and no replica is available. ${effect}`;
  return [...problems, problem('webhook-down', undefined, { message, ...notRunning(install)[1] })];
}

/**
 * Says why the API server cannot trust the webhooks' certificate, or returns undefined if no reason is found. `chain` is
 * empty when the certificate is not in hcloud-warden's Secret, or cannot be read.
 */
export function certificateFault(
  configurations: readonly WebhookConfiguration[],
  chain: readonly string[],
  now: number,
): string | undefined {
  const bundles = bundlesOf(configurations);
  if (bundles.some((bundle) => bundle.length === 0)) return 'A webhook has no caBundle';
  const [leaf] = chain;
  if (leaf === undefined) return undefined;
  if (expiryOf(leaf) <= now) return `The certificate expired at ${new Date(expiryOf(leaf)).toISOString()}`;
  const uncovered = hostsOf(configurations).find((host) => !covers(leaf, [host]));
  if (uncovered) return `The certificate is not valid for ${uncovered}`;
  const isAnchor = (ca: string): boolean => chain.some((cert) => cert === ca || isIssuedBy(cert, ca));
  return bundles.every((bundle) => bundle.some(isAnchor)) ? undefined : "A caBundle lacks the certificate's issuer";
}
