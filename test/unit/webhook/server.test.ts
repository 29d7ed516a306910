import { once } from 'node:events';
import { Agent } from 'node:https';
import { pino } from 'pino';
import { afterAll, beforeAll, beforeEach, describe, expect, test } from 'vitest';
import { createAuthority } from '../../../dev/sandbox/authority.ts';
import { eventually } from '../../../dev/sandbox/eventually.ts';
import { TIMINGS } from '../../../src/runtime/timings.ts';
import type { Handler } from '../../../src/webhook/handler.ts';
import { allowWithWarnings, responseFor } from '../../../src/webhook/response.ts';
import { WebhookServer } from '../../../src/webhook/server.ts';
import { review, service, webhookClient } from './client.ts';

const VALIDATE = '/validate/services';
let server: WebhookServer;
let client: ReturnType<typeof webhookClient>;
let decide: Handler<unknown>;
let seen = [];
let logged = [];

beforeAll(async () => {
  const handler = (request) => {
    seen.push(request);
    return decide(request);
  };
  server = new WebhookServer({
    services: { validate: handler, mutate: handler },
    nodes: handler,
    onReview: () => {},
    timings: TIMINGS.webhook,
    log: pino({}, { write: (line) => logged.push(JSON.parse(line)) }),
  });
  const authority = await createAuthority();
  server.https.setSecureContext({ key: authority.key, cert: authority.issue(['127.0.0.1']) });
  await once(server.https.listen(0, '127.0.0.1'), 'listening');
  client = webhookClient(server.https.address().port, authority.certificate);
});
afterAll(() => server.drain());
beforeEach(() => {
  decide = () => ({ allowed: true });
  seen = [];
  logged = [];
});

describe('a reply', () => {
  test('allows without a log line, on a connection kept longer than the API server keeps it', async () => {
    const agent = new Agent({ keepAlive: true });
    const { json, headers } = await client.post(VALIDATE, review(service()), { agent });
    agent.destroy();
    expect(json).toEqual({
      apiVersion: 'admission.k8s.io/v1',
      kind: 'AdmissionReview',
      response: { uid: 'review-1', allowed: true },
    });
    expect(headers['keep-alive']).toBe('timeout=120');
    expect(logged).toEqual([]);
  });

  test('denies as Invalid, with causes and one log line', async () => {
    decide = async () => ({ allowed: false, message: 'No.', causes: [{ field: 'spec.ports', message: 'None.' }] });
    const { response } = await client.post(VALIDATE, review(service()));
    expect(response.status).toMatchObject({
      code: 422,
      reason: 'Invalid',
      message: 'No.',
      details: { kind: 'Service', name: 'web', causes: [{ field: 'spec.ports', message: 'None.' }] },
    });
    expect(logged).toMatchObject([{ uid: 'review-1', service: 'shop/web' }]);
  });

  test('carries a patch, and warnings on one line', async () => {
    const patch = [{ op: 'add', path: '/metadata/annotations/a', value: 'ü' }];
    decide = () => ({ ...allowWithWarnings(['two\nlines']), patch });
    const { response } = await client.post('/mutate/services', review(service()));
    expect(response).toMatchObject({ patchType: 'JSONPatch', warnings: ['two\\u000alines'] });
    expect(JSON.parse(Buffer.from(response.patch, 'base64').toString())).toEqual(patch);
  });

  test('stays under 16 kB whatever the findings say', async () => {
    const text = '€"'.repeat(10_000);
    const finding = (severity) => ({ severity, code: 'invalid-value', key: text, message: text, remedy: 'Remove it.' });
    const findings = [...Array(200).fill(finding('error')), ...Array(200).fill(finding('warning'))];
    decide = ({ object }) => responseFor(findings, 'deny', object);
    const reply = await client.post(VALIDATE, review({ ...service(), metadata: { name: text } }));
    expect(Buffer.byteLength(reply.text)).toBeLessThan(16_000);
    expect(reply.response.status.details.causes).not.toHaveLength(0);
  });

  test('fails when its patch is too large, since a patch cannot be cut', async () => {
    decide = () => ({
      allowed: true,
      patch: [{ op: 'add', path: '/metadata/annotations/a', value: 'x'.repeat(12_000) }],
    });
    expect((await client.post('/mutate/services', review(service()))).status).toBe(500);
    expect(logged).toMatchObject([{ error: expect.stringContaining('the patch does not fit') }]);
  });
});

describe('an AdmissionReview', () => {
  test('fills in what the API server may leave out', async () => {
    const bare = { kind: 'Service', metadata: { annotations: null, creationTimestamp: null } };
    await client.post(VALIDATE, review(bare, { name: 'web' }));
    expect(seen[0].object).toEqual({ kind: 'Service', metadata: { name: 'web', namespace: 'shop' }, spec: {} });
  });

  test.each([
    ['a DELETE', review(null, { operation: 'DELETE', oldObject: service() })],
    ['another kind', review({ kind: 'Pod', spec: 1 })],
    ["another group's Service", review(service(), { kind: { group: 'serving.knative.dev', kind: 'Service' } })],
  ])('allows %s untouched', async (_, body) => {
    expect((await client.post(VALIDATE, body)).response).toEqual({ uid: 'review-1', allowed: true });
    expect(seen).toEqual([]);
  });

  test.each([
    ['not JSON', ''],
    ['not JSON', '{"request":'],
    ['the body must be an object', 'null'],
    ['apiVersion', { ...review(service()), apiVersion: 'admission.k8s.io/v1beta1' }],
    ['request is missing', { ...review(service()), request: null }],
    ['request.uid', review(service(), { uid: 'u'.repeat(20_000) })],
    ['request.operation', review(service(), { operation: 'EAT' })],
    ['request.object is missing', review(null)],
    ['request.oldObject is missing', review(service(), { operation: 'UPDATE' })],
    ['metadata.annotations must hold only strings', review(service({ a: 1 }))],
    ['spec.ports[0] must be an object', review({ ...service(), spec: { ports: [null] } })],
  ])('answers 400: %s', async (reason, body) => {
    const { status, json } = await client.post(VALIDATE, body);
    expect({ status, message: json.message }).toEqual({ status: 400, message: expect.stringContaining(reason) });
    expect(seen).toEqual([]);
  });

  test('rejects other paths and content types without echoing them', async () => {
    for (const path of ['/echo', '/%echo']) {
      expect(await client.post(path, '{}')).toMatchObject({ status: 404, text: expect.not.stringContaining('echo') });
    }
    expect((await client.post(VALIDATE, '{}', { headers: { 'content-type': 'text/plain' } })).status).toBe(415);
  });
});

test.each([
  ['throws', () => JSON.parse('broken')],
  ['rejects', async () => JSON.parse('broken')],
])('a handler that %s fails a Service and lets a Node in', async (_, handler) => {
  decide = handler;
  expect((await client.post(VALIDATE, review(service()))).status).toBe(500);
  expect((await client.post('/mutate/nodes', review({ kind: 'Node' }))).response.allowed).toBe(true);
  expect(logged).toMatchObject(Array(2).fill({ level: 50, uid: 'review-1' }));
});

test('heavy reviews that wait for Hetzner leave room for ordinary ones only', async () => {
  let answer: (decision: unknown) => void;
  const waiting = new Promise((resolve) => (answer = resolve));
  decide = () => waiting;
  const heavy = review(service({ padding: 'x'.repeat(6_500_000) }));
  const first = client.post(VALIDATE, heavy);
  await eventually(() => seen.length === 1);

  decide = () => ({ allowed: true });
  expect((await client.post(VALIDATE, heavy)).status).toBe(429);
  expect((await client.post(VALIDATE, review(service()))).status).toBe(200);
  answer({ allowed: true });
  expect((await first).status).toBe(200);
  expect((await client.post(VALIDATE, heavy)).status).toBe(200);
});
