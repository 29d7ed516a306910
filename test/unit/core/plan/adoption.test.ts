import { describe, expect, test } from 'vitest';
import { ownersListener, running, Scenario, terraformBalancer } from './scenario.ts';
import { balancer, DELETED, heldBy, LB21, listener, ON_NETWORK, service, target, UNTAKEN, upTo } from './snapshot.ts';

const CONSENT = { 'hcloud-warden/adopt': 'shop' };
const WITH_PORT_80 = { services: [ownersListener(80)], labels: CONSENT };
const INTERNAL = {
  public_net: { ...balancer().public_net, enabled: false },
  private_net: ON_NETWORK,
  targets: [target(50, true)],
};

const adopting = (annotations = {}, fields = {}, options = {}) =>
  running(annotations, { balancers: [terraformBalancer(fields)], ...options });

describe('adoption', () => {
  test('writes the record before it changes the balancer', () => {
    const scenario = new Scenario([], [terraformBalancer()], { network: true });
    expect(scenario.create('web').steps).toEqual([
      'take-service',
      'record-adoption',
      'update-balancer',
      'attach-network',
      'add-listener 80',
      'add-target 1 private',
      'add-target 2 private',
    ]);
    expect(scenario.adoptions.get(1)).toEqual({
      version: 1,
      serviceUid: 'web',
      listeners: [80],
      targets: ['server:1', 'server:2'],
      replaced: [],
      network: 7,
      original: {},
    });
  });

  test("keeps the owner's listeners, targets, labels and settings, and adds no HCCM label", () => {
    const found = terraformBalancer({ load_balancer_type: LB21, protection: { delete: true } });
    expect(running({}, { balancers: [found] }).balancer).toEqual({
      ...found,
      labels: { ...found.labels, ...heldBy('web', 'adopted') },
      services: [...found.services, listener(80)],
      targets: [target(50), target(1), target(2)],
    });
  });

  test('leaves a private balancer private, and adds private targets', () => {
    const scenario = adopting({}, INTERNAL);
    expect([scenario.balancer.public_net.enabled, scenario.targets]).toEqual([
      false,
      ['1 private', '2 private', '50 private'],
    ]);
  });

  test('neither adds nor converts a server that is already a target, and leaves it when its Node goes', () => {
    const scenario = adopting({}, { targets: [target(1)] }, { network: true });
    expect(scenario.targets).toEqual(['1', '2 private']);
    scenario.options.nodes = 0;
    expect(scenario.reconcile().steps).toEqual(['remove-target 2 private', 'record-adoption']);
  });

  test("counts the owner's targets against the type's limit", () => {
    const scenario = adopting({}, { targets: upTo(24).map((id) => target(id + 100)) });
    expect(scenario.adoptions.get(1).targets).toEqual(['server:1']);
  });

  test('is announced at admission, with what it means for the other listeners', () => {
    const scenario = new Scenario([], [terraformBalancer()], { network: true });
    const text = expect.stringMatching(
      /"web" \(1\).*add 1 listener, add 2 targets, attach to network 7.*other listeners/,
    );
    expect(scenario.review(service('web', {}, UNTAKEN))).toMatchObject([{ code: 'warning adopts-balancer', text }]);
  });

  test("mysticaltech/terraform-hcloud-kube-hetzner#493: puts ingress beside the API server's port, and never on it without consent", () => {
    const scenario = adopting({}, {}, { fields: { ports: [80, 443] } });
    expect(scenario.ports).toEqual([80, 443, 6443]);
    scenario.project.edit({ labels: heldBy('web', 'adopted') });
    expect(scenario.review(service('web', {}, { ports: [6443] }))).toMatchObject([
      { code: 'error listener-in-use', text: expect.stringContaining('6443') },
      { code: 'warning adoption-needs-consent' },
    ]);
    expect(scenario.update({}, { ports: [6443] })).toMatchObject({ steps: [], ready: false });
    expect(scenario.balancer.services).toContainEqual(ownersListener(6443));
  });
});

describe('the adoption record', () => {
  test('gains a port before its listener is added, and loses a port after its listener is deleted', () => {
    const scenario = adopting();
    expect(scenario.update({}, { ports: [443] }).steps).toEqual([
      'record-adoption',
      'add-listener 443',
      'delete-listener 80',
      'record-adoption',
    ]);
    expect(scenario.adoptions.get(1).listeners).toEqual([443]);
  });

  test("restores the owner's listener as soon as the Service leaves its port", () => {
    const scenario = adopting({}, WITH_PORT_80);
    expect(scenario.balancer.services).toEqual([listener(80)]);
    scenario.update({}, { ports: [443] });
    expect(scenario.balancer.services).toEqual([ownersListener(80), listener(443)]);
    expect(scenario.adoptions.get(1)).toMatchObject({ listeners: [443], replaced: [] });
  });

  test("keeps the owner's listener through later updates of that port", () => {
    const scenario = adopting({}, WITH_PORT_80);
    scenario.update({ 'uses-proxyprotocol': 'true' });
    expect(scenario.adoptions.get(1).replaced).toEqual([ownersListener(80)]);
  });

  test.each([
    ['algorithm-type', 'round_robin', {}, 'change-algorithm least_connections'],
    ['type', 'lb21', {}, 'change-type lb11'],
    ['disable-public-network', 'false', { ...INTERNAL, labels: CONSENT }, 'change-public-interface off'],
    ['hcloud-warden/protect', 'true', {}, 'change-protection off'],
  ])("restores the owner's setting when %s is removed", (key, value, fields, step) => {
    const scenario = adopting({ [key]: value }, fields);
    expect(scenario.update({ [key]: undefined }).steps).toContain(step);
    expect(scenario.adoptions.get(1).original).toEqual({});
  });

  test('finds the balancer after its labels were reset, and the labels are put back', () => {
    const scenario = adopting({ 'hcloud-warden/protect': 'true' });
    const before = scenario.balancer;
    scenario.project.edit({ labels: terraformBalancer().labels });
    scenario.reconcile();
    expect(scenario.balancer).toEqual(before);
  });

  test('passes to a later Service when the holder was deleted without cleanup', () => {
    const scenario = adopting();
    scenario.forceDelete();
    scenario.create('next', {}, { ports: [443] });
    expect(scenario.ports).toEqual([443, 6443]);
    scenario.delete('next');
    expect(scenario.balancer).toEqual(terraformBalancer());
  });

  test.each([
    ['is removed when the balancer is gone', {}, ['record-adoption removed'], 'finalize'],
    ["is kept when the balancer only seems gone, under another project's token", { servers: 0 }, [], 'status'],
  ])('%s', (_, options, steps, kind) => {
    const scenario = adopting();
    scenario.project.balancers = [];
    Object.assign(scenario.options, options);
    expect(scenario.delete()).toMatchObject({ steps, kind });
  });
});

describe('deleting the Service restores the balancer as it was found', () => {
  const selector = {
    type: 'label_selector',
    label_selector: { selector: 'role=edge' },
    use_private_ip: true,
    targets: [target(1, true)],
  };
  const CASES = [
    ['listeners, targets and the network', {}, { targets: [target(50), target(1)] }],
    ['a replaced listener and the algorithm', { 'algorithm-type': 'round_robin' }, WITH_PORT_80],
    ['the type and reverse DNS', { type: 'lb21', 'ipv4-rdns': 'a.example.com', 'ipv6-rdns': 'a.example.com' }, {}],
    ['protection that the Service turned on', { 'hcloud-warden/protect': 'true' }, {}],
    ["the owner's protection", { 'hcloud-warden/protect': 'true' }, { protection: { delete: true } }],
    ['an interface that was off', { 'disable-public-network': 'false' }, { ...INTERNAL, labels: CONSENT }],
    ['an interface that was on', { 'disable-public-network': 'true' }, { services: [], targets: [] }],
    ['a label selector', {}, { private_net: ON_NETWORK, targets: [selector] }],
  ];

  test.each(CASES)('%s, at whichever step the adoption stopped', (_, annotations, fields) => {
    const found = terraformBalancer(fields);
    const start = () => new Scenario([service('web', annotations, UNTAKEN)], [found], { network: true });
    expect(start().reconcile().ready).toBe(true);
    for (const count of upTo(start().plan().steps.length)) {
      const scenario = start();
      scenario.applyFirst(count);
      scenario.delete();
      expect([scenario.project.balancers, scenario.adoptions.size, scenario.services], `after ${count} steps`).toEqual([
        [found],
        0,
        [],
      ]);
    }
  });

  test.each(CASES)('%s, at whichever step the cleanup was interrupted', (_, annotations, fields) => {
    const start = () => {
      const scenario = adopting(annotations, fields, { network: true });
      scenario.edit('web', {}, { spec: { type: 'ClusterIP' } });
      return scenario;
    };
    for (const count of upTo(start().plan().steps.length)) {
      const scenario = start();
      scenario.applyFirst(count);
      scenario.reconcile();
      expect([scenario.project.balancers, scenario.adoptions.size], `after ${count} steps`).toEqual([
        [terraformBalancer(fields)],
        0,
      ]);
    }
  });

  test('which got no target for a server that its label selector covers', () => {
    const scenario = adopting({}, { private_net: ON_NETWORK, targets: [selector] }, { network: true });
    expect(scenario.targets).toEqual(['2 private', 'role=edge private']);
  });

  test('except for a network on which the owner has since added a target', () => {
    const scenario = adopting({}, {}, { network: true });
    scenario.project.edit({ targets: [...scenario.balancer.targets, target(51, true)] });
    expect(scenario.delete().kind).toBe('finalize');
    expect([scenario.balancer.private_net, scenario.targets]).toEqual([ON_NETWORK, ['50', '51 private']]);
  });

  test('except for an interface that the owner has since come to use', () => {
    const scenario = adopting({ 'disable-public-network': 'false' }, { ...INTERNAL, labels: CONSENT });
    scenario.project.edit({ targets: [...scenario.balancer.targets, target(51)] });
    scenario.edit('web', {}, DELETED);
    expect(scenario.plan().kind).toBe('finalize');
    scenario.reconcile();
    expect(scenario.balancer.public_net.enabled).toBe(true);
  });
});
