import type { Backoff } from './backoff.ts';

export interface DebounceTimings {
  /** How long a Node stays a target after its last ready endpoint has gone. Health checks keep traffic off it meanwhile. */
  readonly lingerMs: number;
  /** How many Nodes may become targets of one Service at once. */
  readonly burst: number;
  /** The time after which one more Node may become a target, once the burst is used up. */
  readonly refillMs: number;
}

export interface ControllerTimings {
  /** The retries of a reconcile that failed. */
  readonly failure: Backoff;
  /** The retries of a step that Hetzner rejected. */
  readonly rejection: Backoff;
  /** The retries of a target conversion or a change of private address, which interrupt traffic each time that they fail. */
  readonly disruptiveRejection: Backoff;
  /** The polls of a managed certificate that Hetzner is still issuing. */
  readonly certificatePoll: Backoff;
  /** The time between attempts to issue a failed certificate. Let's Encrypt allows five failed validations an hour. */
  readonly certificateRetryMs: number;
  /** How long a status that another controller keeps overwriting is left as it is. */
  readonly statusConflict: Backoff;
  /** The waits before each read of the targets' health. Together they outlast the default check interval of 15 s. */
  readonly healthPollsMs: readonly number[];
  readonly endpoints: DebounceTimings;
}

/** The waits and deadlines of `serve`, which passes each group to the part that uses it. */
export interface Timings {
  readonly controller: ControllerTimings;
}

const MINUTE_MS = 60_000;
const HOUR_MS = 60 * MINUTE_MS;

export const TIMINGS: Timings = {
  controller: {
    failure: { firstMs: 500, longestMs: MINUTE_MS },
    rejection: { firstMs: 1000, longestMs: 5 * MINUTE_MS },
    disruptiveRejection: { firstMs: 15_000, longestMs: 6 * HOUR_MS, factor: 4 },
    certificatePoll: { firstMs: 1000, longestMs: 30_000 },
    certificateRetryMs: 30 * MINUTE_MS,
    statusConflict: { firstMs: 1000, longestMs: MINUTE_MS },
    healthPollsMs: [0, 500, 1500, 3000, 5000, 5000, 5000],
    endpoints: { lingerMs: 15_000, burst: 25, refillMs: MINUTE_MS },
  },
};
