import { cpSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { MANIFESTS, renderChart } from '../../dev/sandbox/chart.ts';
import { eventually } from '../../dev/sandbox/eventually.ts';
import { startFront } from '../../dev/sandbox/front.ts';
import { outputOf } from '../../dev/sandbox/processes.ts';
import { CHART, PROJECT_ROOT } from '../../dev/sandbox/product.ts';
import { type Sandbox, startSandbox, WARDEN_USER, type Warden } from '../../dev/sandbox/sandbox.ts';
import { startReplica } from '../../dev/sandbox/warden.ts';
import { healthOf } from './health-rig.ts';
import { type OutcomeDriver, outcomeDriverFor } from './operations/outcome.ts';
import {
  CONFIGURATIONS,
  caBundles,
  expectDenials,
  LEASE,
  logLines,
  metric,
  probe,
  underContinuousApply,
} from './operations/replica.ts';

const DAY_SECONDS = 86_400;
const OPERATIONS_PAGE = readFileSync(join(PROJECT_ROOT, 'docs/reference/operations.md'), 'utf8');
const MONITORING_PAGE = readFileSync(join(PROJECT_ROOT, 'docs/guides/monitoring.md'), 'utf8');

let sandbox: Sandbox;
let k: OutcomeDriver;

const distinct = (text, pattern) => [...new Set(text.match(pattern))].sort();

beforeAll(async () => {
  sandbox = await startSandbox({ hetzner: { actionMs: 0, dataPlane: false, rateLimit: { refillPerSecond: 20 } } });
  k = outcomeDriverFor(sandbox);
  await k.addWorkers('worker-1');
});
afterAll(() => sandbox?.stop());

test('the operations page names every flag of serve, with its variable', async () => {
  const flags = distinct(outputOf(await sandbox.cli(['serve', '--help'])), /(?<=^ {2})--[a-z-]+/gm);
  expect(flags).toContain('--port');
  for (const flag of flags) {
    const variable = `WARDEN_${flag.slice(2).toUpperCase().replaceAll('-', '_')}`;
    expect(OPERATIONS_PAGE).toContain(`| \`${flag}\` | \`${variable}\` |`);
  }
});

describe('a helm release', () => {
  let warden: Warden;
  let balancer: Awaited<ReturnType<OutcomeDriver['converged']>>;

  beforeAll(async () => {
    expect(await sandbox.install()).toContain('STATUS: deployed');
    warden = await sandbox.startWarden({ args: ['--resync-period=500ms'] });
    await k.request('web');
    balancer = await k.converged('web', ['worker-1']);
  });

  test('logs JSON, and while all is well logs and writes nothing', async () => {
    const reconciles = () => metric(warden, 'reconciles_total{result="converged"}');
    const afterReconciles = async (count) => {
      const before = await reconciles();
      await eventually(async () => (await reconciles()) >= before + count, { intervalMs: 250 });
    };
    // No check runs here, so the Service's health changes once more, when the checks have had their time.
    await eventually(async () => expect(healthOf(await k.service('web'))).toMatchObject({ reason: 'NoVerdict' }));
    await afterReconciles(2);
    const traces = () => [warden.logs(), sandbox.hetzner.writes().length, sandbox.cluster.writesBy(WARDEN_USER).length];
    const before = traces();
    await k.addService('other', { name: 'other', location: 'fsn1' }, { labels: { 'hcloud-warden/ignore': 'true' } });
    await k.annotate('web', { 'example.com/note': 'admitted without a word' });
    await k.deleteService('other');
    await afterReconciles(4);
    expect(traces()).toEqual(before);

    const lines = logLines(warden);
    for (const line of lines)
      expect(line).toMatchObject({
        level: 'info',
        time: expect.stringMatching(/^\d{4}-.*Z$/),
        msg: expect.any(String),
      });
    expect(lines).toContainEqual(expect.objectContaining({ service: 'default/web', balancer: balancer.id }));
  });

  test('has metrics that count what happened', async () => {
    const { hetzner } = sandbox;
    await expectDenials(sandbox.cluster);
    await k.addNode({ name: 'stranger' });
    await k.request('unserved', { 'node-selector': 'pool=none' });
    await k.notReady('unserved');
    await eventually(async () => expect(await metric(warden, 'nodes_unidentified')).toBe(1));
    expect(await metric(warden, 'services_not_ready')).toBe(1);
    expect(await metric(warden, 'leader')).toBe(1);
    expect(await metric(warden, 'reconciles_total{result="failed"}')).toBe(0);
    expect(await metric(warden, 'hetzner_requests_total{api="cloud",method="POST",status="201"}')).toBe(
      hetzner.writes().length,
    );
    for (const series of [
      'admission_reviews_total{webhook="validate-services",verdict="denied"}',
      'admission_reviews_total{webhook="mutate-services",verdict="allowed"}',
      'admission_reviews_total{webhook="mutate-nodes",verdict="allowed"}',
      'admission_findings_total{code="read-only-annotation",severity="error"}',
      'admission_duration_seconds_sum{webhook="validate-services"}',
      'reconciles_total{result="changed"}',
    ]) {
      expect(await metric(warden, series), series).toBeGreaterThan(0);
    }
    expect(await metric(warden, 'hetzner_rate_limit_remaining')).toSatisfy((left) => left > 3000 && left <= 3600);
    const expiry = await metric(warden, 'certificate_expiry_timestamp_seconds');
    expect((expiry - Date.now() / 1000) / DAY_SECONDS).toBeCloseTo(365, 0);
    // Only the gauge of targets has a series for each Service, and none has one for each Node.
    const withNames = async () => distinct(await warden.metrics(), /^\w+(?=\{.*(unserved|stranger))/gm);
    await eventually(async () => expect(await withNames()).toEqual(['hcloud_warden_targets']));

    await k.deleteService('unserved');
    await k.deleteNode('stranger');
    await eventually(async () => expect(await metric(warden, 'nodes_unidentified')).toBe(0));
    await eventually(async () => expect(await metric(warden, 'services_not_ready')).toBe(0));
    await eventually(async () => expect(await withNames()).toEqual([]));
  });

  test('has every metric that the monitoring page and the alerts name, and no other', async () => {
    const NAME = /hcloud_warden_[a-z_]+?(?=(_bucket|_sum|_count)?\b)/g;
    const exported = distinct(await warden.metrics(), NAME);
    expect(distinct(MONITORING_PAGE, NAME)).toEqual(exported);
    const objects = await renderChart({ metrics: { prometheusRule: { enabled: true } } });
    expect(exported).toEqual(expect.arrayContaining(distinct(JSON.stringify(objects), NAME)));
  });

  test('is upgraded with no failed request, and keeps its CA', async () => {
    const bundles = await caBundles(sandbox.cluster);
    await underContinuousApply(sandbox.cluster, 'web', async () => {
      expect(await sandbox.install({ webhook: { services: { timeoutSeconds: 20 } } })).toContain('REVISION: 2');
    });
    expect((await k.accepted('GET', CONFIGURATIONS[1])).body.webhooks[0].timeoutSeconds).toBe(20);
    expect(await caBundles(sandbox.cluster)).toEqual(bundles);
  });

  test('serves on with one webhook configuration deleted, and is unready with none until an upgrade', async () => {
    await k.accepted('DELETE', CONFIGURATIONS[1]);
    await sleep(1000);
    expect(await probe(warden, '/readyz')).toBe('200 ok');
    await k.accepted('DELETE', CONFIGURATIONS[0]);
    await eventually(async () => expect(await probe(warden, '/readyz')).toBe('503 not ready: no trusted certificate'));
    const upgrade = ['upgrade', 'hcloud-warden', CHART, '-n', 'kube-system', '--reset-then-reuse-values'];
    outputOf(await sandbox.cluster.helm(upgrade));
    await eventually(async () => expect(await probe(warden, '/readyz')).toBe('200 ok'));
    await expectDenials(sandbox.cluster);
  });

  test('is uninstalled under a running replica with no harm to a balancer, and a new install resumes', async () => {
    const { hetzner } = sandbox;
    hetzner.clearRequests();
    await sandbox.uninstall();
    expect(await warden.stop()).toEqual({ code: 0, signal: null });
    await eventually(() => k.annotate('web', { 'example.com/note': 'no webhook is in the way' }));

    // Without its RBAC the replica could not give the Lease up, and the next replica would wait for it to lapse.
    await k.accepted('DELETE', LEASE);
    warden = await sandbox.startWarden();
    await eventually(async () => (await metric(warden, 'reconciles_total{result="converged"}')) > 0);
    expect(await k.converged('web', ['worker-1'])).toEqual(balancer);
    expect(hetzner.writes()).toEqual([]);
  });

  test('holds a deletion after its uninstall, until release removes the finalizer and leaves the balancer', async () => {
    const { hetzner, cluster } = sandbox;
    await warden.stop();
    await sandbox.uninstall();
    await k.requestDeletion('web');
    expect((await k.service('web')).metadata.finalizers).toEqual(['hcloud-warden/cleanup']);

    expect(await sandbox.cli(['release', '--yes'])).toMatchObject({ code: 0 });
    await k.gone('web');
    expect(hetzner.balancers()).toMatchObject([{ id: balancer.id, public_net: balancer.public_net }]);
    expect(Object.keys(hetzner.balancer('web').labels).join()).not.toMatch(/hcloud-warden\/(?!created-)/);
    hetzner.deleteBalancer('web');

    const leftovers = [
      'secret/hcloud-warden-tls',
      'lease/hcloud-warden',
      'configmap/hcloud-warden-adoptions',
      'configmap/hcloud-warden-balancers',
    ];
    outputOf(await cluster.kubectl(['-n', 'kube-system', 'delete', '--ignore-not-found', ...leftovers]));
    const rest = await cluster.kubectl(['get', '-A', '-o', 'name', 'secrets,leases,configmaps,serviceaccounts,roles']);
    expect(outputOf(rest)).not.toContain('hcloud-warden');
  });
});

test('the plain manifests run it, and applying them again keeps the caBundle', async () => {
  const { cluster, hetzner } = sandbox;
  const front = await startFront();
  onTestFinished(() => front.stop());
  const overlay = join(cluster.folder, 'overlay');
  cpSync(MANIFESTS, join(overlay, 'base'), { recursive: true });
  const pointAtFront = (kind, paths) => ({
    target: { kind },
    patch: JSON.stringify(
      paths.map((path, at) => ({ op: 'add', path: `/webhooks/${at}/clientConfig`, value: { url: front.url + path } })),
    ),
  });
  const patches = [
    pointAtFront('MutatingWebhookConfiguration', ['/mutate/services', '/mutate/nodes']),
    pointAtFront('ValidatingWebhookConfiguration', ['/validate/services']),
  ];
  writeFileSync(join(overlay, 'kustomization.yaml'), JSON.stringify({ resources: ['base'], patches }));

  outputOf(await cluster.kubectl(['apply', '-k', overlay]));
  const warden = await startReplica(cluster, front, { env: hetzner.env });
  onTestFinished(() => warden.kill());
  const bundles = await caBundles(cluster);
  await underContinuousApply(cluster, 'plain', async () => outputOf(await cluster.kubectl(['apply', '-k', overlay])));
  expect(await caBundles(cluster)).toEqual(bundles);
  expect(await cluster.kubectl(['diff', '-k', overlay])).toMatchObject({ code: 0, stdout: '' });

  await k.converged('plain', ['worker-1']);
  await k.deleteService('plain');
  await k.expectNothingLeft();
  outputOf(await cluster.kubectl(['delete', '-k', overlay]));
});
