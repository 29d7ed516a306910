import { cpus, loadavg, totalmem } from 'node:os';
import { Argument, InvalidArgumentError, program } from 'commander';
import { outputOf, run } from '../sandbox/processes.ts';
import { budget } from './budget.ts';
import { IMAGE_NODE_FLAGS, IMAGE_NODE_MAJOR } from './contenders.ts';
import { dryRun } from './dry-run.ts';
import { flags } from './flags.ts';
import { hetznerRequests } from './hetzner-requests.ts';
import { lint } from './lint.ts';
import { pods } from './pods.ts';
import { findNode } from './programs.ts';
import { markdownTable, type Result, unlessFailed, withCleanup } from './results.ts';
import { scale } from './scale.ts';
import { traffic } from './traffic.ts';
import { validation } from './validation.ts';

/** A suite gives results for the usual table, or Markdown of its own. */
const SUITES = { validation, 'dry-run': dryRun, pods, scale, hetzner: hetznerRequests, budget, lint, flags, traffic };
const MOST_ROUNDS = 25;

function asRounds(text: string): number {
  if (/^[1-9]\d*$/.test(text) && Number(text) <= MOST_ROUNDS) return Number(text);
  throw new InvalidArgumentError(`It must be from 1 to ${MOST_ROUNDS}.`);
}

program
  .name('npm run bench --')
  .description('Measures the built product beside its peers, on this machine, and prints Markdown.')
  .addArgument(new Argument('[suite...]', 'By default, all').choices(Object.keys(SUITES)))
  .option('--rounds <count>', 'Rounds to take the median of', asRounds, 5)
  .option('--node <major>', 'The version of Node.js to measure', IMAGE_NODE_MAJOR)
  .option('--quick', 'One short round on small clusters, to try the benchmark itself', false)
  .parse();
if (process.platform !== 'linux') program.error('The benchmark reads CPU time and memory from /proc: run it on Linux.');

const { quick } = program.opts();
const settings = { node: await findNode(program.opts().node), rounds: quick ? 1 : program.opts().rounds, quick };
const version = outputOf(await run(settings.node, ['--version'])).trim();
const memory = `${Math.round(totalmem() / 2 ** 30)} GiB`;
console.log(`${cpus().length} x ${cpus()[0].model}, ${memory}, load average ${loadavg()[0].toFixed(2)}`);
console.log(`Node ${version}, serve with ${IMAGE_NODE_FLAGS.join(' ')}, rounds: ${settings.rounds}`);

for (const name of program.args.length > 0 ? program.args : Object.keys(SUITES)) {
  console.log(`\n## ${name}\n`);
  const start = performance.now();
  const results = await unlessFailed(withCleanup<Result[] | string>(settings, SUITES[name]));
  if (results.length > 0) console.log(typeof results === 'string' ? results : markdownTable(results));
  console.error(`  ${Math.round((performance.now() - start) / 1000)} s`);
}
