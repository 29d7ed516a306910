import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { eventually } from '../../dev/sandbox/eventually.ts';
import { denial } from './balancer-rig.ts';
import { type PolicyRig, startPolicyRig, UNREVIEWED } from './policy-rig.ts';

const RETAIN = { 'hcloud-warden/retain': 'true' };
const PRIVATE = { 'disable-public-network': 'true', 'use-private-ip': 'true' };
const RANGES = { spec: { loadBalancerSourceRanges: ['192.0.2.0/24'] } };
const https = (certificates) => ({ protocol: 'https', 'http-certificates': `${certificates}` });

let k: PolicyRig;
beforeAll(async () => {
  k = await startPolicyRig();
});
afterAll(() => k?.sandbox.stop());

async function run(key, annotations = {}, options = {}) {
  const { status, body } = await k.ask(key, annotations, options);
  expect(status, body.message).toBe(201);
  return k.ready(key);
}

async function expectRefused(key, message) {
  expect(k.conditionOf(await k.notReady(key, message)).reason).toBe('RefusedByPolicy');
}

const addNamespaces = (...names) => Promise.all(names.map((name) => k.addNamespace(name)));

test('the recommended policy denies source ranges, whatever a Service accepts', async () => {
  const accepts = { 'hcloud-warden/accept': 'no-effect,open-to-all' };
  const annotation = { 'service.beta.kubernetes.io/load-balancer-source-ranges': '192.0.2.0/24' };
  expect(denial(await k.ask('default/closed', accepts, RANGES))).toContain('The policy denies open-to-all');
  expect(denial(await k.ask('kube-system/closed', annotation))).toContain('The policy denies open-to-all');
  expect(denial(await k.ask('default/large', { type: 'lb31' }))).toContain('Rule 2 of the policy');

  await k.ask('default/closed', accepts, { ...RANGES, ...UNREVIEWED });
  await expectRefused('closed', /The policy denies open-to-all/);
  expect(k.hetzner.writes()).toEqual([]);
  await k.patchService('closed', { spec: { loadBalancerSourceRanges: null } });
  await k.ready('closed');
  await k.deleteService('closed');
});

describe('under limits', () => {
  const TEAM = { types: ['lb11'], locations: ['fsn1', 'nbg1'], adopt: 'labelled', retain: false };
  const rules = [
    { namespaces: ['ingress', 'default'] },
    { namespaces: ['team-*'], ...TEAM, certificates: ['team-*'] },
    { namespaces: ['two-*'], maxBalancers: 2 },
    { namespaces: ['inner'], public: false },
    { namespaces: ['guests'], maxBalancers: 0 },
    { namespaceSelector: { matchLabels: { tier: 'gold' } }, types: ['lb11', 'lb21'] },
  ];
  const ids = {};

  beforeAll(async () => {
    await addNamespaces('ingress', 'team-a', 'two-a', 'two-b', 'inner', 'guests', 'other');
    for (const name of ['team-a', 'bank'])
      ids[name] = k.hetzner.addCertificate({ name, domain_names: [`${name}.example.com`] }).id;
    k.hetzner.addBalancer({ name: 'terraform' });
    await k.setPolicy({ rules });
  });

  // biome-ignore format: one case to a row
  test.each([
    ['a type', 'team-a', () => ({ type: 'lb31' }), /Rule 2 of the policy allows only the type lb11, and this Service asks for "lb31"/],
    ['a location', 'team-a', () => ({ location: 'hel1' }), /Rule 2 of the policy allows only the locations fsn1.* nbg1/],
    ['retain', 'team-a', () => RETAIN, /Rule 2 of the policy allows nothing that outlives its Service/],
    ['an adoption', 'team-a', () => ({ name: 'terraform' }), /Rule 2 .* labelled hcloud-warden\/adopt/],
    ['a certificate by ID', 'team-a', () => https(ids.bank), /only certificates named team-\*, and this Service asks for "bank"/],
    ['a certificate on one port', 'team-a', () => ({ ...https('team-a'), 'hcloud-warden/port.80.http-certificates': 'bank' }), /port\.80\.http-certificates.*"bank"/],
    ['a public address', 'inner', () => ({}), /Rule 4 of the policy allows only private balancers/],
    ['a namespace with no rule', 'other', () => ({}), /No rule of the policy matches the namespace "other"/],
  ])('%s is denied, and buys nothing past the webhook', async (_, namespace, annotations, message) => {
    const key = `${namespace}/web`;
    k.hetzner.clearRequests();
    expect(denial(await k.ask(key, annotations()))).toMatch(message);
    await k.ask(key, annotations(), UNREVIEWED);
    await expectRefused(key, message);
    await k.deleteService(key);
    expect(k.hetzner.writes()).toEqual([]);
  });

  test('what a rule allows is set up', async () => {
    k.hetzner.addBalancer({ name: 'lent', labels: { 'hcloud-warden/adopt': 'team-a' } });
    await Promise.all([
      run('team-a/shop', https(ids['team-a'])),
      run('team-a/borrower', { name: 'lent' }),
      run('inner/web', PRIVATE),
    ]);
    expect(k.hetzner.balancer('team-a-shop').services[0].http.certificates).toEqual([ids['team-a']]);
    expect(k.portsOf('lent')).toEqual([80]);
    expect(k.hetzner.balancer('inner-web').public_net.enabled).toBe(false);
  });

  test('of Services that race past the webhook, only maxBalancers get one, and the next when there is room', async () => {
    // Each create stays in flight long enough for the other reconciles to start.
    k.hetzner.fault({ method: 'POST', path: /load_balancers$/, delayMs: 300, times: 6 });
    onTestFinished(() => k.hetzner.clearFaults());
    const keys = [...'fedcba'].map((name) => `two-a/${name}`);
    const creates = () => k.hetzner.writes().filter(({ path }) => path === '/load_balancers');
    const settledWith = (among) =>
      eventually(async () => {
        const reasons = await Promise.all(among.map(async (key) => k.conditionOf(await k.service(key))?.reason));
        expect(reasons.toSorted()).toEqual(['Ready', 'Ready', ...Array(among.length - 2).fill('RefusedByPolicy')]);
        return among[reasons.indexOf('Ready')];
      });
    k.hetzner.clearRequests();
    // Within one second the name decides which Service is the earlier, so each of these goes ahead of those before it.
    for (const key of keys) await k.ask(key, {}, UNREVIEWED);
    const winner = await settledWith(keys);
    expect(creates()).toHaveLength(2);

    await k.deleteService(winner);
    await settledWith(keys.filter((key) => key !== winner));
    expect([creates().length, k.balancersIn('two-a').length]).toEqual([3, 2]);
  });

  test('a retained balancer counts, and can be reclaimed', async () => {
    await Promise.all([run('two-b/kept', RETAIN), run('two-b/web')]);
    await k.deleteService('two-b/kept');
    expect(denial(await k.ask('two-b/third'))).toMatch(/Rule 3 of the policy allows 2 balancers.*"two-b-kept"/);
    await run('two-b/again', { name: 'two-b-kept' });
    expect(k.balancersIn('two-b')).toEqual(['two-b-kept', 'two-b-web']);
  });

  test('a guest needs no room, but is bound by public and certificates', async () => {
    await run('ingress/edge', { type: 'lb31', 'hcloud-warden/share-with': '*', ...https('bank') });
    const edge = { name: 'ingress-edge' };
    expect(denial(await k.ask('guests/own'))).toContain('allows no balancer in this namespace');
    expect(denial(await k.ask('inner/guest', edge, { ports: [81] }))).toContain('a share of a public one');
    expect(denial(await k.ask('team-a/guest', { ...edge, ...https('bank') }, { ports: [82] }))).toContain('"bank"');
    await run('guests/web', edge, { ports: [83] });
    expect(k.portsOf('ingress-edge')).toEqual([80, 83]);
  });

  test("a namespaceSelector follows the namespace's labels", async () => {
    await k.ask('other/web', { type: 'lb21' }, UNREVIEWED);
    await expectRefused('other/web', /No rule/);
    await k.accepted('PATCH', '/api/v1/namespaces/other', { metadata: { labels: { tier: 'gold' } } });
    await k.ready('other/web');
    expect(denial(await k.ask('other/large', { type: 'lb31' }))).toContain('Rule 6 of the policy');
  });

  test('the ignore label neither gets a balancer, nor frees one from the limits', async () => {
    const labels = { 'hcloud-warden/ignore': 'true' };
    await k.ask('team-a/unseen', { type: 'lb31' }, { labels });
    await run('team-a/leaver');
    await k.patchService('team-a/leaver', { metadata: { labels } });
    await k.annotate('team-a/leaver', { type: 'lb31', ...RETAIN });
    await k.ready('team-a/leaver', /only the type lb11.*keeps this balancer despite the label/);
    expect(k.hetzner.balancer('team-a-leaver').load_balancer_type.name).toBe('lb11');

    await k.annotate('team-a/leaver', { protocol: 'https', 'hcloud-warden/tls-secret': 'tls' });
    await k.notReady('team-a/leaver', /tlsSecrets/);
    expect(JSON.stringify(await k.report('plan')), 'plan still looks at its Secrets').toContain('tlsSecrets');
    await k.deleteService('team-a/leaver');
    expect(k.balancersIn('team-a')).toEqual(['lent', 'team-a-shop']);
  });

  test('a Service that is left to HCCM is denied too', async () => {
    await k.serve(['--manage', 'class']);
    expect(denial(await k.ask('team-a/classless', { type: 'lb31' }))).toContain('only the type lb11');
  });

  test('--enforcement warn admits the Service, and buys nothing', async () => {
    await k.serve(['--enforcement', 'warn']);
    onTestFinished(() => k.serve());
    const { status, warnings } = await k.ask('team-a/large', { type: 'lb31' });
    expect([status, warnings.join()]).toEqual([201, expect.stringContaining('only the type lb11')]);
    await expectRefused('team-a/large', /only the type lb11/);
    expect(k.hetzner.balancer('team-a-large')).toBeUndefined();
  });
});

describe('a tightened policy', () => {
  const LIMITS = { types: ['lb11'], locations: ['nbg1'], maxBalancers: 0, public: false, retain: false };
  const TIGHT = { rules: [{ namespaces: ['shop'], ...LIMITS, certificates: [] }, {}] };
  const exceeded = ({ problems }) => problems.filter(({ code }) => code === 'exceeds-policy');

  beforeAll(async () => {
    await k.clear();
    await k.addWorker({ name: 'worker-1', network: 'k8s' });
    await k.setPolicy({});
    await addNamespaces('shop');
    k.hetzner.addCertificate({ name: 'shop' });
    await run('shop/web', { type: 'lb21', ...RETAIN, ...https('shop') });
  });

  test('is previewed by doctor and plan with --policy-file', async () => {
    const next = join(k.sandbox.cluster.folder, 'next.json');
    writeFileSync(next, JSON.stringify(TIGHT));
    expect(exceeded(await k.report('doctor'))).toEqual([]);
    expect(exceeded(await k.report('doctor', ['--policy-file', next]))).toHaveLength(6);
    const { code, services } = await k.report('plan', ['--policy-file', next]);
    expect([code, services.flatMap(({ writes }) => writes)]).toEqual([0, []]);
  });

  test('takes nothing away, and listeners and targets still follow', async () => {
    k.hetzner.clearRequests();
    await k.setPolicy(TIGHT);
    const ports = [80, 81].map((port) => ({ name: `tcp-${port}`, port }));
    const { warnings } = await k.patchService('shop/web', { spec: { ports } });
    expect(warnings.join()).toContain('exceeds-policy');
    await k.addWorker({ name: 'worker-2', network: 'k8s' });
    await eventually(() => expect([k.portsOf('shop-web'), k.targetsOf('shop-web').length]).toEqual([[80, 81], 2]));
    const actions = k.hetzner.writes().map(({ path }) => path.split('/').at(-1));
    expect(actions.sort()).toEqual(['add_service', 'add_target']);
  });

  test('refuses only the change that goes further, which plan and doctor show from the installed policy', async () => {
    const larger = { annotations: { 'load-balancer.hetzner.cloud/type': 'lb31' } };
    expect(denial(await k.tryPatch('shop/web', { metadata: larger }))).toContain('asks for "lb31"');
    await k.patchService('shop/web', { metadata: UNREVIEWED });
    await k.patchService('shop/web', { metadata: larger, spec: { ports: [{ name: 'tcp-80', port: 80 }] } });
    await k.ready('shop/web', /asks for "lb31"/);
    await eventually(() => expect(k.portsOf('shop-web')).toEqual([80]));
    expect(k.hetzner.balancer('shop-web').load_balancer_type.name).toBe('lb21');

    const [doctor, plan] = await Promise.all([k.report('doctor'), k.report('plan')]);
    expect(doctor.problems).toContainEqual(expect.objectContaining({ code: 'refused-by-policy' }));
    expect(exceeded(doctor)).toHaveLength(5);
    expect(plan.services.flatMap(({ writes }) => writes)).toEqual([]);
  });

  test('stays in effect while the file is wrong, which the metric, the log and doctor say', async () => {
    const gaugeIs = (value) =>
      eventually(async () =>
        expect(await k.warden().metrics()).toContain(`\nhcloud_warden_policy_file_invalid ${value}`),
      );
    await gaugeIs(0);
    await k.writePolicy('rules:\n  - namespaces: [shop]\n    maxBalancer: 9\n');
    await gaugeIs(1);
    await eventually(() => expect(k.warden().logs()).toMatch(/line 3: .*Write maxBalancers/));
    expect(denial(await k.ask('shop/second', PRIVATE))).toContain('allows no balancer');
    expect(JSON.stringify(await k.report('doctor'))).toMatch(/hcloud-warden-policy.*, line 3/);
    expect(await k.report('plan')).toMatchObject({ code: 2, stderr: expect.stringMatching(/line\s+3/) });

    await k.writePolicy('stands-for-a-credential\n');
    await eventually(() => expect(k.warden().logs()).toMatch(/line 1: The policy must be a map/));
    const reports = await Promise.all([k.report('doctor'), k.report('plan')]);
    expect(k.warden().logs() + JSON.stringify(reports)).not.toContain('stands-for');

    await k.setPolicy({ rules: [{ types: ['lb31'] }] });
    await gaugeIs(0);
  });

  test('once loosened, lets the refused change through', () =>
    eventually(() => expect(k.hetzner.balancer('shop-web').load_balancer_type.name).toBe('lb31')));
});

describe('without the right to list the namespaces', () => {
  beforeAll(() => k.setPolicy({ rules: [{ namespaceSelector: { matchLabels: { tier: 'gold' } } }] }));

  test('doctor and plan do not guess the rule', async () => {
    const rbac = '/apis/rbac.authorization.k8s.io/v1';
    const metadata = { name: 'reader' };
    const rule = (group, resources) => ({ apiGroups: [group], resources, verbs: ['get', 'list'] });
    const others = ['apps', 'discovery.k8s.io', 'admissionregistration.k8s.io'].map((group) => rule(group, ['*']));
    const rules = [rule('', ['nodes', 'services', 'configmaps', 'secrets']), ...others];
    await k.accepted('POST', '/api/v1/namespaces/default/serviceaccounts', { metadata });
    await k.accepted('POST', `${rbac}/clusterroles`, { metadata, rules });
    await k.accepted('POST', `${rbac}/clusterrolebindings`, {
      metadata,
      roleRef: { apiGroup: 'rbac.authorization.k8s.io', kind: 'ClusterRole', ...metadata },
      subjects: [{ kind: 'ServiceAccount', namespace: 'default', ...metadata }],
    });
    const { cluster } = k.sandbox;
    const as = 'system:serviceaccount:default:reader';
    await eventually(async () => (await cluster.api('GET', '/api/v1/nodes', undefined, { as })).status === 200);
    const env = { KUBECONFIG: await cluster.kubeconfigFor('default', 'reader') };

    const doctor = await k.report('doctor', [], env);
    expect(JSON.stringify(doctor)).toContain('the labels of the namespaces');
    expect(doctor.problems.filter(({ code }) => ['refused-by-policy', 'exceeds-policy'].includes(code))).toEqual([]);
    expect(await k.report('plan', [], env)).toMatchObject({ code: 2, stderr: expect.stringContaining('namespaces') });
  });

  test('a replica buys nothing until it has the right', async () => {
    const role = '/apis/rbac.authorization.k8s.io/v1/clusterroles/hcloud-warden';
    const { rules } = (await k.accepted('GET', role)).body;
    await k.warden().stop();
    const withoutList = rules.map((rule) =>
      rule.resources.includes('namespaces') ? { ...rule, verbs: ['get'] } : rule,
    );
    await k.accepted('PATCH', role, { rules: withoutList });
    await k.addNamespace('gold', { tier: 'gold' });
    await k.ask('gold/web', {}, UNREVIEWED);
    await k.serve([], { wait: false });
    await eventually(() => expect(k.warden().logs()).toMatch(/namespaces is forbidden/));
    expect((await fetch(`http://127.0.0.1:${k.warden().metricsPort}/readyz`)).status).toBe(503);
    expect(k.balancersIn('gold')).toEqual([]);
    await k.accepted('PATCH', role, { rules });
    await k.ready('gold/web');
  });
});
