// What a cluster has before its first Node: a network, a whole control plane, and a simulated Hetzner project.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { driverFor } from '../sandbox/driver.ts';
import { kubeconfigOfKubeProxy, startKubeProxy } from '../sandbox/nodes/kube-proxy.ts';
import { type Network, startNetwork } from '../sandbox/nodes/network.ts';
import { relay } from '../sandbox/nodes/relay.ts';
import { outputOf } from '../sandbox/processes.ts';
import { type Sandbox, startSandbox } from '../sandbox/sandbox.ts';
import { startControllerManager, startScheduler } from '../sandbox/scheduling.ts';
import { Timeline } from '../traffic/timeline.ts';
import {
  API_SERVICE_ADDRESS,
  HOST_ADDRESS,
  NETWORK_PREFIX,
  PROXY_ADDRESS,
  routesToPods,
  SERVICE_RANGE,
} from './addresses.ts';
import type { Parts } from './parts.ts';

export type Site = Awaited<ReturnType<typeof startSite>>;

/** The wait for anything that involves a guest, where a pod can take a minute to start. */
export const SLOWLY = { timeoutMs: 300_000, intervalMs: 500 };
const ACTION_MS = 1000;

async function startControllers({ cluster }: Sandbox) {
  const ca = join(cluster.folder, 'root-ca.crt');
  writeFileSync(ca, cluster.ca);
  const flags = [`--root-ca-file=${ca}`, `--flex-volume-plugin-dir=${join(cluster.folder, 'volume-plugins')}`];
  const manager = await startControllerManager(cluster, ['*'], flags);
  const scheduler = await startScheduler(cluster);
  const account = '/api/v1/namespaces/default/serviceaccounts/default';
  await manager.until('the controller manager', async () => (await cluster.api('GET', account)).status === 200);
  return [manager, scheduler];
}

/**
 * The API server calls the webhooks by their ClusterIP. A kube-proxy beside it would also catch the addresses of the
 * simulated balancers, so that one runs in a namespace of its own, to which the Service range is routed.
 */
async function routeServices(network: Network, { programs }: Parts, kubeconfig: string): Promise<void> {
  const machine = await network.addMachine(PROXY_ADDRESS);
  await machine.ip(['route delete default', `route add ${SERVICE_RANGE} dev eth0`, ...routesToPods()]);
  await network.ip([`route add ${SERVICE_RANGE} via ${PROXY_ADDRESS}`, ...routesToPods()]);
  await startKubeProxy(programs, machine, PROXY_ADDRESS, [
    `--kubeconfig=${kubeconfig}`,
    '--hostname-override=control-plane',
    `--nodeport-addresses=${PROXY_ADDRESS}/32`,
    // Otherwise a pod would answer the API server directly, from an address that it did not call.
    '--masquerade-all',
  ]);
}

/** Starts the site in this process's network namespace, which must be new. */
export async function startSite(parts: Parts) {
  const network = await startNetwork(parts.programs, NETWORK_PREFIX);
  const sandbox = await startSandbox({
    addressForPods: HOST_ADDRESS,
    extraSans: [HOST_ADDRESS, API_SERVICE_ADDRESS],
    args: [`--service-cluster-ip-range=${SERVICE_RANGE}`, '--kubelet-preferred-address-types=InternalIP'],
    hetzner: { healthCheckScale: 1, actionMs: ACTION_MS },
  });
  const { cluster, hetzner } = sandbox;
  // The API server advertises its own port, so its relay takes the same one.
  const apiServer = `https://${await relay(cluster.server, HOST_ADDRESS, cluster.apiServer.port)}`;
  const proxyKubeconfig = await kubeconfigOfKubeProxy(sandbox, apiServer);
  const controllers = await startControllers(sandbox);
  await routeServices(network, parts, proxyKubeconfig);

  return {
    parts,
    network,
    sandbox,
    cluster,
    hetzner,
    driver: driverFor(sandbox),
    timeline: new Timeline(hetzner),
    /** What a guest needs to reach the API server and the simulator. */
    forGuests: {
      apiServer,
      proxyKubeconfig,
      endpoint: `http://${await relay(hetzner.endpoint, HOST_ADDRESS)}/v1`,
      robotEndpoint: `http://${await relay(hetzner.robotEndpoint, HOST_ADDRESS)}`,
    },
    /** `kubectl` and `helm` give the output of a command that must succeed. */
    kubectl: async (...args: string[]) => outputOf(await cluster.kubectl(args, { timeoutMs: SLOWLY.timeoutMs })),
    helm: async (args: string[], values?: object) =>
      outputOf(await cluster.helm(values ? [...args, '--values', '-'] : args, { input: JSON.stringify(values) })),
    async stop() {
      await Promise.all(controllers.map((daemon) => daemon.kill()));
      await sandbox.stop();
    },
  };
}
