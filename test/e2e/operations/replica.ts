import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'vitest';
import type { Cluster } from '../../../dev/sandbox/cluster.ts';
import { eventually, eventuallyPasses } from '../../../dev/sandbox/eventually.ts';
import { loadBalancerService } from '../../../dev/sandbox/objects.ts';
import type { Warden } from '../../../dev/sandbox/sandbox.ts';

export const LEASE = '/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/hcloud-warden';
export const TLS_SECRET = '/api/v1/namespaces/kube-system/secrets/hcloud-warden-tls';
export const CONFIGURATIONS = ['mutating', 'validating'].map(
  (kind) => `/apis/admissionregistration.k8s.io/v1/${kind}webhookconfigurations/hcloud-warden`,
);

const APPLY_PAUSE_MS = 75;

/** The value of one series, named without the product's prefix. */
export async function metric(warden: Warden, series: string) {
  const line = (await warden.metrics()).split('\n').find((one) => one.startsWith(`hcloud_warden_${series} `));
  return line === undefined ? undefined : Number(line.split(' ').at(-1));
}

export function logLines(warden: Pick<Warden, 'logs'>) {
  const lines = warden.logs().match(/.*\n/g) ?? [];
  expect(lines.filter((line) => !line.startsWith('{'))).toEqual([]);
  return lines.map((line) => JSON.parse(line));
}

export async function probe({ metricsPort }: Pick<Warden, 'metricsPort'>, path: '/healthz' | '/readyz') {
  const response = await fetch(`http://127.0.0.1:${metricsPort}${path}`);
  return `${response.status} ${(await response.text()).trim()}`;
}

/** The distinct caBundles of all the chart's webhooks, as PEM. */
export async function caBundles(cluster: Cluster) {
  const replies = await Promise.all(CONFIGURATIONS.map((path) => cluster.api('GET', path)));
  const webhooks = replies.flatMap(({ body }) => body.webhooks);
  return [...new Set(webhooks.map(({ clientConfig }) => atob(clientConfig.caBundle ?? '')))];
}

/** Waits until the API server reaches the webhooks, and they deny a Service with the `id` annotation. */
export function expectDenials(cluster: Cluster) {
  const wrong = loadBalancerService('wrong', { id: '4711', location: 'fsn1' });
  return eventuallyPasses(async () => {
    const { body } = await cluster.api('POST', '/api/v1/namespaces/default/services?dryRun=All', wrong);
    expect(body.message).toMatch(/denied the request.*load-balancer\.hetzner\.cloud\/id.*read-only/s);
  });
}

/** Does `work` while server-side applies change a Service about ten times a second, and expects every apply to succeed. */
export async function underContinuousApply(cluster: Cluster, name: string, work: () => Promise<unknown>) {
  const path = `/api/v1/namespaces/default/services/${name}?fieldManager=test&force=true`;
  const failures: string[] = [];
  let applied = 0;
  let working = true;
  const applying = (async () => {
    // The change is one that both webhooks review, and that costs no write to Hetzner.
    for (; working; applied++) {
      const service = loadBalancerService(name, { name, location: 'fsn1', 'example.com/revision': `${applied}` });
      const { status, body } = await cluster
        .api('PATCH', path, service, { contentType: 'application/apply-patch+yaml' })
        .catch((error) => ({ status: 500, body: error }));
      if (status >= 300) failures.push(body.message);
      await sleep(APPLY_PAUSE_MS);
    }
  })();
  try {
    await eventually(() => applied > 0);
    await work();
    const appliedBefore = applied;
    await eventually(() => applied > appliedBefore + 1);
  } finally {
    working = false;
    await applying;
  }
  expect(failures).toEqual([]);
}
