import { renderChart } from '../../../dev/sandbox/chart.ts';
import { eventually } from '../../../dev/sandbox/eventually.ts';
import { outputOf } from '../../../dev/sandbox/processes.ts';

export const SERVICE_ACCOUNT = 'system:serviceaccount:kube-system:hcloud-warden';

/** Installs only the chart's ServiceAccount and its rights, and waits until they are in force. */
export async function installChartRbac(cluster) {
  const items = (await renderChart()).filter(({ kind }) => /^ServiceAccount$|Role/.test(kind));
  const input = JSON.stringify({ apiVersion: 'v1', kind: 'List', items });
  outputOf(await cluster.kubectl(['apply', '-f', '-'], { input }));
  for (const path of ['/api/v1/nodes', '/api/v1/namespaces/kube-system/secrets/hcloud-warden-tls']) {
    await eventually(async () => (await cluster.api('GET', path, undefined, { as: SERVICE_ACCOUNT })).status !== 403);
  }
}
