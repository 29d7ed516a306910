import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { afterAll, beforeEach, expect, onTestFinished, test } from 'vitest';
import { createAuthority } from '../../../dev/sandbox/authority.ts';
import { eventually } from '../../../dev/sandbox/eventually.ts';
import { outputOf, run } from '../../../dev/sandbox/processes.ts';
import { PRODUCT } from '../../../dev/sandbox/product.ts';
import { temporaryFolder } from '../../../dev/sandbox/reaper.ts';
import { startHetzner } from '../../../dev/simulator/simulator.ts';
import { KEY, requestHead, review, service, webhookClient } from '../webhook/client.ts';
import { startStandalone } from './standalone.ts';

const VALIDATE = '/validate/services';
const NODE = review({ kind: 'Node', metadata: { name: 'worker' }, spec: {} });
const hetzner = await startHetzner({ dataPlane: false });
beforeEach(() => hetzner.reset());
afterAll(() => hetzner.stop());

async function start(options = {}) {
  const warden = await startStandalone(options);
  onTestFinished(() => warden.kill());
  return warden;
}

/** The source of every bundled file that a process, now ended, had loaded. */
function loadedCode(coverageFolder) {
  return readdirSync(coverageFolder)
    .flatMap((file) => JSON.parse(readFileSync(join(coverageFolder, file), 'utf8')).result)
    .filter(({ url }) => url.startsWith('file:'))
    .map(({ url }) => readFileSync(fileURLToPath(url), 'utf8'))
    .join();
}

test('without a token it says so once, admits Services, and counts them', async () => {
  const warden = await start({ env: { HCLOUD_LOAD_BALANCERS_TYPE: 'lb21' } });
  expect((await warden.post(VALIDATE, review(service({ [`${KEY}id`]: '1' })))).response.allowed).toBe(false);
  const { response } = await warden.post('/mutate/services', review(service()));
  expect(Buffer.from(response.patch, 'base64').toString()).toContain('lb21');
  expect((await warden.post('/mutate/nodes', NODE)).response).toEqual({ uid: 'review-1', allowed: true });

  expect((await warden.get('/healthz')).status).toBe(200);
  const { text } = await warden.get('/metrics');
  expect(text).toContain('hcloud_warden_admission_reviews_total{webhook="validate-services",verdict="denied"} 1');
  expect(text).toMatch(/^hcloud_warden_admission_findings_total\{code="[a-z-]+",severity="error"\} 1$/m);
  expect(text).toMatch(/^hcloud_warden_certificate_expiry_timestamp_seconds \d{10}$/m);
  expect(text).not.toMatch(/^hcloud_warden_hetzner_rate_limit_remaining/m);
  await warden.stop();
  expect(warden.lines().filter(({ level }) => level !== 'info')).toMatchObject([
    { msg: expect.stringContaining('HCLOUD_TOKEN') },
  ]);
});

test('a rejected token gets one line, stops nothing, and is never shown', async () => {
  hetzner.revokeToken();
  const warden = await start({ args: ['--log-level', 'trace'], env: hetzner.env });
  await eventually(() => expect(warden.logs().match(/^.*HCLOUD_TOKEN.*$/gm)).toHaveLength(1));
  const replies = [await warden.post(VALIDATE, review(service())), await warden.post('/mutate/nodes', NODE)];
  expect(replies.map(({ response }) => response.allowed)).toEqual([true, true]);
  const metrics = await warden.get('/metrics');
  expect(metrics.text).toMatch(/hcloud_warden_hetzner_requests_total\{api="cloud",method="GET",status="401"\} [1-9]/);
  await warden.stop();
  expect(warden.logs() + JSON.stringify([replies, metrics])).not.toContain(hetzner.token);
});

test('neither the start nor the stop waits for Hetzner', async () => {
  hetzner.fault({ hang: true, times: Infinity });
  const warden = await start({ env: hetzner.env });
  expect(await warden.stop()).toEqual({ code: 0, signal: null });
  expect(warden.lines().filter(({ level }) => level !== 'info')).toEqual([]);
});

test('takes up a token file that appears later', async () => {
  const file = join(temporaryFolder('token'), 'token');
  hetzner.addServer({ name: 'worker', id: 7 });
  const warden = await start({ env: { ...hetzner.env, HCLOUD_TOKEN: '', HCLOUD_TOKEN_FILE: file } });
  expect(warden.logs()).toContain('HCLOUD_TOKEN_FILE holds no token yet');
  writeFileSync(file, `${hetzner.token}\n`);
  const { response } = await warden.post('/mutate/nodes', NODE);
  expect(Buffer.from(response.patch, 'base64').toString()).toContain('hcloud://7');
  expect((await warden.get('/metrics')).text).toMatch(/^hcloud_warden_hetzner_rate_limit_remaining 3\d{3}$/m);
});

test('loads only the code that the command needs', async () => {
  const [serving, helping] = [temporaryFolder('coverage'), temporaryFolder('coverage')];
  await (await start({ env: { ...hetzner.env, NODE_V8_COVERAGE: serving } })).stop();
  outputOf(await run(process.execPath, [PRODUCT, '--help'], { env: { NODE_V8_COVERAGE: helping } }));
  const chunks = join(PRODUCT, '../chunks');
  const bundled = readdirSync(chunks)
    .filter((file) => file.endsWith('.js'))
    .map((file) => readFileSync(join(chunks, file), 'utf8'));
  const libraries = (code) => ['pino.metadata', 'loadFromClusterAndUser'].filter((mark) => code.includes(mark));
  expect(libraries(bundled.join())).toEqual(['pino.metadata', 'loadFromClusterAndUser']);
  expect(libraries(loadedCode(serving))).toEqual(['pino.metadata', 'loadFromClusterAndUser']);
  expect(libraries(loadedCode(helping))).toEqual([]);
});

test('serves certificate files anew when they change', async () => {
  const folder = temporaryFolder('tls');
  const [certFile, keyFile] = [join(folder, 'tls.crt'), join(folder, 'tls.key')];
  const [first, second] = await Promise.all([createAuthority(), createAuthority()]);
  const install = (authority) => {
    writeFileSync(certFile, authority.issue(['127.0.0.1']));
    writeFileSync(keyFile, authority.key);
  };
  install(first);
  const warden = await start({ args: ['--tls-cert-file', certFile, '--tls-key-file', keyFile], ca: first.certificate });
  expect((await warden.post(VALIDATE, review(service()))).status).toBe(200);
  install(second);
  const renewed = webhookClient(warden.port, second.certificate);
  expect((await eventually(() => renewed.post(VALIDATE, review(service())))).status).toBe(200);
});

test('SIGTERM ends readiness, finishes the request in progress, and exits 0', async () => {
  const warden = await start();
  const body = JSON.stringify(review(service()));
  const { socket, closed } = await warden.open();
  socket.write(requestHead(VALIDATE, body.length) + body.slice(0, 10));
  await warden.post(VALIDATE, body);

  warden.signal('SIGTERM');
  await eventually(async () =>
    expect(await warden.get('/readyz')).toEqual({ status: 503, text: 'not ready: shutting down\n' }),
  );
  socket.write(body.slice(10));
  expect(await closed).toMatch(/^HTTP\/1.1 200.*connection: close.*"allowed":true/is);
  expect(await warden.exited).toEqual({ code: 0, signal: null });
});
