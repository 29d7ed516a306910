import { existsSync, writeFileSync } from 'node:fs';
import { connect } from 'node:net';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { eventually, eventuallyPasses } from '../../../../dev/sandbox/eventually.ts';
import { freePort } from '../../../../dev/sandbox/ports.ts';
import { run, startDaemon } from '../../../../dev/sandbox/processes.ts';
import { PROJECT_ROOT } from '../../../../dev/sandbox/product.ts';
import { temporaryFolder } from '../../../../dev/sandbox/reaper.ts';

const listens = (port) =>
  new Promise((resolve) => {
    const socket = connect(port, '127.0.0.1', () => resolve(Boolean(socket.destroy()))).on('error', () =>
      resolve(false),
    );
  });

test.each(['SIGINT', 'SIGKILL'])('children and folders go when their host gets %s', async (signal) => {
  const port = await freePort();
  const host = join(temporaryFolder('host'), 'host.mjs');
  writeFileSync(
    host,
    `import { startDaemon } from '${new URL('../../../../dev/sandbox/processes.ts', import.meta.url)}';
     import { temporaryFolder } from '${new URL('../../../../dev/sandbox/reaper.ts', import.meta.url)}';
     await startDaemon('/bin/sh', ['-c', ':'], {}).exited;
     startDaemon(process.execPath, ['-e', "net.createServer((s) => s.destroy()).listen(${port}, '127.0.0.1')"], {});
     console.log(temporaryFolder('child'));`,
  );
  const daemon = startDaemon(process.execPath, ['--import', 'tsx', host], { cwd: PROJECT_ROOT });
  await daemon.until('the child', async () => (await listens(port)) && daemon.logs().includes('child'));
  const folder = daemon
    .logs()
    .split('\n')
    .find((line) => line.includes('child'));
  expect(existsSync(folder)).toBe(true);
  daemon.signal(signal);
  await eventually(async () => expect([await listens(port), existsSync(folder)]).toEqual([false, false]));
});

test('waiting for a process that has died fails with its log', async () => {
  const daemon = startDaemon('/bin/sh', ['-c', 'echo port in use >&2; exit 3'], {});
  await expect(daemon.until('the server', async () => false)).rejects.toThrow(/the server.*code 3\nport in use/);
});

test('a run gives its code and output, and is ended at its deadline', async () => {
  expect(await run('/bin/sh', ['-c', 'cat; exit 2'], { input: 'in' })).toEqual({ code: 2, stdout: 'in', stderr: '' });
  await expect(run('sleep', ['60'], { timeoutMs: 50 })).rejects.toThrow('sleep 60 did not end within 50 ms');
});

test('eventually gives the first good result, or the last failure', async () => {
  let calls = 0;
  expect(await eventually(() => ++calls === 3 && 'done')).toBe('done');
  await expect(eventually(() => expect(1).toBe(2), { timeoutMs: 60 })).rejects.toThrow('expected 1 to be 2');
});

test.each([false, undefined, null, 0, ''])('eventually does not accept the result %j', async (result) => {
  await expect(eventually(() => result, { timeoutMs: 0 })).rejects.toThrow(/^Still \w+ after 0 ms/);
});

test('eventuallyPasses accepts a block that returns nothing, once it stops throwing', async () => {
  let calls = 0;
  await eventuallyPasses(() => {
    expect(++calls).toBe(3);
  });
  expect(calls).toBe(3);
});
