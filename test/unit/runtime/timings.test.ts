import { expect, test } from 'vitest';
import { readTimings } from '../../../src/cli/config/serve.ts';
import { UsageError } from '../../../src/runtime/usage-error.ts';

const read = (text) => readTimings({ WARDEN_TEST_TIMINGS: text });

test('the production timings are these', () => {
  expect(readTimings({})).toEqual({
    controller: {
      failure: { firstMs: 500, longestMs: 60_000 },
      rejection: { firstMs: 1000, longestMs: 300_000 },
      disruptiveRejection: { firstMs: 15_000, longestMs: 21_600_000, factor: 4 },
      certificateRetryMs: 1_800_000,
      statusConflict: { firstMs: 1000, longestMs: 60_000 },
      unansweredMs: 60_000,
      secondWriterMs: 120_000,
      planMs: 2000,
      replanMs: 1_800_000,
      share: { burst: 80, refillMs: 6000 },
      endpoints: { lingerMs: 15_000, burst: 25, removalBurst: 75, refillMs: 60_000 },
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
      budgetPeriodMs: 3_600_000,
      budgetWaitMs: 30_000,
      rateLimitPause: { firstMs: 1000, longestMs: 4000 },
      pollAtMs: [300, 1100, 2500, 5000],
      pollEveryMs: 5000,
      actionMs: 120_000,
    },
    cloudCache: { spacingMs: 50, serverSpacingMs: 1000, failurePause: { firstMs: 250, longestMs: 10_000 } },
    kube: { requestMs: 30_000 },
    informer: { retry: { firstMs: 200, longestMs: 10_000 }, silenceMs: 60_000, relistMs: 1_800_000 },
    election: { leaseMs: 10_000, renewDeadlineMs: 7000, retryMs: 1000 },
    tls: {
      stepMs: 10_000,
      overlapMs: 600_000,
      settleMs: 3000,
      resyncMs: 60_000,
      retry: { firstMs: 40, longestMs: 5000 },
      filePollMs: 2000,
      generatedPollMs: 3_600_000,
    },
    webhook: { headersMs: 5000, requestMs: 10_000, discardSilenceMs: 2000 },
    lifecycle: { startRetryMs: 1000, graceMs: 2000, releaseMs: 10_000, policyPollMs: 2000 },
  });
});

test('scale multiplies durations, but neither counts nor factors', () => {
  expect(read('{"scale": 0.1}')).toMatchObject({
    controller: {
      disruptiveRejection: { firstMs: 1500, longestMs: 2_160_000, factor: 4 },
      endpoints: { lingerMs: 1500, burst: 25, refillMs: 6000 },
    },
    hetzner: { pollAtMs: [30, 110, 250, 500] },
  });
});

test('an override replaces only its own value, and is not scaled', () => {
  const timings = read('{"scale": 0.5, "informer": {"retry": {"firstMs": 7}}, "hetzner": {"pollAtMs": [9]}}');
  expect(timings.informer).toEqual({ retry: { firstMs: 7, longestMs: 5000 }, silenceMs: 30_000, relistMs: 900_000 });
  expect(timings.hetzner.pollAtMs).toEqual([9]);
});

test.each([
  ['fast', '"fast" is not a JSON object'],
  ['[]', '"[]" is not a JSON object'],
  ['{"scale": 0}', '"scale" must be a number above 0'],
  ['{"scale": "1"}', '"scale" must be a number above 0'],
  ['{"lease": {}}', '"lease" is not a timing'],
  ['{"election": {"toString": 1}}', '"election.toString" is not a timing'],
  ['{"election": 5}', '"election" must be an object'],
  ['{"election": {"leaseMs": -1}}', '"election.leaseMs" must be a number from 0 up'],
  ['{"hetzner": {"pollAtMs": 1}}', '"hetzner.pollAtMs" must be a list of numbers from 0 up'],
])('%s is a usage error', (text, problem) => {
  expect(() => read(text)).toThrow(UsageError);
  expect(() => read(text)).toThrow(`WARDEN_TEST_TIMINGS: ${problem}`);
});
