import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { parseRollbackRecord } from '../../../../src/core/api/trials.ts';
import { running } from './scenario.ts';
import { node, server, upTo } from './snapshot.ts';
import { GRACEFUL, HEALTHY, LOCAL, setVerdicts, UNHEALTHY } from './verdicts.ts';

const RETRY = /"kubectl annotate --overwrite service web -n shop (hcloud-warden\/retry)=(\d+)"/;
const PRIVATE = { 'use-private-ip': 'true' };
const UPDATE = ['record-rollback', 'update-listener 80'];
const PASSED = ['record-rollback removed'];
const WAITS = { steps: [], plan: { recheck: ['balancers'] } };

const serving = (...asked) => setVerdicts(running(...asked), HEALTHY).startClock();
/** Reconciles with a balancer that was read this many seconds after the last change. */
const at = (scenario, seconds, verdicts, name = 'web') =>
  setVerdicts(scenario, verdicts).after(seconds).reconcile(name);
const checkedPort = ({ balancer }, port = 80) =>
  balancer.services.find(({ listen_port }) => listen_port === port).health_check.port;

/** Runs the command in the Service's message. */
function retry(scenario) {
  const [, key, value] = RETRY.exec(scenario.plan().message);
  return scenario.update({ [key]: value });
}

describe('a changed health check', () => {
  /** The check has moved from the NodePort to healthCheckNodePort, and is trusted after the old one's 25 s and its own 15 s. */
  function changed() {
    const scenario = serving({}, { fields: LOCAL, endpoints: ['n1', 'n2'] });
    expect(scenario.update(GRACEFUL).steps).toEqual(UPDATE);
    return scenario;
  }
  function rolledBack() {
    const scenario = changed();
    at(scenario, 8, UNHEALTHY);
    at(scenario, 80, HEALTHY);
    return scenario;
  }

  test('passes once a target is healthy after the check has had its time', () => {
    const scenario = changed();
    expect(at(scenario, 39, HEALTHY)).toMatchObject(WAITS);
    expect(at(scenario, 40, { ...UNHEALTHY, 2: 'healthy' }).steps).toEqual(PASSED);
    expect(checkedPort(scenario)).toBe(32_000);
  });

  test('is rolled back as soon as every target fails it, with the way to try again', () => {
    const scenario = changed();
    expect(at(scenario, 5, { ...HEALTHY, 1: 'unhealthy' }).steps).toEqual([]);
    expect(at(scenario, 6, UNHEALTHY)).toMatchObject({
      steps: UPDATE,
      ready: true,
      degraded: true,
      message: expect.stringMatching(new RegExp(`http on port 32000.*firewall.*${RETRY.source}`)),
    });
    expect(checkedPort(scenario)).toBe(30_080);
  });

  test('is rolled back if only its timeout is too short', () => {
    const scenario = serving();
    expect(scenario.update({ 'health-check-timeout': '1s' }).steps).toEqual(UPDATE);
    expect(at(scenario, 30, HEALTHY)).toMatchObject(WAITS);
    expect(at(scenario, 48, UNHEALTHY).steps).toEqual(UPDATE);
  });

  test('is rolled back when it gets no result', () => {
    const scenario = changed();
    expect(at(scenario, 0, { 1: 'unhealthy' }).steps).toEqual([]);
    expect(at(scenario, 67, { 1: 'unhealthy' }).steps).toEqual([]);
    expect(at(scenario, 68, { 1: 'unhealthy' }).steps).toEqual(UPDATE);
  });

  test.each([
    ['the Service is invalid', (scenario) => scenario.edit('web', { 'algorithm-type': 'bogus' })],
    ['the leader has changed', (scenario) => scenario.changeLeader().plan()],
  ])('is rolled back although %s', (_, disturb) => {
    const scenario = changed();
    disturb(scenario);
    expect(at(scenario, 15, UNHEALTHY).steps).toEqual(UPDATE);
  });

  test('stays rolled back while the old one works, also through other changes to the listener', () => {
    const scenario = rolledBack();
    expect(at(scenario, 9999, HEALTHY).steps).toEqual([]);
    expect(scenario.update({ protocol: 'http' }).steps).toEqual(['update-listener 80']);
    expect(checkedPort(scenario)).toBe(30_080);
  });

  test('is tried again by the printed command, or when the Service asks for another check', () => {
    expect(retry(rolledBack()).steps).toEqual(UPDATE);
    expect(rolledBack().update({ 'health-check-port': '10254' }).steps).toEqual(UPDATE);
  });

  test('is not tried again by a manifest that still has the last command', () => {
    const scenario = rolledBack();
    retry(scenario);
    const used = scenario.service().metadata.annotations['hcloud-warden/retry'];
    at(scenario, 8, UNHEALTHY);
    at(scenario, 80, HEALTHY);
    for (const value of [undefined, used]) expect(scenario.update({ 'hcloud-warden/retry': value }).steps).toEqual([]);
    expect(retry(scenario).steps).toEqual(UPDATE);
  });

  test('is verified when it replaces a rolled-back check, even before the old one has passed again', () => {
    const scenario = changed();
    at(scenario, 8, UNHEALTHY);
    scenario.update({ 'health-check-port': '10254' });
    at(scenario, 80, UNHEALTHY);
    expect(checkedPort(scenario)).toBe(30_080);
  });

  test('is not blamed while the pods are gone, and gets its time again when they return', () => {
    const scenario = changed();
    scenario.options.endpoints = [];
    expect(at(scenario, 1, UNHEALTHY)).toMatchObject({ steps: [], plan: { recheck: [] } });
    expect(at(scenario.changeLeader(), 100, UNHEALTHY).steps).toEqual([]);
    scenario.options.endpoints = ['n1'];
    expect([200, 214, 215].map((seconds) => at(scenario, seconds, UNHEALTHY).steps)).toEqual([[], [], UPDATE]);
  });

  test('is a trial too if it is made while no pod runs', () => {
    const scenario = setVerdicts(running({}, { fields: LOCAL, endpoints: [] }), UNHEALTHY).startClock();
    expect(scenario.update(GRACEFUL).steps).toEqual(UPDATE);
  });

  test('takes turns with the old one while ready pods fail both, and stays once it passes', () => {
    const scenario = changed();
    for (const _ of upTo(3)) {
      expect(at(scenario, 15, UNHEALTHY).steps).toEqual(UPDATE);
      expect(at(scenario, 79, UNHEALTHY).steps).toEqual([]);
      expect(at(scenario, 80, UNHEALTHY).steps).toEqual(UPDATE);
    }
    expect(at(scenario, 40, HEALTHY)).toMatchObject({ steps: PASSED, degraded: false });
    expect(checkedPort(scenario)).toBe(32_000);
  });

  test('is forgotten when the Service takes the change back', () => {
    const result = rolledBack().update({ 'hcloud-warden/graceful': undefined });
    expect(result).toMatchObject({ steps: PASSED, degraded: false });
  });

  test('goes back to the last check that worked, when it was changed twice', () => {
    const scenario = changed();
    scenario.update({ 'health-check-port': '10254' });
    at(scenario, 80, UNHEALTHY);
    expect(checkedPort(scenario)).toBe(30_080);
  });

  test('is still verified after a crash between the record and the change', () => {
    const scenario = serving({}, { fields: LOCAL });
    scenario.edit('web', GRACEFUL);
    scenario.applyFirst(1);
    expect(scenario.changeLeader().after(9999).plan().steps).toEqual(['update-listener 80']);
  });

  test.each([
    ['the old one failed on ready pods', UNHEALTHY, { 'health-check-port': '10254' }, {}],
    ['the NodePort changes', HEALTHY, { 'health-check-port': '10254' }, { ports: [{ port: 80, nodePort: 31_000 }] }],
    ['the listener gets the PROXY protocol', HEALTHY, { 'uses-proxyprotocol': 'true' }, {}],
    [
      'healthCheckNodePort is gone',
      HEALTHY,
      {},
      { spec: { externalTrafficPolicy: 'Cluster', healthCheckNodePort: undefined } },
    ],
  ])('has nothing to go back to when %s', (_, verdicts, annotations, fields) => {
    const scenario = setVerdicts(running(GRACEFUL, { fields: LOCAL }), verdicts);
    expect(scenario.update(annotations, fields).steps).toEqual(['update-listener 80']);
  });

  test('has nothing to go back to under a new leader either, if ready pods failed the old one', () => {
    const scenario = setVerdicts(running({}, { endpoints: ['n1'] }), UNHEALTHY).startClock();
    expect(scenario.changeLeader().update({ 'health-check-port': '10254' }).steps).toEqual(['update-listener 80']);
  });

  test('is verified for a guest too', () => {
    const scenario = running({ 'hcloud-warden/share-with': 'shop' });
    scenario.create('guest', {}, { ports: [81], creationTimestamp: '2026-01-02T00:00:00Z' });
    setVerdicts(scenario, HEALTHY).startClock().update({ 'health-check-port': '1234' }, {}, 'guest');
    at(scenario, 60, { others: { 80: 'healthy', 81: 'unhealthy' } }, 'guest');
    expect(checkedPort(scenario, 81)).toBe(30_081);
  });
});

describe('a conversion', () => {
  const onPublic = (nodes, annotations = {}) =>
    serving({ 'use-private-ip': 'false', ...annotations }, { network: true, nodes, servers: 9 });
  const privateTargets = ({ targets }) => targets.filter((name) => name.endsWith('private'));

  test('starts with one target, and goes on in quarters while each batch turns healthy', () => {
    const scenario = onPublic(8);
    expect(scenario.update(PRIVATE).steps).toEqual(['record-rollback', 'convert-target 1 private']);
    expect(at(scenario, 79, HEALTHY).steps).toEqual([]);
    const sizes = upTo(4).map(() => at(scenario, 80, HEALTHY) && privateTargets(scenario).length);
    expect(sizes).toEqual([3, 5, 7, 8]);
    expect(at(scenario, 80, HEALTHY).steps).toEqual(PASSED);
  });

  test.each([
    ['fails', 20, 'unhealthy'],
    ['has no result', 115, 'unknown'],
  ])('is undone when the first target %s', (_, seconds, verdict) => {
    const scenario = onPublic(3);
    scenario.update(PRIVATE);
    expect(at(scenario, seconds - 1, { ...HEALTHY, 1: 'unknown' }).steps).toEqual([]);
    expect(at(scenario, seconds, { ...HEALTHY, 1: verdict })).toMatchObject({
      steps: ['record-rollback', 'convert-target 1'],
      message: expect.stringMatching(RETRY),
    });
    at(scenario, 80, HEALTHY);
    scenario.options.nodes = 4;
    expect(at(scenario, 9999, HEALTHY).steps).toEqual(['add-target 4']);
    expect(retry(setVerdicts(scenario, HEALTHY)).steps).toContain('convert-target 1 private');
  });

  test.each([
    ['is cordoned', [node(1, { cordoned: true }), node(2), node(3)]],
    ['is scaled down', [node(2), node(3)]],
    ['dies', [node(1, { ready: 'Unknown' }), node(2), node(3)]],
  ])('goes on with another target when the first Node %s', (_, nodes) => {
    const scenario = onPublic(3, GRACEFUL);
    scenario.update(PRIVATE);
    scenario.options.nodes = nodes;
    const verdicts = { ...HEALTHY, 1: nodes[0].notReady ? 'unhealthy' : 'healthy' };
    for (const _ of upTo(4)) setVerdicts(scenario, verdicts).after(20).reconcile('web', { rounds: 2 });
    expect(privateTargets(scenario)).toEqual(expect.arrayContaining(['2 private', '3 private']));
    expect(scenario.plan().message).not.toContain('rolled back');
  });

  test('does not pass on an early result while three tries may still be timing out', () => {
    const scenario = onPublic(3);
    scenario.update(PRIVATE);
    expect(at(scenario, 62, HEALTHY).steps).toEqual([]);
    expect(at(scenario, 63, { ...HEALTHY, 1: 'unhealthy' }).steps).toEqual(['record-rollback', 'convert-target 1']);
  });

  test('of the only target is undone too', () => {
    const scenario = onPublic(1);
    scenario.update(PRIVATE);
    at(scenario, 55, UNHEALTHY);
    expect(scenario.targets).toEqual(['1']);
  });

  test('leaves the public interface on until it is verified', () => {
    const scenario = onPublic(1);
    expect(scenario.update({ ...PRIVATE, 'disable-public-network': 'true' }).steps).not.toContain(
      'change-public-interface off',
    );
    expect(at(scenario, 80, HEALTHY).steps).toContain('change-public-interface off');
  });

  test('waits for a second healthy target, when only one of several is', () => {
    const scenario = setVerdicts(onPublic(3), { ...UNHEALTHY, 2: 'healthy' });
    expect(scenario.update(PRIVATE)).toMatchObject({
      steps: [],
      message: expect.stringContaining('Switching n2 between public and private addresses would leave a port'),
    });
  });

  test('takes all targets at once when none is healthy', () => {
    expect(setVerdicts(onPublic(3), UNHEALTHY).update(PRIVATE).steps).toHaveLength(3);
  });

  test('waits while an update of the listener has reset the results', () => {
    const scenario = onPublic(3);
    scenario.edit('web', PRIVATE);
    expect(at(scenario, 1, {})).toMatchObject(WAITS);
  });

  test('waits for a changed check to be verified', () => {
    const scenario = onPublic(3);
    expect(scenario.update({ ...PRIVATE, ...GRACEFUL }).steps).toEqual(UPDATE);
    expect(at(scenario, 40, HEALTHY).steps).toContain('convert-target 1 private');
  });
});

describe('a move of the private address', () => {
  const MOVE = ['record-rollback', 'detach-network', 'attach-network', 'add-target 1 private', 'add-target 2 private'];
  const addressOf = ({ balancer }) => balancer.private_net[0].ip;

  describe.each([{ 'private-ipv4': '10.0.1.5' }, { 'private-subnet-ip-range': '10.0.1.0/24' }])('by %j', (move) => {
    function moved() {
      const scenario = serving({}, { network: true });
      expect(scenario.update(move).steps).toEqual(MOVE);
      return scenario;
    }

    test('stays once a target is healthy', () => {
      const scenario = moved();
      expect(at(scenario, 79, HEALTHY)).toMatchObject(WAITS);
      expect(at(scenario, 80, HEALTHY).steps).toEqual(PASSED);
    });

    test.each([
      [55, UNHEALTHY],
      [115, {}],
    ])('is undone after %d s of %j, until it is tried again', (seconds, verdicts) => {
      const scenario = moved();
      expect(at(scenario, seconds, verdicts)).toMatchObject({ steps: MOVE, message: expect.stringMatching(RETRY) });
      expect(addressOf(scenario)).toBe('10.0.0.2');
      expect(at(scenario, 9999, HEALTHY).steps).toEqual([]);
      expect(retry(scenario).steps).toEqual(MOVE);
    });

    test.each([1, 2, 3])('is undone after a crash at step %d too', (count) => {
      const scenario = serving({}, { network: true });
      scenario.edit('web', move);
      scenario.applyFirst(count);
      scenario.changeLeader().reconcile();
      at(scenario, 55, UNHEALTHY);
      expect(addressOf(scenario)).toBe('10.0.0.2');
    });

    test('goes back to the old subnet, if a new server has taken the old address', () => {
      const scenario = moved();
      const taker = server(3, { private_net: [{ network: 7, ip: '10.0.0.2', alias_ips: [] }] });
      scenario.options.servers = [server(1), server(2), taker];
      at(scenario, 55, UNHEALTHY);
      expect(addressOf(scenario)).toBe('10.0.0.253');
      expect(at(scenario, 9999, HEALTHY).steps).toEqual([]);
    });

    test('goes back to the last address that worked, when another is asked for meanwhile', () => {
      const scenario = moved();
      at(scenario, 55, UNHEALTHY);
      scenario.update({ 'private-ipv4': '10.0.1.6' });
      expect(addressOf(scenario)).toBe('10.0.1.6');
      at(scenario, 55, UNHEALTHY);
      expect(addressOf(scenario)).toBe('10.0.0.2');
    });

    test('is forgotten when the Service takes it back', () => {
      const scenario = moved();
      at(scenario, 55, UNHEALTHY);
      const result = scenario.update({ 'private-ipv4': '10.0.0.2', 'private-subnet-ip-range': '10.0.0.0/24' });
      expect(result).toMatchObject({ steps: PASSED, degraded: false });
    });
  });

  test('is not recorded for public targets, which it does not touch', () => {
    const scenario = serving({ 'use-private-ip': 'false' }, { network: true });
    expect(scenario.update({ 'private-ipv4': '10.0.1.5' }).steps).toEqual(['detach-network', 'attach-network']);
  });
});

describe.each([
  ['Hetzner has yet to show that the pods are back', { endpoints: [] }, UNHEALTHY, { endpoints: ['n1'] }, UNHEALTHY],
  ['Hetzner has reset the results', { endpoints: ['n1'] }, HEALTHY, {}, {}],
  ['Hetzner has reset the results, and the pods are unknown', {}, HEALTHY, {}, {}],
])('a change that is made while %s', (_, first, firstVerdicts, then, verdicts) => {
  function inDoubt(annotations, nodes = 2) {
    const scenario = running(annotations, { network: true, nodes, ...first });
    at(setVerdicts(scenario, firstVerdicts).startClock(), 100, firstVerdicts);
    Object.assign(scenario.options, then);
    at(scenario, 101, verdicts);
    return scenario;
  }

  test('is rolled back if it is a bad check', () => {
    const scenario = inDoubt({});
    expect(scenario.update({ 'health-check-port': '9' }).steps).toEqual(UPDATE);
    at(scenario, 200, UNHEALTHY);
    expect(checkedPort(scenario)).toBe(30_080);
  });

  test('is rolled back if it is a bad move', () => {
    const scenario = inDoubt({});
    expect(scenario.update({ 'private-ipv4': '10.0.1.5' }).steps).toContain('detach-network');
    at(scenario, 200, UNHEALTHY);
    expect(scenario.balancer.private_net[0].ip).toBe('10.0.0.2');
  });

  test('is rolled back if it is a bad conversion of the only target', () => {
    const scenario = inDoubt({ 'use-private-ip': 'false' }, 1);
    expect(scenario.update(PRIVATE).steps).toContain('convert-target 1 private');
    at(scenario, 200, UNHEALTHY);
    expect(scenario.balancer.targets).toMatchObject([{ use_private_ip: false }]);
  });

  test('does not convert all targets at once', () => {
    const scenario = inDoubt({ 'use-private-ip': 'false' });
    expect(scenario.update(PRIVATE)).toMatchObject(WAITS);
    expect(at(scenario, 200, HEALTHY).steps).toEqual(['record-rollback', 'convert-target 1 private']);
  });
});

describe('the record', () => {
  const check = (port) => ({ protocol: 'tcp', port, interval: 15, timeout: 10, retries: 3 });
  const change = { kind: 'check', rolledBack: true, port: 80, before: check(1), after: check(30_080) };
  const textOf = (balancerId, changes) => JSON.stringify({ version: 1, balancerId, changes });
  function stepsWith(textFor) {
    const scenario = running();
    scenario.records['rollback.web'] = textFor(scenario.balancer.id);
    return scenario.plan().steps;
  }

  test('opens in version 1, and only for its own balancer', () => {
    expect(parseRollbackRecord(textOf(1, [change]), 1)).toEqual([change]);
    expect(parseRollbackRecord(textOf(1, [change]), 2)).toEqual([]);
    expect(stepsWith((id) => textOf(id, [change]))).toContain('update-listener 80');
  });

  test('causes no write to Hetzner, whatever junk one of its fields holds', () => {
    const junk = fc.constantFrom(null, 'x', [null], {}, -1.5, true);
    const entry = fc.record({ field: fc.constantFrom('kind', 'port', 'before', 'after'), value: junk });
    const texts = fc.oneof(
      fc.oneof(fc.string({ minLength: 1 }), fc.json()).map((text) => () => text),
      entry.map(
        ({ field, value }) =>
          (id) =>
            textOf(id, [{ ...change, [field]: value }]),
      ),
    );
    const property = fc.property(texts, (textFor) => void expect([[], PASSED]).toContainEqual(stepsWith(textFor)));
    fc.assert(property, { seed: 1, numRuns: 100 });
  });

  test('is not taken from an annotation, which a manifest could replay', () => {
    const scenario = running();
    expect(scenario.update({ 'hcloud-warden/rollback': textOf(scenario.balancer.id, [change]) }).steps).toEqual([]);
  });
});
