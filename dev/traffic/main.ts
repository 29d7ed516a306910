import { Argument, Option, program } from 'commander';
import { HCCM_MISSING, hasHccm } from '../sandbox/hccm.ts';
import { whyNoNodes } from '../sandbox/nodes/programs.ts';
import { DEFAULT_BEHAVIOUR, OPPOSITE_BEHAVIOUR } from '../simulator/unconfirmed.ts';
import { trialRunner } from './runner.ts';
import { SCENARIOS, type ScenarioName } from './scenarios.ts';
import { CONTROLLERS, LEADER_CHANGES, lossSeconds } from './trial.ts';

/** Reads `name=value`, or `name` for the opposite of its default. */
function switchFrom(text: string): [string, unknown] {
  const [name, value] = text.split('=');
  if (!Object.hasOwn(DEFAULT_BEHAVIOUR, name)) {
    program.error(`The simulator has no switch ${name}. It has ${Object.keys(DEFAULT_BEHAVIOUR).join(', ')}.`);
  }
  if (value === undefined) return [name, OPPOSITE_BEHAVIOUR[name]];
  return [name, typeof DEFAULT_BEHAVIOUR[name] === 'string' ? value : JSON.parse(value)];
}

program
  .name('npm run traffic --')
  .description('Runs traffic scenarios on Nodes with real kube-proxy, and prints what happened when.')
  .addArgument(new Argument('<scenario...>').choices(Object.keys(SCENARIOS)))
  .addOption(new Option('--controller <name>').choices(CONTROLLERS).default('graceful'))
  .addOption(new Option('--leader <change>', 'End the leader at the worst moment').choices(LEADER_CHANGES))
  .option('--opposite', "Turn all of the simulator's unconfirmed behaviours the other way")
  .option('--set <switch...>', 'Set one of them, as in beforeFirstVerdict=healthy')
  .option('--log', "Print the controller's log too")
  .parse();
const { controller, leader, opposite, set = [], log } = program.opts();
const obstacle = whyNoNodes() ?? (controller === 'hccm' && !hasHccm() ? HCCM_MISSING : undefined);
if (obstacle) program.error(obstacle);
if (controller === 'hccm' && leader) program.error('--leader is for hcloud-warden: HCCM runs as one replica here.');

const behaviour = { ...(opposite && OPPOSITE_BEHAVIOUR), ...Object.fromEntries(set.map(switchFrom)) };
const runTrial = await trialRunner();

async function report(scenario: ScenarioName): Promise<string> {
  const outcome = await runTrial({ scenario, controller, behaviour, leaderChange: leader });
  const { sent, lost, cut, apiRequests, timeline, controllerLog } = outcome;
  if (lost.length > 0) process.exitCode = 1;
  const summary =
    `${scenario}: lost ${lost.length} of ${sent} requests over ${lossSeconds(outcome).toFixed(1)} s. ` +
    `Cut by the removal of a target: ${cut.length}. Requests to Hetzner: ${apiRequests}.`;
  return [summary, timeline, ...(log ? [controllerLog] : [])].join('\n');
}

await Promise.all(
  program.args.map(async (scenario: ScenarioName) => {
    const text = await report(scenario).catch((error) => {
      process.exitCode = 1;
      return `${scenario} could not be run: ${error.message}`;
    });
    console.log(`${text}\n`);
  }),
);
