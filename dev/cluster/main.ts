// Prepares the parts while there is a network, and then runs the cluster in a new network namespace.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { program } from 'commander';
import { HCCM_MISSING, hasHccm } from '../sandbox/hccm.ts';
import { PROJECT_ROOT } from '../sandbox/product.ts';
import { reapOnExit } from '../sandbox/reaper.ts';
import { PARTS_VARIABLE, prepareParts, whyNoCluster } from './parts.ts';

export interface Request {
  /** A regular expression for the names of the cases. */
  pattern: string;
  hccm?: true;
  keep?: true;
}

program
  .name('npm run test:cluster --')
  .description('Tests hcloud-warden on real kubelets, with traefik behind the simulated balancer.')
  .argument('[pattern]', 'Run only the cases whose names match this regular expression', '.')
  .option('--hccm', 'Print the table of lost requests for the HCCM in HCCM_BIN, and assert nothing')
  .option('--keep', 'Run no case, and keep the cluster up until Ctrl-C')
  .addHelpText('after', "\nTRAEFIK_CHART names a folder with traefik's own chart, to use in place of the fixture.")
  .parse();
const request: Request = { pattern: program.processedArgs[0], ...program.opts() };
if (request.hccm && !hasHccm()) program.error(HCCM_MISSING);

const obstacle = whyNoCluster();
if (obstacle) {
  console.warn(`Skipping the cluster tests. ${obstacle}.`);
  process.exit();
}

const parts = await prepareParts(console.error);
const vitest = [join(PROJECT_ROOT, 'node_modules/vitest/vitest.mjs'), 'run', '--mode', 'cluster'];
const args =
  request.hccm || request.keep
    ? ['--import', 'tsx', join(PROJECT_ROOT, 'dev/cluster/by-hand.ts'), JSON.stringify(request)]
    : [...vitest, '--reporter=verbose', '--disable-console-intercept', `--testNamePattern=${request.pattern}`];
const child = spawn('unshare', ['--net', process.execPath, ...args], {
  cwd: PROJECT_ROOT,
  env: { GOGC: '400', ...process.env, [PARTS_VARIABLE]: JSON.stringify(parts) },
  stdio: ['ignore', 'inherit', 'inherit'],
});
reapOnExit(child);
const [code] = await once(child, 'exit');
process.exitCode = code ?? 1;
