import { expect, test } from 'vitest';
import { IMAGE_NODE_FLAGS } from '../../../dev/bench/contenders.ts';
import { run } from '../../../dev/sandbox/processes.ts';

// The workflow runs this on Node 24 and 26. Node refuses to start with a V8 flag that it does not know.
test.runIf(Number.parseInt(process.versions.node, 10) >= 24)("this Node starts with the image's flags", async () => {
  expect(await run(process.execPath, [...IMAGE_NODE_FLAGS, '-p', '1'])).toEqual({ code: 0, stdout: '1\n', stderr: '' });
});
