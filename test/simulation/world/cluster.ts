// One cluster: its API server, its kubelets, and the replicas of hcloud-warden at production timings.
import { Agent } from 'node:http';
import pino from 'pino';
import { Controller } from '../../../src/controller/controller.ts';
import { CloudClient } from '../../../src/hetzner/client.ts';
import { RobotClient } from '../../../src/hetzner/robot.ts';
import { KubeClient } from '../../../src/kube/client.ts';
import { CredentialSource } from '../../../src/kube/credentials.ts';
import { runElection } from '../../../src/kube/leader-election.ts';
import { KubeTransport } from '../../../src/kube/transport.ts';
import { TIMINGS } from '../../../src/runtime/timings.ts';
import { CloudCache } from '../../../src/state/cloud-cache.ts';
import { ClusterCache } from '../../../src/state/cluster-cache.ts';
import { serviceHandlers } from '../../../src/webhook/services.ts';
import { ApiServer } from './api-server.ts';
import { every, now, sleep } from './clock.ts';

const POLICY = {
  enforcement: 'deny',
  writeProviderIds: true,
  manage: 'auto',
  clusterName: 'model',
  namespace: 'kube-system',
  network: 'k8s',
  graceful: true,
  defaults: {},
};
export const RESYNC_SECONDS = 60;
/** The Node controller marks a Node as not ready after this time without a heartbeat. */
export const NODE_GRACE_SECONDS = 50;
const HEARTBEAT_SECONDS = 10;
const NODE_LEASES = '/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases';

export type Cluster = ReturnType<typeof createCluster>;

/** `runsKubelet` says whether the Node of this name has a kubelet that reaches this cluster. */
export function createCluster(world, name: string, runsKubelet: (node: string) => boolean) {
  const { network, hetzner, timeline } = world;
  const server = new ApiServer();
  const { store } = server;
  const heardAt = new Map<string, number>();
  let started = 0;

  function heartbeat(node) {
    const { name, uid } = node.metadata;
    const isAlive = runsKubelet(name);
    if (isAlive || !heardAt.has(uid)) heardAt.set(uid, now());
    if (isAlive) {
      const metadata = {
        name,
        namespace: 'kube-node-lease',
        ...store.get('leases', 'kube-node-lease', name)?.metadata,
      };
      const spec = { holderIdentity: name, leaseDurationSeconds: 40, renewTime: new Date().toISOString() };
      store.write(`${NODE_LEASES}/${name}`, { metadata, spec });
    }
    const current = node.status.conditions?.[0].status;
    const status = isAlive ? 'True' : now() - heardAt.get(uid) >= NODE_GRACE_SECONDS ? 'Unknown' : current;
    if (status === current) return;
    const conditions = [{ type: 'Ready', status, lastTransitionTime: new Date().toISOString().replace(/\.\d+/, '') }];
    void server.api('PATCH', `/api/v1/nodes/${name}/status`, { status: { conditions } });
  }
  every(HEARTBEAT_SECONDS, () => store.list('nodes').forEach(heartbeat));

  /** The clients of one process. Nothing more of it arrives once `isDead` is set. */
  function connect(log = pino({ level: 'silent' }), token = () => cluster.token) {
    const process = { isDead: false, writes: 0 };
    const listen = (handler, latencyMs: number) =>
      network.listen((incoming, response) => process.isDead || handler(incoming, response), latencyMs);
    const credentials = new CredentialSource(async () => ({ agent: new Agent(), headers: {} }));
    const client = new KubeClient(new KubeTransport(listen(server.handle, 1), credentials));
    const toHetzner = (incoming, response) => {
      if (incoming.method !== 'GET') cluster.writes.push(`${incoming.method} ${incoming.url}`);
      const isOthers = incoming.headers.authorization === `Bearer ${world.otherProject.token}`;
      return network.handlerAt((isOthers ? world.otherProject : hetzner).endpoint)(incoming, response);
    };
    const cloud = new CloudClient({ endpoint: `${listen(toHetzner, 20)}/v1`, token, version: 'test', log });
    return Object.assign(process, { client, cloud });
  }

  function startReplica() {
    const identity = `${name}-${++started}`;
    const write = (line: string) => {
      const { level, time, msg, ...fields } = JSON.parse(line);
      if (process.isDead) return;
      cluster.lines.push({ msg, ...fields });
      timeline.note(`  ${identity} ${Object.values(fields).join(' ')}: ${msg}`);
    };
    const log = pino({ base: undefined }, { write });
    const process = connect(log);
    const { client, cloud } = process;
    const policy = { ...cluster.policy };
    const stopping = new AbortController();
    const { signal } = stopping;
    const { robotEndpoint: endpoint, robotUser: user, robotPassword: password } = hetzner;
    const robot = cluster.hasRobot ? new RobotClient({ endpoint, user, password, version: 'test', log }) : undefined;
    const cloudCache = new CloudCache({ cloud, robot, network: 'k8s', log, signal });
    const clusterCache = new ClusterCache({ client, policy, log });
    const caches = { client, cloud, cloudCache, clusterCache, policy, log };

    async function lead(leadership) {
      const timings = TIMINGS.controller;
      const options = { ...caches, leadership, resyncMs: RESYNC_SECONDS * 1000, timings, onReconcile() {} };
      replica.controller = new Controller(options);
      await replica.controller.run().finally(() => (replica.controller = undefined));
    }
    const campaign = () =>
      runElection({ client, namespace: policy.namespace, name: 'hcloud-warden', identity, log, signal, lead });
    const running = Promise.all([clusterCache.run(signal), clusterCache.whenSynced(signal).then(campaign, () => {})]);

    const replica = {
      clusterCache,
      controller: undefined as Controller | undefined,
      handlers: serviceHandlers({ policy, clusterCache, cloudCache }),
      /** After a crash the Lease has to lapse. Otherwise the replica gives it up. */
      async stop({ crashes = false } = {}) {
        cluster.replicas.delete(replica);
        timeline.note(`  ${identity} ${crashes ? 'crashes' : 'stops'}`);
        process.isDead = crashes;
        stopping.abort();
        if (!crashes) await running;
        process.isDead = true;
      },
    };
    cluster.replicas.add(replica);
    return replica;
  }

  const cluster = {
    server,
    store,
    api: server.api,
    connect,
    startReplica,
    replicas: new Set<ReturnType<typeof startReplica>>(),
    /** A replica reads these when it starts, and the token at each request. */
    policy: { ...POLICY } as typeof POLICY & Record<string, unknown>,
    hasRobot: false,
    token: hetzner.token as string | undefined,
    /** The log of all replicas so far, and the writes that they sent to Hetzner. */
    lines: [],
    writes: [] as string[],

    get leader() {
      return [...cluster.replicas].find(({ controller }) => controller);
    },
    async hasLeader() {
      while (!cluster.leader) await sleep(0.25);
    },
    stopAll: (options?) => Promise.all([...cluster.replicas].map((replica) => replica.stop(options))),
    registerWebhooks() {
      server.webhooks = () => [...cluster.replicas].findLast(({ clusterCache }) => clusterCache.synced)?.handlers;
    },
    /** A kubelet reports at once when it registers its Node. */
    heartbeat: (node: string) => heartbeat(store.get('nodes', undefined, node)),
  };
  return cluster;
}
