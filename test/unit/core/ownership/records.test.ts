import { describe, expect, test } from 'vitest';
import { parseRecords } from '../../../../src/core/api/records.ts';
import { recordChange } from '../../../../src/core/plan/steps/kubernetes.ts';
import { ownersListener, running, Scenario } from '../plan/scenario.ts';
import { balancer, DELETED, heldBy, node, service } from '../plan/snapshot.ts';
import { ADOPTED, deleteInConsole, RETAIN, shared, standing } from './accident-rig.ts';

describe('the project', () => {
  test.each([
    ["has no Node's server", { servers: 0 }],
    ['cannot be told, for lack of Nodes', { nodes: 0 }],
    [
      "has a server with only a Node's name and private address",
      { nodes: [node(1, { providerID: 'k3s://n1', addresses: ['10.0.0.11'] })], network: true },
    ],
  ])('that lacks every balancer and %s gets no write', (_, options) => {
    const scenario = running();
    const { project } = scenario;
    const [balancers, records] = [project.balancers, { ...scenario.records }];
    project.balancers = [];
    Object.assign(scenario.options, options);
    expect(scenario.create('new', { name: 'new' })).toMatchObject({ steps: [], reason: 'WrongProject' });
    expect(scenario.delete()).toMatchObject({
      steps: [],
      message: expect.stringContaining('Remove it to leave the balancer'),
    });
    scenario.tidyRecords();
    expect(scenario.records).toEqual(records);
    project.balancers = balancers;
    expect(scenario.reconcile()).toMatchObject({ steps: ['delete-balancer'], kind: 'finalize' });
  });

  test.each(['drill', 'prod'])('of a drill under the name %s is not taken for the right one', (cluster) => {
    const scenario = running();
    scenario.project.balancers = [balancer({ labels: { ...heldBy('web'), 'hcloud-warden/cluster': cluster } })];
    scenario.options.servers = 0;
    expect(scenario.create('new', { name: 'new' })).toMatchObject({ steps: [], reason: 'WrongProject' });
    expect(scenario.delete()).toMatchObject({ steps: [], reason: 'WrongProject' });
  });

  test("is right if it has a Node's public address, though the only provider ID is of a deleted server", () => {
    const nodes = [node(1, { providerID: 'k3s://n1', addresses: ['198.51.100.1'] }), node(9)];
    expect(running({}, { nodes, servers: 1 }).plan().ready).toBe(true);
  });

  test('is not doubted because the last balancer is gone, if the reply to its deletion was lost', () => {
    const scenario = running({}, { nodes: 0 });
    scenario.edit('web', {}, DELETED);
    const [[key, value]] = scenario.plan().whole.steps.slice(0, 1).map(recordChange);
    scenario.records[key] = value;
    deleteInConsole(scenario);
    expect(scenario.plan().kind).toBe('finalize');
    expect(scenario.create('new', { name: 'new' }).steps).toContain('create-balancer');
  });

  test('is doubted during a deletion if the other balancers are gone too', () => {
    const scenario = running({}, { nodes: 0 });
    scenario.create('shop', { name: 'shop' });
    scenario.edit('web', {}, DELETED);
    const [[key, value]] = scenario.plan().whole.steps.slice(0, 1).map(recordChange);
    scenario.records[key] = value;
    deleteInConsole(scenario);
    expect(scenario.reconcile()).toMatchObject({ steps: [], reason: 'WrongProject' });
  });

  test('is right while it has one of the balancers, though every server has been replaced', () => {
    const scenario = running();
    scenario.options.servers = 0;
    expect(scenario.create('new', { name: 'new' }).steps).toContain('create-balancer');
  });
});

describe('a write that Hetzner has not answered', () => {
  /** Sends a create, which Hetzner holds back. Gives the function that carries it out. */
  function sendCreate(scenario) {
    const before = scenario.project.balancers;
    scenario.applyFirst(Number.POSITIVE_INFINITY);
    const created = scenario.project.balancers.at(-1);
    scenario.project.balancers = before;
    return () => scenario.project.balancers.push(created);
  }

  test('holds the finalizer until the balancer appears', () => {
    const scenario = new Scenario([service('web')]);
    const arrive = sendCreate(scenario);
    expect(scenario.delete()).toMatchObject({ steps: [], reason: 'AwaitingAnswer' });
    arrive();
    expect([scenario.reconcile().steps, scenario.records]).toEqual([['delete-balancer'], {}]);
  });

  test('holds it although a second create has succeeded, until the first is too old to arrive', () => {
    const scenario = new Scenario([service('web')]);
    sendCreate(scenario);
    expect(scenario.reconcile().ready).toBe(true);
    expect(scenario.delete()).toMatchObject({ steps: [], reason: 'AwaitingAnswer' });
    expect(scenario.plan('web', { createsHaveLapsed: true }).steps).toEqual(['delete-balancer']);
  });

  test.each([
    ['holds back the cleanup of an adopted balancer', ADOPTED(), 'status'],
    ['does not hold back the deletion of the balancer', {}, 'finalize'],
  ])('%s', (_, options, kind) => {
    const scenario = running({}, options);
    scenario.edit('web', {}, DELETED);
    expect(scenario.plan('web', { unanswered: [{ kind: 'add-listener' }] }).kind).toBe(kind);
  });
});

test("without its adoption record, a Service keeps running and takes its listener with it, but not the owner's", () => {
  const scenario = running({}, ADOPTED());
  scenario.adoptions.clear();
  expect(scenario.reconcile().ready).toBe(true);
  scenario.delete();
  expect(scenario.balancer.services).toEqual([ownersListener(6443)]);
  expect(scenario.warnings.map(({ message }) => message)).toEqual([
    expect.stringMatching(/Restore the ConfigMap.*the targets n1, n2/),
    expect.stringMatching(/listeners are removed.*the targets n1, n2/),
  ]);
});

describe('the records', () => {
  test('are built from the labels alone, with no write at Hetzner', () => {
    const scenario = shared();
    scenario.create('kept', { name: 'kept', ...RETAIN });
    scenario.delete('kept');
    const { records } = scenario;
    scenario.records = {};
    expect(scenario.reconcile().steps).toEqual([]);
    scenario.tidyRecords();
    expect(Object.keys(scenario.records)).toEqual(Object.keys(records));
  });

  test('yield to labels that an earlier release has changed since', () => {
    const scenario = running(RETAIN);
    const { records } = scenario;
    scenario.records = {};
    scenario.delete();
    scenario.records = records;
    expect(standing(scenario).kind).toBe('retained');
  });

  test('go with a balancer that has no Service', () => {
    const scenario = running();
    scenario.forceDelete();
    scenario.project.balancers = [];
    scenario.tidyRecords();
    expect(scenario.records).toEqual({});
  });

  test.each(['{', 'null', '{"version":1}', '{"version":1,"name":"a","addresses":[],"labels":{}}'])(
    'that are damaged, as in %s, are written again',
    (text) => {
      const scenario = running();
      const records = { ...scenario.records };
      scenario.records[100] = text;
      expect(parseRecords(scenario.records).balancers.size).toBe(0);
      scenario.reconcile();
      expect(scenario.records).toEqual(records);
    },
  );

  test('of a later release are left as they are', () => {
    const scenario = running();
    scenario.records[100] = '{"version":2}';
    expect([scenario.reconcile().ready, scenario.records]).toEqual([true, { 100: '{"version":2}' }]);
  });

  test("stay small whatever a tenant writes, so that 1,500 balancers fit in the ConfigMap's 1 MiB", () => {
    const uid = '00000000-0000-0000-0000-000000000000';
    const many = Array.from({ length: 5000 }, (_, at) => `n${at}`).join(',');
    const scenario = running({ name: 'n'.repeat(63), 'hcloud-warden/share-with': many }, { fields: { uid } });
    expect(JSON.stringify(scenario.records).length).toBeLessThan(2 ** 20 / 1500);
  });
});
