import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { parseAllDocuments } from 'yaml';
import { renderChart } from '../../dev/sandbox/chart.ts';
import { type Driver, driverFor } from '../../dev/sandbox/driver.ts';
import { eventually, eventuallyPasses } from '../../dev/sandbox/eventually.ts';
import { outputOf } from '../../dev/sandbox/processes.ts';
import { CHART, PROJECT_ROOT } from '../../dev/sandbox/product.ts';
import { type Sandbox, startSandbox } from '../../dev/sandbox/sandbox.ts';
import { denial, EXCLUSION } from './balancer-rig.ts';

const NAME = 'load-balancer.hetzner.cloud/name';
const read = (path) => readFileSync(join(PROJECT_ROOT, path), 'utf8');
const objectsIn = (text) => parseAllDocuments(text).map((document) => document.toJS());

const SECTIONS = read('docs/guides/recipes.md').split(/^## /m);
const blockUnder = (heading) =>
  /^```\w+\n(.*?)^```/ms.exec(SECTIONS.find((section) => section.startsWith(`${heading}\n`)))[1];
const recipe = (heading) => objectsIn(blockUnder(heading))[0];

const STOCK = objectsIn(read('test/fixtures/recipes/stock-services.yaml'));
const [TRAEFIK, NGINX, , ENVOY] = STOCK;

let sandbox: Sandbox;
let k: Driver;
let settings: Record<string, string>;

/** The variables of the chart's Deployment that the recipes' values decide. */
function settingsIn(objects) {
  const { env } = objects.find(({ kind }) => kind === 'Deployment').spec.template.spec.containers[0];
  const decided = env.filter(({ name }) => /^(WARDEN_NAME_TEMPLATE|HCLOUD_NETWORK|HCLOUD_LOAD_BALANCERS_)/.test(name));
  return Object.fromEntries(decided.map(({ name, value }) => [name, value]));
}

const kubectl = (args, object) => sandbox.cluster.kubectl([...args, '-f', '-'], { input: JSON.stringify(object) });

/** Applies a Service, which must draw no warning, and gives its balancer's name with the first answer on port 80. */
async function deploy(object) {
  expect(await kubectl(['apply', '--server-side'], object)).toMatchObject({ code: 0, stderr: '' });
  const { metadata, spec } = await k.ready(`${object.metadata.namespace}/${object.metadata.name}`);
  for (const port of [spec.ports.find(({ port }) => port === 80).nodePort, spec.healthCheckNodePort]) {
    if (port) await sandbox.hetzner.serveBackend('worker', port);
  }
  const name = metadata.annotations[NAME];
  const answer = await eventually(async () => {
    const reply = await sandbox.hetzner.request(name, 80);
    return reply.status === 200 && reply;
  });
  return { name, answer };
}

beforeAll(async () => {
  sandbox = await startSandbox({ network: false, hetzner: { actionMs: 0, rateLimit: { limit: 100_000 } } });
  k = driverFor(sandbox);
  sandbox.hetzner.addNetwork({ name: 'my-network' });
  await k.addWorker({ name: 'worker', network: 'my-network' });
  for (const { metadata } of STOCK) await k.addNamespace(metadata.namespace);
  const flags = [...blockUnder('Charts as they come').matchAll(/--set (\S+)/g)].map(
    ([, value]) => `--set=${value.replaceAll("'", '')}`,
  );
  const rendered = await sandbox.cluster.helm(['template', CHART, '--kube-version=1.30.0', ...flags]);
  settings = settingsIn(objectsIn(outputOf(rendered)));
});
afterAll(() => sandbox?.stop());

test('without the two settings, the denial of a stock Service names them', async () => {
  const warden = await sandbox.startWarden();
  const message = denial(await sandbox.cluster.api('POST', '/api/v1/namespaces/traefik/services', TRAEFIK));
  await warden.stop();
  for (const name of ['nameTemplate', '--name-template', 'loadBalancers.location', 'HCLOUD_LOAD_BALANCERS_LOCATION']) {
    expect(message).toContain(name);
  }
});

describe("with the page's install", () => {
  beforeAll(async () => {
    await sandbox.startWarden({ env: settings });
  });

  test.each(STOCK)('the stock Service $metadata.name gets a balancer that carries traffic', async (object) => {
    const { name } = await deploy(object);
    expect(k.portsOf(name)).toEqual(object.spec.ports.map(({ port }) => port).sort((a, b) => a - b));
    expect(name).toMatch(object === ENVOY ? /^k8s-.{115}-[\da-f]{8}$/ : new RegExp(`-${object.metadata.name}$`));
  });

  const traefik = recipe('traefik').service;
  const nginx = recipe('ingress-nginx').controller.service;

  test.each([
    ['traefik', TRAEFIK, traefik.annotations, traefik.spec],
    ['ingress-nginx', NGINX, nginx.annotations, { externalTrafficPolicy: nginx.externalTrafficPolicy }],
    ['Gateway API', ENVOY, recipe('Gateway API').spec.infrastructure.annotations, {}],
  ])("%s passes lint, and its pods get the client's address", async (heading, stock, annotations, spec) => {
    const linted = await sandbox.cli(['lint', '--strict', '-'], { input: blockUnder(heading), env: settings });
    expect(linted).toMatchObject({ code: 0 });
    const metadata = { name: 'tuned', namespace: stock.metadata.namespace, annotations };
    await k.accepted('POST', `/apis/discovery.k8s.io/v1/namespaces/${metadata.namespace}/endpointslices`, {
      metadata: { name: 'tuned', labels: { 'kubernetes.io/service-name': 'tuned' } },
      addressType: 'IPv4',
      endpoints: [{ addresses: ['10.244.0.5'], nodeName: 'worker' }],
    });
    const { name, answer } = await deploy({ ...stock, metadata, spec: { ...stock.spec, ...spec } });
    expect([name, answer.headers['x-proxy-protocol']]).toEqual([annotations[NAME], expect.stringMatching(/^PROXY /)]);
  });

  test.each([
    ['Argo CD', recipe('Argo CD').spec.source.helm.valuesObject, []],
    ['Flux', recipe('Flux').spec.values, ['--server-side', '--field-manager=kustomize-controller']],
  ])('%s installs with the same settings, and a sync keeps the defaults', async (heading, values, flags) => {
    const objects = await renderChart(values);
    expect(settingsIn(objects)).toEqual(settings);
    expect(JSON.stringify(objects)).not.toContain('caBundle');

    const name = heading.toLowerCase().replace(' ', '-');
    const object = { ...TRAEFIK, metadata: { name, namespace: 'default' } };
    expect(await kubectl(['apply', ...flags], object)).toMatchObject({ code: 0, stderr: '' });
    const { annotations } = (await k.ready(name)).metadata;
    expect(await kubectl(['apply', ...flags], object)).toMatchObject({ code: 0, stderr: '' });
    expect((await k.service(name)).metadata.annotations).toEqual(annotations);
  });

  test("Talos: a control-plane Node becomes a target with the page's patch, or with its annotation", async () => {
    const labels = { pool: 'talos', 'node-role.kubernetes.io/control-plane': '', [EXCLUSION]: '' };
    await k.addNode(sandbox.hetzner.addServer({ name: 'talos', network: 'my-network' }), { labels });
    const pool = { 'node-selector': 'pool=talos' };
    await k.addService('labelled', { name: 'labelled', ...pool, 'hcloud-warden/include-excluded-nodes': 'true' });
    await k.addService('patched', { name: 'patched', ...pool });
    await eventuallyPasses(() => expect(k.targetsOf('labelled')).toEqual(['talos:private']));
    await k.notReady('patched', /exclude/);

    const removed = Object.keys(recipe('Talos').machine.nodeLabels).map((label) => [label, null]);
    await k.patchNode('talos', { metadata: { labels: Object.fromEntries(removed) } });
    await eventuallyPasses(() => expect(k.targetsOf('patched')).toEqual(['talos:private']));
  });
});
