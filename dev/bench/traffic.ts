import { HCCM_MISSING, hasHccm } from '../sandbox/hccm.ts';
import { whyNoNodes } from '../sandbox/nodes/programs.ts';
import { REQUESTS_PER_SECOND } from '../traffic/client.ts';
import { trialRunner } from '../traffic/runner.ts';
import { SCENARIOS, type ScenarioName } from '../traffic/scenarios.ts';
import { lossSeconds, type Outcome, type Trial } from '../traffic/trial.ts';
import { markdownRows, type Run } from './results.ts';
import { forEachOf } from './site.ts';

const ROWS: ScenarioName[] = [
  'rollout-cluster',
  'rollout-local',
  'rollout-proxy',
  'drain-local',
  'autoscaler',
  'cordon',
  'pod-power-loss',
];
const COLUMNS: Record<Trial['controller'], string> = {
  graceful: 'hcloud-warden',
  plain: 'Without `graceful`',
  hccm: 'HCCM',
};
const RUNS = 2;
const AT_ONCE = 10;

function cellOf(scenario: ScenarioName, outcomes: Outcome[]): string {
  if (scenario !== 'pod-power-loss') return outcomes.map(({ lost }) => lost.length).join(', ');
  return `for ${outcomes.map((outcome) => lossSeconds(outcome).toFixed(0)).join(', ')} s`;
}

/** Counts the requests that routine operations lose, on Nodes with real kube-proxy behind a simulated balancer. */
export async function traffic({ quick }: Run): Promise<string> {
  const obstacle = whyNoNodes();
  if (obstacle) return `Skipped. ${obstacle}.`;
  if (!hasHccm()) console.error(`  Without HCCM. ${HCCM_MISSING}`);
  const controllers = (Object.keys(COLUMNS) as Trial['controller'][]).filter((name) => name !== 'hccm' || hasHccm());
  const rows = quick ? ROWS.slice(0, 1) : ROWS;
  const runs = quick ? 1 : RUNS;
  // The graceful trials are the shortest, so they come last.
  const trials = controllers
    .toReversed()
    .flatMap((controller) => rows.flatMap((scenario) => Array<Trial>(runs).fill({ scenario, controller })));

  const runTrial = await trialRunner();
  const outcomes: Outcome[] = [];
  const measure = async (at: number) => {
    outcomes[at] = await runTrial(trials[at]);
    const { lost, sent } = outcomes[at];
    console.error(`  ${trials[at].scenario}, ${trials[at].controller}: lost ${lost.length} of ${sent}`);
  };
  await forEachOf(trials.length, measure, AT_ONCE);

  const outcomesOf = (scenario: ScenarioName, controller: Trial['controller']) =>
    outcomes.filter((_, at) => trials[at].scenario === scenario && trials[at].controller === controller);
  const table = markdownRows(
    ['Event', ...controllers.map((controller) => COLUMNS[controller])],
    rows.map((scenario) => [
      SCENARIOS[scenario].title,
      ...controllers.map((controller) => cellOf(scenario, outcomesOf(scenario, controller))),
    ]),
  );
  const caption = `Requests lost in each run, at ${REQUESTS_PER_SECOND} a second. kube-proxy is real, and the balancer is simulated.`;
  return `${caption}\n\n${table}`;
}
