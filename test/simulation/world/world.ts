import { driverFor } from '../../../dev/sandbox/driver.ts';
import { type Options, startHetzner } from '../../../dev/simulator/simulator.ts';
import { createCluster } from './cluster.ts';
import type { Network } from './network.ts';

/** The cluster and two Hetzner projects. Each kind of script adds what it needs. */
// biome-ignore lint/suspicious/noExplicitAny: each subject keeps its own state on it
export type World = Record<string, any>;

interface WorldOptions extends Options {
  /** The result of one health check. */
  probe: Options['inMemory']['probe'];
  runsKubelet(node: string): boolean;
}

export async function createWorld(base: { network: Network; timeline }, options: WorldOptions): Promise<World> {
  const { probe, runsKubelet, ...settings } = options;
  const listen = (handler) => base.network.listen(handler, 0);
  const common = { healthCheckScale: 1, openapi: false as const, inMemory: { listen, probe } };
  const hetzner = await startHetzner({ ...common, ...settings });
  const otherProject = await startHetzner({ ...common, actionMs: 0 });
  for (const project of [hetzner, otherProject]) project.addNetwork({ name: 'k8s' });
  const world: World = { ...base, hetzner, otherProject };
  const cluster = createCluster(world, 'replica', runsKubelet);
  for (const name of ['default', 'kube-system', 'tenant'])
    cluster.store.write('/api/v1/namespaces', { metadata: { name } });
  return Object.assign(world, { cluster, k: driverFor({ cluster, hetzner }) });
}
