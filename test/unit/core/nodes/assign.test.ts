import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { identifyNodes } from '../../../../src/core/nodes/identify.ts';
import { NodeIndex } from '../../../../src/core/nodes/node-index.ts';
import { indexServers } from '../../../../src/core/nodes/servers.ts';
import { findHccm, robotIdFormOf } from '../../../../src/core/snapshot/hccm.ts';
import { NETWORK, node, robotServer, server } from './servers.ts';

// Every server was created at 2026-01-01T00:00:00Z.
const INDEX = indexServers({
  servers: [server(1, 'worker-1'), server(2, 'database')],
  robot: [robotServer(21, 'metal'), robotServer(22, 'bm-metal')],
  networkId: NETWORK,
});
const EARLIER = '2025-06-01T00:00:00Z';
const LATER = '2026-06-01T00:00:00Z';

const answers = (nodes, form = undefined) =>
  [...identifyNodes(nodes.map(node), INDEX, form).values()].map((one) => one.problem ?? one.providerId);
const select = (nodes, endpointNodes = undefined) =>
  new NodeIndex(nodes.map(node), INDEX).select({ endpointNodes }, { usePrivate: false });

describe('a private address', () => {
  const addresses = ['10.0.0.2'];

  test.each([
    ['a Node that is older than the server', { created: EARLIER }, 'serverNewer'],
    ['one that is older by 61 s', { created: '2025-12-31T23:58:59Z' }, 'serverNewer'],
    ['one that is older by 60 s', { created: '2025-12-31T23:59:00Z' }, 'hcloud://2'],
    ['a newer Node', { created: LATER }, 'hcloud://2'],
    ['a joining Node', {}, 'hcloud://2'],
    ['a restored Node', { created: LATER, conditions: [{ lastTransitionTime: EARLIER }] }, 'serverNewer'],
    ['a Node that is being restored', { conditions: [{ lastTransitionTime: EARLIER }] }, 'serverNewer'],
    ['an older Node whose server was replaced under its name', { created: EARLIER, name: 'database' }, 'hcloud://2'],
    ['an older Node that the CSI driver places there', { created: EARLIER, csi: 2 }, 'hcloud://2'],
    ['an older Node with the name of another server', { created: EARLIER, name: 'worker-1' }, 'hcloud://1'],
  ])('of %s', (_, facts, expected) => {
    expect(answers([{ addresses, ...facts }])).toEqual([expected]);
  });

  test('of a newer server adds no target, and keeps one that exists unless the server has another Node', () => {
    const old = { name: 'old', addresses, created: EARLIER };
    expect(select([old])).toMatchObject({
      candidates: [],
      uncertain: [{ keys: expect.arrayContaining(['server:2']) }],
    });
    expect(select([old, { name: 'database' }]).uncertain[0].keys).not.toContain('server:2');
  });
});

describe('a public address', () => {
  const old = { addresses: ['203.0.113.2'], created: EARLIER };

  test.each([
    ['a Node that is older than the server', {}, 'serverNewer'],
    ['one with a foreign provider ID', { id: 'aws://i-1' }, 'serverNewer'],
    ["one with the server's private address too", { addresses: ['203.0.113.2', '10.0.0.2'] }, 'serverNewer'],
    ['one in its IPv6 network', { addresses: ['2001:db8:0:2::1'] }, 'serverNewer'],
    ['a newer Node', { created: LATER }, 'hcloud://2'],
    ['an older Node whose server was replaced under its name', { name: 'database' }, 'hcloud://2'],
    ['an older Node that the CSI driver places there', { csi: 2 }, 'hcloud://2'],
  ])('of %s', (_, facts, expected) => {
    expect(answers([{ ...old, ...facts }])).toEqual([expected]);
  });

  test('of a newer server adds no target, and keeps one that exists', () => {
    expect(select([old])).toMatchObject({
      candidates: [],
      uncertain: [{ keys: expect.arrayContaining(['server:2']) }],
    });
  });
});

describe('two Nodes that match one server', () => {
  const byAddress = (name, address = '203.0.113.1') => ({ name, addresses: [address] });

  test.each([
    ['a provider ID wins', [{ id: 'hcloud://1' }, { name: 'worker-1', csi: 1 }], ['hcloud://1', 'serverContested']],
    ['a public address beats a name', [{ name: 'worker-1' }, byAddress('b')], ['serverContested', 'hcloud://1']],
    ['the name breaks a tie', [byAddress('a'), byAddress('worker-1')], ['serverContested', 'hcloud://1']],
    ['nobody wins a tie', ['a', 'b', 'c', 'd'].map((name) => byAddress(name)), Array(4).fill('serverContested')],
    ['either Robot form holds', [{ id: 'hcloud://bm-21' }, { name: 'metal' }], ['hcloud://bm-21', 'serverContested']],
  ])('%s', (_, nodes, expected) => {
    expect(answers(nodes)).toEqual(expected);
  });

  test('are one target if both have its provider ID, whichever of them the Service asks for', () => {
    const nodes = ['a', 'b'].map((name) => ({ name, id: 'hcloud://1' }));
    expect(select(nodes)).toMatchObject({ candidates: [{ node: { name: 'a' } }], asked: 1 });
    expect(select(nodes, new Set(['b'])).candidates).toMatchObject([{ node: { name: 'b' } }]);
  });

  test('keep the target that exists', () => {
    const { uncertain } = select([byAddress('a'), byAddress('b')]);
    expect(uncertain.flatMap(({ keys }) => keys)).toContain('server:1');
  });

  test('never both get it, in any cluster and any order', () => {
    const facts = fc.record({
      name: fc.constantFrom('a', 'b', 'worker-1', 'worker-1.example', 'database', 'metal'),
      id: fc.constantFrom('', '', 'k3s://a', 'hcloud://1'),
      addresses: fc.subarray(['10.0.0.1', '10.0.0.2', '203.0.113.1', '198.51.100.21'], { maxLength: 2 }),
      created: fc.constantFrom(EARLIER, LATER),
    });
    let given = 0;
    const property = fc.property(fc.uniqueArray(facts, { selector: ({ name }) => name }), (nodes) => {
      const all = answers(nodes);
      expect(answers(nodes.toReversed()).toReversed()).toEqual(all);
      for (const [at, answer] of all.entries()) {
        if (!answer?.includes('://') || nodes[at].id === answer) continue;
        given++;
        expect(all.filter((other) => other === answer)).toHaveLength(1);
      }
    });
    fc.assert(property, { seed: 1, numRuns: 500 });
    expect(given).toBeGreaterThan(100);
  });
});

describe("a dedicated server's provider ID", () => {
  const SWITCH = 'HCLOUD_USE_HROBOT_PROVIDER_ID_FOR_BAREMETAL';
  const hetzner = { image: 'hetznercloud/hcloud-cloud-controller-manager:v1.28.0' };
  const syself = { image: 'syself/hetzner-cloud-controller-manager:v2.0.6' };
  const install = (container) =>
    findHccm(
      { metadata: { namespace: 'kube-system' }, spec: { template: { spec: { containers: [container] } } } },
      'Deployment',
      'warden',
    );

  test.each([
    ["Hetzner's controller", [hetzner], 'hrobot://22'],
    ["Syself's", [syself], 'hcloud://bm-22'],
    ["Syself's, switched over", [{ ...syself, env: [{ name: SWITCH, value: 'true' }] }], 'hrobot://22'],
    ["Syself's, not switched over", [{ ...syself, env: [{ name: SWITCH, value: 'false' }] }], 'hcloud://bm-22'],
    ["Syself's, with the switch in a Secret", [{ ...syself, env: [{ name: SWITCH, valueFrom: {} }] }], undefined],
    ["Syself's, with variables from a ConfigMap", [{ ...syself, envFrom: [{}] }], undefined],
    ['both', [hetzner, syself], undefined],
    ["none, under a name in Syself's style", [], undefined],
  ])('beside %s', (_, containers, expected) => {
    expect(answers([{ name: 'bm-metal' }], robotIdFormOf(containers.map(install)))).toEqual([expected]);
  });

  test("with no controller is Hetzner's, unless another Node has Syself's", () => {
    expect(answers([{ name: 'metal' }])).toEqual(['hrobot://21']);
    expect(answers([{ name: 'metal' }, { id: 'hcloud://bm-22' }])).toEqual([undefined, 'hcloud://bm-22']);
  });
});

describe("in a project that has the server of no Node's provider ID", () => {
  const elsewhere = { name: 'control-plane', id: 'hcloud://99' };

  test.each([
    ['a name', { name: 'worker-1' }, undefined],
    ['a name and a private address', { name: 'worker-1', addresses: ['10.0.0.1'] }, undefined],
    ['a public address', { addresses: ['203.0.113.1'] }, 'hcloud://1'],
  ])('%s, %j, gives the ID %s', (_, facts, expected) => {
    expect(answers([elsewhere, facts])).toEqual(['serverGone', expected]);
    expect(select([elsewhere, facts]).candidates).toHaveLength(1);
  });

  test('a name is enough once another Node shows that the project is the right one', () => {
    expect(answers([elsewhere, { name: 'db', id: 'hcloud://2' }, { name: 'worker-1' }]).at(-1)).toBe('hcloud://1');
  });
});

describe('a provider ID that its owner needs', () => {
  const serverOf = (id, name, lists = {}) => {
    const [identity] = identifyNodes([node({ id, name })], indexServers({ ...INDEX, ...lists }), undefined).values();
    return identity.problem ?? identity.server.details.name ?? identity.server.details.server_name;
  };

  test.each([
    ['hetzner://2', 'worker-1', 'database'],
    ['hetzner://21', 'worker-1', 'metal'],
    ['hetzner://2', 'any', 'database', { robot: [robotServer(2, 'same-number')] }],
    ['hetzner://2', 'any', 'database', { robot: undefined }],
    ['hetzner://21', 'any', 'serversUnread', { servers: undefined }],
    ['hetzner://21', 'any', 'robotUnread', { robot: undefined }],
    ['hetzner://21', 'any', 'numberGone', { robot: 'off' }],
    ['hetzner://999999', 'worker-1', 'numberGone'],
    ['remote-machine://10.0.0.2:22', 'worker-1', 'worker-1'],
    ['remote-machine://10.0.0.2:22', 'any', 'noMatch'],
    ['byoh://worker-1/a1b2c3', 'worker-1', 'worker-1'],
    ['eks-hybrid:///eu-central-1/prod/metal', 'metal', 'metal'],
  ])('%s on the Node %s gives %s', (id, name, expected, lists = {}) => {
    expect(serverOf(id, name, lists)).toBe(expected);
  });

  test('keeps its server from a Node that matches by evidence, if it names that server', () => {
    expect(answers([{ id: 'hetzner://1' }, { name: 'worker-1', csi: 1 }])).toEqual(['hetzner://1', 'serverContested']);
  });

  test("leaves another Node's empty ID to that owner, and not a foreign one", () => {
    const nodes = [{ id: 'hetzner://21' }, { name: 'worker-1' }, { name: 'database', id: 'k3s://database' }];
    expect(answers(nodes)).toEqual(['hetzner://21', undefined, 'hcloud://2']);
  });

  test.each([
    ['hetzner', ['byoh', 'identw']],
    ['syself', ['byoh']],
  ])('is skipped by a controller whose image is that of %s on the Nodes %j', (form, skipped) => {
    const nodes = [node({ name: 'identw', id: 'hetzner://1' }), node({ name: 'byoh', id: 'byoh://a/b' })];
    expect(new NodeIndex(nodes, INDEX, form).filter({}).withoutHetznerId).toEqual(skipped);
  });
});
