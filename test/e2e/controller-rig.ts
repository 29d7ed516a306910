import pino from 'pino';
import { releaseResources } from '../../../src/commands/release/release.ts';
import { Controller } from '../../../src/controller/controller.ts';
import { CloudClient } from '../../../src/hetzner/client.ts';
import { RobotClient } from '../../../src/hetzner/robot.ts';
import { connect } from '../../../src/kube/connect.ts';
import { TIMINGS } from '../../../src/runtime/timings.ts';
import { CloudCache } from '../../../src/state/cloud-cache.ts';
import { ClusterCache } from '../../../src/state/cluster-cache.ts';

const POLICY = {
  enforcement: 'deny',
  writeProviderIds: true,
  manage: 'auto',
  clusterName: 'model',
  namespace: 'kube-system',
  nameTemplate: undefined,
  network: 'k8s',
  defaults: {},
};

/** No resync comes by itself. */
const RESYNC_MS = 3_600_000;
const SOON = { firstMs: 10, longestMs: 200 };
/** How long a write that Hetzner has not answered is waited for. */
export const UNANSWERED_MS = 400;

const CONTROLLER_TIMINGS = {
  ...TIMINGS.controller,
  failure: SOON,
  rejection: { ...SOON, firstMs: 50 },
  disruptiveRejection: { ...SOON, firstMs: 50 },
  unansweredMs: UNANSWERED_MS,
  unansweredPollMs: UNANSWERED_MS / 2,
  // A question to a second writer stands for one and a half resync periods plus this, which leaves 50 ms.
  writerAnswerMs: 50 - 1.5 * RESYNC_MS,
  // The simulator runs no checks here, so the wait for a verdict after a change can only run out.
  health: { ...TIMINGS.controller.health, secondMs: 1 },
  edits: { ...TIMINGS.controller.edits, refillMs: 1, longestWaitMs: 50 },
  endpoints: { lingerMs: 0, burst: 1000, removalBurst: 1000, refillMs: 1 },
};

const cloudClient = (endpoint: string, token: () => string | undefined, log: pino.Logger) =>
  new CloudClient({ endpoint, token, version: 'test', log, timings: { retry: SOON, rateLimitPause: SOON } });

interface ReplicaOptions {
  /** By default the administrator's. */
  kubeconfig?: string;
  endpoint?: string;
  token?: () => string | undefined;
  /** What differs from the default policy. */
  policy?: object;
  log?: pino.Logger;
  hasRobot?: boolean;
}

/**
 * The caches of one replica, in this process, on which `lead` runs the real controller. There is no webhook and no
 * leader election, and most waits are left out, so that a start or a change costs little.
 */
export async function startReplica({ cluster, hetzner }, options: ReplicaOptions = {}) {
  const { kubeconfig = cluster.kubeconfig, endpoint = hetzner.endpoint, token = () => hetzner.token } = options;
  const { log = pino({ level: 'silent' }) } = options;
  const policy = { ...POLICY, ...options.policy };
  const stopping = new AbortController();
  const { signal } = stopping;
  const { client } = await connect({ kubeconfig, env: {} });
  const cloud = cloudClient(endpoint, token, log);
  const { robotEndpoint, robotUser: user, robotPassword: password } = hetzner;
  const robot = options.hasRobot
    ? new RobotClient({ endpoint: robotEndpoint, user, password, version: 'test', log })
    : undefined;
  const timings = { spacingMs: 0, serverSpacingMs: 0, failurePause: SOON };
  const cloudCache = new CloudCache({ cloud, robot, network: 'k8s', log, timings, signal });
  const clusterCache = new ClusterCache({ client, policy, log, timings: { retry: { ...SOON, firstMs: 30 } } });
  const watching = clusterCache.run(signal);
  await clusterCache.whenSynced(signal);

  function lead({ place = 'harness', succeedsLiveLeader = false } = {}) {
    const term = new AbortController();
    const controller = new Controller({
      client,
      clusterCache,
      cloud,
      cloudCache,
      log,
      policy,
      resyncMs: RESYNC_MS,
      place,
      leadership: { succeedsLiveLeader, signal: term.signal, assertLeading: () => term.signal.throwIfAborted() },
      timings: CONTROLLER_TIMINGS,
      onReconcile() {},
    });
    const running = controller.run();
    /** Ends the leadership at once: the controller sends no further write, and abandons the requests in flight. */
    const end = () => {
      term.abort();
      return running;
    };
    return { controller, end };
  }

  async function stop() {
    stopping.abort();
    await watching;
    client.close();
  }

  return { clusterCache, cloudCache, lead, stop };
}

/** A new replica that leads until `stop`. */
export async function startController(sandbox, options?: ReplicaOptions) {
  const replica = await startReplica(sandbox, options);
  const { end } = replica.lead();
  return { clusterCache: replica.clusterCache, stop: () => end().then(replica.stop) };
}

/** Runs what `release --yes` runs. */
export async function runRelease({ cluster, hetzner }) {
  const { client } = await connect({ kubeconfig: cluster.kubeconfig, env: {} });
  const cloud = cloudClient(hetzner.endpoint, () => hetzner.token, pino({ level: 'silent' }));
  const options = { client, cloud, policy: POLICY, show() {}, confirm: undefined };
  return releaseResources(options).finally(() => client.close());
}
