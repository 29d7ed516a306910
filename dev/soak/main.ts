import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { InvalidArgumentError, program } from 'commander';
import { findNodePrograms, whyNoNodes } from '../sandbox/nodes/programs.ts';
import { PROJECT_ROOT } from '../sandbox/product.ts';
import { reapOnExit } from '../sandbox/reaper.ts';
import { findClusterTools } from '../sandbox/tools.ts';

const SOAK = fileURLToPath(new URL('soak.ts', import.meta.url));

function positive(text: string): number {
  if (!(Number(text) > 0 && Number.isFinite(Number(text)))) throw new InvalidArgumentError('Give a number above 0.');
  return Number(text);
}

program
  .name('npm run soak --')
  .description('Runs two replicas under rollouts, Node churn, faults and restarts, with requests flowing.')
  .option('--minutes <number>', 'How long the disturbances go on', positive, 30)
  .option('--seed <number>', 'Chooses their order, and the faults', positive, 1)
  .parse();
const obstacle = whyNoNodes();
if (obstacle) program.error(obstacle);

// The soak's network namespace has no route out, so everything is installed first.
await findClusterTools({ onProgress: console.error });
const programs = await findNodePrograms({ onProgress: console.error });
const args = ['--net', process.execPath, '--import', 'tsx', SOAK, JSON.stringify({ ...program.opts(), programs })];
const child = spawn('unshare', args, { cwd: PROJECT_ROOT, env: { GOGC: '400', ...process.env }, stdio: 'inherit' });
reapOnExit(child);
const [code] = await once(child, 'exit');
process.exitCode = code ?? 1;
