import type { Balancer } from '../core/api/hetzner.ts';
import { healthyCondition, readyCondition, type Service, serviceKey } from '../core/api/service.ts';
import { timeOutSeconds, verdictsOf } from '../core/health/assess.ts';
import { AWAITING_VERDICT, healthOf, outdatesVerdicts, unverified } from '../core/health/condition.ts';
import { countVerdicts, diagnoseHealth, type PortHealth } from '../core/health/diagnose.ts';
import type { Plan } from '../core/plan/plan.ts';
import type { DesiredCondition } from '../core/plan/status/ready.ts';
import { parseService } from '../core/snapshot/parsed-service.ts';
import type { Snapshot } from '../core/snapshot/snapshot.ts';
import { PAGE_SIZE } from '../hetzner/paging.ts';
import type { HealthTimings } from '../runtime/timings.ts';
import { TokenBucket } from '../runtime/token-bucket.ts';
import type { CachedRead } from '../state/cached-read.ts';
import { HealthPolls } from './health-polls.ts';
import { VerdictTracker } from './verdict-tracker.ts';

interface HealthWatchOptions {
  readonly balancers: CachedRead<readonly Balancer[]>;
  readonly resyncMs: number;
  readonly timings: HealthTimings;
  /** Whether the project's request budget has room for reads that only report. */
  readonly canAffordReads: () => boolean;
  /** Called with a Service's key when the read that it waits for has ended. */
  readonly onRead: (key: string) => void;
  readonly signal: AbortSignal;
}

/** One sample of the gauge of targets. */
export interface TargetCount {
  readonly labels: { namespace: string; service: string; port: number; state: string };
  readonly value: number;
}

interface WatchedService {
  readonly tracker: VerdictTracker;
  /** Reads that may change the condition's status have their own allowance, so that a long rollout cannot spend it. */
  readonly allowances: Readonly<Record<'status' | 'counts', TokenBucket>>;
  /** When a target or a check last changed, or the plan began to wait for a verdict. */
  changedAt: number;
  /** When a pod or a Node last changed, which may turn any verdict. */
  disturbedAt: number;
  awaitsVerdict: boolean;
  counts: readonly TargetCount[];
}

const NEVER = Number.NEGATIVE_INFINITY;
/** When the request budget is low, only every fifth resync reads the list. A list that is older still proves nothing. */
const TRUSTED_RESYNCS = 6;
const LEAST_TRUSTED_MS = 5 * 60_000;

/**
 * Follows the health of the managed Services. Verdicts come with the balancer list, so an idle Service costs no request.
 * After a change, the list is read more often until the verdicts have settled or the checks have had their time.
 */
export class HealthWatch {
  readonly #options: HealthWatchOptions;
  readonly #polls: HealthPolls;
  readonly #services = new Map<string, WatchedService>();

  constructor(options: HealthWatchOptions) {
    const { balancers, signal } = options;
    const read = async (): Promise<number> => {
      const list = await balancers.readAfter(performance.now(), signal).catch(() => []);
      return Math.max(1, Math.ceil(list.length / PAGE_SIZE));
    };
    this.#options = options;
    this.#polls = new HealthPolls({ ...options, read });
  }

  get targetCounts(): TargetCount[] {
    return [...this.#services.values()].flatMap(({ counts }) => counts);
  }

  get isListTooOld(): boolean {
    const { balancers, resyncMs } = this.#options;
    const ageMs = performance.now() - (balancers.current?.startedAt ?? NEVER);
    return ageMs > Math.max(TRUSTED_RESYNCS * resyncMs, LEAST_TRUSTED_MS);
  }

  /** Notes that a pod has come or gone, or that an edit may have mended the Service. The next reconcile asks for reads. */
  noteChange(key: string): void {
    const watched = this.#services.get(key);
    if (watched) watched.disturbedAt = performance.now();
  }

  /** Notes that a Node has failed, come back or left, which bears on every Service. */
  noteNodeChange(): void {
    for (const watched of this.#services.values()) watched.disturbedAt = performance.now();
  }

  forget(key: string): void {
    this.#services.delete(key);
    this.#polls.cancel(key);
  }

  /** Returns the Service's `LoadBalancerHealthy` condition as of the cached list, and asks for the next read. */
  observe(service: Service, snapshot: Snapshot, plan: Plan | undefined): DesiredCondition {
    const now = performance.now();
    const key = serviceKey(service);
    const watched = this.#watched(service);
    const readAt = this.#options.balancers.current?.startedAt ?? NEVER;
    const input = parseService(service, snapshot);
    const balancer = balancerOf(service, snapshot) ?? plan?.balancer;
    const verdicts = balancer ? verdictsOf(input, balancer) : [];
    const awaitsVerdict = plan?.awaitsVerdict === true;
    const hasChanged = readAt !== NEVER && watched.tracker.update(verdicts, readAt, now);
    if (hasChanged || (awaitsVerdict && !watched.awaitsVerdict)) watched.changedAt = now;
    watched.awaitsVerdict = awaitsVerdict;

    const ports = balancer ? diagnoseHealth(input, balancer, watched.tracker.outdated) : [];
    const obstacle = this.obstacle;
    watched.counts = ports.flatMap((port) => countsOf(service, port, obstacle === undefined));
    let condition = obstacle === undefined ? healthOf(service, ports) : unverified(obstacle);
    // A listener that Hetzner refuses is retried for as long as it takes, and makes the Service not ready meanwhile.
    const isChanging = plan && outdatesVerdicts(plan.steps) && readyCondition(service)?.status === 'True';
    if (condition.status === 'True' && isChanging) condition = AWAITING_VERDICT;
    this.#requestRead(key, watched, ports, condition, readAt);
    return condition;
  }

  #watched(service: Service): WatchedService {
    const { secondMs, eachService } = this.#options.timings;
    const watched = this.#services.get(serviceKey(service)) ?? {
      // The previous leader may have left a change that the checks have yet to confirm.
      tracker: new VerdictTracker(healthyCondition(service)?.reason !== AWAITING_VERDICT.reason, secondMs),
      allowances: { status: new TokenBucket(eachService), counts: new TokenBucket(eachService) },
      changedAt: NEVER,
      disturbedAt: NEVER,
      awaitsVerdict: false,
      counts: [],
    };
    this.#services.set(serviceKey(service), watched);
    return watched;
  }

  /** Says why the cached list cannot be trusted, if it cannot. */
  get obstacle(): string | undefined {
    const { balancers } = this.#options;
    if (balancers.lastError) return balancers.lastError.message;
    if (!balancers.current) return "Hetzner's balancers have not been read yet.";
    if (!this.isListTooOld) return undefined;
    return "The project's hourly request budget is nearly spent, so Hetzner is read only for changes. Find the client that spends it.";
  }

  #requestRead(
    key: string,
    { changedAt, disturbedAt, awaitsVerdict, allowances }: WatchedService,
    ports: readonly PortHealth[],
    { status, reason }: DesiredCondition,
    readAt: number,
  ): void {
    const { timings, canAffordReads } = this.#options;
    const { secondMs, lagMs, shortestPollMs, longestPollMs } = timings;
    const now = performance.now();
    const verdictMs = secondMs * Math.max(0, ...ports.map(({ listener }) => timeOutSeconds(listener.health_check)));
    const isSettled = ports.every((port) => port.isSettled);
    const since = Math.max(disturbedAt, isSettled && !awaitsVerdict ? NEVER : changedAt);
    // While reads fail, the cached list's time stands still.
    const from = reason === 'Unverified' ? now : readAt;
    const mayChange = ports.length > 0 && from < since + verdictMs + lagMs;
    // The pause grows with the time since the change.
    const pauseMs = Math.max(shortestPollMs, Math.min((now - since) / 4, mayChange ? longestPollMs : Number.MAX_VALUE));
    // A plan that waits may have to roll a change back, so its reads count only against the shared allowance.
    if (awaitsVerdict) this.#polls.request(key, from, pauseMs);
    else if (!mayChange || !canAffordReads()) this.#polls.cancel(key);
    else if (status !== 'True') this.#polls.request(key, from, pauseMs, allowances.status);
    else this.#polls.request(key, from, Math.max(longestPollMs, verdictMs / 3), allowances.counts);
  }
}

function balancerOf(service: Service, { owners }: Snapshot): Balancer | undefined {
  return owners.bindingOf(service).shared ?? owners.bindingOf(service).held;
}

/** No target counts as healthy while its port is down, or while Hetzner cannot be read. */
export function countsOf(
  { metadata }: Service,
  { port, state, verdicts }: Pick<PortHealth, 'port' | 'state' | 'verdicts'>,
  isVerified: boolean,
): TargetCount[] {
  const counts = countVerdicts(isVerified ? verdicts : verdicts.map((verdict) => ({ ...verdict, status: 'unknown' })));
  const shown = state === 'down' ? { ...counts, healthy: 0, unhealthy: counts.unhealthy + counts.healthy } : counts;
  const labels = { namespace: metadata.namespace, service: metadata.name, port: port.port };
  return Object.entries(shown).map(([name, value]) => ({ labels: { ...labels, state: name }, value }));
}
