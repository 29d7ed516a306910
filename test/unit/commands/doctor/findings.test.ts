import { describe, expect, test } from 'vitest';
import { listFindings } from '../../../../src/commands/doctor/causes.ts';
import { checkDeletions } from '../../../../src/commands/doctor/controller.ts';
import { nodeCause, problem } from '../../../../src/commands/doctor/findings.ts';
import { checkFirewalls, publicNodesOf } from '../../../../src/commands/doctor/firewalls.ts';
import { checkLostBalancer } from '../../../../src/commands/doctor/services.ts';
import { checkTargets, nodeTargetStates } from '../../../../src/commands/doctor/targets.ts';
import { parseRecords } from '../../../../src/core/api/records.ts';
import { OwnerIndex } from '../../../../src/core/snapshot/owner-index.ts';
import { parseService } from '../../../../src/core/snapshot/parsed-service.ts';
import {
  balancer,
  DELETED,
  heldBy,
  LB11,
  listener,
  node,
  ON_NETWORK,
  PUBLISHED,
  server,
  service,
  snapshot,
  target,
} from '../../core/plan/snapshot.ts';

const HCCM = { resource: 'deployments', raw: { metadata: { name: 'hccm', namespace: 'kube-system' } } };
const HCCM_FINALIZER = { finalizers: ['service.kubernetes.io/load-balancer-cleanup'] };

function contextOf(web, live, options = {}, owner = 'hcloud-warden') {
  const state = snapshot([web], live ? [live] : [], options);
  return { input: parseService(web, state), balancer: live, owner, isManaged: owner === 'hcloud-warden' };
}

describe('a problem whose cause is found', () => {
  const found = (code, object, ...causes) => problem(code, object, { message: code, remedy: '', causes });
  const fold = (...problems) =>
    listFindings(problems).map(({ severity, code, effects }) =>
      [severity, code, ...effects.map((effect) => effect.code)].join(' '),
    );
  const empty = found('balancer-empty', 'Service/a/b', nodeCause(['n1', 'n2']));

  test('becomes an effect only if every Node behind it is explained', () => {
    const [one, two] = ['n1', 'n2'].map((name) => found('server-gone', `Node/${name}`));
    expect(fold(one, empty)).toEqual(['error server-gone', 'error balancer-empty']);
    expect(fold(one, two, empty)).toEqual(['error server-gone balancer-empty']);
  });

  test('is listed under the first cause of the chain', () => {
    const gone = ['n1', 'n2'].map((name) => found('server-gone', `Node/${name}`, { codes: ['wrong-project'] }));
    expect(fold(found('wrong-project'), ...gone, empty)).toEqual(['error wrong-project server-gone balancer-empty']);
  });

  test('keeps the exit code at 1 when its cause is a warning', () => {
    const down = found('port-down', 'Service/a/b', { codes: ['budget-low'] });
    expect(fold(found('budget-low'), down)).toEqual(['error budget-low port-down']);
  });

  test("is not made an error by another Service's effect when one Service is asked about", () => {
    const [down, slow] = [
      ['port-down', 'Service/a/b'],
      ['degraded', 'Service/a/c'],
    ].map(([code, object]) => found(code, object, { codes: ['budget-low'] }));
    expect(listFindings([found('budget-low'), down, slow], [slow])).toMatchObject([
      { code: 'budget-low', severity: 'warning', effects: [{ code: 'degraded' }] },
    ]);
  });

  test('comes after what may have caused it, and before every warning', () => {
    const codes = ['budget-low', 'port-down', 'balancer-deleted', 'no-controller', 'token-missing'];
    expect(fold(...codes.map((code) => found(code, 'Service/a/b'))).map((line) => line.split(' ')[1])).toEqual([
      'token-missing',
      'no-controller',
      'balancer-deleted',
      'port-down',
      'budget-low',
    ]);
  });
});

describe('firewalls', () => {
  const WORLD = ['0.0.0.0/0', '::/0'];
  const rule = (port, source_ips = WORLD, fields = {}) => ({
    direction: 'in',
    protocol: 'tcp',
    port,
    source_ips,
    ...fields,
  });
  const firewall = (rules, ids = [1, 2], id = 9) => ({
    id,
    name: 'nodes',
    rules,
    applied_to: ids.map((each) => ({ server: { id: each } })),
  });
  const OWN = rule('30080', ['192.0.2.1/32']);
  const PRIVATE = { private_net: ON_NETWORK, targets: [target(1, true), target(2, true)] };

  function check(firewalls, fields = {}, options = {}) {
    const context = contextOf(service('web'), balancer(fields), options);
    return checkFirewalls(context, publicNodesOf(context.input.snapshot, firewalls));
  }

  // biome-ignore format: one case to a row
  test.each([
    ['a rule for the balancer', [firewall([OWN])], {}, []],
    ['rules that add up over two firewalls', [firewall([rule('22')]), firewall([OWN], [1, 2], 10)], {}, []],
    ['no rules', [firewall([])], {}, ['node-port-closed']],
    ['no rules, with private targets', [firewall([])], PRIVATE, []],
    ['a rule for another address', [firewall([rule('30080', ['192.0.2.9/32'])])], {}, ['node-port-closed']],
    ['a rule for UDP, and an outbound one', [firewall([rule('any', WORLD, { protocol: 'udp' }), rule('any', WORLD, { direction: 'out' })])], {}, ['node-port-closed']],
    ['the whole range open', [firewall([rule('30000-32767')])], {}, ['node-port-open']],
    ['every port open, with private targets', [firewall([rule('any')])], PRIVATE, ['node-port-open']],
    ['IPv6 open on servers that have none', [firewall([OWN, rule('any', ['::/0'])])], {}, []],
    ['no firewall, and a plain public balancer', [], {}, []],
    ['no firewall, and the PROXY protocol', [], { services: [{ ...listener(80), proxyprotocol: true }] }, ['node-port-open']],
    ['no firewall, and a private balancer', [], { ...PRIVATE, public_net: { enabled: false, ipv4: {}, ipv6: {} } }, ['node-port-open']],
    ['one Node left out of the firewall', [firewall([OWN], [1])], {}, ['node-port-open']],
  ])('%s', (_, firewalls, fields, codes) => {
    expect(check(firewalls, fields).map(({ code }) => code)).toEqual(codes);
  });

  test('private targets are advised only if the servers are on the network', () => {
    const remedyWith = (options) => check([firewall([])], {}, options)[0].remedy;
    expect(remedyWith({ network: true })).toMatch(/^Use private targets/);
    expect(remedyWith({ network: null })).toMatch(/^Add these rules/);
    expect(remedyWith({ network: true, servers: [server(1), server(2, { private_net: [] })] })).toMatch(/^Add these/);
  });

  test('a server with no public address needs none', () => {
    const servers = [server(1), server(2, { public_net: { ipv4: null, ipv6: null } })];
    expect(check([firewall([], [1])], PRIVATE, { servers })).toEqual([]);
  });

  test('a server with no firewall gets no command, and a warning of what a first one shuts out', () => {
    expect(check([firewall([OWN], [1])])).toMatchObject([
      { commands: [], remedy: expect.stringMatching(/SSH.*dropped/) },
    ]);
  });

  test("the check's own port needs a rule too, and a check that passes outweighs the rules", () => {
    const services = [{ ...listener(80), health_check: { ...listener(80).health_check, port: 31_000 } }];
    const withStatus = (status) => [{ ...target(1), health_status: [{ listen_port: 80, status }] }];
    const commandsOf = (rules, status) =>
      check([firewall(rules)], { services, targets: withStatus(status) }).flatMap(({ commands }) => commands);
    const addRule = (port) =>
      `hcloud firewall add-rule 9 --direction in --protocol tcp --port ${port} --source-ips 192.0.2.1/32`;
    expect(commandsOf([OWN], 'unhealthy')).toEqual([addRule(31_000)]);
    expect(commandsOf([], 'healthy')).toEqual([]);
    expect(commandsOf([{ ...OWN, port: '31000' }], 'healthy')).toEqual([addRule(30_080)]);
  });
});

describe('a deleted balancer', () => {
  const check = (fields, live, options, owner) =>
    checkLostBalancer(contextOf(service('web', {}, fields), live, options, owner), {}, []);
  const showing = (entry) => ({ status: { loadBalancer: { ingress: [entry] } } });

  test('is found by the address or the host name that the Service still shows', () => {
    expect(check(PUBLISHED)).toMatchObject([{ code: 'balancer-deleted' }]);
    expect(check(showing({ hostname: 'example.com' }))).toMatchObject([{ code: 'balancer-deleted' }]);
    expect(check(showing({ ip: '192.0.2.7' }), balancer())).toMatchObject([{ code: 'balancer-deleted' }]);
  });

  test('is not seen in a new Service, a working one, or one of MetalLB or ServiceLB', () => {
    expect(check({})).toEqual([]);
    expect(check(PUBLISHED, balancer({ labels: heldBy('web') }))).toEqual([]);
    expect(check({ ...PUBLISHED, finalizers: [] }, undefined, {}, 'other')).toEqual([]);
    const nodes = [node(1, { addresses: ['192.0.2.1'] })];
    expect(check({ ...PUBLISHED, ...HCCM_FINALIZER }, undefined, { nodes }, 'other')).toEqual([]);
  });

  test('is found by its record once the status has no address', () => {
    const web = service('web');
    const state = snapshot([web], []);
    const record = { version: 1, name: 'web', addresses: ['192.0.2.1'], labels: heldBy('web') };
    const owners = new OwnerIndex([web], [], new Map(), new Set(), parseRecords({ 1: JSON.stringify(record) }), 'prod');
    const context = { input: parseService(web, { ...state, owners }), owner: 'nobody', isManaged: true };
    expect(checkLostBalancer(context, {}, [])).toMatchObject([{ message: expect.stringContaining('192.0.2.1') }]);
  });

  test('is not promised a replacement that the policy refuses', () => {
    const [{ remedy }] = checkLostBalancer(contextOf(service('web', {}, PUBLISHED)), {}, ['refused-by-policy']);
    expect(remedy).toMatch(/^First fix this Service's other errors \(refused-by-policy\)\. hcloud-warden creates/);
  });

  test('that was adopted is to be made again where it came from', () => {
    const record = { serviceUid: 'web', listeners: [], targets: [], replaced: [], original: {} };
    expect(check({}, undefined, { record })).toMatchObject([
      { remedy: expect.stringContaining('Create it there again') },
    ]);
  });
});

describe('Nodes that HCCM has not added', () => {
  function check(annotations, fields, options) {
    const context = contextOf(
      service('web', annotations),
      balancer({ targets: [target(1)], ...fields }),
      options,
      'hccm',
    );
    return checkTargets(context, nodeTargetStates(context), HCCM);
  }

  test('get no restart of HCCM as their fix when that cannot help', () => {
    expect(check({}, { load_balancer_type: { ...LB11, max_targets: 1 } })).toMatchObject([
      { code: 'nodes-not-added', remedy: expect.stringContaining('larger type'), commands: [] },
    ]);
    const servers = [server(1), server(2, { private_net: [] })];
    expect(check({ 'use-private-ip': 'true' }, { private_net: ON_NETWORK }, { servers })).toMatchObject([
      { message: "HCCM cannot make targets of n2: the server is not on the balancer's network.", commands: [] },
    ]);
  });

  test('are none if the selector leaves them out', () => {
    const nodes = [node(1, { labels: { pool: 'edge' } }), node(2)];
    expect(check({ 'node-selector': 'pool=edge' }, {}, { nodes })).toEqual([]);
  });
});

describe('a deletion', () => {
  function check(fields, seconds) {
    const services = [service('web', {}, { ...DELETED, ...fields })];
    const clusterRead = { services, snapshot: snapshot(services, []), install: HCCM.raw, hasLeader: true };
    return checkDeletions(clusterRead, Date.parse(DELETED.deletionTimestamp) + seconds * 1000);
  }

  test('with no known obstacle is stuck only after two minutes', () => {
    expect(check({}, 100)).toEqual([]);
    expect(check({}, 130)).toMatchObject([{ code: 'deletion-stuck' }]);
  });

  test('whose cleanup fails is stuck at once', () => {
    const conditions = [{ type: 'LoadBalancerReady', status: 'False', reason: 'CleanupFailed', message: 'Locked.' }];
    expect(check({ status: { conditions } }, 1)).toMatchObject([{ message: expect.stringContaining('Locked.') }]);
  });

  test("is never told to remove another controller's finalizer", () => {
    expect(check({ finalizers: ['example.com/dns'] }, 130)).toMatchObject([
      { message: expect.stringContaining('example.com/dns'), commands: ['kubectl -n shop describe service/web'] },
    ]);
  });
});
