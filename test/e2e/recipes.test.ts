import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { parseAllDocuments } from 'yaml';
import { INSTALL_VALUES } from '../../dev/demo/release.ts';
import { renderChart } from '../../dev/sandbox/chart.ts';
import { type Driver, driverFor } from '../../dev/sandbox/driver.ts';
import { eventually } from '../../dev/sandbox/eventually.ts';
import { outputOf } from '../../dev/sandbox/processes.ts';
import { CHART, PROJECT_ROOT } from '../../dev/sandbox/product.ts';
import { type Sandbox, startSandbox } from '../../dev/sandbox/sandbox.ts';
import { denial } from './balancer-rig.ts';
import { blocksOf } from './guide.ts';

const INSTALL_PAGE = 'README.md';
const NAME = 'load-balancer.hetzner.cloud/name';
const read = (path) => readFileSync(join(PROJECT_ROOT, path), 'utf8');
const objectsIn = (text) => parseAllDocuments(text).map((document) => document.toJS());

const blockUnder = (heading) => blocksOf('guides/ingress.md', heading, 'yaml')[0];
const recipe = (heading) => objectsIn(blockUnder(heading))[0];
const installBy = (tool) => objectsIn(blocksOf('guides/gitops.md', tool, 'yaml')[0])[0].spec;

const STOCK = objectsIn(read('test/fixtures/recipes/stock-services.yaml'));
const [TRAEFIK, NGINX, , ENVOY] = STOCK;

let sandbox: Sandbox;
let k: Driver;
let settings: Record<string, string>;

/** The variables of the chart's Deployment that the install's values decide. */
function settingsIn(objects) {
  const { env } = objects.find(({ kind }) => kind === 'Deployment').spec.template.spec.containers[0];
  const decided = env.filter(({ name }) =>
    /^(WARDEN_(CLUSTER_NAME|NAME_TEMPLATE)|HCLOUD_NETWORK|HCLOUD_LOAD_BALANCERS_)/.test(name),
  );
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
  const [command] = /^helm install hcloud-warden (.*\\\n)*.*/m.exec(read(INSTALL_PAGE));
  const flags = [...command.matchAll(/--set (\S+)/g)].map(([, value]) => `--set=${value.replaceAll("'", '')}`);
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

test('the demo installs with the same settings as the manual', async () => {
  expect(settingsIn(await renderChart(INSTALL_VALUES))).toEqual(settings);
});

describe("with the manual's install", () => {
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
    ['Argo CD', installBy('Argo CD').source.helm.valuesObject, []],
    ['Flux', installBy('Flux').values, ['--server-side', '--field-manager=kustomize-controller']],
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
});
