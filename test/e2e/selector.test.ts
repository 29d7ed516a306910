import fc from 'fast-check';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { type Cluster, startCluster } from '../../dev/sandbox/cluster.ts';
import { matchesSelector, parseSelector } from '../../src/core/annotations/selector.ts';

const LABEL_SETS = [
  {},
  { a: '' },
  { a: 'x', b: 'y' },
  { a: '1', in: 'notin' },
  { a: '007', b: '10' },
  { a: '9223372036854775807', b: '9223372036854775808' },
  { b: 'x', 'example.com/a': 'x' },
];

const key = fc.constantFrom('a', 'a', 'b', 'b', 'in', 'example.com/a', 'constructor');
const value = fc.constantFrom('', 'x', 'y', '1', '7', 'notin', '9223372036854775806', '9223372036854775808');
const space = fc.constantFrom('', '', ' ', '\t\n');
const joined = (...parts) => fc.tuple(...parts).map((texts) => texts.join(''));
const set = fc.array(value, { maxLength: 4 }).map((values) => `(${values})`);
const requirement = fc.oneof(
  joined(fc.constantFrom('', '!'), space, key),
  joined(key, space, fc.constantFrom('=', '==', '!=', '>', '<'), space, value),
  joined(key, fc.constantFrom(' in', ' notin'), space, set),
);
const wellFormed = fc.array(requirement, { maxLength: 3 }).map(String);
const debris = fc.constantFrom(...'=!(),<> /-._Aé:', ',,', 'k'.repeat(62), 'k'.repeat(63), `${'k'.repeat(253)}/`);
const damaged = fc.tuple(wellFormed, fc.nat(), fc.nat(1), debris).map(([text, position, removed, added]) => {
  const at = position % (text.length + 1);
  return text.slice(0, at) + added + text.slice(at + removed);
});

let cluster: Cluster;

beforeAll(async () => {
  cluster = await startCluster();
  for (const [at, labels] of LABEL_SETS.entries()) {
    const { status } = await cluster.api('POST', '/api/v1/nodes', { metadata: { name: `node-${at}`, labels } });
    expect(status).toBe(201);
  }
});

afterAll(() => cluster?.stop());

test('the parser agrees with the API server on what is a selector and on what it matches', async () => {
  const outcomes = { valid: 0, invalid: 0 };
  await fc.assert(
    fc.asyncProperty(fc.oneof(wellFormed, damaged), async (text) => {
      const { status, body } = await cluster.api('GET', `/api/v1/nodes?labelSelector=${encodeURIComponent(text)}`);
      const selector = parseSelector(text);
      outcomes[selector ? 'valid' : 'invalid']++;
      expect(status).toBe(selector ? 200 : 400);
      if (!selector) return;
      const matched = LABEL_SETS.flatMap((labels, at) => (matchesSelector(selector, labels) ? `node-${at}` : []));
      expect(body.items.map(({ metadata }) => metadata.name)).toEqual(matched);
    }),
    { seed: 4, numRuns: 1500 },
  );
  expect(Math.min(outcomes.valid, outcomes.invalid)).toBeGreaterThan(300);
});
