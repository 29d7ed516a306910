import { once } from 'node:events';
import { connect } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, afterEach, beforeAll, expect, onTestFinished, test } from 'vitest';
import { eventually } from '../../../dev/sandbox/eventually.ts';
import { ANNOTATION_NAMES, keyOf } from '../../../src/core/annotations/table.ts';
import { TIMINGS } from '../../../src/runtime/timings.ts';
import { startStandalone } from '../cli/standalone.ts';
import { KEY, requestHead, review, service } from './client.ts';

const VALIDATE = '/validate/services';
const LIMIT = 7 * 1024 * 1024;
const SMALL_HEAP = { NODE_OPTIONS: '--max-old-space-size=128' };
let warden: Awaited<ReturnType<typeof startStandalone>>;

function padded(size) {
  const frame = JSON.stringify(review(service({ padding: '€@' })));
  return Buffer.from(frame.replace('@', 'x'.repeat(size - Buffer.byteLength(frame) + 1)));
}

async function expectServing(replica = warden) {
  expect((await replica.post(VALIDATE, review(service()))).response.allowed).toBe(true);
}

beforeAll(async () => {
  warden = await startStandalone({ env: SMALL_HEAP });
});
afterEach(() => expectServing());
afterAll(() => warden.kill());

test('takes 7 MiB and refuses a byte more, declared or not', async () => {
  expect((await warden.post(VALIDATE, padded(LIMIT))).status).toBe(200);
  for (const headers of [{}, { 'transfer-encoding': 'chunked' }]) {
    expect((await warden.post(VALIDATE, padded(LIMIT + 1), { headers })).status).toBe(413);
  }
});

test('refuses a declared size without waiting for the body', async () => {
  const { socket, received } = await warden.open();
  socket.write(requestHead(VALIDATE, 10 * LIMIT));
  await eventually(() => expect(received()).toContain('HTTP/1.1 413'));
  socket.destroy();
});

test.each([
  ['4 kB', 500, true],
  ['60 kB, which is more than Kubernetes allows,', 7500, false],
])('answers %s in every annotation with a short denial', async (_, repeats, isMutated) => {
  const long = '"\u202e€'.repeat(repeats);
  const annotations = Object.fromEntries([...ANNOTATION_NAMES.map(keyOf), KEY + long].map((key) => [key, long]));
  const denied = await warden.post(VALIDATE, review(service(annotations)));
  const mutated = await warden.post('/mutate/services', review(service(annotations)));
  expect([denied.response.allowed, mutated.response.allowed]).toEqual([false, isMutated]);
  for (const { text } of [denied, mutated]) expect(Buffer.byteLength(text)).toBeLessThan(16_000);
});

test.each([
  ['7 MiB of [', () => '['.repeat(LIMIT)],
  ['balanced nesting', () => '['.repeat(100_000) + ']'.repeat(100_000)],
  ['nested objects', () => '{"a":'.repeat(1_400_000)],
  ['megabytes of {}', () => `[${'{},'.repeat(2_400_000)}{}]`],
  ['megabytes of [] after an escaped quote', () => `["\\"",${'[],'.repeat(2_400_000)}[]]`],
])('answers %s with 400', async (_, body) => {
  expect((await warden.post(VALIDATE, body())).status).toBe(400);
});

test('bears deep nesting in a field that it does not read', async () => {
  const deep = '['.repeat(100_000) + ']'.repeat(100_000);
  const body = JSON.stringify(review({ ...service({ [`${KEY}id`]: '1' }), extra: '@' })).replace('"@"', deep);
  expect((await warden.post(VALIDATE, body)).response.allowed).toBe(false);
  expect((await warden.post('/mutate/services', body)).response.allowed).toBe(true);
});

test('answers many 7 MiB bodies at once, and ordinary reviews among them', async () => {
  // A busy machine cannot carry 168 MiB within the deadlines for slow clients, which have their own test below.
  const webhook = { headersMs: 60_000, requestMs: 60_000, discardSilenceMs: 60_000 };
  const patient = await startStandalone({ env: { ...SMALL_HEAP, WARDEN_TEST_TIMINGS: JSON.stringify({ webhook }) } });
  onTestFinished(() => patient.kill());
  const body = padded(LIMIT);
  const flood = Promise.all(Array.from({ length: 24 }, () => patient.post(VALIDATE, body)));
  for (let round = 0; round < 5; round++) await expectServing(patient);
  const statuses = (await flood).map(({ status }) => status);
  for (const status of statuses) expect([200, 429]).toContain(status);
  expect(statuses).toContain(200);
  await expectServing(patient);
});

test('lets a slow client finish a body that is refused, so that it gets the answer and no reset', async () => {
  const { socket, received, closed } = await warden.open();
  const pieces = 20;
  const piece = ' '.repeat(LIMIT / 16);
  socket.write(requestHead(VALIDATE, pieces * piece.length).replace('Host:', 'Connection: close\r\nHost:'));
  for (let sent = 0; sent < pieces; sent++) {
    await sleep((1.25 * TIMINGS.webhook.discardSilenceMs) / pieces);
    expect(received()).toBe('');
    socket.write(piece);
  }
  expect(await closed).toContain('HTTP/1.1 413');
});

test('drops a body that comes a byte at a time', async () => {
  const { socket, received } = await warden.open();
  socket.write(requestHead(VALIDATE) + '1\r\n \r\n'.repeat(100_000));
  await eventually(() => expect(received()).toContain('HTTP/1.1 429'));
  socket.destroy();
});

test('closes slow clients, serves others meanwhile, and keeps a spare connection', async () => {
  const spare = await warden.open();
  const silent = connect(warden.port, '127.0.0.1').resume();
  const silentClosed = once(silent, 'close');
  const slowHead = await warden.open();
  slowHead.socket.write(`POST ${VALIDATE} HTTP/1.1\r\n`);
  const stalled = await Promise.all(Array.from({ length: 6 }, () => warden.open()));
  const almostAll = requestHead(VALIDATE, LIMIT) + ' '.repeat(LIMIT - 1);
  await Promise.all(stalled.map(({ socket }) => new Promise((resolve) => socket.write(almostAll, resolve))));

  expect((await warden.post(VALIDATE, padded(500_000))).status).toBe(200);
  await silentClosed;
  expect(await slowHead.closed).toContain('HTTP/1.1 408');
  for (const { closed } of stalled) expect(await closed).toMatch(/^HTTP\/1.1 (408|429)/);

  const body = JSON.stringify(review(service()));
  spare.socket.write(requestHead(VALIDATE, body.length) + body);
  await eventually(() => expect(spare.received()).toMatch(/^HTTP\/1.1 200/));
  spare.socket.destroy();
});

test('makes room among silent connections, and keeps the one that has sent a review', async () => {
  const body = JSON.stringify(review(service()));
  const apiServer = await warden.open();
  const ask = async (replies) => {
    apiServer.socket.write(requestHead(VALIDATE, body.length) + body);
    await eventually(() => expect(apiServer.received().match(/HTTP\/1.1 200/g)).toHaveLength(replies));
  };
  await ask(1);
  const oldest = await warden.open();
  const crowd = [];
  for (let count = 0; count < 1100; count++) {
    const socket = connect(warden.port, '127.0.0.1').on('error', () => {});
    crowd.push(socket);
    await once(socket, 'connect');
  }
  await expectServing();
  await oldest.closed;
  await ask(2);
  for (const socket of [apiServer.socket, ...crowd]) socket.destroy();
});
