import { PRODUCT } from '../core/api/names.ts';
import type { KubeClient } from '../kube/client.ts';
import { splitBundle } from './inspect.ts';

interface Webhook {
  name: string;
  clientConfig: { url?: string; service?: { name: string; namespace: string }; caBundle?: string };
}

interface RawConfiguration {
  metadata: { resourceVersion: string };
  webhooks?: Webhook[];
}

export interface WebhookConfiguration {
  resource: string;
  resourceVersion: string;
  webhooks: readonly Webhook[];
}

export const CONFIGURATION_RESOURCES = ['mutatingwebhookconfigurations', 'validatingwebhookconfigurations'] as const;

export function configurationsPath(resource: string): string {
  return `/apis/admissionregistration.k8s.io/v1/${resource}`;
}

/** Reads hcloud-warden's mutating and validating webhook configurations, and leaves out any that does not exist. */
export async function readConfigurations(client: KubeClient, signal: AbortSignal): Promise<WebhookConfiguration[]> {
  const configurations: WebhookConfiguration[] = [];
  for (const resource of CONFIGURATION_RESOURCES) {
    const raw = await client.get<RawConfiguration>(`${configurationsPath(resource)}/${PRODUCT}`, signal);
    if (raw)
      configurations.push({ resource, resourceVersion: raw.metadata.resourceVersion, webhooks: raw.webhooks ?? [] });
  }
  return configurations;
}

/** Returns the host names against which the API server checks the serving certificate. */
export function hostsOf(configurations: readonly WebhookConfiguration[]): string[] {
  const hosts = webhooksOf(configurations).map(({ clientConfig: { service, url = '' } }) =>
    service ? `${service.name}.${service.namespace}.svc` : new URL(url).hostname.replace(/^\[|\]$|\.$/g, ''),
  );
  return [...new Set(hosts)];
}

/** Returns the CAs in each webhook's caBundle. */
export function bundlesOf(configurations: readonly WebhookConfiguration[]): string[][] {
  return webhooksOf(configurations).map(({ clientConfig }) =>
    splitBundle(Buffer.from(clientConfig.caBundle ?? '', 'base64').toString()),
  );
}

/**
 * Sets every caBundle, and returns whether that needed a write. Throws a 409 if the configuration has changed
 * meanwhile.
 */
export async function publishBundle(
  client: KubeClient,
  configuration: WebhookConfiguration,
  authorities: readonly string[],
  signal: AbortSignal,
): Promise<boolean> {
  const { resource, resourceVersion, webhooks } = configuration;
  const caBundle = Buffer.from(authorities.join('')).toString('base64');
  if (webhooks.every(({ clientConfig }) => clientConfig.caBundle === caBundle)) return false;
  const patch = {
    metadata: { resourceVersion },
    webhooks: webhooks.map(({ name }) => ({ name, clientConfig: { caBundle } })),
  };
  await client.strategicPatch(`${configurationsPath(resource)}/${PRODUCT}`, patch, signal);
  return true;
}

function webhooksOf(configurations: readonly WebhookConfiguration[]): Webhook[] {
  return configurations.flatMap(({ webhooks }) => webhooks);
}
