import { readdirSync } from 'node:fs';
import { expect, onTestFinished, test } from 'vitest';
import { eventually, eventuallyPasses } from '../../dev/sandbox/eventually.ts';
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

test('the demo runs to its end, can be tried with --keep, and leaves nothing behind on Ctrl-C', {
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
  const [profile, look, traefik, mistake, upgrade, outage] = output
    .slice(output.indexOf('In another terminal'))
    .split('\n\n')
    .map((paragraph) => paragraph.match(/^ {2}.*/gm)?.join('\n'));
  expect(output.split('\n').filter((line) => line.length > 100 && line !== profile)).toEqual([]);

  // The lines that it prints are all that another terminal needs.
  const paste = (commands) => run('/bin/sh', ['-ec', `${profile}\n${commands}`], { cwd: '/', timeoutMs: 240_000 });
  const succeeds = async (commands) => outputOf(await paste(commands));
  const problems = async () => JSON.parse((await paste('hcloud-warden doctor --format json')).stdout).problems;
  expect(await problems()).toEqual([]);
  expect(await succeeds(look)).toMatch(/k8s-prod-default-web.*default\/web, through worker-\d.*"msg":/s);
  expect(await succeeds(`${traefik}\nhcloud-warden list`)).toContain('k8s-prod-default-traefik');
  expect(await paste(mistake)).toMatchObject({ code: 1, stderr: expect.stringContaining('invalid-value') });
  expect(await paste(upgrade)).toMatchObject({ code: 0, stderr: expect.stringContaining('would deny') });

  const [cause, end] = outage.split(/^.*doctor\n/m);
  await succeeds(cause);
  await eventuallyPasses(async () =>
    expect(await problems()).toContainEqual(expect.objectContaining({ code: 'port-down' })),
  );
  await succeeds(`${end}\nkubectl wait service/web --for=condition=LoadBalancerHealthy --timeout=3m`);

  // An upgrade that keeps no earlier value still has its webhooks, and a policy needs no new process.
  const release = 'helm upgrade hcloud-warden manifests/chart -n kube-system --wait';
  await succeeds(`${release} --set clusterName=prod --set hcloud.network=my-network`);
  expect(await paste(mistake)).toMatchObject({ code: 1, stderr: expect.stringContaining('invalid-value') });
  const larger = 'kubectl annotate service web load-balancer.hetzner.cloud/type=lb21 --dry-run=server';
  await succeeds(larger);
  const children = await demo.children();
  await succeeds(`${release} --reuse-values --set 'policy.rules[0].types={lb11}'`);
  await eventuallyPasses(async () =>
    expect(await paste(larger)).toMatchObject({ code: 1, stderr: expect.stringContaining('policy') }),
  );

  // A process that cannot start fails the upgrade, and the old one serves on.
  expect(await paste(`${release} --reuse-values --set 'extraArgs={--no-such-flag}' --timeout 5s`)).toMatchObject({
    code: 1,
  });
  await eventually(() => demo.logs().includes('--no-such-flag'));
  expect(await paste(mistake)).toMatchObject({ code: 1, stderr: expect.stringContaining('invalid-value') });
  expect(await demo.children()).toEqual(children);

  expect(await demo.interrupt()).toBe(0);
});

test('Ctrl-C during the set-up leaves nothing behind', async () => {
  const demo = startDemo();
  // The reaper, etcd and kube-apiserver.
  await demo.until('the API server to start', async () => (await demo.children()).length >= 3);
  expect(await demo.interrupt()).toBe(130);
});
