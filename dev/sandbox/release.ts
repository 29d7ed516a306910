import type { Cluster } from './cluster.ts';
import { outputOf } from './processes.ts';
import { CHART } from './product.ts';
import { WARDEN_NAME, WARDEN_NAMESPACE } from './warden.ts';

export interface ChartValues {
  webhook?: object;
  [name: string]: unknown;
}

/** `helm upgrade --install`, with the webhooks pointed at `url`. Gives what helm printed. */
export async function installChart(cluster: Cluster, url: string, values: ChartValues = {}): Promise<string> {
  const args = ['upgrade', '--install', WARDEN_NAME, CHART, '--namespace', WARDEN_NAMESPACE, '--values', '-'];
  const input = JSON.stringify({ ...values, webhook: { url, ...values.webhook } });
  return outputOf(await cluster.helm(args, { input }));
}

export async function uninstallChart(cluster: Cluster): Promise<void> {
  outputOf(await cluster.helm(['uninstall', WARDEN_NAME, '--namespace', WARDEN_NAMESPACE]));
}
