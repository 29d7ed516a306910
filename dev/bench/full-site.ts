// A site that uses every feature which takes memory or adds to a review.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { eventually } from '../sandbox/eventually.ts';
import { temporaryFolder } from '../sandbox/reaper.ts';
import { tlsPair, writeTlsSecret } from '../sandbox/tls-secrets.ts';
import { type Product, sendReview } from './contenders.ts';
import type { Run } from './results.ts';
import { creationReview, DEFAULTS, endpointSlice, ingressService } from './samples.ts';
import { forEachOf, type Site, startSite, workerName } from './site.ts';

/** The targets of the Service whose updates are measured. Its node-selector picks them in a cluster of any size. */
export const LIVE_TARGETS = 20;
const PODS_A_SERVICE = 10;
const SERVICES_A_NAMESPACE = 5;
/** This is more than the burst of reads that admission may ask of Hetzner. */
const NEW_NAMES = 320;
const TENANT = { tier: 'tenant' };
const POLICY = {
  deny: ['unsupported-protocol'],
  rules: [
    {
      namespaceSelector: { matchLabels: TENANT },
      types: ['lb11', 'lb21'],
      locations: ['fsn1', 'nbg1'],
      maxBalancers: 2 * SERVICES_A_NAMESPACE,
      adopt: 'labelled',
      retain: false,
      certificates: ['team-*'],
    },
    {},
  ],
};

const namespaceOf = (at: number) => `team-${Math.floor(at / SERVICES_A_NAMESPACE)}`;
/** The policy limits this namespace. It holds the Service whose updates are measured, and four with a TLS Secret. */
export const LIMITED = namespaceOf(0);

async function addService({ cluster, driver, create, nodeCount }: Site, at: number): Promise<void> {
  const [name, namespace] = [`web-${at}`, namespaceOf(at)];
  const annotations = { ...DEFAULTS, 'hcloud-warden/labels': `team=${namespace}` };
  if (at === 0) {
    annotations['node-selector'] = 'pool=ingress';
  } else if (namespace === LIMITED) {
    await writeTlsSecret(cluster, `${namespace}/${name}`, tlsPair(`${name}.example.com`));
    annotations['hcloud-warden/port.443.protocol'] = 'https';
    annotations['hcloud-warden/tls-secret'] = name;
  }
  await create(ingressService(name, namespace, annotations));
  const nodeNames = Array.from({ length: PODS_A_SERVICE }, (_, pod) => workerName((at + pod) % nodeCount()));
  const slices = `/apis/discovery.k8s.io/v1/namespaces/${namespace}/endpointslices`;
  await driver.accepted('POST', slices, endpointSlice(name, namespace, nodeNames));
}

/**
 * Starts a site with a policy that selects namespaces by label, TLS Secrets, and labels for the balancers. Each Service
 * is graceful, has an EndpointSlice, and has targets that Hetzner reports as healthy.
 */
export function startFullSite(run: Run, size: { nodes: number; services: number }): Promise<Site> {
  const policyFile = join(temporaryFolder('policy'), 'policy.json');
  writeFileSync(policyFile, JSON.stringify(POLICY));
  return startSite(run, {
    ...size,
    nodeLabels: (at) => ({ pool: at < LIVE_TARGETS ? 'ingress' : 'general' }),
    simulator: { beforeFirstVerdict: 'healthy' },
    chartValues: { tlsSecrets: { namespaces: [LIMITED] } },
    serveArgs: [`--policy-file=${policyFile}`, '--balancer-labels=environment=bench'],
    async addServices(site) {
      const namespaces = Math.ceil(site.services / SERVICES_A_NAMESPACE);
      await forEachOf(namespaces, (at) => site.driver.addNamespace(namespaceOf(at * SERVICES_A_NAMESPACE), TENANT));
      await forEachOf(site.services, (at) => addService(site, at));
    },
  });
}

/** Waits until every Service reports that it is healthy, after which Hetzner is read only at a resync. */
export async function untilHealthy({ driver, services }: Site): Promise<void> {
  const isHealthy = ({ status }) =>
    status.conditions?.some((condition) => condition.type === 'LoadBalancerHealthy' && condition.status === 'True');
  const check = async () => {
    const { items } = (await driver.accepted('GET', '/api/v1/services?fieldSelector=spec.type%3DLoadBalancer')).body;
    if (items.filter(isHealthy).length >= services) return true;
    throw new Error(`A Service is not healthy: ${JSON.stringify(items.find((each) => !isHealthy(each))?.status)}`);
  };
  await eventually(check, { timeoutMs: 300_000, intervalMs: 1000 });
}

/** Returns the Service whose updates are measured, as the API server stores it. */
export async function liveService({ driver, hetzner }: Site) {
  const targets = hetzner.balancer('web-0').targets.length;
  if (targets !== LIVE_TARGETS) throw new Error(`The balancer has ${targets} targets, and not ${LIVE_TARGETS}`);
  return driver.service(`${LIMITED}/web-0`);
}

/**
 * Uses up the reads of Hetzner that admission may make for new names. Constant load does that too, but only after 20 s,
 * and until then the rounds would measure the simulator.
 */
export async function useUpReads({ mutateUrl }: Product): Promise<void> {
  await forEachOf(NEW_NAMES, (at) => sendReview(mutateUrl, creationReview(String(at).padStart(12, '0'))), 16);
}
