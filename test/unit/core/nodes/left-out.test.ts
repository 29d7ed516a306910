import { expect, test } from 'vitest';
import { examineNodes } from '../../../../src/commands/doctor/nodes.ts';
import { describeProblems } from '../../../../src/core/api/findings.ts';
import { leftOutProblems } from '../../../../src/core/nodes/left-out.ts';
import { NodeIndex } from '../../../../src/core/nodes/node-index.ts';
import { indexServers } from '../../../../src/core/nodes/servers.ts';
import { NETWORK, node, robotServer, server } from './servers.ts';

const inZone = (id, network_zone) => ({ ...server(id, `n${id}`), location: { id, name: 'far', network_zone } });
const SERVERS = [server(1, 'n1'), inZone(2, 'us-east'), inZone(3, 'us-west'), inZone(4, 'us-east')];
const indexOf = (nodes, robot = 'off') =>
  new NodeIndex(nodes, indexServers({ servers: SERVERS, robot, networkId: NETWORK }));
const excluded = (name) => ({
  ...node({ name }),
  labels: { 'node.kubernetes.io/exclude-from-external-load-balancers': '' },
});
const select = (index) => index.select({}, { usePrivate: false, zone: 'eu-central' });

function explain(...nodes) {
  const index = indexOf(nodes);
  return describeProblems(leftOutProblems(select(index), index));
}

test('Nodes are grouped by reason, and two identity problems stay apart', () => {
  const index = indexOf([node({ name: 'a' }), node({ name: 'b', id: 'hcloud://9' }), node({ name: 'c' })]);
  expect([...select(index).leftOut.values()]).toEqual([
    { reason: { code: 'unidentified', problem: 'noMatchInCloud' }, nodes: ['a', 'c'] },
    { reason: { code: 'unidentified', problem: 'serverGone' }, nodes: ['b'] },
  ]);
});

test('a server in another zone has a reason that names both zones', () => {
  const { candidates } = select(indexOf([node({ name: 'n2' }), node({ name: 'n3' })]));
  expect(candidates.map(({ targetOrReason }) => targetOrReason)).toEqual([
    { code: 'other-zone', serverZone: 'us-east', balancerZone: 'eu-central' },
    { code: 'other-zone', serverZone: 'us-west', balancerZone: 'eu-central' },
  ]);
});

test('an identity problem always comes with its remedy', () => {
  expect(explain(node({ name: 'n1' }), node({ name: 'b', id: 'hcloud://9' }))).toBe(
    "Left out: b (the provider ID names a server that is not in this Hetzner project). Delete the Node if its server is gone. Otherwise use a token of the server's project.",
  );
});

test('the exclusion label comes with its remedy only when no Node passes the filter', () => {
  const reason = 'Left out: a (labelled node.kubernetes.io/exclude-from-external-load-balancers).';
  expect(explain(excluded('a'), node({ name: 'n1' }))).toBe(reason);
  expect(explain(excluded('a'))).toBe(`${reason} To use them, write hcloud-warden/include-excluded-nodes: "true".`);
});

// biome-ignore format: one case to a row
test.each([
  [{ id: 'hcloud://1' }, []],
  [{ id: 'hcloud://9' }, []],
  [{ name: 'n1', addresses: ['203.0.113.1'] }, ['203.0.113.1 is an address of the server', 'the name is that of the server']],
  [{ name: 'metal' }, ['the name is that of the server']],
  [{ addresses: ['198.51.100.22'] }, ['198.51.100.22 is an address of Robot server 22']],
  [{ name: 'n1', csi: 2 }, ['the CSI annotation names server "n2" (2)', 'the name is that of server "n1" (1)']],
])("doctor's brief evidence for %j is %j", (facts, expected) => {
  const snapshot = { policy: { writeProviderIds: true }, nodeIndex: indexOf([node(facts)], [robotServer(21, 'metal'), robotServer(22, '')]) };
  const { nodes } = examineNodes({ snapshot, readErrors: { hasRead: () => true } });
  expect(nodes[0].briefEvidence).toEqual(expected);
});

test('a Service with no pod is not told to use the excluded Nodes', () => {
  const index = indexOf([excluded('a'), node({ name: 'n1' })]);
  const text = describeProblems(
    leftOutProblems(index.select({ endpointNodes: new Set() }, { usePrivate: false }), index),
  );
  expect(text).toContain('once it runs a ready pod');
  expect(text).not.toContain('include-excluded-nodes');
});
