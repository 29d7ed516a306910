// A cluster for one directed case, in which the test says which checks pass and which kubelets report.
import { loadBalancerService } from '../../dev/sandbox/objects.ts';
import { run } from './script.ts';
import { sleep } from './world/clock.ts';
import { createCluster } from './world/cluster.ts';
import { createWorld } from './world/world.ts';

async function startSmallWorld(base, { nodes = 3, maxTargets = 25, labels = {}, isRobot = false, status }) {
  const names = new Map();
  const world = await createWorld(base, {
    actionMs: 200,
    typeLimits: { lb11: { max_targets: maxTargets } },
    runsKubelet: (name) => world.kubeletReports(name),
    probe: async (_, listener, target) => ({
      status: world.passes(listener, { ...target, name: names.get(target.serverId) }) ? 'healthy' : 'unhealthy',
    }),
  });
  const { cluster, hetzner, k } = world;

  async function addNode(name: string) {
    if (isRobot) {
      const { server_number, server_ip: address } = hetzner.addRobotServer({ name });
      await k.addNode(
        { name },
        { providerID: `hrobot://${server_number}`, addresses: [{ type: 'ExternalIP', address }] },
      );
    } else {
      const server = hetzner.addServer({ name, network: 'k8s', labels: { pool: 'k8s' } });
      names.set(server.id, name);
      await k.addNode(server, { providerID: `hcloud://${server.id}`, labels });
    }
    cluster.heartbeat(name);
    if (status) await k.accepted('PATCH', `/api/v1/nodes/${name}/status`, { status });
  }

  Object.assign(world, {
    passes: () => true,
    kubeletReports: () => true,
    addNode,
    /** Adds a Service, with pods on n2 and n3, and waits until it has settled. */
    async expose(name: string, annotations = {}, options = {}) {
      const service = loadBalancerService(name, { name, location: 'fsn1', ...annotations }, options);
      await k.accepted('POST', `/api/v1/namespaces/${options.namespace ?? 'default'}/services`, service);
      await k.accepted('POST', '/apis/discovery.k8s.io/v1/namespaces/default/endpointslices', {
        metadata: { name, labels: { 'kubernetes.io/service-name': name } },
        endpoints: ['n2', 'n3'].map((nodeName) => ({ nodeName, addresses: ['10.244.0.1'] })),
      });
      await sleep(300);
    },
    /** The Nodes to which the balancer sends the port's traffic. */
    serving: (name = 'web', port = 80) =>
      hetzner.peek(name, port).targets.flatMap(({ isInUse, serverId }) => (isInUse ? names.get(serverId) : [])),
    async restart(downSeconds = 0) {
      await cluster.stopAll({ crashes: downSeconds > 0 });
      await sleep(downSeconds);
      cluster.startReplica();
      await cluster.hasLeader();
    },
    /** Starts a copy of the cluster on a server of its own, which it would make a target. */
    async startCopy(name = 'copy') {
      const copy = Object.assign(
        createCluster(world, name, (node) => node === name),
        { hasRobot: isRobot },
      );
      copy.store.restoreFrom(cluster.store);
      const spec = { providerID: `hcloud://${hetzner.addServer({ name, network: 'k8s' }).id}` };
      await copy.api('POST', '/api/v1/nodes', { metadata: { name }, spec, status: {} });
      await sleep(15);
      copy.startReplica();
      await copy.hasLeader();
      return copy;
    },
  });
  cluster.registerWebhooks();
  cluster.hasRobot = isRobot;
  for (let count = 1; count <= nodes; count++) await addNode(`n${count}`);
  cluster.startReplica();
  await cluster.hasLeader();
  return world;
}

/** Gives a test that runs `body` on virtual time. */
export const inSmallWorld =
  (body: (world, ...rest) => Promise<void>, options = {}) =>
  async (...rest) => {
    const play = async (_, base) => void (await body(await startSmallWorld(base, options), ...rest));
    const { error } = await run({ play }, { seed: 1 });
    if (error) throw error;
  };

export async function secondsUntil(holds: () => unknown) {
  const start = performance.now();
  while (!holds() && performance.now() - start < 3_600_000) await sleep(0.1);
  return (performance.now() - start) / 1000;
}
