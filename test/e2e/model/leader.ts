import pino from 'pino';
import { eventually, eventuallyPasses } from '../../../dev/sandbox/eventually.ts';
import { isSettled, planService } from '../../../src/core/plan/plan.ts';
import { NO_HISTORY } from '../../../src/core/plan/steps/builder.ts';
import { cachedCloud } from '../../../src/state/cloud-cache.ts';
import { startReplica } from './harness.ts';
import { keyOf } from './service-log.ts';

const CONVERGENCE_MS = 40_000;
export const REVOKED_TOKEN = 'revoked';

/** Starts, replaces and waits for the model's leader. */
export function leaderOf({ cluster, hetzner, apiProxy, endpoint, services, readyNodes, timeline }) {
  const readyNodesOf = (service) => readyNodes.get(keyOf(service)) ?? new Set();
  const lines = [];
  const write = (line: string) => {
    const { level, time, msg, ...fields } = JSON.parse(line);
    lines.push({ msg, ...fields });
    timeline.note(`  ${Object.values(fields).join(' ')}: ${msg}`);
  };
  const log = pino({ base: undefined }, { write });
  let token = hetzner.token;
  let replica: Awaited<ReturnType<typeof startReplica>>;
  let term: ReturnType<typeof replica.lead> | undefined;
  let place = 0;

  /** Waits until the watches have delivered what the API server has. */
  async function catchUp() {
    const { clusterCache } = replica;
    const versions = (list) =>
      list.flatMap(({ metadata }) => (metadata.name === 'kubernetes' ? [] : metadata.resourceVersion));
    await eventually(
      async () => {
        const listed = versions([...(await services.list()).values()]);
        const isCurrent = listed.sort().join() === versions(clusterCache.services.values()).sort().join();
        return isCurrent && leader.deliveries.every((hasArrived) => hasArrived(clusterCache));
      },
      { intervalMs: 10 },
    );
  }

  /** What the controller has yet to do, by a plan of the model's own. */
  function pendingWork() {
    const { clusterCache, cloudCache } = replica;
    const endpointsOf = (service) => ({ ready: readyNodesOf(service), serving: readyNodesOf(service) });
    const snapshot = clusterCache.snapshot(cachedCloud(cloudCache), { endpointsOf, endpointNodes: readyNodesOf });
    const history = { ...NO_HISTORY, createsHaveLapsed: true };
    const plans = clusterCache.services.values().flatMap((service) => {
      const plan = planService(service, snapshot, history);
      return isSettled(service, plan) ? [] : { service: keyOf(service), steps: plan.steps, outcome: plan.outcome };
    });
    const { writer } = snapshot.owners.records;
    const isAsking = writer?.state === 'asking' && token === hetzner.token;
    const isLost = clusterCache.records.isLost || clusterCache.adoptions.isLost;
    return [...plans, ...(isAsking ? [writer] : []), ...(isLost ? ['a ConfigMap is missing'] : [])];
  }

  async function endTerm() {
    await term?.end();
    term = undefined;
    // The manual says that only a create is waited for by the next leader, so the other late writes arrive first.
    await eventually(() => [...leader.lateWrites].every(({ path }) => path === '/load_balancers'), { intervalMs: 5 });
  }

  const leader = {
    /** What differs from the default policy. It outlasts a restart. */
    policy: {},
    /** The log of all leaders so far. */
    lines,
    /** The requests that Hetzner will yet carry out, although their client has given up. */
    lateWrites: new Set<{ path: string }>(),
    /** Each of these says whether a watch other than that of the Services has caught up. */
    deliveries: [] as ((clusterCache) => boolean)[],
    /** These run before a replica starts with no memory. */
    beforeStart: [] as (() => unknown)[],

    get clusterCache() {
      return replica.clusterCache;
    },
    get controller() {
      return term.controller;
    },
    get isRunning() {
      return term !== undefined;
    },

    /** Whether the token is missing or opens no project. */
    get isLockedOut() {
      return token === undefined || token === REVOKED_TOKEN;
    },

    /** Returns whether the token was another. */
    useToken(next: string | undefined) {
      const hasChanged = next !== token;
      token = next;
      return hasChanged;
    },

    /** `moves` starts the leader on another machine, so that it asks for a second writer. */
    async start({ policy = {}, moves = false, hasRobot = false } = {}) {
      for (const prepare of leader.beforeStart) await prepare();
      leader.policy = { ...leader.policy, ...policy };
      place += Number(moves);
      const options = { kubeconfig: apiProxy.kubeconfig, endpoint, token: () => token, policy: leader.policy, log };
      timeline.note('  A replica starts');
      replica = await startReplica({ cluster, hetzner }, { ...options, hasRobot });
      term = replica.lead({ place: `place ${place}` });
    },
    async stop() {
      await endTerm();
      await replica?.stop();
      replica?.clusterCache.tlsSecrets.clear();
    },
    async whileDown(change: () => unknown, options?) {
      await leader.stop();
      await change();
      await leader.start(options);
    },
    /** While no leader runs, this only sets the policy of the next one. */
    async restart(options: { policy?: object; moves?: boolean; hasRobot?: boolean } = {}) {
      if (leader.isRunning) await leader.whileDown(() => {}, options);
      else leader.policy = { ...leader.policy, ...options.policy };
    },
    /** A standby, whose caches are warm, takes over. */
    async handOver() {
      await endTerm();
      term = replica.lead({ place: `place ${++place}`, succeedsLiveLeader: true });
    },

    /** Waits until the controller has seen every change in the cluster, and its queues are empty. */
    drained: () => catchUp().then(() => term.controller.drained()),
    lateWritesArrived: () => eventually(() => leader.lateWrites.size === 0, { intervalMs: 5 }),

    /** Has the controller read everything again, and waits until its queues are empty. */
    async resync() {
      const { controller } = term;
      const { balancers, servers, certificates } = replica.cloudCache;
      await catchUp();
      await Promise.all([balancers, servers, certificates].map((list) => list.readAfter(performance.now())));
      await controller.resync();
      await controller.drained();
    },

    /** Waits until a resync writes nothing to Hetzner, and leaves no plan undone. */
    converge: () =>
      eventuallyPasses(
        async () => {
          for (let pass = 0; ; pass++) {
            await leader.lateWritesArrived();
            const writes = hetzner.writes().length;
            await leader.resync();
            if (hetzner.writes().length === writes) break;
            if (pass > 10) throw new Error(`The writes do not end: ${JSON.stringify(hetzner.writes().slice(-3))}`);
          }
          const pending = pendingWork();
          if (pending.length > 0) throw new Error(`No convergence: ${JSON.stringify(pending)}`);
        },
        { timeoutMs: CONVERGENCE_MS },
      ),
  };
  return leader;
}
