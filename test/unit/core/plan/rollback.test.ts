import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { parseRollbackRecord } from '../../../../src/core/api/trials.ts';
import { running } from './scenario.ts';
import { GRACEFUL, HEALTHY, LOCAL, setVerdicts, UNHEALTHY } from './verdicts.ts';

const RECORD = 'hcloud-warden/rollback';
const RETRY = 'kubectl annotate service web -n shop hcloud-warden/rollback-';
const PRIVATE = { 'use-private-ip': 'true' };

/** Reconciles with a balancer that was read this many seconds after the last change. */
const at = (scenario, secondsSinceChange, verdicts, name = 'web') =>
  setVerdicts(scenario, verdicts).reconcile(name, { secondsSinceChange });
const checkedPort = ({ balancer }, port = 80) =>
  balancer.services.find(({ listen_port }) => listen_port === port).health_check.port;

describe('a changed health check', () => {
  /** The check has moved from the NodePort to healthCheckNodePort, and needs 8 s for a verdict. */
  function changed() {
    const scenario = setVerdicts(running({}, { fields: LOCAL }), HEALTHY);
    expect(scenario.update(GRACEFUL).steps).toEqual(['record-rollback', 'update-listener 80']);
    return scenario;
  }
  function rolledBack() {
    const scenario = changed();
    at(scenario, 8, UNHEALTHY);
    return setVerdicts(scenario, HEALTHY);
  }

  test('passes once a target is healthy after the check has had its time', () => {
    const scenario = changed();
    expect(at(scenario, 14, HEALTHY)).toMatchObject({ steps: [], plan: { awaitsVerdict: true } });
    expect(at(scenario, 15, { ...UNHEALTHY, 2: 'healthy' }).steps).toEqual(['record-rollback removed']);
    expect(checkedPort(scenario)).toBe(32_000);
  });

  test('is rolled back when every target fails it, with the way to try again', () => {
    const scenario = changed();
    expect(at(scenario, 7, UNHEALTHY).steps).toEqual([]);
    expect(at(scenario, 8, UNHEALTHY)).toMatchObject({
      steps: ['record-rollback', 'update-listener 80'],
      ready: true,
      degraded: true,
      message: expect.stringMatching(new RegExp(`http on port 32000.*firewall.*"${RETRY}"`)),
    });
    expect(checkedPort(scenario)).toBe(30_080);
  });

  test('is rolled back when it gets no verdict', () => {
    const scenario = changed();
    expect(at(scenario, 60, { 1: 'unhealthy' }).steps).toEqual([]);
    expect(at(scenario, 68, { 1: 'unhealthy' }).steps).toContain('update-listener 80');
  });

  test('stays rolled back, also through an outage and through other changes to the listener', () => {
    const scenario = rolledBack();
    expect(at(scenario, 9999, HEALTHY).steps).toEqual([]);
    expect(at(scenario, 9999, UNHEALTHY).steps).toEqual([]);
    expect(scenario.update({ protocol: 'http' }).steps).toEqual(['update-listener 80']);
    expect(checkedPort(scenario)).toBe(30_080);
  });

  test('is tried again when the record is removed, or when the Service asks for another check', () => {
    expect(rolledBack().update({ [RECORD]: undefined }).steps).toEqual(['record-rollback', 'update-listener 80']);
    expect(rolledBack().update({ 'health-check-port': '10254' }).steps).toEqual([
      'record-rollback',
      'update-listener 80',
    ]);
  });

  test('is verified when it replaces a rolled-back check, even before the old one has passed again', () => {
    const scenario = setVerdicts(rolledBack(), UNHEALTHY);
    scenario.update({ 'health-check-port': '10254' });
    at(scenario, 55, UNHEALTHY);
    expect(checkedPort(scenario)).toBe(30_080);
  });

  test('is not blamed while the pods are gone, and gets its time again when they return', () => {
    const scenario = setVerdicts(changed(), UNHEALTHY);
    const stepsAfter = (secondsWithPods) => scenario.plan('web', { secondsSinceChange: 9999, secondsWithPods }).steps;
    expect([0, 7, 8].map(stepsAfter)).toEqual([[], [], ['record-rollback', 'update-listener 80']]);
  });

  describe('when ready pods fail the old check too, as after a release that moves the health page', () => {
    function retried() {
      const scenario = setVerdicts(rolledBack(), UNHEALTHY);
      scenario.options.endpoints = ['n1'];
      expect(scenario.plan('web', { secondsSinceChange: 79 }).steps).toEqual([]);
      scenario.applyFirst(Number.POSITIVE_INFINITY, 'web', { secondsSinceChange: 80 });
      expect(checkedPort(scenario)).toBe(32_000);
      return scenario;
    }

    test('is tried again', () => {
      expect(at(retried(), 15, HEALTHY)).toMatchObject({ steps: ['record-rollback removed'], degraded: false });
    });

    test('is tried again only once', () => {
      const scenario = retried();
      at(scenario, 8, UNHEALTHY);
      expect(checkedPort(scenario)).toBe(30_080);
      expect(at(scenario, 9999, UNHEALTHY).steps).toEqual([]);
    });
  });

  test('is forgotten when the Service takes the change back', () => {
    const result = rolledBack().update({ 'hcloud-warden/graceful': undefined });
    expect(result).toMatchObject({ steps: ['record-rollback removed'], degraded: false });
  });

  test('goes back to the last check that worked, when it was changed twice', () => {
    const scenario = changed();
    setVerdicts(scenario, UNHEALTHY).update({ 'health-check-port': '10254' });
    at(scenario, 60, UNHEALTHY);
    expect(checkedPort(scenario)).toBe(30_080);
  });

  test('is still verified after a crash between the record and the change', () => {
    const scenario = setVerdicts(running({}, { fields: LOCAL }), HEALTHY);
    scenario.edit('web', GRACEFUL);
    scenario.applyFirst(1);
    expect(scenario.plan('web', { secondsSinceChange: 9999 }).steps).toEqual(['update-listener 80']);
  });

  test.each([
    ['no target was healthy', UNHEALTHY, { 'health-check-port': '10254' }, {}],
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

  test('is verified for a guest too', () => {
    const scenario = running({ 'hcloud-warden/share-with': 'shop' });
    scenario.create('guest', {}, { ports: [81], creationTimestamp: '2026-01-02T00:00:00Z' });
    setVerdicts(scenario, HEALTHY).update({ 'health-check-port': '1234' }, {}, 'guest');
    at(scenario, 60, { others: { 80: 'healthy', 81: 'unhealthy' } }, 'guest');
    expect(checkedPort(scenario, 81)).toBe(30_081);
  });
});

describe('a conversion', () => {
  const serving = (nodes, options = {}) =>
    setVerdicts(running({ 'use-private-ip': 'false' }, { network: true, nodes, servers: 9, ...options }), HEALTHY);
  const privateTargets = ({ targets }) => targets.filter((name) => name.endsWith('private'));

  test('starts with one target, and goes on in quarters while each batch turns healthy', () => {
    const scenario = serving(8);
    expect(scenario.update(PRIVATE).steps).toEqual(['record-rollback', 'convert-target 1 private']);
    expect(at(scenario, 79, HEALTHY).steps).toEqual([]);
    const sizes = [0, 1, 2, 3].map(() => {
      setVerdicts(scenario, HEALTHY).applyFirst(Number.POSITIVE_INFINITY, 'web', { secondsSinceChange: 80 });
      return privateTargets(scenario).length;
    });
    expect(sizes).toEqual([3, 5, 7, 8]);
    expect(at(scenario, 80, HEALTHY).steps).toEqual(['record-rollback removed']);
  });

  test.each([
    ['fails', 55, 'unhealthy'],
    ['has no verdict', 115, 'unknown'],
  ])('is undone when the first target %s', (_, seconds, verdict) => {
    const scenario = serving(3);
    scenario.update(PRIVATE);
    expect(at(scenario, seconds - 1, { ...HEALTHY, 1: verdict }).steps).toEqual([]);
    expect(at(scenario, seconds, { ...HEALTHY, 1: verdict })).toMatchObject({
      steps: ['record-rollback', 'convert-target 1'],
      message: expect.stringContaining(RETRY),
    });
    scenario.options.nodes = 4;
    expect(at(scenario, 9999, HEALTHY).steps).toEqual(['add-target 4']);
    expect(setVerdicts(scenario, HEALTHY).update({ [RECORD]: undefined }).steps).toContain('convert-target 1 private');
  });

  test('does not pass on an early verdict while three tries may still be timing out', () => {
    const scenario = serving(3);
    scenario.update(PRIVATE);
    expect(at(scenario, 62, HEALTHY).steps).toEqual([]);
    expect(at(scenario, 63, { ...HEALTHY, 1: 'unhealthy' }).steps).toEqual(['record-rollback', 'convert-target 1']);
  });

  test('of the only target is undone too', () => {
    const scenario = serving(1);
    scenario.update(PRIVATE);
    at(scenario, 55, UNHEALTHY);
    expect(scenario.targets).toEqual(['1']);
  });

  test('leaves the public interface on until it is verified', () => {
    const scenario = serving(1);
    expect(scenario.update({ ...PRIVATE, 'disable-public-network': 'true' }).steps).not.toContain(
      'change-public-interface off',
    );
    expect(at(scenario, 80, HEALTHY).steps).toContain('change-public-interface off');
  });

  test('waits for a second healthy target, when only one of several is', () => {
    const scenario = setVerdicts(serving(3), { ...UNHEALTHY, 2: 'healthy' });
    expect(scenario.update(PRIVATE)).toMatchObject({
      steps: [],
      message: expect.stringContaining('Switching n2 between public and private addresses would leave a port'),
    });
  });

  test('takes all targets at once when none is healthy', () => {
    expect(setVerdicts(serving(3), UNHEALTHY).update(PRIVATE).steps).toHaveLength(3);
  });

  test('waits while an update of the listener has reset the verdicts', () => {
    const scenario = serving(3);
    scenario.edit('web', PRIVATE);
    expect(at(scenario, 1, {})).toMatchObject({ steps: [], plan: { awaitsVerdict: true } });
  });

  test('waits for a changed check to be verified', () => {
    const scenario = serving(3);
    expect(scenario.update({ ...PRIVATE, ...GRACEFUL }).steps).toEqual(['record-rollback', 'update-listener 80']);
    expect(setVerdicts(scenario, HEALTHY).plan('web', { secondsSinceChange: 15 }).steps).toContain(
      'convert-target 1 private',
    );
  });
});

describe('a move of the private address', () => {
  const MOVE = ['record-rollback', 'detach-network', 'attach-network', 'add-target 1 private', 'add-target 2 private'];
  const addressOf = ({ balancer }) => balancer.private_net[0].ip;

  describe.each([{ 'private-ipv4': '10.0.1.5' }, { 'private-subnet-ip-range': '10.0.1.0/24' }])('by %j', (move) => {
    function moved() {
      const scenario = setVerdicts(running({}, { network: true }), HEALTHY);
      expect(scenario.update(move).steps).toEqual(MOVE);
      return scenario;
    }

    test('stays once a target is healthy', () => {
      const scenario = moved();
      expect(at(scenario, 79, HEALTHY)).toMatchObject({ steps: [], plan: { awaitsVerdict: true } });
      expect(at(scenario, 80, HEALTHY).steps).toEqual(['record-rollback removed']);
    });

    test.each([
      [55, UNHEALTHY],
      [115, {}],
    ])('is undone after %d s of %j, until the record is removed', (seconds, verdicts) => {
      const scenario = moved();
      expect(at(scenario, seconds, verdicts)).toMatchObject({ steps: MOVE, message: expect.stringContaining(RETRY) });
      expect(addressOf(scenario)).toBe('10.0.0.2');
      expect(at(scenario, 9999, HEALTHY).steps).toEqual([]);
      expect(scenario.update({ [RECORD]: undefined }).steps).toEqual(MOVE);
    });

    test.each([1, 2, 3])('is undone after a crash at step %d too', (count) => {
      const scenario = setVerdicts(running({}, { network: true }), HEALTHY);
      scenario.edit('web', move);
      scenario.applyFirst(count);
      scenario.reconcile();
      at(scenario, 55, UNHEALTHY);
      expect(addressOf(scenario)).toBe('10.0.0.2');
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
      expect(result).toMatchObject({ steps: ['record-rollback removed'], degraded: false });
    });
  });

  test('is not recorded for public targets, which it does not touch', () => {
    const scenario = setVerdicts(running({ 'use-private-ip': 'false' }, { network: true }), HEALTHY);
    expect(scenario.update({ 'private-ipv4': '10.0.1.5' }).steps).toEqual(['detach-network', 'attach-network']);
  });
});

describe('the record', () => {
  const check = (port) => ({ protocol: 'tcp', port, interval: 15, timeout: 10, retries: 3 });
  const change = { kind: 'check', rolledBack: true, port: 80, before: check(1), after: check(30_080) };
  const VERSION_1 = JSON.stringify({ version: 1, balancerId: 1, changes: [change] });

  test('opens in version 1, and only for its own balancer', () => {
    expect(parseRollbackRecord(VERSION_1, 1)).toEqual([change]);
    expect(parseRollbackRecord(VERSION_1, 2)).toEqual([]);
  });

  test('is removed, with no other write, whatever junk it holds', () => {
    const junk = fc.jsonValue({ maxDepth: 2 });
    const entry = fc.record({
      kind: fc.constantFrom('check', 'conversion', 'move'),
      rolledBack: fc.boolean(),
      port: junk,
      before: junk,
      after: junk,
      targets: junk,
      ports: junk,
    });
    const texts = fc.oneof(
      fc.string(),
      fc.json(),
      fc.array(entry).map((changes) => JSON.stringify({ version: 1, balancerId: 1, changes })),
    );
    const property = fc.property(texts, (text) => {
      expect(running().update({ [RECORD]: text }).steps).toEqual(['record-rollback removed']);
    });
    fc.assert(property, { seed: 1, numRuns: 100 });
  });
});
