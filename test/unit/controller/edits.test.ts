import { expect, test } from 'vitest';
import { loadBalancerService } from '../../../dev/sandbox/objects.ts';
import { EditCoalescer } from '../../../src/controller/edits.ts';
import { TIMINGS } from '../../../src/runtime/timings.ts';

const HOUR_MS = 3_600_000;
const WRITE = [{ kind: 'change-algorithm' }] as never;
/** Two reads of a list of one page, a write and two polls. */
const REQUESTS_PER_EDIT = 5;
const version = (port: number, annotations = {}) => loadBalancerService('web', annotations, { ports: [port] });
const portOf = ({ spec }) => spec.ports[0].port;

/** Edits a Service every `periodMs` for an hour, and reconciles as the controller does. */
function editForAnHour(periodMs: number) {
  const edits = new EditCoalescer(TIMINGS.controller.edits);
  let [applied, requests, latest] = [0, 0, version(0)];
  function reconcile(now: number) {
    const port = portOf(edits.versionOf(latest, now));
    if (port === applied) return;
    [applied, requests] = [port, requests + REQUESTS_PER_EDIT];
    edits.charge(WRITE, 2, 1, now);
  }
  reconcile(0);
  for (let now = periodMs; now <= HOUR_MS; now += periodMs) {
    latest = version(now);
    reconcile(now);
    const waitMs = edits.waitAt(now);
    if (waitMs < periodMs && now < HOUR_MS) reconcile(now + waitMs + 0.001);
  }
  return { edits, requests, latest };
}

test.each([500, 3000, 20_000])('edits every %i ms take less than a tenth of the hourly budget', (periodMs) => {
  expect(editForAnHour(periodMs).requests).toBeLessThan(240);
});

test('the last edit takes effect soon after the edits stop', () => {
  const { edits, latest } = editForAnHour(500);
  const waitMs = edits.waitAt(HOUR_MS);
  expect(waitMs).toBeLessThanOrEqual(TIMINGS.controller.edits.longestWaitMs);
  expect(edits.versionOf(latest, HOUR_MS + waitMs + 1)).toBe(latest);
  expect(edits.waitAt(HOUR_MS + waitMs + 1)).toBeUndefined();
});

test('an edit every five minutes never waits', () => {
  expect(editForAnHour(300_000)).toMatchObject({ requests: 12 * REQUESTS_PER_EDIT });
});

function withSpentAllowance() {
  const edits = new EditCoalescer(TIMINGS.controller.edits);
  edits.versionOf(version(1), 0);
  edits.versionOf(version(2), 0);
  edits.charge(WRITE, 1000, 1, 0);
  return edits;
}

test.each([
  ['a deletion', { deletionTimestamp: '2026-01-01T00:00:00Z' }],
  ['the ignore label', { labels: { 'hcloud-warden/ignore': 'true' } }],
  ['a new name', { annotations: { 'load-balancer.hetzner.cloud/name': 'other' } }],
  ['consent to share', { annotations: { 'hcloud-warden/share-with': 'other' } }],
])('%s never waits', (_name, metadata) => {
  const latest = { ...version(3), metadata: { ...version(3).metadata, ...metadata } };
  expect(withSpentAllowance().versionOf(latest, 1)).toBe(latest);
});

test('the version in effect has the latest status, labels and rollback record', () => {
  const record = { 'hcloud-warden/rollback': '[]' };
  const current = (service) => ({ ...service, metadata: { ...service.metadata, labels: { build: '7' } }, status: {} });
  const latest = current(version(3, { ...record, type: 'lb31' }));
  expect(withSpentAllowance().versionOf(latest, 1)).toEqual(current(version(2, record)));
});

test('a reconcile that has begun to write finishes its version', () => {
  const edits = new EditCoalescer(TIMINGS.controller.edits);
  edits.versionOf(version(1), 0);
  expect(portOf(edits.versionOf(version(2), 1, true))).toBe(1);
  expect(edits.waitAt(1)).toBe(0);
});
