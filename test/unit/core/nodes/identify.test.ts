import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { identifyNode } from '../../../../src/core/nodes/identify.ts';
import { indexServers } from '../../../../src/core/nodes/servers.ts';
import { NETWORK, node, robotServer, server } from './servers.ts';

const LISTS = {
  servers: [
    server(1, 'worker-1'),
    server(2, 'Worker-2'),
    server(3, 'node01.example.com'),
    server(4, 'db.a.example'),
    server(5, 'db.b.example'),
    server(6, 'worker-1.example.com'),
    server(8, 'elsewhere', { network: 99 }),
    server(9, 'twin'),
    server(10, 'TWIN'),
  ],
  robot: 'off',
  networkId: NETWORK,
};
const ROBOT = { robot: [robotServer(21, 'metal-1'), robotServer(22, 'Metal-2'), robotServer(23, '')] };
const ROBOT_UNREAD = { robot: undefined };
const NETWORK_UNREAD = { networkId: 'unknown' };

const identify = (facts, lists = {}) => identifyNode(node(facts), indexServers({ ...LISTS, ...lists }));
const answer = (identity) => (identity.outcome === 'found' ? identity.providerId : identity.outcome);

describe('identifyNode', () => {
  it.each([
    ['the CSI annotation', { csi: 2 }, 'hcloud://2'],
    ['a public IPv4 address', { addresses: ['203.0.113.2'] }, 'hcloud://2'],
    ['any address in the /64', { addresses: ['2001:db8:0:2:a::7'] }, 'hcloud://2'],
    ['an address on the network', { addresses: ['10.0.0.2'] }, 'hcloud://2'],
    ['an address on another network', { addresses: ['10.0.0.8'] }, 'absent'],
    ['a private address with no network configured', { addresses: ['10.0.0.2'] }, 'absent', { networkId: undefined }],
    ["a gateway's public address beside its own private one", { addresses: ['203.0.113.1', '10.0.0.2'] }, 'ambiguous'],
    [
      "a gateway's address with no network configured",
      { name: 'worker-2', addresses: ['203.0.113.1', '10.0.0.2'] },
      'ambiguous',
      { networkId: undefined },
    ],
    ['an alias address', { name: 'worker-1', addresses: ['10.0.0.250'] }, 'hcloud://1'],
    ['a name in another case', { name: 'worker-2' }, 'hcloud://2'],
    ['a short Node name', { name: 'node01' }, 'hcloud://3'],
    ['a long Node name', { name: 'worker-2.cluster.local' }, 'hcloud://2'],
    ['a full name before a first label', { name: 'worker-1' }, 'hcloud://1'],
    ['two different domains', { name: 'node01.example.org' }, 'absent'],
    ['a first label of two servers', { name: 'db' }, 'ambiguous'],
    ['names that differ only in case', { name: 'twin' }, 'ambiguous'],
    ['a name against a private address', { name: 'worker-1', addresses: ['10.0.0.2'] }, 'ambiguous'],
    ['a name against the CSI annotation', { name: 'worker-1', csi: 2 }, 'ambiguous'],
    ['two strong matches that disagree', { csi: 1, addresses: ['203.0.113.2'] }, 'ambiguous'],
    ['a name that a public address overrules', { name: 'worker-1', addresses: ['203.0.113.2'] }, 'hcloud://2'],
    ['a name with an unrelated host’s public address', { name: 'worker-1', addresses: ['192.0.2.1'] }, 'absent'],
    ['the same with a private address', { addresses: ['10.0.0.1', '2001:db8:9::1'] }, 'absent'],
    [
      'a name beside addresses that are not public',
      { name: 'worker-1', addresses: ['100.64.0.1', '169.254.0.1', '172.16.0.1', 'fd00::1', 'fe80::1'] },
      'hcloud://1',
    ],
    ['the CSI annotation beside a Floating IP', { csi: 1, addresses: ['192.0.2.1'] }, 'hcloud://1'],
    ['the CSI annotation of a deleted server', { csi: 77 }, 'absent'],
    ['the same when another has taken its name', { name: 'worker-1', csi: 77 }, 'ambiguous'],

    ['a k3s ID and a name', { id: 'k3s://worker-1', name: 'worker-1' }, 'hcloud://1'],
    ['a bare number, which is no evidence', { id: '2', name: 'worker-1' }, 'hcloud://1'],
    ['another provider’s ID and a name', { id: 'aws:///i-1', name: 'worker-1', addresses: ['10.0.0.1'] }, 'absent'],
    ['another provider’s ID and a public address', { id: 'aws:///i-1', addresses: ['203.0.113.1'] }, 'hcloud://1'],

    ['a Cloud ID, whatever else the Node says', { id: 'hcloud://2', name: 'worker-1', csi: 1 }, 'hcloud://2'],
    ['the ID of a deleted server', { id: 'hcloud://77', name: 'worker-1' }, 'absent'],
    ['a Robot ID with Robot off', { id: 'hrobot://21' }, 'hrobot://21'],
    ['a legacy Robot ID', { id: 'hcloud://bm-21' }, 'hcloud://bm-21', ROBOT],
    ['the ID of a cancelled Robot server', { id: 'hrobot://77' }, 'absent', ROBOT],

    ['a Robot server’s name', { name: 'metal-1' }, 'hrobot://21', ROBOT],
    ['a Robot server’s /64', { name: 'metal-1', addresses: ['2001:db8:1:21::2'] }, 'hrobot://21', ROBOT],
    ['a name in both Cloud and Robot', { name: 'worker-1' }, 'ambiguous', { robot: [robotServer(21, 'worker-1')] }],
    ['no name, beside a Robot server without one', { name: '' }, 'absent', ROBOT],

    ['a name, servers unread', { name: 'worker-1' }, 'unknown', { servers: undefined }],
    ['a Cloud ID, servers unread', { id: 'hcloud://1' }, 'unknown', { servers: undefined }],
    ['a Robot ID, servers unread', { id: 'hrobot://21' }, 'hrobot://21', { ...ROBOT, servers: undefined }],
    ['a Robot ID, Robot unread', { id: 'hrobot://21' }, 'unknown', ROBOT_UNREAD],
    ['a name, Robot unread', { name: 'worker-1' }, 'unknown', ROBOT_UNREAD],
    ['nothing, Robot unread', {}, 'unknown', ROBOT_UNREAD],
    ['a public address, Robot unread', { addresses: ['203.0.113.1'] }, 'hcloud://1', ROBOT_UNREAD],
    ['a private address, network unread', { addresses: ['10.0.0.1'] }, 'unknown', NETWORK_UNREAD],
    [
      'a possible second match, network unread',
      { name: 'worker-1', addresses: ['10.0.0.2'] },
      'unknown',
      NETWORK_UNREAD,
    ],
    [
      'no possible second match, network unread',
      { name: 'worker-1', addresses: ['10.0.0.1'] },
      'hcloud://1',
      NETWORK_UNREAD,
    ],
  ])('%s: %j gives %s', (_, facts, expected, lists = {}) => {
    expect(answer(identify(facts, lists))).toBe(expected);
  });

  it('finds the server of a Node that RKE2 has given its own ID', () => {
    expect(identify({ id: 'rke2://worker-1', name: 'worker-1', addresses: ['203.0.113.1'] })).toEqual({
      outcome: 'found',
      server: { kind: 'cloud', details: LISTS.servers[0] },
      providerId: 'hcloud://1',
      matches: [expect.objectContaining({ source: 'public-address' }), expect.objectContaining({ source: 'name' })],
      evidence: ['203.0.113.1 is an address of server "worker-1" (1)', 'the name is that of server "worker-1" (1)'],
    });
  });

  it('leaves alone an edge Node whose foreign ID protects it from deletion, even if a server has its name', () => {
    const identity = identify({ id: 'edge://home', name: 'worker-1', addresses: ['192.168.1.5'] });
    expect(identity).toMatchObject({ outcome: 'absent', remedy: expect.stringContaining('hcloud-warden/ignore=true') });
  });

  it.each([
    [{ name: 'metal-2' }, 22],
    [{ name: 'joining', addresses: ['198.51.100.23'] }, 23],
  ])('finds a Robot server under another name, but gives no ID that would get %j deleted', (facts, number) => {
    expect(identify(facts, ROBOT)).toMatchObject({
      outcome: 'found',
      server: { kind: 'robot', number },
      providerId: undefined,
      note: expect.stringContaining(`until it is named "${facts.name}"`),
    });
  });

  it('gives one reason for Nodes with the same problem, and the details as evidence', () => {
    const [db, twin] = [identify({ name: 'db' }), identify({ name: 'twin' })];
    expect([db.problem, db.reason]).toEqual([twin.problem, twin.reason]);
    expect(twin.candidates.map((server) => server.details.id)).toEqual([9, 10]);
    expect(twin.evidence.join()).toMatch(/"twin" \(9\).*"TWIN" \(10\)/);
  });

  it('escapes and shortens names', () => {
    const robot = [robotServer(21, `a\n\u001b[2J${'x'.repeat(5000)}`)];
    const { evidence, note } = identify({ addresses: ['198.51.100.21'] }, { robot });
    expect(`${evidence}${note}`).toMatch(/^[ -~]{1,500}$/);
  });
});

describe('over generated projects', () => {
  const RUNS = { seed: 2, numRuns: 1500 };
  const name = fc.constantFrom('a', 'b', 'c', 'd', 'A', 'a.x', 'a.y', 'b.x');
  const small = fc.integer({ min: 1, max: 5 });
  const address = fc
    .tuple(fc.constantFrom('203.0.113.', '10.0.0.', '10.0.0.', '198.51.100.', '192.168.0.'), small)
    .map((parts) => parts.join(''));
  const projects = fc.record({
    servers: fc
      .array(fc.tuple(name, small, fc.constantFrom(NETWORK, 99)), { maxLength: 4 })
      .map((rows) => rows.map(([n, host, network], at) => server(at + 1, n, { privateIp: `10.0.0.${host}`, network }))),
    robot: fc.array(name, { maxLength: 2 }).map((names) => names.map((n, at) => robotServer(at + 1, n))),
    networkId: fc.constant(NETWORK),
  });
  const nodes = fc.record({
    name: name.map((text) => text.toLowerCase()),
    id: fc.constantFrom('', 'k3s://a', 'aws://a'),
    addresses: fc.array(address, { maxLength: 2 }),
    csi: fc.option(small, { nil: undefined, freq: 2 }),
  });
  const forAll = (check) => fc.assert(fc.property(nodes, projects, check), RUNS);

  it('never depends on the order of the lists', () => {
    forAll((facts, lists) => {
      const reversed = { ...lists, servers: lists.servers.toReversed(), robot: lists.robot.toReversed() };
      expect(identify(facts, reversed)).toEqual(identify(facts, lists));
    });
  });

  it('never finds one server while there is evidence for another', () => {
    let found = 0;
    forAll((facts, lists) => {
      const { outcome, server } = identify(facts, lists);
      if (outcome !== 'found') return;
      found++;
      const hasPublic = facts.addresses.some((ip) => /^(203|198)\./.test(ip));
      for (const other of [...lists.servers, ...lists.robot].filter((each) => each !== server.details)) {
        expect(facts.addresses).not.toContain(other.server_ip ?? other.public_net.ipv4.ip);
        if (other.id) expect(facts.csi).not.toBe(other.id);
        if (hasPublic) continue;
        expect((other.name ?? other.server_name).toLowerCase()).not.toBe(facts.name);
        if (other.private_net?.[0].network === NETWORK) expect(facts.addresses).not.toContain(other.private_net[0].ip);
      }
    });
    expect(found).toBeGreaterThan(150);
  });

  it('answers the same or unknown when the network cannot be read', () => {
    forAll((facts, lists) => {
      const withoutNetwork = answer(identify(facts, { ...lists, ...NETWORK_UNREAD }));
      expect([answer(identify(facts, lists)), 'unknown']).toContain(withoutNetwork);
    });
  });

  it('needs strong evidence to find anything while Robot cannot be read', () => {
    forAll((facts, lists) => {
      const { outcome, server } = identify(facts, { ...lists, ...ROBOT_UNREAD });
      expect(outcome).not.toBe('absent');
      if (outcome !== 'found') return;
      expect(facts.csi === server.details.id || facts.addresses.includes(server.details.public_net.ipv4.ip)).toBe(true);
    });
  });
});
