import { now, sleep } from '../world/clock.ts';
import { RESYNC_SECONDS } from '../world/cluster.ts';

/** Longer than a resync, than the backoff after a failure, and than the wait for an unanswered write. */
const QUIET_SECONDS = 80;
const LONGEST_WORK_SECONDS = 1200;
export const REVOKED_TOKEN = 'revoked';

/** Starts, replaces and waits for the only replica. */
export function leaderOf({ cluster, hetzner }) {
  let changedAt = 0;
  hetzner.onChange(() => (changedAt = now()));
  cluster.server.onChange = () => (changedAt = now());

  async function stop(options?) {
    // The manual says that only a create is waited for by the next leader, so the other late writes arrive first.
    while ([...leader.lateWrites].some(({ path }) => path !== '/load_balancers')) await sleep(1);
    await cluster.stopAll(options);
  }

  const leader = {
    /** The requests that Hetzner will yet carry out, although their client has given up. */
    lateWrites: new Set<{ path: string }>(),
    /** These run before a replica starts with no memory. */
    beforeStart: [] as (() => unknown)[],
    lines: cluster.lines,
    policy: cluster.policy,

    get clusterCache() {
      return [...cluster.replicas][0].clusterCache;
    },
    get controller() {
      return cluster.leader.controller;
    },
    get isRunning() {
      return cluster.replicas.size > 0;
    },

    /** Returns whether the token was another. */
    useToken(token: string | undefined) {
      const hasChanged = token !== cluster.token;
      cluster.token = token;
      return hasChanged;
    },

    async start({ policy = {}, hasRobot = false } = {}) {
      for (const prepare of leader.beforeStart) await prepare();
      Object.assign(cluster.policy, policy);
      cluster.hasRobot = hasRobot;
      cluster.startReplica();
      await cluster.hasLeader();
    },
    stop,
    async whileDown(change: () => unknown, options?) {
      await stop({ crashes: true });
      await change();
      await leader.start(options);
    },
    /** While no leader runs, this only sets the policy of the next one. */
    async restart(options: { policy?: object; hasRobot?: boolean } = {}) {
      if (leader.isRunning) await leader.whileDown(() => {}, options);
      else Object.assign(cluster.policy, options.policy);
    },
    /** A standby, whose caches are warm, takes over. */
    async handOver() {
      const old = [...cluster.replicas][0];
      cluster.startReplica();
      do await sleep(3);
      while ([...leader.lateWrites].some(({ path }) => path !== '/load_balancers'));
      await old.stop();
      await cluster.hasLeader();
    },

    /** Waits for as long as a reconcile takes that nothing holds up. */
    pause: () => sleep(5),
    resync: () => sleep(RESYNC_SECONDS + 5),

    /** Waits until nothing has changed, at Hetzner or in the cluster, through a whole resync. */
    async converge() {
      const startedAt = now();
      changedAt = startedAt;
      while (now() - changedAt < QUIET_SECONDS || leader.lateWrites.size > 0) {
        if (now() - startedAt > LONGEST_WORK_SECONDS) throw new Error('nothing waits for ever: the writes do not end');
        await sleep(5);
      }
    },
  };
  return leader;
}
