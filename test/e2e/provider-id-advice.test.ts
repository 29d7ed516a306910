import { describe, expect, onTestFinished, test } from 'vitest';
import { eventually, eventuallyPasses } from '../../dev/sandbox/eventually.ts';
import { UNINITIALIZED_TAINT } from '../../src/core/api/names.ts';
import { addHccm, addSecret, addWorkload, doctor, k, sandbox, useSandbox } from './doctor-rig.ts';

const TAINTED = { taints: [{ key: UNINITIALIZED_TAINT, effect: 'NoSchedule' }] };

useSandbox();

const addServer = (name) => sandbox.hetzner.addServer({ name, network: 'k8s' });
const nodeProblems = async (...args) =>
  Object.fromEntries((await doctor(...args)).nodes.map((node) => [node.name, node.problems]));

async function plannedNodes(...args) {
  const { stdout } = await sandbox.cli(['plan', '--format', 'json', ...args]);
  return JSON.parse(stdout).nodes.map(({ node }) => node);
}

describe('with provider IDs that their owner needs', () => {
  test('doctor finds no fault until HCCM runs the balancers, and never offers to set an empty ID', async () => {
    await k.addNode(addServer('old'), { providerID: 'remote-machine://10.0.0.2:22' });
    await k.addNode(addServer('new'));
    expect(await nodeProblems()).toEqual({ new: [], old: [] });
    expect(await plannedNodes()).toEqual([]);

    await addHccm();
    await k.patchNode('old', { spec: TAINTED });
    const { problem } = await doctor();
    expect(problem('provider-id-skipped').objects).toEqual(['Node/old']);
    expect(problem('provider-id-empty')).toMatchObject({
      remedy: expect.stringMatching(/left to k0smotron/),
      commands: [],
    });
    expect(problem('node-stuck').message).toMatch(/HCCM cannot lift it under the provider ID that k0smotron needs/);
  });

  test("doctor does not say that identw's controller skips its own IDs", async () => {
    await addWorkload('deployments', 'ccm', { image: 'example.com/identw/hetzner-cloud-controller-manager:v0.0.13' });
    await k.addNode({ name: 'worker' }, { providerID: `hetzner://${addServer('other-name').id}` });
    await k.addNode({ name: 'lost' }, { providerID: 'hetzner://7' });
    expect(await nodeProblems()).toEqual({ lost: ['server-gone'], worker: [] });
  });
});

describe('with writeProviderIds: false', () => {
  test('Nodes keep their IDs and are targets, and plan and doctor know the setting', async () => {
    await addSecret({ token: sandbox.hetzner.token });
    await sandbox.install({ writeProviderIds: false, hcloud: { endpoint: sandbox.hetzner.endpoint } });
    onTestFinished(() => sandbox.uninstall());
    const warden = await sandbox.startWarden({ env: { WARDEN_WRITE_PROVIDER_IDS: 'false' } });
    onTestFinished(() => warden.stop());
    await k.addNode(addServer('empty'));
    await k.addNode(addServer('k3s'), { providerID: 'k3s://k3s' });
    await k.addService('web', { name: 'web', location: 'fsn1' });
    await eventually(() => expect(k.targetsOf('web')).toEqual(['empty:private', 'k3s:private']));
    expect(await nodeProblems()).toEqual({ empty: [], k3s: [] });
    expect([await plannedNodes(), await plannedNodes('--write-provider-ids')]).toEqual([[], ['empty']]);

    // The flag is enough for a replica, even where the Node webhook is registered.
    await sandbox.install({ hcloud: { endpoint: sandbox.hetzner.endpoint } });
    await eventuallyPasses(async () => {
      await k.accepted('POST', '/api/v1/nodes?dryRun=All', { metadata: { name: 'probe' } });
      expect(await warden.metrics()).toMatch(/admission_reviews_total\{webhook="mutate-nodes"/);
    });
    await k.addNode(addServer('later'), { providerID: 'k3s://later' });
    const ids = await Promise.all(['empty', 'k3s', 'later'].map(async (name) => (await k.node(name)).spec.providerID));
    expect(ids).toEqual([undefined, 'k3s://k3s', 'k3s://later']);
    expect(await k.events('empty')).toEqual([]);
  });

  test('doctor does not promise an ID for a Node that HCCM leaves out', async () => {
    await addHccm();
    await k.addNode(addServer('empty'));
    const { problem } = await doctor({}, ['--write-provider-ids=false']);
    expect(problem('provider-id-empty').remedy).toMatch(/^hcloud-warden sets none/);
  });
});
