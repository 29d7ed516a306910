import { networkInterfaces } from 'node:os';
import { describe, expect, onTestFinished, test } from 'vitest';
import { eventually } from '../../dev/sandbox/eventually.ts';
import { findNodePrograms, whyNoNodes } from '../../dev/sandbox/nodes/programs.ts';
import { livingProcesses, startDaemon } from '../../dev/sandbox/processes.ts';
import { PROJECT_ROOT } from '../../dev/sandbox/product.ts';

/** Runs `script` in a new network namespace, with `startNetwork` and `programs` at hand. */
async function startIsolated(script: string) {
  const preamble = `
    import { startNetwork } from './dev/sandbox/nodes/network.ts';
    const programs = ${JSON.stringify(await findNodePrograms())};`;
  const args = ['--net', process.execPath, '--import', 'tsx', '--input-type=module', '--eval', preamble + script];
  const daemon = startDaemon('unshare', args, { cwd: PROJECT_ROOT });
  onTestFinished(async () => void (await daemon.kill()));
  return daemon;
}

describe.skipIf(whyNoNodes())('the network of the Nodes', () => {
  test('is not seen from outside, and a kill leaves no process to hold a namespace', async () => {
    const daemon = await startIsolated(`
      const network = await startNetwork(programs);
      (await network.addMachine(network.nextAddress())).start('sleep', ['infinity']);
      console.log('started');`);
    await daemon.until('the machine', async () => daemon.logs().includes('started'));
    expect(Object.keys(networkInterfaces())).not.toContain('nodes');
    const children = (await livingProcesses()).filter(({ parent }) => parent === daemon.pid).map(({ pid }) => pid);
    // The reaper, the holder of the machine's namespace, and the program on the machine.
    expect(children.length).toBeGreaterThanOrEqual(3);

    await daemon.kill();
    await eventually(async () =>
      expect((await livingProcesses()).filter(({ pid }) => children.includes(pid))).toEqual([]),
    );
  });

  test('is not made in a namespace that is in use', async () => {
    const daemon = await startIsolated('await startNetwork(programs); await startNetwork(programs);');
    expect((await daemon.exited).code).toBe(1);
    expect(daemon.logs()).toContain('This network namespace is in use');
  });
});
