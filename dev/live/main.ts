import { createInterface } from 'node:readline';
import { parseArgs } from 'node:util';
import { readHetznerSettings } from '../../src/cli/config/hetzner.ts';
import { errorMessage, listSome } from '../../src/core/text.ts';
import { hasCode } from '../../src/hetzner/errors.ts';
import { isSendableToken } from '../../src/hetzner/token.ts';
import { CHECKS } from './balancer-checks.ts';
import { type CheckResult, runCheck } from './check.ts';
import { type Order, prepareOrder } from './order.ts';
import { hasTestLabel, LABEL, openProject, type Project } from './project.ts';
import { buildRig } from './rig.ts';
import { describe, listResources, sweep } from './sweep.ts';

const EXIT = { passed: 0, failed: 1, notStarted: 2, interrupted: 130 };
/** The check that must not reach a verdict meanwhile takes four minutes to fail. */
const LONGEST_WATCH_SECONDS = 200;
const TOKEN_REMEDY = 'Set HCLOUD_LIVE_TOKEN to a Read & Write token of an empty, throwaway project.';
const USAGE = `Usage: npm run test:live -- [--yes] [--location fsn1] [--server-type cx23] [--image ubuntu-24.04] [--watch 30]

Checks what hcloud-warden assumes about the Hetzner Cloud API. It creates a server and load balancers, which cost
money, and deletes them again. See docs/live-test.md.

${TOKEN_REMEDY} HCLOUD_TOKEN is never used.`;

const OPTIONS = {
  yes: { type: 'boolean', default: false },
  help: { type: 'boolean', default: false },
  location: { type: 'string', default: 'fsn1' },
  'server-type': { type: 'string', default: 'cx23' },
  image: { type: 'string', default: 'ubuntu-24.04' },
  watch: { type: 'string', default: '30' },
} as const;

/** Rewords token errors, because the product's own messages name HCLOUD_TOKEN and this test uses another variable. */
function explain(error: unknown): string {
  const isToken = hasCode(error, 'unauthorized', 'token_readonly', 'forbidden');
  return isToken ? `Hetzner refused the token (${error.code}). ${TOKEN_REMEDY}` : errorMessage(error);
}

async function isConfirmed(): Promise<boolean> {
  console.log('Type yes to go on (or pass --yes):');
  for await (const answer of createInterface({ input: process.stdin })) return /^y(es)?$/i.test(answer.trim());
  return false;
}

/** A repeated signal does not end the clean-up, since npm passes on the signal that the terminal has already sent. */
function stopOnSignals(stop: AbortController): void {
  for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) {
    process.on(signal, () => {
      if (!stop.signal.aborted) console.log('\nInterrupted. Finishing the current step, then cleaning up.');
      stop.abort();
    });
  }
}

async function runChecks(project: Project, order: Order, stop: AbortSignal): Promise<boolean> {
  console.log('Creating the network, the server and the certificate.');
  const rig = await buildRig(project, order);
  const counts = new Map<CheckResult, number>();
  for (const check of CHECKS) {
    stop.throwIfAborted();
    const result = await runCheck(check, rig, stop);
    counts.set(result, (counts.get(result) ?? 0) + 1);
  }
  console.log(`\n${Array.from(counts, ([result, count]) => `${count} ${result}`).join(', ')}`);
  return !counts.has('fail');
}

async function cleanUp(project: Project): Promise<boolean> {
  const left = await sweep(project);
  if (left.length === 0) console.log(`Cleaned up: nothing labelled ${LABEL} is left.`);
  else console.error(['Not removed, and may cost money until you delete it or run this again:', ...left].join('\n  '));
  return left.length === 0;
}

async function main(): Promise<number> {
  const { values } = parseArgs({ options: OPTIONS });
  if (values.help) {
    console.log(USAGE);
    return EXIT.passed;
  }
  const watchSeconds = Number(values.watch);
  if (!(watchSeconds >= 1 && watchSeconds <= LONGEST_WATCH_SECONDS)) {
    throw new Error(`--watch takes a number of seconds from 1 to ${LONGEST_WATCH_SECONDS}.`);
  }
  const token = process.env.HCLOUD_LIVE_TOKEN?.trim();
  if (!token) throw new Error(USAGE);
  if (!isSendableToken(token)) throw new Error(`HCLOUD_LIVE_TOKEN does not hold an API token. ${TOKEN_REMEDY}`);
  const { endpoint } = readHetznerSettings({ HCLOUD_ENDPOINT: process.env.HCLOUD_ENDPOINT });
  const project = openProject(endpoint, token);
  console.log(`API: ${endpoint}`);

  const resources = await listResources(project);
  const foreign = resources.filter(
    (resource) => !hasTestLabel(resource) && ['server', 'load_balancer'].includes(resource.kind),
  );
  if (foreign.length > 0) {
    throw new Error(`This is not a throwaway project: it holds ${listSome(foreign.map(describe), 5)}. ${TOKEN_REMEDY}`);
  }
  const order = await prepareOrder(project, { ...values, serverType: values['server-type'], watchSeconds });
  console.log(order.summary);
  const leftovers = resources.filter(hasTestLabel);
  for (const leftover of leftovers) console.log(`First it deletes ${describe(leftover)}, left by an earlier run.`);
  if (!values.yes && !(await isConfirmed())) throw new Error('Not confirmed. Nothing was changed.');

  const stop = new AbortController();
  stopOnSignals(stop);
  if (leftovers.length > 0 && !(await cleanUp(project))) return EXIT.failed;
  const passed = await runChecks(openProject(endpoint, token, stop.signal), order, stop.signal).catch((error) => {
    if (error !== stop.signal.reason) console.error(explain(error));
    return false;
  });
  if (!(await cleanUp(project))) return EXIT.failed;
  if (stop.signal.aborted) return EXIT.interrupted;
  return passed ? EXIT.passed : EXIT.failed;
}

process.exitCode = await main().catch((error) => {
  console.error(explain(error));
  return EXIT.notStarted;
});
process.stdin.destroy();
