import { driverFor } from '../driver.ts';
import { nodeFor } from '../objects.ts';
import type { Sandbox } from '../sandbox.ts';
import { kubeconfigOfKubeProxy, startKubeProxy } from './kube-proxy.ts';
import { BRIDGE_ADDRESS, type Machine, type Network } from './network.ts';
import type { NodePrograms } from './programs.ts';
import { relay } from './relay.ts';

/** A simulated server, its Node, and once it has booted a network namespace that runs kube-proxy. */
export interface Node {
  name: string;
  address: string;
  serverId: number;
  machine?: Machine;
  /** Starts the machine, and waits until kube-proxy has written its rules. */
  boot(): Promise<void>;
  /** Reports the Node ready, as its kubelet and the node controller would. */
  becomeReady(): Promise<void>;
  powerOff(): Promise<void>;
  /** Reports the Node not ready, as the node controller does once its kubelet has been silent for long enough. */
  becomeUnreachable(): Promise<unknown>;
}

const readiness = (status: 'True' | 'False') => ({ conditions: [{ type: 'Ready', status }] });

/**
 * Gives a function that registers a Node, which is not ready yet. The API server's certificate must name BRIDGE_ADDRESS.
 * The servers are on the project's private network, if it has one.
 */
export async function nodeFactory(sandbox: Sandbox, network: Network, programs: NodePrograms, kubeletVersion?: string) {
  const { cluster, hetzner } = sandbox;
  const { accepted, patchNode } = driverFor(sandbox);
  const kubeconfig = await kubeconfigOfKubeProxy(sandbox, `https://${await relay(cluster.server, BRIDGE_ADDRESS)}`);

  return async function register(name: string): Promise<Node> {
    const address = network.nextAddress();
    const server = hetzner.addServer({ name, host: address, network: sandbox.network?.name });
    const addresses = [server.private_net[0]?.ip ?? address];
    const object = nodeFor(server, { providerID: `hcloud://${server.id}`, addresses });
    const status = { ...object.status, ...readiness('False'), nodeInfo: { kubeletVersion } };
    await accepted('POST', '/api/v1/nodes', { ...object, status });
    const node: Node = {
      name,
      address,
      serverId: server.id,
      async boot() {
        node.machine = await network.addMachine(address);
        const flags = [`--hostname-override=${name}`, `--kubeconfig=${kubeconfig}`];
        // The machine's one address stands in for its private one too.
        if (sandbox.network) flags.push(`--nodeport-addresses=${address}/32`);
        await startKubeProxy(programs, node.machine, address, flags);
      },
      async becomeReady() {
        await accepted('PATCH', `/api/v1/nodes/${name}/status`, { status: readiness('True') });
        await patchNode(name, { spec: { taints: null } });
      },
      becomeUnreachable: () => accepted('PATCH', `/api/v1/nodes/${name}/status`, { status: readiness('False') }),
      async powerOff() {
        await node.machine?.powerOff();
        node.machine = undefined;
        hetzner.editServer(name, { status: 'off' });
      },
    };
    return node;
  };
}
