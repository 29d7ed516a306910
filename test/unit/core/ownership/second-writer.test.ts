import pino from 'pino';
import { expect, onTestFinished, test, vi } from 'vitest';
import { BalancerLocks } from '../../../../src/controller/balancer-locks.ts';
import { WriterCheck } from '../../../../src/controller/writer-check.ts';
import { nextWriterAction, writerStateOf } from '../../../../src/core/ownership/second-writer.ts';
import { running, Scenario } from '../plan/scenario.ts';
import { DELETED } from '../plan/snapshot.ts';

let questions = 0;

/** Lets the cluster's leader act until it has nothing to do. Gives what it did at Hetzner, and its state. */
function lead(cluster, facts = {}) {
  const done = [];
  for (let round = 0; round < 8; round++) {
    const all = { place: cluster.place, succeedsLiveLeader: false, hasWaited: false, ...facts };
    const action = nextWriterAction(cluster.snapshot(), { ...all, newQuestion: `q${questions++}` });
    if (!action) return [...done, writerStateOf(cluster.snapshot())];
    if (action.kind === 'record') {
      cluster.records.writer = JSON.stringify(action.record);
    } else {
      cluster.project.edit({ labels: { ...cluster.balancer.labels, 'hcloud-warden/writer': action.value } });
      done.push(action.kind);
    }
  }
  return expect.fail('The leader does not come to rest');
}

function original() {
  const cluster = Object.assign(running(), { place: 'original', records: {} });
  expect(lead(cluster)).toEqual(['writing']);
  cluster.reconcile();
  return cluster;
}

const copyOf = (cluster, place = 'copy') =>
  Object.assign(running(), { ...cluster, place, records: { ...cluster.records }, options: { ...cluster.options } });

test('a restart in the same place, and a change from one live leader to the next, ask nothing', () => {
  const cluster = original();
  expect(lead(cluster)).toEqual(['writing']);
  expect(lead(cluster, { place: 'next', succeedsLiveLeader: true })).toEqual(['writing']);
});

test('a copy holds its writes while it asks, and stops when the original answers', () => {
  const production = original();
  const copy = copyOf(production);
  expect(lead(copy)).toEqual(['ask', 'asking']);
  expect(copy.update({}, { ports: [81] })).toMatchObject({ steps: [], kind: 'untouched' });
  expect(copy.delete()).toMatchObject({ steps: [], reason: 'CheckingForSecondWriter' });
  expect(lead(production)).toEqual(['answer', 'writing']);
  expect(lead(copy, { hasWaited: true })).toEqual(['stopped']);
  expect(copy.reconcile()).toMatchObject({ steps: [], reason: 'SecondWriter' });
  expect([lead(copy, { place: 'elsewhere', hasWaited: true }), lead(production)]).toEqual([['stopped'], ['writing']]);
  expect(production.update({}, DELETED).steps).toEqual(['delete-balancer']);
});

test("the copy's second replica inherits the doubt", () => {
  const copy = copyOf(original());
  lead(copy);
  expect(lead(copy, { place: 'next', succeedsLiveLeader: true })).toEqual(['asking']);
});

test('a restore goes ahead after the wait, and is then the original to a copy of its own', () => {
  const restore = copyOf(original());
  expect([lead(restore), lead(restore, { hasWaited: true })]).toEqual([['ask', 'asking'], ['writing']]);
  const copy = copyOf(restore, 'drill');
  expect([lead(copy), lead(restore), lead(copy), lead(restore)]).toEqual([
    ['ask', 'asking'],
    ['answer', 'writing'],
    ['stopped'],
    ['writing'],
  ]);
});

test('an original that was down during the wait stops the copy when it is back', () => {
  const production = original();
  const copy = copyOf(production);
  lead(copy);
  lead(copy, { hasWaited: true });
  expect([lead(production), lead(copy)]).toEqual([['answer', 'writing'], ['stopped']]);
});

test('two clusters that ask at once both wait, and the one that remains goes ahead', () => {
  const production = original();
  const [one, two] = [copyOf(production, 'one'), copyOf(production, 'two')];
  expect([lead(one), lead(two), lead(one)]).toEqual(Array(3).fill(['ask', 'asking']));
  expect(lead(one, { hasWaited: true })).toEqual(['writing']);
});

test('a second cluster that is given the name asks, although it has no records', () => {
  expect(lead(Object.assign(copyOf(original()), { services: [], records: {} }))).toEqual(['ask', 'asking']);
});

test("a copy under another name asks nothing, until it is given the original's", () => {
  const copy = copyOf(original());
  copy.options.clusterName = 'drill';
  expect(lead(copy)).toEqual(['writing']);
  copy.options.clusterName = 'prod';
  expect(lead(copy)).toEqual(['ask', 'asking']);
});

test('a renamed cluster does not answer the question that it left under its old name', () => {
  const cluster = copyOf(original());
  expect([lead(cluster), lead(cluster, { hasWaited: true })]).toEqual([['ask', 'asking'], ['writing']]);
  cluster.options.clusterName = 'renamed';
  lead(cluster);
  cluster.project.edit({ labels: { ...cluster.balancer.labels, 'hcloud-warden/cluster': 'renamed' } });
  expect(lead(cluster)).toEqual(['writing']);
});

test('a stopped copy that is told to ask again does so, even if its leader changes at that moment', () => {
  const production = original();
  const copy = copyOf(production);
  expect([lead(copy), lead(production), lead(copy)].at(-1)).toEqual(['stopped']);
  delete copy.records.writer;
  expect(lead(copy, { succeedsLiveLeader: true })).toEqual(['ask', 'asking']);
});

test("of two clusters that got one name while they were empty, the second does not reclaim the first's balancer", () => {
  const second = Object.assign(new Scenario([]), { place: 'second' });
  expect(lead(second)).toEqual(['writing']);
  const first = original();
  second.project = first.project;
  second.tidyRecords();
  expect(second.create('other')).toMatchObject({ steps: [], reason: 'CheckingForSecondWriter' });
  expect([lead(second), lead(first), lead(second)]).toEqual([['ask', 'asking'], ['answer', 'writing'], ['stopped']]);
});

test('a check that is still running when the wait ends is followed by another at once', async () => {
  vi.useFakeTimers({ toFake: ['performance'] });
  onTestFinished(() => void vi.useRealTimers());
  const restored = copyOf(original());
  lead(restored);
  const context = {
    snapshot: () => restored.snapshot(),
    refresher: { readStaleLists: async () => vi.advanceTimersByTime(1500) },
    locks: new BalancerLocks(),
    log: pino({ level: 'silent' }),
  };
  const events = { record() {} };
  const check = new WriterCheck({ context, events, place: restored.place, succeedsLiveLeader: false, answerMs: 1000 });
  await check.run();
  expect(check.dueInMs).toBe(1);
});
