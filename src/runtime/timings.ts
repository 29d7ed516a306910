import type { Backoff } from './backoff.ts';

export interface DebounceTimings {
  /**
   * How long a Node stays a target after its last ready endpoint has gone. Health checks keep traffic off it meanwhile.
   */
  readonly lingerMs: number;
  /** How many Nodes may become targets of one Service at once. */
  readonly burst: number;
  /** How many Nodes may leave at once, for a Service whose Nodes do not linger. It lasts for three rollouts on an lb11. */
  readonly removalBurst: number;
  /** The time after which one more Node may come or leave, once the burst is used up. */
  readonly refillMs: number;
}

/** The reads between resyncs, while a Service waits for a health check, a certificate or an unanswered write. */
export interface RecheckTimings {
  /** How long one second of a health check lasts. Only a simulated balancer has another pace than 1000. */
  readonly secondMs: number;
  /** How long after a check has had its time the list is still read, since the API may lag behind the balancer. */
  readonly lagMs: number;
  /** The pause between reads grows from the shortest to the longest with the time since the change. */
  readonly shortestPollMs: number;
  readonly longestPollMs: number;
  /** How many requests these reads may take at once, and the time after which they may take one more. */
  readonly allServices: { readonly burst: number; readonly refillMs: number };
}

export interface ControllerTimings {
  /** The retries of a reconcile that failed. */
  readonly failure: Backoff;
  /** The retries of a step that Hetzner rejected. */
  readonly rejection: Backoff;
  /**
   * The retries of a target conversion or a change of private address, which interrupt traffic each time that they
   * fail.
   */
  readonly disruptiveRejection: Backoff;
  /** The time between attempts to issue a failed certificate. Let's Encrypt allows five failed validations an hour. */
  readonly certificateRetryMs: number;
  /** How long Hetzner may still carry out a write that it has not answered. A cleanup waits this long. */
  readonly unansweredMs: number;
  /** How long targets that are no running Nodes must stay healthy to show that another cluster has them. */
  readonly secondWriterMs: number;
  /** A plan of this age is made again between two steps, if anything has changed or is awaited. */
  readonly planMs: number;
  /** How long a status that another controller keeps overwriting is left as it is. */
  readonly statusConflict: Backoff;
  /** One Service's share of the requests: how many at once, and the time after which it has one more. */
  readonly share: { readonly burst: number; readonly refillMs: number };
  readonly endpoints: DebounceTimings;
  readonly health: RecheckTimings;
}

export interface HetznerTimings {
  /** The deadline of one attempt at a request, to the Cloud API or to Robot. */
  readonly requestMs: number;
  /** The waits between the attempts at one request. */
  readonly retry: Backoff;
  /** The time in which an empty request budget fills up. */
  readonly budgetPeriodMs: number;
  /** How long a write waits for the request budget. After that, the list that it rests on is too old. */
  readonly budgetWaitMs: number;
  /** How long the requests that share a budget are held back after a 429. */
  readonly rateLimitPause: Backoff;
  /** The times of the first polls of an action, counted from its start. */
  readonly pollAtMs: readonly number[];
  /** The time between the later polls of an action. */
  readonly pollEveryMs: number;
  /** How long to wait for an action to end. */
  readonly actionMs: number;
}

export interface CloudCacheTimings {
  /** The least time between the starts of two reads of one list. */
  readonly spacingMs: number;
  /** Replaces `spacingMs` for servers. Nodes that join together share a read, within the Node webhook's 3 s. */
  readonly serverSpacingMs: number;
  /** How long after a failed read callers get the same error, without a new request. */
  readonly failurePause: Backoff;
}

export interface InformerTimings {
  /** The wait before the next list or watch, which grows while watches fail or end early. */
  readonly retry: Backoff;
  /** A watch that delivers nothing for this long, not even its own end, counts as dead. */
  readonly silenceMs: number;
  /** The longest time between two full lists. */
  readonly relistMs: number;
}

export interface ElectionTimings {
  /** How long the other replicas wait after the last renewal that they saw. */
  readonly leaseMs: number;
  /** How long a leader keeps leading without a renewal. The rest of `leaseMs` is for its writes in flight. */
  readonly renewDeadlineMs: number;
  /** The time between attempts to take or renew the Lease. */
  readonly retryMs: number;
}

interface TlsTimings {
  /** How long a new CA is published before it signs, and how long a forced rollover then keeps the old CA. */
  readonly stepMs: number;
  /** How long a routine rollover keeps the old CA. A replica whose watch has died needs this time to notice. */
  readonly overlapMs: number;
  /** How long other replicas and API servers get to react to a write. */
  readonly settleMs: number;
  /** The longest time between two checks of the TLS Secret and the caBundles. */
  readonly resyncMs: number;
  /** The wait after a check that wrote something or failed. */
  readonly retry: Backoff;
  /** The time between reads of --tls-cert-file and --tls-key-file. */
  readonly filePollMs: number;
  /** The time between checks of the certificate in --cert-dir. */
  readonly generatedPollMs: number;
}

export interface WebhookTimings {
  /** How long a client has for the TLS handshake, and then for the headers of a request. */
  readonly headersMs: number;
  /** How long a client has to send a whole request. */
  readonly requestMs: number;
  /** How long the client of a rejected body may be silent before it is answered, although the body has not ended. */
  readonly discardSilenceMs: number;
}

export interface LifecycleTimings {
  /** The time between reads of --policy-file. */
  readonly policyPollMs: number;
  /** The time between attempts to reach the API server, or to find a Hetzner token, at start-up. */
  readonly startRetryMs: number;
  /** How long a stopping replica keeps serving. The API server may still call it until its endpoint is withdrawn. */
  readonly graceMs: number;
  /** How long a stopping replica tries to release the Lease. After this time the Lease has nearly expired anyway. */
  readonly releaseMs: number;
}

/**
 * The waits and deadlines of `serve`, which passes each group to the part that uses it. The name of every duration
 * ends in `Ms`, which is how tests find the values to scale.
 */
export interface Timings {
  readonly controller: ControllerTimings;
  readonly hetzner: HetznerTimings;
  readonly cloudCache: CloudCacheTimings;
  /** `requestMs` is the deadline of a request to the API server, other than a watch, with all of its attempts. */
  readonly kube: { readonly requestMs: number };
  readonly informer: InformerTimings;
  readonly election: ElectionTimings;
  readonly tls: TlsTimings;
  readonly webhook: WebhookTimings;
  readonly lifecycle: LifecycleTimings;
}

const MINUTE_MS = 60_000;
const HOUR_MS = 60 * MINUTE_MS;

export const TIMINGS: Timings = {
  controller: {
    failure: { firstMs: 500, longestMs: MINUTE_MS },
    rejection: { firstMs: 1000, longestMs: 5 * MINUTE_MS },
    disruptiveRejection: { firstMs: 15_000, longestMs: 6 * HOUR_MS, factor: 4 },
    certificateRetryMs: 30 * MINUTE_MS,
    unansweredMs: MINUTE_MS,
    secondWriterMs: 2 * MINUTE_MS,
    planMs: 2000,
    statusConflict: { firstMs: 1000, longestMs: MINUTE_MS },
    share: { burst: 80, refillMs: 6000 },
    endpoints: { lingerMs: 15_000, burst: 25, removalBurst: 75, refillMs: MINUTE_MS },
    health: {
      secondMs: 1000,
      lagMs: 5000,
      shortestPollMs: 1500,
      longestPollMs: 5000,
      allServices: { burst: 200, refillMs: 10_000 },
    },
  },
  hetzner: {
    requestMs: 15_000,
    retry: { firstMs: 250, longestMs: 4000 },
    budgetPeriodMs: HOUR_MS,
    budgetWaitMs: 30_000,
    rateLimitPause: { firstMs: 1000, longestMs: 4000 },
    pollAtMs: [300, 1100, 2500, 5000],
    pollEveryMs: 5000,
    actionMs: 2 * MINUTE_MS,
  },
  cloudCache: { spacingMs: 50, serverSpacingMs: 1000, failurePause: { firstMs: 250, longestMs: 10_000 } },
  kube: { requestMs: 30_000 },
  informer: { retry: { firstMs: 200, longestMs: 10_000 }, silenceMs: MINUTE_MS, relistMs: 30 * MINUTE_MS },
  // After a crash, the next leader must remove a stopping pod's target within the 15 s of its preStop sleep. With a still
  // shorter Lease, a slow API server would leave the cluster without a leader.
  election: { leaseMs: 10_000, renewDeadlineMs: 7000, retryMs: 1000 },
  tls: {
    stepMs: 10_000,
    overlapMs: 10 * MINUTE_MS,
    settleMs: 3000,
    resyncMs: MINUTE_MS,
    retry: { firstMs: 40, longestMs: 5000 },
    filePollMs: 2000,
    generatedPollMs: HOUR_MS,
  },
  // `requestMs` is the API server's own default deadline for a webhook.
  webhook: { headersMs: 5000, requestMs: 10_000, discardSilenceMs: 2000 },
  lifecycle: { policyPollMs: 2000, startRetryMs: 1000, graceMs: 2000, releaseMs: 10_000 },
};
