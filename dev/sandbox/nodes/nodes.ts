import { once } from 'node:events';
import { type AddressInfo, connect, createServer } from 'node:net';
import { driverFor } from '../driver.ts';
import { nodeFor } from '../objects.ts';
import type { Sandbox } from '../sandbox.ts';
import { BRIDGE_ADDRESS, type Machine, type Network } from './network.ts';
import type { NodePrograms } from './programs.ts';

const NAMESPACE = 'kube-system';
const ACCOUNT = 'kube-proxy';
const HEALTH_PORT = 10_256;
const KUBE_PROXY_FLAGS = [
  '--proxy-mode=nftables',
  // Left to its defaults, kube-proxy changes these settings for the whole machine.
  '--conntrack-max-per-core=0',
  '--conntrack-tcp-timeout-established=0',
  '--conntrack-tcp-timeout-close-wait=0',
  '--oom-score-adj=0',
];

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

/** The API server listens on loopback only, so the machines reach it through this relay. Gives its URL. */
async function relayToApiServer({ apiServer }: Sandbox['cluster']): Promise<string> {
  const relay = createServer({ noDelay: true }, (client) => {
    const upstream = connect({ host: apiServer.address, port: apiServer.port, noDelay: true });
    client.on('error', () => upstream.destroy());
    upstream.on('error', () => client.destroy());
    client.pipe(upstream).pipe(client);
  });
  await once(relay.listen(0, BRIDGE_ADDRESS).unref(), 'listening');
  return `https://${BRIDGE_ADDRESS}:${(relay.address() as AddressInfo).port}`;
}

async function isProxying(address: string): Promise<boolean> {
  const reply = await fetch(`http://${address}:${HEALTH_PORT}/livez`, { signal: AbortSignal.timeout(5000) });
  // Until its first rules are written, the time of the last update is the year 1.
  return reply.ok && Date.parse((await reply.json()).lastUpdated) > 0;
}

const readiness = (status: 'True' | 'False') => ({ conditions: [{ type: 'Ready', status }] });

/**
 * Gives a function that registers a Node, which is not ready yet. The API server's certificate must name BRIDGE_ADDRESS.
 * The servers are on the project's private network, if it has one.
 */
export async function nodeFactory(sandbox: Sandbox, network: Network, programs: NodePrograms, kubeletVersion?: string) {
  const { cluster, hetzner } = sandbox;
  const { accepted, patchNode } = driverFor(sandbox);
  const metadata = { name: ACCOUNT };
  await accepted('POST', `/api/v1/namespaces/${NAMESPACE}/serviceaccounts`, { metadata });
  await accepted('POST', '/apis/rbac.authorization.k8s.io/v1/clusterrolebindings', {
    metadata,
    roleRef: { apiGroup: 'rbac.authorization.k8s.io', kind: 'ClusterRole', name: 'system:node-proxier' },
    subjects: [{ kind: 'ServiceAccount', name: ACCOUNT, namespace: NAMESPACE }],
  });
  const kubeconfig = await cluster.kubeconfigFor(NAMESPACE, ACCOUNT, { server: await relayToApiServer(cluster) });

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
        const flags = [...KUBE_PROXY_FLAGS, `--hostname-override=${name}`, `--kubeconfig=${kubeconfig}`];
        // The machine's one address stands in for its private one too.
        if (sandbox.network) flags.push(`--nodeport-addresses=${address}/32`);
        await node.machine.start(programs.kubeProxy, flags).until(`kube-proxy on ${name}`, () => isProxying(address));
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
