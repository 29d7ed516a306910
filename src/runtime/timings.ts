const MINUTE_MS = 60_000;
const HOUR_MS = 60 * MINUTE_MS;

/**
 * The waits and deadlines of `serve`, which passes each group to the part that uses it. The name of every duration
 * ends in `Ms`, which is how tests find the values to scale.
 */
const PRODUCTION = {
  controller: {
    /** The retries of a reconcile that failed. */
    failure: { firstMs: 500, longestMs: MINUTE_MS },
    /** The retries of a step that Hetzner rejected. */
    rejection: { firstMs: 1000, longestMs: 5 * MINUTE_MS },
    /** The retries of a target conversion or a change of private address. Each failure interrupts traffic. */
    disruptiveRejection: { firstMs: 15_000, longestMs: 6 * HOUR_MS, factor: 4 },
    /** The time between attempts to issue a failed certificate. Let's Encrypt allows five failed validations an hour. */
    certificateRetryMs: 30 * MINUTE_MS,
    /** How long Hetzner may still carry out a write that it has not answered. A cleanup waits this long. */
    unansweredMs: MINUTE_MS,
    /** How long targets that are no running Nodes must stay healthy to show that another cluster has them. */
    secondWriterMs: 2 * MINUTE_MS,
    /** A plan of this age is made again between two steps, if anything has changed or is awaited. */
    planMs: 2000,
    /** A resync plans an unchanged Service again after this time, since its certificates age. */
    replanMs: 30 * MINUTE_MS,
    /** How long a status that another controller keeps overwriting is left as it is. */
    statusConflict: { firstMs: 1000, longestMs: MINUTE_MS },
    /** One Service's share of the requests: how many at once, and the time after which it has one more. */
    share: { burst: 80, refillMs: 6000 },
    endpoints: {
      /** How long a Node stays a target after its last ready endpoint has gone. Health checks keep traffic off it. */
      lingerMs: 15_000,
      /** How many Nodes may become targets of one Service at once. */
      burst: 25,
      /** How many Nodes may leave at once, for a Service whose Nodes do not linger. It lasts for three rollouts on an lb11. */
      removalBurst: 75,
      /** The time after which one more Node may come or leave, once the burst is used up. */
      refillMs: MINUTE_MS,
    },
    /** The reads between resyncs, while a Service waits for a health check, a certificate or an unanswered write. */
    health: {
      /** How long one second of a health check lasts. Only a simulated balancer has another pace than 1000. */
      secondMs: 1000,
      /** How long after a check has had its time the list is still read, since the API may lag behind the balancer. */
      lagMs: 5000,
      /** The pause between reads grows from the shortest to the longest with the time since the change. */
      shortestPollMs: 1500,
      longestPollMs: 5000,
      /** How many requests these reads may take at once, and the time after which they may take one more. */
      allServices: { burst: 200, refillMs: 10_000 },
    },
  },
  hetzner: {
    /** The deadline of one attempt at a request, to the Cloud API or to Robot. */
    requestMs: 15_000,
    /** The waits between the attempts at one request. */
    retry: { firstMs: 250, longestMs: 4000 },
    /** The time in which an empty request budget fills up. */
    budgetPeriodMs: HOUR_MS,
    /** How long a write waits for the request budget. After that, the list that it rests on is too old. */
    budgetWaitMs: 30_000,
    /** How long the requests that share a budget are held back after a 429. */
    rateLimitPause: { firstMs: 1000, longestMs: 4000 },
    /** The times of the first polls of an action, counted from its start. */
    pollAtMs: [300, 1100, 2500, 5000],
    /** The time between the later polls of an action. */
    pollEveryMs: 5000,
    /** How long to wait for an action to end. */
    actionMs: 2 * MINUTE_MS,
  },
  cloudCache: {
    /** The least time between the starts of two reads of one list. */
    spacingMs: 50,
    /** Replaces `spacingMs` for servers. Nodes that join together share a read, within the Node webhook's 3 s. */
    serverSpacingMs: 1000,
    /** How long after a failed read callers get the same error, without a new request. */
    failurePause: { firstMs: 250, longestMs: 10_000 },
  },
  /** `requestMs` is the deadline of a request to the API server, other than a watch, with all of its attempts. */
  kube: { requestMs: 30_000 },
  informer: {
    /** The wait before the next list or watch, which grows while watches fail or end early. */
    retry: { firstMs: 200, longestMs: 10_000 },
    /** A watch that delivers nothing for this long, not even its own end, counts as dead. */
    silenceMs: MINUTE_MS,
    /** The longest time between two full lists. */
    relistMs: 30 * MINUTE_MS,
  },
  // After a crash, the next leader must remove a stopping pod's target within the 15 s of its preStop sleep. With a still
  // shorter Lease, a slow API server would leave the cluster without a leader.
  election: {
    /** How long the other replicas wait after the last renewal that they saw. */
    leaseMs: 10_000,
    /** How long a leader keeps leading without a renewal. The rest of `leaseMs` is for its writes in flight. */
    renewDeadlineMs: 7000,
    /** The time between attempts to take or renew the Lease. */
    retryMs: 1000,
  },
  tls: {
    /** How long a new CA is published before it signs, and how long a forced rollover then keeps the old CA. */
    stepMs: 10_000,
    /** How long a routine rollover keeps the old CA. A replica whose watch has died needs this time to notice. */
    overlapMs: 10 * MINUTE_MS,
    /** How long other replicas and API servers get to react to a write. */
    settleMs: 3000,
    /** The longest time between two checks of the TLS Secret and the caBundles. */
    resyncMs: MINUTE_MS,
    /** The wait after a check that wrote something or failed. */
    retry: { firstMs: 40, longestMs: 5000 },
    /** The time between reads of --tls-cert-file and --tls-key-file. */
    filePollMs: 2000,
    /** The time between checks of the certificate in --cert-dir. */
    generatedPollMs: HOUR_MS,
  },
  webhook: {
    /** How long a client has for the TLS handshake, and then for the headers of a request. */
    headersMs: 5000,
    /** How long a client has to send a whole request. This is the API server's own default deadline for a webhook. */
    requestMs: 10_000,
    /** How long the client of a rejected body may be silent before it is answered, although the body has not ended. */
    discardSilenceMs: 2000,
  },
  lifecycle: {
    /** The time between reads of --policy-file. */
    policyPollMs: 2000,
    /** The time between attempts to reach the API server, or to find a Hetzner token, at start-up. */
    startRetryMs: 1000,
    /** How long a stopping replica keeps serving. The API server may still call it until its endpoint is withdrawn. */
    graceMs: 2000,
    /** How long a stopping replica tries to release the Lease. After this time the Lease has nearly expired anyway. */
    releaseMs: 10_000,
  },
};

type DeepReadonly<Value> = { readonly [Key in keyof Value]: DeepReadonly<Value[Key]> };

export type Timings = DeepReadonly<typeof PRODUCTION>;
export type ControllerTimings = Timings['controller'];
export type DebounceTimings = ControllerTimings['endpoints'];
export type RecheckTimings = ControllerTimings['health'];
export type HetznerTimings = Timings['hetzner'];

export const TIMINGS: Timings = PRODUCTION;
