import { expect, test } from 'vitest';
import { whyNoNodes } from '../../dev/sandbox/nodes/programs.ts';
import { run } from '../../dev/sandbox/processes.ts';
import { PROJECT_ROOT } from '../../dev/sandbox/product.ts';

test.skipIf(whyNoNodes())('a soak of one minute passes, and says that it is too short to judge memory', async () => {
  const args = ['--import', 'tsx', 'dev/soak/main.ts', '--minutes', '1'];
  const { code, stdout, stderr } = await run(process.execPath, args, { cwd: PROJECT_ROOT, timeoutMs: 600_000 });
  expect(code, stdout + stderr).toBe(0);
  expect(stdout).toMatch(/Requests sent: [1-9]\d+\. Lost outside a power cut: 0\./);
  expect(stdout).toContain('Memory (heap): not judged');
});
