import { X509Certificate } from 'node:crypto';
import { once } from 'node:events';
import { createServer, type Server } from 'node:https';
import { json } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import forge from 'node-forge';
import { afterAll, afterEach, beforeAll, expect, test } from 'vitest';
import { type Cluster, startCluster } from '../../dev/sandbox/cluster.ts';
import { eventually, eventuallyPasses } from '../../dev/sandbox/eventually.ts';
import { readTimings } from '../../src/cli/config/serve.ts';
import type { KubeClient } from '../../src/kube/client.ts';
import { connect } from '../../src/kube/connect.ts';
import { isIssuedBy, splitBundle } from '../../src/tls/inspect.ts';
import { LIFETIMES } from '../../src/tls/issue.ts';
import { ManagedCertificate } from '../../src/tls/managed.ts';
import { installChartRbac, SERVICE_ACCOUNT } from '../unit/kube/chart-rbac.ts';
import { recordingLog } from '../unit/kube/recording-log.ts';

const { md, pki } = forge;
const SECRET = '/api/v1/namespaces/kube-system/secrets/hcloud-warden-tls';
const KINDS = ['MutatingWebhookConfiguration', 'ValidatingWebhookConfiguration'];
const pathOf = (kind) => `/apis/admissionregistration.k8s.io/v1/${kind.toLowerCase()}s/hcloud-warden`;
// A rollover step takes 2 s. Watches keep their production limit, so that a slow machine cannot make them look dead.
const TIMINGS = readTimings({
  WARDEN_TEST_TIMINGS: JSON.stringify({ scale: 0.2, tls: { resyncMs: 300 }, informer: { silenceMs: 60_000 } }),
});

let cluster: Cluster;
let admin: KubeClient;
let kubeconfig: string;
let replicas = [];
let webhook: Server;

beforeAll(async () => {
  cluster = await startCluster();
  admin = (await connect({ kubeconfig: cluster.kubeconfig, env: {} })).client;
  await installChartRbac(cluster);
  kubeconfig = await cluster.kubeconfigFor('kube-system', 'hcloud-warden');
  // This server stands in for the Service: it answers each connection with the certificate of the next ready replica.
  let turn = 0;
  webhook = createServer(async (request, response) => {
    const { apiVersion, kind, request: review } = await json(request);
    response.writeHead(200, { 'content-type': 'application/json', connection: 'close' });
    response.end(
      JSON.stringify({ apiVersion, kind, response: { uid: review.uid, allowed: true, warnings: ['seen'] } }),
    );
  });
  webhook.prependListener('connection', () => {
    const serving = replicas.filter(({ source }) => source.ready());
    if (serving.length > 0) webhook.setSecureContext(serving[turn++ % serving.length].source.current());
  });
  await once(webhook.listen(0, '127.0.0.1'), 'listening');
});

afterEach(async () => {
  await stopReplicas();
  for (const path of [SECRET, ...KINDS.map(pathOf)]) await admin.delete(path);
});

afterAll(async () => {
  webhook?.close();
  admin?.close();
  await cluster?.stop();
});

async function startReplica({ lifetimes, ...overrides } = {}) {
  const { client } = await connect({ kubeconfig, env: {} });
  const { log, lines, messages } = recordingLog();
  const served = [];
  const onChange = (pair) => served.push(pair.cert);
  const timings = { ...TIMINGS, tls: { ...TIMINGS.tls, ...overrides } };
  const source = new ManagedCertificate({ client, namespace: 'kube-system', onChange, log, timings, lifetimes });
  const abort = new AbortController();
  const done = source.run(abort.signal).then(() => client.close());
  const replica = { source, served, lines, messages, abort, done };
  replicas.push(replica);
  return replica;
}

async function stopReplicas() {
  for (const { abort } of replicas) abort.abort();
  await Promise.all(replicas.map(({ done }) => done));
  replicas = [];
}

async function configure(clientConfig = { url: `https://127.0.0.1:${webhook.address().port}` }) {
  const webhooks = ['one', 'two'].map((name) => ({
    name: `${name}.hcloud-warden.io`,
    admissionReviewVersions: ['v1'],
    sideEffects: 'None',
    timeoutSeconds: 30,
    clientConfig,
    rules: [{ apiGroups: [''], apiVersions: ['v1'], resources: ['podtemplates'], operations: ['CREATE'] }],
  }));
  for (const kind of KINDS) {
    await admin.apply(pathOf(kind), {
      apiVersion: 'admissionregistration.k8s.io/v1',
      kind,
      metadata: { name: 'hcloud-warden' },
      webhooks,
    });
  }
}

const decode = (base64 = '') => Buffer.from(base64, 'base64').toString();
const stored = async (key) => decode((await admin.get(SECRET))?.data?.[key]);

/** Waits until every replica serves the Secret's leaf and all four webhooks trust the same `size` CAs. */
function converged(size = 1) {
  return eventually(async () => {
    const [leaf, ca] = [await stored('tls.crt'), await stored('ca.crt')];
    const configurations = await Promise.all(KINDS.map((kind) => admin.get(pathOf(kind))));
    const bundles = configurations.flatMap(({ webhooks }) => webhooks.map((hook) => hook.clientConfig.caBundle));
    expect(new Set(bundles).size).toBe(1);
    const bundle = splitBundle(decode(bundles[0]));
    expect(bundle).toHaveLength(size);
    expect(bundle).toContain(ca);
    for (const { source } of replicas) expect([source.ready(), source.current()?.cert]).toEqual([true, leaf]);
    return { leaf, ca, bundle };
  });
}

async function callWebhook() {
  const template = { spec: { containers: [{ name: 'a', image: 'a' }] } };
  const path = '/api/v1/namespaces/default/podtemplates?dryRun=All';
  const { status, body, warnings } = await cluster.api('POST', path, { metadata: { name: 'probe' }, template });
  return status === 201 ? warnings.join() : body.message;
}

async function install(count = 2, options = {}) {
  await configure();
  await Promise.all(Array.from({ length: count }, () => startReplica(options)));
  const state = await converged();
  await eventually(async () => expect(await callWebhook()).toBe('seen'));
  return state;
}

/** Runs `change` under continuous admission requests, each on a new TLS connection, none of which may fail. */
async function withoutFailedRequest(change) {
  const answers = new Set();
  let running = true;
  const traffic = (async () => {
    for (; running; await sleep(20)) answers.add(await callWebhook());
  })();
  const result = await change().finally(() => {
    running = false;
    return traffic;
  });
  expect([...answers]).toEqual(['seen']);
  return result;
}

test('racing replicas wait for the configurations, agree on one certificate, and then write nothing', async () => {
  await Promise.all([startReplica(), startReplica(), startReplica()]);
  await eventually(() => replicas.every(({ lines }) => lines.length > 0));
  await sleep(3 * TIMINGS.tls.resyncMs);
  for (const { messages, source } of replicas) {
    expect(messages()).toEqual([expect.stringMatching(/^Waiting for the MutatingWebhookConfiguration/)]);
    expect(source.ready()).toBe(false);
  }
  const { leaf } = await install(0);
  for (const { served } of replicas) expect(served).toEqual([leaf]);
  expect(replicas.flatMap(({ lines }) => lines).filter(({ level }) => level > 30)).toEqual([]);

  await stopReplicas();
  const writes = cluster.writesBy(SERVICE_ACCOUNT).length;
  expect((await install(1)).leaf).toBe(leaf);
  await sleep(3 * TIMINGS.tls.resyncMs);
  expect(cluster.writesBy(SERVICE_ACCOUNT)).toHaveLength(writes);
  expect(replicas[0].messages()).toEqual([]);
});

test('the watches repair a wiped caBundle and follow a change of name', async () => {
  const { ca } = await install(2, { resyncMs: 600_000 });
  const wipe = { webhooks: [{ name: 'two.hcloud-warden.io', clientConfig: { caBundle: null } }] };
  for (const kind of KINDS) await admin.strategicPatch(pathOf(kind), wipe);
  await converged();
  await eventually(async () => expect(await callWebhook()).toBe('seen'));

  await configure({ service: { name: 'warden', namespace: 'edge' } });
  await eventuallyPasses(async () => {
    expect(new X509Certificate(await stored('tls.crt')).subjectAltName).toContain('DNS:warden.edge.svc');
  });
  expect((await converged()).ca).toBe(ca);
});

test('a deleted or corrupt Secret comes back with the same CA, even while a new replica starts', async () => {
  const before = await install(2, { settleMs: 30_000 });
  await withoutFailedRequest(async () => {
    await Promise.all([admin.delete(SECRET), startReplica({ settleMs: 30_000 })]);
    expect(await converged()).toEqual(before);
    await admin.mergePatch(SECRET, { data: { 'ca.key': btoa('damaged'), 'tls.crt': null } });
    expect(await converged()).toEqual(before);
  });
});

test('when no replica remembers the CA, the old one stays trusted beside the new', async () => {
  const before = await install(1);
  await stopReplicas();
  await admin.delete(SECRET);
  await startReplica({ overlapMs: 4000 });
  const during = await converged(2);
  expect(during.bundle).toEqual([during.ca, before.ca]);
  expect((await converged(1)).ca).toBe(during.ca);
});

test('the annotation rolls the CA over, once, with no failed request', async () => {
  // The API server must take up the new CA within one step, which takes a busy machine longer than the usual 2 s.
  const before = await install(2, { stepMs: 6000 });
  const after = await withoutFailedRequest(async () => {
    await admin.mergePatch(SECRET, { metadata: { annotations: { 'hcloud-warden/rotate-ca': 'now' } } });
    expect((await converged(2)).ca).toBe(before.ca);
    return converged(1);
  });
  expect(isIssuedBy(after.leaf, before.ca)).toBe(false);
  for (const { served } of replicas) expect(served).toEqual([before.leaf, after.leaf]);
  expect((await admin.get(SECRET)).metadata.annotations).toEqual({ 'hcloud-warden/tls-format': '1' });
});

test('a leaf that is due is renewed under the same CA, with no failed request', async () => {
  const before = await install(2, { lifetimes: { ...LIFETIMES, leafMs: 600_000 } });
  await withoutFailedRequest(async () => {
    // To a replica that issues for a year, ten minutes are less than a third.
    await startReplica();
    await eventually(async () =>
      expect(await converged()).toEqual({ ...before, leaf: expect.not.stringContaining(before.leaf) }),
    );
  });
});

test('a leaf that is not valid yet is replaced, and no replica is ready with it', async () => {
  const before = await install(1);
  await stopReplicas();
  const cert = pki.certificateFromPem(before.leaf);
  cert.validity.notBefore = new Date(Date.now() + 86_400_000);
  cert.sign(pki.privateKeyFromPem(await stored('ca.key')), md.sha256.create());
  const early = pki.certificateToPem(cert).replaceAll('\r\n', '\n');
  await admin.mergePatch(SECRET, { data: { 'tls.crt': Buffer.from(early).toString('base64') } });
  const { source } = await startReplica();
  await eventually(() => source.ready());
  expect(source.current().cert).not.toBe(early);
  expect((await converged()).ca).toBe(before.ca);
  await eventually(async () => expect(await callWebhook()).toBe('seen'));
});

test('a Secret in a newer format is served and left alone', async () => {
  const { leaf } = await install(1);
  await stopReplicas();
  const newer = { metadata: { annotations: { 'hcloud-warden/tls-format': '2' } }, data: { 'ca.key': null } };
  const { metadata } = await admin.mergePatch(SECRET, newer);
  const { messages } = await startReplica();
  expect((await converged()).leaf).toBe(leaf);
  await sleep(2 * TIMINGS.tls.settleMs);
  expect((await admin.get(SECRET)).metadata.resourceVersion).toBe(metadata.resourceVersion);
  expect(messages()).toEqual([expect.stringContaining('newer release')]);
});
