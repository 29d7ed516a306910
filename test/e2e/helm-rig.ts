import { cpSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { stringify } from 'yaml';
import { reportRolledOut } from '../../dev/sandbox/deployment-status.ts';
import { PROJECT_ROOT } from '../../dev/sandbox/product.ts';
import { startRig } from './balancer-rig.ts';

const CHART = process.env.TRAEFIK_CHART ?? join(PROJECT_ROOT, 'test/fixtures/traefik-chart');
const SETTINGS = { WARDEN_NAME_TEMPLATE: 'k8s-{namespace}-{name}', HCLOUD_LOAD_BALANCERS_LOCATION: 'fsn1' };

/** A rig with two Nodes, in whose shell `traefik/traefik` is a chart. Each Deployment is ready about a second after a change. */
export async function startHelmRig() {
  const k = await startRig();
  const { api, folder } = k.cluster;
  cpSync(CHART, join(folder, 'traefik/traefik'), { recursive: true });
  await k.addPool('worker', [{}, {}]);
  const serve = (args = []) => k.serve('1h', SETTINGS, args);
  await serve();

  let isStopped = false;
  const reporting = (async () => {
    while (!isStopped) {
      const { items } = (await api('GET', '/apis/apps/v1/deployments')).body;
      await sleep(500);
      for (const deployment of items) {
        if (deployment.metadata.namespace !== 'kube-system') await reportRolledOut(api, deployment);
      }
    }
  })();

  return {
    ...k,
    serveWith: serve,
    workers: ['worker-1', 'worker-2'],
    writeValues: (values) =>
      writeFileSync(join(folder, 'values.yaml'), typeof values === 'string' ? values : stringify(values)),
    /** The Service's `Reconciling` or `Stalled`, as "type reason". */
    progressOf: async (key) =>
      (await k.service(key)).status.conditions
        .filter(({ type }) => ['Reconciling', 'Stalled'].includes(type))
        .map(({ type, reason }) => `${type} ${reason}`),
    async stop() {
      isStopped = true;
      await reporting;
      await k.stop();
    },
  };
}

export type HelmRig = Awaited<ReturnType<typeof startHelmRig>>;
