import { readdirSync } from 'node:fs';
import { expect, onTestFinished, test } from 'vitest';
import { eventually } from '../../dev/sandbox/eventually.ts';
import { livingProcesses, outputOf, run, startDaemon } from '../../dev/sandbox/processes.ts';
import { PROJECT_ROOT } from '../../dev/sandbox/product.ts';
import { temporaryFolder } from '../../dev/sandbox/reaper.ts';

const PARTS = 6;

function startDemo(...args) {
  const folder = temporaryFolder('demo');
  const demo = startDaemon(process.execPath, ['--import', 'tsx', 'dev/demo/main.ts', ...args], {
    cwd: PROJECT_ROOT,
    env: { ...process.env, TMPDIR: folder, TSX_DISABLE_CACHE: '1' },
  });
  onTestFinished(() => demo.kill());
  const running = async (pids?) =>
    (await livingProcesses())
      .filter(({ pid, parent }) => (pids ? pids.includes(pid) : parent === demo.pid))
      .map(({ pid }) => pid);
  return {
    ...demo,
    children: () => running(),
    async interrupt() {
      const children = await running();
      expect(readdirSync(folder)).not.toEqual([]);
      demo.signal('SIGINT');
      const { code } = await demo.exited;
      await eventually(async () => expect([...(await running(children)), ...readdirSync(folder)]).toEqual([]));
      expect(demo.logs()).not.toContain('FAILED');
      return code;
    },
  };
}

test('the demo runs to its end, stays up with --keep, and leaves nothing behind on Ctrl-C', {
  timeout: 600_000,
}, async () => {
  const demo = startDemo('--keep');
  // Each part has a deadline of its own, since a busy machine needs minutes for the whole.
  for (let part = 1; part <= PARTS; part++)
    await demo.until(`part ${part} to begin`, async () => demo.logs().includes(`\n${part}. `));
  await demo.until('the demo to end', async () => demo.logs().includes('Press Ctrl-C'));
  const output = demo.logs();
  expect(output.match(/^\d\. /gm)).toHaveLength(PARTS);
  expect(output).toMatch(/Of [1-9]\d* requests, 0 were lost/);
  expect(output).toMatch(/200, answered by worker-\d/);
  expect(output.split('\n').filter((line) => line.length > 100 && !/^ {2}(export|alias) /.test(line))).toEqual([]);

  // The lines that it prints are all that another terminal needs.
  const setUp = output.match(/^ {2}(export|alias) .*$/gm).join('\n');
  const script = `${setUp}\nkubectl get service ingress\nhcloud-warden control-plane kubeconfig`;
  const tried = outputOf(await run('/bin/sh', ['-ec', script]));
  expect(tried).toMatch(/ingress +LoadBalancer.*server: https:\/\/kubeapi.example.com:8443/s);

  expect(await demo.interrupt()).toBe(0);
});

test('Ctrl-C during the set-up leaves nothing behind', async () => {
  const demo = startDemo();
  // The reaper, etcd and kube-apiserver.
  await demo.until('the API server to start', async () => (await demo.children()).length >= 3);
  expect(await demo.interrupt()).toBe(130);
});
