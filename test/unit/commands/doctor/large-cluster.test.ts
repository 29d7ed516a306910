import { expect, test } from 'vitest';
import { describeReport } from '../../../../src/cli/output/doctor.ts';
import { Page } from '../../../../src/cli/output/terminal.ts';
import { diagnose } from '../../../../src/commands/doctor/diagnose.ts';
import { ReadErrors } from '../../../../src/state/read-errors.ts';
import { balancer, node, service, snapshot, UNTAKEN, upTo } from '../../core/plan/snapshot.ts';

const [SERVICES, NODES] = [200, 240];
const raw = { metadata: { name: 'hccm', namespace: 'kube-system' } };

/** HCCM has made every balancer, and skips every Node for its empty provider ID. */
function clusterRead() {
  const status = { loadBalancer: { ingress: [{ ip: '192.0.2.1' }] } };
  const services = upTo(SERVICES).map((id) => service(`s${id}`, { name: `s${id}` }, { ...UNTAKEN, status }));
  const balancers = upTo(SERVICES).map((id) =>
    balancer({ id, name: `s${id}`, labels: { 'hcloud-ccm/service-uid': `s${id}` }, targets: [] }),
  );
  const nodes = upTo(NODES).map((id) => node(id, { providerID: '', addresses: [`198.51.100.${id}`] }));
  return {
    client: { get: async () => undefined, list: async () => [] },
    server: 'https://127.0.0.1:6443',
    install: 'unknown',
    inherited: new Map(),
    settings: [],
    controllers: [],
    hccm: { workload: 'kube-system/hccm', runsBalancers: true, resource: 'deployments', raw },
    readErrors: new ReadErrors(),
    services,
    snapshot: snapshot(services, balancers, { nodes, hccm: 'on' }),
  };
}

function textOf(report, verbose = false, only = undefined) {
  const page = new Page((_, text) => text);
  describeReport(report, page, verbose, only);
  return `${page}`.trimEnd();
}

test('one cause on hundreds of Services and Nodes is one finding with short lists', async () => {
  const report = await diagnose(clusterRead());
  expect(report.problems).toMatchObject([
    { code: 'provider-id-empty', objects: { length: NODES }, services: { length: SERVICES } },
  ]);
  const text = textOf(report);
  expect(text.split('\n').length).toBeLessThanOrEqual(24);
  expect(text).toMatch(/232 more.*192 more.*# 233 more, which --verbose lists/s);
  expect(textOf(report, true).match(/kubectl patch node/g)).toHaveLength(NODES);
});

test('one Service of them fits on a screen', async () => {
  const text = textOf(await diagnose(clusterRead(), 'shop/s77'), false, 'shop/s77');
  expect(text.split('\n').length).toBeLessThanOrEqual(30);
  expect(new Set(text.match(/shop\/s\d+/g))).toEqual(new Set(['shop/s77']));
});
