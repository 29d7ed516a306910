import { describe, test } from 'vitest';
import { whyNoNodes } from '../../dev/sandbox/nodes/programs.ts';
import { DEFAULT_BEHAVIOUR, OPPOSITE_BEHAVIOUR } from '../../dev/simulator/unconfirmed.ts';
import { REQUESTS_PER_SECOND } from '../../dev/traffic/client.ts';
import { trialRunner } from '../../dev/traffic/runner.ts';
import { SCENARIOS, type ScenarioName } from '../../dev/traffic/scenarios.ts';
import type { Trial } from '../../dev/traffic/trial.ts';

const BEHAVIOURS = { default: DEFAULT_BEHAVIOUR, opposite: OPPOSITE_BEHAVIOUR };
/** The longest scenarios are listed last, and start first, so that none of them is left to run alone at the end. */
const LOSSLESS = (Object.keys(SCENARIOS) as ScenarioName[])
  .filter((name) => !/power-loss|lone-local/.test(name))
  .reverse();
/**
 * Most need the new leader to remove a target in time. The last must need no leader at all. After a kill the Lease
 * outlasts the 10 s of `cordon`, so that case has a Node whose drain takes as long as its pod's move.
 */
const LEADER_CHANGES: Pick<Trial, 'scenario' | 'leaderChange'>[] = [
  { scenario: 'pod-moves-proxy', leaderChange: 'stop' },
  { scenario: 'cordon', leaderChange: 'stop' },
  { scenario: 'pod-moves-proxy', leaderChange: 'kill' },
  { scenario: 'replace-nodes-cluster', leaderChange: 'kill' },
  { scenario: 'autoscaler', leaderChange: 'kill' },
];
const LONGEST_OUTAGE_SECONDS = 10;

const obstacle = whyNoNodes();
if (obstacle) console.error(`The traffic tests are skipped. ${obstacle}.`);
const runTrial = obstacle ? undefined : await trialRunner();

describe.skipIf(obstacle).concurrent('traffic', () => {
  test('the control: without hcloud-warden/graceful, a pod that moves loses requests', async ({ expect }) => {
    const { lost, timeline } = await runTrial({ scenario: 'pod-moves', controller: 'plain' });
    expect(lost.length, timeline).toBeGreaterThan(0);
  });

  test('the control: without hcloud-warden/graceful, a rollout of stock pods loses requests', async ({ expect }) => {
    const { lost, timeline } = await runTrial({ scenario: 'rollout-local', controller: 'plain' });
    expect(lost.length, timeline).toBeGreaterThan(0);
  });

  test('before Kubernetes 1.34, a dead pod takes no healthy Node out', async ({ expect }) => {
    const { verdicts, lost, timeline } = await runTrial({ scenario: 'pod-power-loss-1.33', controller: 'graceful' });
    const failed = verdicts.filter(({ at, status }) => status === 'unhealthy' && at > lost[0].sentAt);
    expect(
      failed.map(({ node }) => node),
      timeline,
    ).toEqual(['node-01']);
  });

  const cases = [...LOSSLESS.map((scenario) => ({ scenario, leaderChange: undefined })), ...LEADER_CHANGES];
  for (const { scenario, leaderChange } of cases) {
    for (const [name, behaviour] of Object.entries(BEHAVIOURS)) {
      const subject = leaderChange ? `${scenario} with a ${leaderChange} of the leader` : scenario;
      test(`${subject} loses no request, with the ${name} behaviour`, async ({ expect }) => {
        const { lost, timeline } = await runTrial({ scenario, controller: 'graceful', behaviour, leaderChange });
        expect(lost.length, timeline).toBe(0);
      });
    }
  }

  for (const [name, behaviour] of Object.entries(BEHAVIOURS)) {
    test(`lone-local loses at most a second's requests, with the ${name} behaviour`, async ({ expect }) => {
      const { lost, timeline } = await runTrial({ scenario: 'lone-local', controller: 'graceful', behaviour });
      expect(lost.length, timeline).toBeLessThanOrEqual(REQUESTS_PER_SECOND);
    });

    for (const [scenario, dead] of [
      ['power-loss', 'node-03'],
      ['pod-power-loss', 'node-01'],
    ] as const) {
      test(`${scenario} ends with the checks that fit into 10 s, with the ${name} behaviour`, async ({ expect }) => {
        const { lost, verdicts, check, timeline } = await runTrial({ scenario, controller: 'graceful', behaviour });
        const verdict = verdicts.findLast(({ node }) => node === dead);
        expect(verdict.status, timeline).toBe('unhealthy');
        expect(verdict.checks * (check.interval + check.timeout), timeline).toBeLessThanOrEqual(LONGEST_OUTAGE_SECONDS);
        expect(
          lost.filter(({ sentAt }) => sentAt > verdict.at),
          timeline,
        ).toEqual([]);
      });
    }
  }
});
