// The timings of the replicas that the sandbox starts. The fields are those of src/runtime/timings.ts.
import type { Environment } from './processes.ts';

/** `npm test` asks for short timings. `npm run test:release`, the demo and the benchmarks run at production timings. */
export const HAS_SHORT_TIMINGS = process.env.SANDBOX_TIMINGS === 'short';

/**
 * Only pauses are shortened for every replica, because a pause that is too short makes no test fail. A deadline that is
 * too short does when the CPU is busy, so a deadline is shortened only by the test that waits for it.
 */
const SHORT_PAUSES = {
  controller: {
    failure: { firstMs: 100, longestMs: 2000 },
    rejection: { firstMs: 250, longestMs: 2000 },
    unansweredMs: 8000,
    // This is the simulator's default pace. A test with `healthCheckScale: 1` needs production timings.
    health: {
      secondMs: 20,
      lagMs: 3000,
      shortestPollMs: 300,
      longestPollMs: 1000,
      allServices: { refillMs: 300 },
    },
  },
  hetzner: {
    retry: { firstMs: 50, longestMs: 500 },
    rateLimitPause: { firstMs: 100, longestMs: 400 },
    pollAtMs: [50, 200, 500],
    pollEveryMs: 500,
  },
  cloudCache: { serverSpacingMs: 200, failurePause: { firstMs: 100, longestMs: 500 } },
  informer: { retry: { firstMs: 200, longestMs: 1000 } },
  lifecycle: { policyPollMs: 250, graceMs: 0 },
};

/** Further short timings by group, such as `{ election: { leaseMs: 6000 } }`, or `'production'` for none at all. */
export type ReplicaTimings = Record<string, object> | 'production';

export function timingsEnvironment(timings: ReplicaTimings = {}): Environment {
  if (!HAS_SHORT_TIMINGS || timings === 'production') return {};
  const groups = Object.entries(timings).map(([group, values]) => [group, { ...SHORT_PAUSES[group], ...values }]);
  return { WARDEN_TEST_TIMINGS: JSON.stringify({ ...SHORT_PAUSES, ...Object.fromEntries(groups) }) };
}
