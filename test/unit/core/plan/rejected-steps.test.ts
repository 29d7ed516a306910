import { describe, expect, test } from 'vitest';
import { rejectionKey } from '../../../../src/core/plan/steps/table.ts';
import { running, Scenario, terraformBalancer } from './scenario.ts';
import { IGNORED, service } from './snapshot.ts';

const SHARED = { 'hcloud-warden/share-with': '*' };
const REASON = expect.stringContaining('not today');

function rejecting(pattern, scenario = running()) {
  scenario.rejects = pattern;
  return scenario;
}

describe('a step that Hetzner rejects is reported, and the other steps go on', () => {
  test.each([
    ['add-listener 443', {}, { ports: [443, 8443] }, ['add-listener 8443', 'delete-listener 80'], false],
    ['update-listener 80', { 'uses-proxyprotocol': 'true' }, { ports: [80, 443] }, ['add-listener 443'], false],
    ['delete-listener 80', {}, { ports: [443] }, ['add-listener 443'], true],
    ['change-type', { type: 'lb21' }, { ports: [80, 443] }, ['add-listener 443'], true],
    [
      'change-algorithm',
      { 'algorithm-type': 'least_connections', 'ipv4-rdns': 'a.example.com' },
      {},
      ['change-rdns ipv4'],
      true,
    ],
    ['update-balancer renamed', { name: 'renamed' }, { ports: [80, 443] }, ['add-listener 443'], true],
  ])('%s', (step, annotations, fields, steps, ready) => {
    const result = rejecting(new RegExp(`^${step}`)).update(annotations, fields);
    expect(result).toMatchObject({
      steps,
      ready,
      degraded: true,
      message: REASON,
      reason: ready ? 'Ready' : 'HetznerRefused',
    });
  });

  test('add-target, whose Node is named', () => {
    const scenario = rejecting(/add-target 3/);
    scenario.options.nodes = 4;
    expect(scenario.reconcile()).toMatchObject({
      steps: ['add-target 4'],
      ready: true,
      degraded: true,
      message: expect.stringMatching(/Left out: n3 .*not today/),
    });
  });
});

describe('a rejected step stops the steps that depend on it', () => {
  test('nothing is added to an adopted balancer that cannot be labelled', () => {
    const scenario = rejecting(/update-balancer/, new Scenario([], [terraformBalancer()]));
    expect(scenario.create('web')).toMatchObject({ ready: false, reason: 'HetznerRefused' });
    expect(scenario.balancer).toEqual(terraformBalancer());
  });

  test('a guest adds no listener on a port that it cannot label', () => {
    const scenario = rejecting(/update-balancer/, running(SHARED));
    expect(scenario.create('guest', {}, { ports: [25] })).toMatchObject({ ready: false, message: REASON });
    expect(scenario.ports).toEqual([80]);
  });

  test("a guest's listener that cannot be deleted keeps its port label", () => {
    const scenario = rejecting(/delete-listener/, running(SHARED));
    scenario.create('guest', {}, { ports: [25] });
    scenario.update({}, { ports: [587] }, 'guest');
    expect(scenario.balancer.labels).toHaveProperty(['hcloud-warden/guest-port.25']);
  });

  test('one rejected conversion stops the others', () => {
    const scenario = rejecting(/convert-target 1/, running({ 'use-private-ip': 'false' }, { network: true }));
    expect(scenario.update({ 'use-private-ip': 'true' })).toMatchObject({ steps: [], ready: true, message: REASON });
  });

  test('protection that cannot be lifted keeps its label', () => {
    const scenario = rejecting(/change-protection/, running({ 'hcloud-warden/protect': 'true' }));
    expect(scenario.update({ 'hcloud-warden/protect': undefined })).toMatchObject({ steps: [], message: REASON });
  });

  test.each(['detach-network', 'attach-network'])('a move is not tried again after %s was rejected', (kind) => {
    const scenario = running({}, { network: true });
    scenario.edit('web', { 'private-ipv4': '10.0.1.5' });
    const step = scenario.plan().plan.steps.find((each) => each.kind === kind);
    const rejections = new Map([[rejectionKey(step), 'not today']]);
    expect(scenario.plan('web', { rejections })).toMatchObject({ steps: [], ready: true, message: REASON });
  });
});

test('a corrected Service is tried at once', () => {
  const scenario = running();
  scenario.edit('web', { 'ipv4-rdns': 'wrong.example.com' });
  const rejections = new Map([[rejectionKey(scenario.plan().plan.steps[0]), 'not today']]);
  scenario.edit('web', { 'ipv4-rdns': 'right.example.com' });
  expect(scenario.plan('web', { rejections }).steps).toEqual(['change-rdns ipv4']);
});

describe('a rejected creation', () => {
  test('is tried again as an empty balancer, so that one bad listener or target cannot block it', () => {
    const scenario = new Scenario([service('web')]);
    const rejections = new Map([[rejectionKey(scenario.plan().plan.steps[0]), 'not today']]);
    expect(scenario.plan('web', { rejections }).steps).toEqual([
      'create-balancer',
      'add-listener 80',
      'add-target 1',
      'add-target 2',
    ]);
  });

  test('of an empty balancer is reported, with no address', () => {
    const scenario = rejecting(/create-balancer/, new Scenario([service('web')]));
    expect(scenario.reconcile()).toMatchObject({ steps: [], reason: 'HetznerRefused', message: REASON, ingress: [] });
  });
});

describe('a rejected cleanup step keeps the finalizer, and the cleanup completes later', () => {
  const adopted = () =>
    running(
      { 'algorithm-type': 'round_robin', type: 'lb21', 'ipv4-rdns': 'a.example.com' },
      { balancers: [terraformBalancer()], network: true },
    );

  function expectRetried(scenario, name, end) {
    expect(end()).toMatchObject({
      reason: 'CleanupFailed',
      message: expect.stringMatching(/not today.*hcloud-warden\/cleanup stays/),
    });
    scenario.rejects = undefined;
    expect(scenario.reconcile(name).kind).toBe('finalize');
  }

  test('delete-balancer', () => {
    const scenario = rejecting(/delete-balancer/);
    expectRetried(scenario, 'web', () => scenario.delete());
    expect(scenario.project.balancers).toEqual([]);
  });

  test('delete-listener on a retained balancer', () => {
    const scenario = rejecting(/delete-listener/, running({ 'hcloud-warden/retain': 'true' }));
    expectRetried(scenario, 'web', () => scenario.delete());
    expect(scenario.ports).toEqual([]);
  });

  test("a guest's delete-listener", () => {
    const scenario = rejecting(/delete-listener/, running(SHARED));
    scenario.create('guest', {}, { ports: [25] });
    expectRetried(scenario, 'guest', () => scenario.delete('guest'));
    expect(scenario.ports).toEqual([80]);
  });

  test.each(['delete-listener', 'remove-target', 'change-algorithm', 'update-balancer'])(
    '%s on an adopted balancer',
    (kind) => {
      const scenario = rejecting(new RegExp(kind), adopted());
      expectRetried(scenario, 'web', () => scenario.delete());
      expect([scenario.balancer, scenario.adoptions.size]).toEqual([terraformBalancer(), 0]);
    },
  );

  test('update-balancer in a release', () => {
    const scenario = rejecting(/update-balancer/, adopted());
    expectRetried(scenario, 'web', () => scenario.update({}, IGNORED));
    expect([scenario.balancer.labels, scenario.adoptions.size]).toEqual([terraformBalancer().labels, 0]);
  });

  test.each(['change-type', 'change-rdns', 'detach-network'])(
    'except for %s, which does not block the deletion',
    (kind) => {
      const scenario = rejecting(new RegExp(kind), adopted());
      expect(scenario.delete().kind).toBe('finalize');
      expect([scenario.balancer.labels, scenario.adoptions.size]).toEqual([terraformBalancer().labels, 0]);
    },
  );
});
