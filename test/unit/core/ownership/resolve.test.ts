import { describe, expect, test } from 'vitest';
import { resolveOwnership } from '../../../../src/core/ownership/resolve.ts';
import { ownersListener, running, Scenario, terraformBalancer } from '../plan/scenario.ts';
import {
  balancer,
  createdAt,
  DELETED,
  heldBy,
  IGNORED,
  listener,
  node,
  PUBLISHED,
  service,
  snapshot,
  UNTAKEN,
} from '../plan/snapshot.ts';

const HCCM_LABEL = 'hcloud-ccm/service-uid';
const PORT_80 = { services: [ownersListener(80)] };
const NO_CONSENT = { labels: {} };
const KEPT = { 'hcloud-warden/cluster': 'prod', 'hcloud-warden/namespace': 'shop', 'hcloud-warden/origin': 'retained' };
const WEB = service('web', {}, UNTAKEN);

const ownershipOf = (one, services, balancers, options?) =>
  resolveOwnership(one, snapshot(services, balancers, options));
const rolesOf = (services, balancers = []) => services.map((one) => ownershipOf(one, services, balancers).role);

describe('a Service becomes the holder', () => {
  test.each([
    ['does not exist', undefined, 'create', 'created', 'deleted'],
    ['is labelled with it', balancer({ labels: heldBy('web') }), 'held', 'created', 'deleted'],
    [
      'is labelled with it under another name',
      balancer({ name: 'old', labels: heldBy('web') }),
      'held',
      'created',
      'deleted',
    ],
    ['was made by HCCM for it', balancer({ labels: { [HCCM_LABEL]: 'web' } }), 'hand-over', 'created', 'deleted'],
    ['has no owner', terraformBalancer(), 'adopt', 'adopted', 'restored'],
    [
      "listens on its port, with the owner's consent",
      terraformBalancer({ ...PORT_80, labels: { 'hcloud-warden/adopt': 'shop' } }),
      'adopt',
      'adopted',
      'restored',
    ],
    ['was retained for its namespace', balancer({ labels: KEPT, services: [] }), 'reclaim', 'retained', 'retained'],
    [
      'belongs to a Service of its namespace that is gone',
      balancer({ labels: heldBy('gone') }),
      'reclaim',
      'created',
      'deleted',
    ],
    [
      'is labelled with it, without proof that hcloud-warden created it',
      balancer({ labels: heldBy('web', 'unheard-of') }),
      'held',
      'retained',
      'retained',
    ],
  ])('of a balancer that %s', (_, existing, acquisition, origin, fate) => {
    const balancers = existing ? [existing] : [];
    expect(ownershipOf(WEB, [WEB], balancers, { manage: 'all' })).toEqual({
      role: 'holder',
      balancer: existing,
      acquisition,
      origin,
    });

    const scenario = new Scenario([], balancers, { manage: 'all' });
    expect(scenario.review(WEB).filter(({ code }) => code.startsWith('error'))).toEqual([]);
    expect(scenario.create('web').ready).toBe(true);
    expect(scenario.project.balancers).toMatchObject([{ name: 'web', labels: heldBy('web', origin) }]);
    expect(scenario.balancer.services).toContainEqual(listener(80));

    scenario.delete();
    const left = { deleted: [], restored: [existing], retained: [{ ...existing, labels: KEPT, services: [] }] };
    expect(scenario.project.balancers).toEqual(left[fate]);
  });
});

describe('a Service is denied, reports BalancerHeld and never writes to a balancer', () => {
  const other = (fields = {}, annotations = {}) => [service('other', annotations, { namespace: 'default', ...fields })];
  const heldByOther = balancer({ labels: heldBy('other') });
  const redirect = { ...ownersListener(443), protocol: 'https', http: { redirect_http: true } };

  test.each([
    [
      'that another Service holds',
      heldByOther,
      other(),
      'name-held',
      /belongs to the Service default\/other.*share-with: "shop"/,
    ],
    [
      'that is shared with other namespaces',
      heldByOther,
      other({}, { 'hcloud-warden/share-with': 'mail' }),
      'sharing-not-allowed',
      /default\/other.*Add "shop"/,
    ],
    ['whose holder is ignored', heldByOther, other(IGNORED), 'name-held', /does not manage.*hcloud-warden\/ignore/],
    [
      'that a released Service still publishes',
      terraformBalancer(),
      other({ ...IGNORED, ...PUBLISHED }),
      'name-held',
      /does not manage/,
    ],
    [
      'that HCCM made for another Service',
      balancer({ labels: { [HCCM_LABEL]: 'other' } }),
      other(UNTAKEN, { 'hcloud-warden/share-with': '*' }),
      'name-held',
      /default\/other.*Choose another name, which means another address\. See docs\/guides\/moving\.md\.$/,
    ],
    [
      'that another cluster holds',
      terraformBalancer({ labels: { 'hcloud-warden/cluster': 'staging' } }),
      [],
      'name-held',
      /belongs to another cluster.*--cluster-name staging/,
    ],
    [
      "that another cluster's HCCM holds",
      terraformBalancer({ labels: { [HCCM_LABEL]: 'elsewhere' } }),
      [],
      'name-held',
      /for a Service that is not in this cluster.*namespace=shop && .*cluster=prod$/,
    ],
    [
      'that listens on its port',
      terraformBalancer({ ...PORT_80, ...NO_CONSENT }),
      [],
      'listener-in-use',
      /already listens on port 80.*hcloud-warden\/adopt=shop/,
    ],
    [
      'that redirects its port',
      terraformBalancer({ services: [redirect], ...NO_CONSENT }),
      [],
      'listener-in-use',
      /port 80/,
    ],
    [
      'that listens on another port',
      terraformBalancer(NO_CONSENT),
      [],
      'adoption-needs-consent',
      /labels = \{ "hcloud-warden\/adopt" = "shop" \}.*hcloud load-balancer add-label --overwrite 1 hcloud-warden\/adopt=shop$/,
    ],
    [
      'whose owner consents to another namespace',
      terraformBalancer({ ...PORT_80, labels: { 'hcloud-warden/adopt': 'default' } }),
      [],
      'listener-in-use',
      /already listens on port 80/,
    ],
    [
      'that was retained for another namespace',
      balancer({ labels: { ...KEPT, 'hcloud-warden/namespace': 'default' } }),
      [],
      'name-held',
      /kept for the namespace "default".*namespace=shop/,
    ],
  ])('%s', (_, existing, services, code, pattern) => {
    const scenario = new Scenario(services, [existing]);
    const text = expect.stringMatching(pattern);
    expect(scenario.review(WEB)).toEqual([{ code: `error ${code}`, key: 'load-balancer.hetzner.cloud/name', text }]);
    expect(scenario.create('web')).toMatchObject({ steps: [], ready: false, reason: 'BalancerHeld', message: text });
    expect(scenario.service().status.loadBalancer).toBeUndefined();
    expect(scenario.delete().steps).toEqual([]);
    expect([scenario.service(), scenario.project.balancers]).toEqual([undefined, [existing]]);
  });

  test('whose adoption record cannot be read', () => {
    const scenario = new Scenario([], [terraformBalancer()], { record: 'unreadable' });
    expect(scenario.review(WEB)).toMatchObject([{ code: 'error adoption-record-unreadable' }]);
    expect(scenario.create('web')).toMatchObject({
      steps: [],
      reason: 'BalancerHeld',
      message: expect.stringContaining('kube-system/hcloud-warden-adoptions'),
    });
  });
});

test.each([
  ['is being deleted', DELETED],
  ['has become a ClusterIP', { spec: { type: 'ClusterIP' } }],
])('a Service whose name is held by one that %s is admitted with a warning, and waits for the cleanup', (_, ending) => {
  const scenario = new Scenario([service('other', {}, ending)], [balancer({ labels: heldBy('other') })]);
  const text = expect.stringContaining('shop/other, which is being deleted or is no longer a LoadBalancer');
  expect(scenario.review(WEB)).toMatchObject([{ code: 'warning name-held-by-leaver', text }]);
  expect(scenario.create('web')).toMatchObject({ steps: [], reason: 'BalancerHeld', message: text });
  scenario.reconcile('other');
  expect(scenario.reconcile()).toMatchObject({ steps: ['take-service', 'create-balancer'], ready: true });
});

test('a waiting Service adopts the balancer once its owner consents', () => {
  const scenario = running({}, { balancers: [terraformBalancer(PORT_80)] });
  scenario.project.edit({ labels: { 'hcloud-warden/adopt': 'shop' } });
  expect(scenario.reconcile().ready).toBe(true);
  expect(scenario.balancer.services).toEqual([listener(80)]);
});

test('a holder whose balancer was relabelled for another cluster stops publishing its address', () => {
  const scenario = running();
  scenario.project.edit({ labels: { ...heldBy('elsewhere'), 'hcloud-warden/cluster': 'staging' } });
  expect(scenario.reconcile()).toMatchObject({ steps: [], reason: 'BalancerHeld', ingress: [] });
});

// biome-ignore format: one case to a row
test.each([
  ['that has listeners', terraformBalancer(NO_CONSENT), {}, 'error adoption-needs-consent'],
  ["that has listeners, with its owner's consent", terraformBalancer(), {}, 'warning hccm-imports-balancer'],
  ['that has no listener', terraformBalancer({ ...NO_CONSENT, services: [] }), {}, 'warning hccm-imports-balancer'],
  ["that another cluster's HCCM runs", terraformBalancer({ labels: { [HCCM_LABEL]: 'other' } }), {}, 'error adoption-needs-consent'],
  ['that HCCM made for it before a restore', balancer({ labels: { [HCCM_LABEL]: 'earlier' } }), {}, 'warning hccm-imports-balancer'],
  ['that serves it, and has lost its label', balancer(), PUBLISHED, 'warning hccm-imports-balancer'],
  ['that only forwards to its NodePort', balancer(), {}, 'error adoption-needs-consent'],
])('a Service that HCCM runs names a balancer %s', (_, existing, fields, code) => {
  const written = service('web', {}, { ...UNTAKEN, ...fields });
  expect(new Scenario([], [existing], { hccm: 'on' }).review(written)).toMatchObject([{ code }]);
});

test('a Service that HCCM runs is warned of the Nodes that HCCM will skip and the balancer that it will strip', () => {
  const nodes = [node(1), node(2, { providerID: 'k3s://n2' })];
  expect(new Scenario([], [terraformBalancer()], { hccm: 'on', nodes }).review(WEB)).toMatchObject([
    {
      code: 'warning hccm-skips-nodes',
      text: expect.stringMatching(/will skip n2.*loadBalancerClass: hcloud-warden\/load-balancer/),
    },
    {
      code: 'warning hccm-imports-balancer',
      text: expect.stringMatching(/will import "web".*delete it with this Service.*--manage all/),
    },
  ]);
});

describe('of two Services with one name', () => {
  const older = (annotations = {}, fields = {}) =>
    service('zebra', annotations, { ...UNTAKEN, ...createdAt(1), ...fields });
  const younger = service('aardvark', {}, { ...UNTAKEN, ...createdAt(2) });

  test.each([
    ['does not exist', []],
    ['has no owner', [terraformBalancer()]],
    ['was retained', [balancer({ labels: KEPT })]],
  ])('the older wins a balancer that %s', (_, balancers) => {
    expect(rolesOf([younger, older()], balancers)).toEqual(['conflict', 'holder']);
  });

  test('the labelled holder wins over an older Service', () => {
    const scenario = new Scenario([older(), younger], [balancer({ labels: heldBy('aardvark') })]);
    expect(scenario.reconcile('aardvark').ready).toBe(true);
    expect(scenario.reconcile('zebra')).toMatchObject({
      steps: [],
      ready: false,
      message: expect.stringContaining('belongs to the Service shop/aardvark'),
    });
  });

  test.each([
    ['is being deleted', older({}, DELETED), []],
    ['is ignored', older({}, IGNORED), []],
    ['holds another balancer', older(), [balancer({ name: 'old', labels: heldBy('zebra') })]],
    ["lacks the owner's consent", older({}, { namespace: 'default' }), [terraformBalancer()]],
    ['is in the wrong namespace to reclaim', older({}, { namespace: 'default' }), [balancer({ labels: KEPT })]],
  ])('the younger wins if the older %s', (_, other, balancers) => {
    expect(rolesOf([younger, other], balancers)[0]).toBe('holder');
  });

  test('created in the same second, the one that shares wins, and otherwise the first by name', () => {
    expect(rolesOf([service('b'), service('a')])).toEqual(['conflict', 'holder']);
    expect(rolesOf([service('b', { 'hcloud-warden/share-with': '*' }), service('a')])).toEqual(['holder', 'guest']);
  });

  test('an older Service cannot take the name by an update', () => {
    expect(ownershipOf(older(), [older({ name: 'before' }), younger], []).role).toBe('conflict');
  });

  test('the loser gets the name when the winner is gone', () => {
    const scenario = new Scenario([older(), younger]);
    expect(scenario.reconcile('aardvark').reason).toBe('BalancerHeld');
    scenario.reconcile('zebra');
    scenario.delete('zebra');
    expect(scenario.reconcile('aardvark').ready).toBe(true);
    expect(scenario.project.balancers).toMatchObject([{ labels: heldBy('aardvark') }]);
  });
});
