import { constants } from 'node:os';
import { errorMessage } from '../../src/core/text.ts';
import type { Sandbox } from '../sandbox/sandbox.ts';
import { idAnnotation, terraformBalancer } from './adoption.ts';
import { apiBalancer } from './api-servers.ts';
import { keep } from './keep.ts';
import { foreignIds, missingIds, seedNodes } from './nodes.ts';
import { install } from './release.ts';
import { rollout } from './rollout.ts';
import { heading, say, stageFor } from './stage.ts';
import { startRoutedSandbox } from './webhook-route.ts';

let sandbox: Sandbox | undefined;
const ending = new AbortController();
let isKept = false;

/** If the set-up was interrupted there is no sandbox to stop, and the reaper cleans up once this process has exited. */
async function end(code: number): Promise<void> {
  if (ending.signal.aborted) return;
  ending.abort();
  await sandbox?.stop();
  process.exit(code);
}

async function demonstrate(keeps: boolean): Promise<void> {
  console.log('hcloud-warden, with a real Kubernetes API server and a simulated Hetzner project.');
  console.log('It all runs on loopback, and needs no account.\n');
  sandbox = await startRoutedSandbox({ onProgress: (step) => console.log(`${step} ...`) });
  const stage = stageFor(sandbox);
  console.log('Adding servers and Nodes ...');
  await seedNodes(stage);

  await missingIds(stage, () => install(sandbox, ending.signal));
  await foreignIds(stage);
  await idAnnotation(stage);
  await terraformBalancer(stage);
  await apiBalancer(stage);
  await rollout(stage);

  heading('A request through the first balancer');
  await stage.request('ingress', 80, /^worker-\d/);
  if (!keeps) {
    say('Done. To try it yourself: npm run demo -- --keep');
    return end(0);
  }
  await keep(stage, ending.signal);
  isKept = true;
}

const args = process.argv.slice(2);
if (args.some((arg) => arg !== '--keep')) {
  console.error('Usage: npm run demo [-- --keep]');
  process.exit(2);
}
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP'] as const) {
  process.on(signal, () => end(isKept ? 0 : 128 + constants.signals[signal]));
}
await demonstrate(args.includes('--keep')).catch((error) => {
  // After Ctrl-C a step throws because the sandbox has stopped, which is not a failure of the demo.
  if (!ending.signal.aborted) console.error(`\nTHE DEMO FAILED: ${errorMessage(error)}`);
  return end(1);
});
