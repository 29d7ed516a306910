import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { outputOf, run } from './processes.ts';

export const PROJECT_ROOT = fileURLToPath(new URL('../..', import.meta.url));
export const PRODUCT = join(PROJECT_ROOT, 'dist/main.js');
export const CHART = join(PROJECT_ROOT, 'manifests/chart');

/** Builds `dist/`, unless WARDEN_SKIP_BUILD=1 asks to use it as it is. */
export async function buildProduct(): Promise<void> {
  if (process.env.WARDEN_SKIP_BUILD === '1') return;
  outputOf(await run('npm', ['run', 'build'], { cwd: PROJECT_ROOT }));
}
