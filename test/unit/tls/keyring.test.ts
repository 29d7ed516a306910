import { expect, test } from 'vitest';
import { expiryOf, hasBegun, isIssuedBy } from '../../../src/tls/inspect.ts';
import { LIFETIMES } from '../../../src/tls/issue.ts';
import { nextChange, trustBundle } from '../../../src/tls/keyring.ts';
import { readKeyring } from '../../../src/tls/managed.ts';

const YEAR_MS = 365 * 86_400_000;
const START = Date.parse('2030-01-01');
const after = (years, rest) => ({
  now: START + years * YEAR_MS,
  lifetimes: LIFETIMES,
  hosts: ['hcloud-warden.kube-system.svc'],
  published: [],
  ...rest,
});
const { keyring: first } = await nextChange(readKeyring(undefined), after(0));

test('an ageing CA is rolled over in steps, each of which waits for its turn', async () => {
  const { keyring: renewed } = await nextChange(first, after(7));
  expect(renewed.authority).toBe(first.authority);

  const { keyring: published } = await nextChange(renewed, after(7));
  expect(published).toMatchObject({ leaf: renewed.leaf, forced: false });
  expect(trustBundle(published)).toEqual([first.authority.cert, published.next.cert]);
  expect((await nextChange(published, after(7, { mayRetire: true }))).change).toBeUndefined();

  const { keyring: switched } = await nextChange(published, after(7, { mayPromote: true }));
  expect(isIssuedBy(switched.leaf.cert, published.next.cert)).toBe(true);
  expect(trustBundle(switched)).toEqual([published.next.cert, first.authority.cert]);
  expect((await nextChange(switched, after(7))).change).toBeUndefined();

  const { keyring: retired } = await nextChange(switched, after(7, { mayRetire: true }));
  expect(trustBundle(retired)).toEqual([published.next.cert]);
});

test('a leaf never outlives its CA, and is not renewed again to no effect', async () => {
  const { keyring } = await nextChange(first, after(9.9));
  expect(expiryOf(keyring.leaf.cert)).toBe(expiryOf(first.authority.cert));
  expect((await nextChange(keyring, after(9.99))).keyring.leaf).toBe(keyring.leaf);
});

test('an expired CA is replaced at once and not kept', async () => {
  const { keyring } = await nextChange(first, after(11, { lastKeyring: first, published: trustBundle(first) }));
  expect(trustBundle(keyring)).toEqual([keyring.authority.cert]);
  expect(expiryOf(keyring.leaf.cert)).toBeGreaterThan(after(11).now);
});

test.each([1, 7, 11])('what a clock that is %i years ahead issues is valid for every other clock', async (years) => {
  const { keyring } = await nextChange(first, after(years));
  expect(keyring.leaf).not.toBe(first.leaf);
  for (const { cert } of [keyring.leaf, keyring.authority]) expect(hasBegun(cert, START - YEAR_MS)).toBe(true);
  expect((await nextChange(keyring, after(0))).change).toBeUndefined();
});
