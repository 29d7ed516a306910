import { afterAll, beforeEach, describe, expect, test } from 'vitest';
import { startHetzner } from '../../../../dev/simulator/simulator.ts';

const hetzner = await startHetzner({ actionMs: 0, dataPlane: false });
afterAll(() => hetzner.stop());

const NET = 1;
const LB = 7;
const tcp = (listen_port: number, more = {}) => ({ protocol: 'tcp', listen_port, destination_port: 30_000, ...more });
const server = (id: number, use_private_ip = false) => ({ type: 'server', server: { id }, use_private_ip });
const ipTarget = (ip: string) => ({ type: 'ip', ip: { ip } });
const NEW = { name: 'new', load_balancer_type: 'lb11', location: 'fsn1' };

beforeEach(async () => {
  await hetzner.reset();
  hetzner.addNetwork({ name: 'net', id: NET, subnets: [{ ip_range: '10.0.2.0/24' }, { ip_range: '10.0.1.0/24' }] });
  hetzner.addServer({ name: 'inside', id: 11, network: NET, labels: { role: 'web', tier: 'a' } });
  hetzner.addServer({ name: 'outside', id: 12, labels: { role: 'db' } });
  hetzner.addServer({ name: 'six', id: 13, ipv4: false });
  hetzner.addServer({ name: 'far', id: 14, location: 'ash' });
  hetzner.addCertificate({ name: 'cert', id: 21 });
  hetzner.addBalancer({ name: 'lb', id: LB, network: NET, services: [tcp(80)], targets: [server(11, true)] });
});

async function call(method: string, path: string, body?: unknown) {
  const headers = { authorization: `Bearer ${hetzner.token}` };
  const response = await fetch(hetzner.endpoint + path, { method, headers, body: JSON.stringify(body) });
  const json = response.status === 204 ? {} : await response.json();
  return { ...json, outcome: `${response.status} ${json.error?.code ?? json.action?.status ?? ''}`.trim() };
}

const act = (verb: string, body?: unknown) => call('POST', `/load_balancers/${LB}/actions/${verb}`, body);
const outcomeOf = async (verb: string, body?: unknown) => (await act(verb, body)).outcome;
const remove = async () => (await call('DELETE', `/load_balancers/${LB}`)).outcome;

describe('lists', () => {
  test('are paged, 50 at most', async () => {
    for (let i = 0; i < 50; i++) hetzner.addServer({ name: `s${i}` });
    expect((await call('GET', '/servers')).servers).toHaveLength(25);
    const last = await call('GET', '/servers?per_page=99&page=2&sort=id:desc');
    expect(last.servers.map(({ id }) => id)).toEqual([14, 13, 12, 11]);
    expect(last.meta.pagination).toMatchObject({ previous_page: 1, next_page: null, total_entries: 54 });
  });

  test.each([
    ['name=in', []],
    ['name=six', [13]],
    ['label_selector=role==web,tier', [11]],
    ['label_selector=role!=web', [12, 13, 14]],
    ['label_selector=role in (web, db),!tier', [12]],
    ['label_selector=role notin (db),role', [11]],
  ])('filter by %s', async (query, ids) => {
    expect((await call('GET', `/servers?${query}`)).servers.map(({ id }) => id)).toEqual(ids);
  });

  test.each(['locations', 'load_balancer_types', 'networks', 'certificates', 'load_balancers'])(
    'of %s agree with single reads',
    async (plural) => {
      const [first] = (await call('GET', `/${plural}`))[plural];
      expect((await call('GET', `/${plural}/${first.id}`))[plural.slice(0, -1)]).toEqual(first);
      expect((await call('GET', `/${plural}/999`)).outcome).toBe('404 not_found');
    },
  );
});

describe('an action', () => {
  test('locks the balancer and takes effect when it succeeds', async () => {
    hetzner.actionMs = Number.POSITIVE_INFINITY;
    const { action } = await act('add_target', server(12));
    expect(action.status).toBe('running');
    expect(await outcomeOf('add_service', tcp(81))).toBe('423 locked');
    expect(await remove()).toBe('423 locked');
    expect(hetzner.balancer(LB).targets).toHaveLength(1);
    hetzner.finishActions();
    expect((await call('GET', `/actions?id=${action.id}&id=1`)).actions).toMatchObject([{ status: 'success' }]);
    expect((await call('GET', `/load_balancers/${LB}/actions`)).actions).toHaveLength(1);
    expect(hetzner.balancer(LB).targets).toHaveLength(2);
  });

  test('does not add a server that was deleted meanwhile', async () => {
    hetzner.actionMs = 5;
    hetzner.api('POST', `/load_balancers/${LB}/actions/add_target`, server(12));
    hetzner.deleteServer(12);
    await hetzner.settle();
    expect(await outcomeOf('remove_target', server(12))).toBe('422 invalid_input');
    expect(hetzner.balancer(LB).targets).toMatchObject([{ server: { id: 11 } }]);
  });
});

test.each([
  ['add_target', server(11), '422 target_already_defined'],
  ['add_target', server(12, true), '422 resolve_cloud_private_targets_error'],
  ['add_target', server(13), '422 resolve_cloud_public_targets_error'],
  ['add_target', server(14), '422 unsupported_error'],
  ['add_target', server(99), '422 invalid_input'],
  ['add_target', { type: 'server', server: { id: 13, ip: '2001:db8::1' } }, '422 ip_not_assigned_to_server'],
  ['add_target', ipTarget('203.0.113.1'), '422 ip_not_owned'],
  ['add_target', ipTarget('10.0.3.1'), '422 network_has_no_vswitch_subnet'],
  ['remove_target', server(12), '422 load_balancer_target_not_found'],
  ['add_service', tcp(80), '412 source_port_already_used'],
  [
    'add_service',
    { protocol: 'https', http: { certificates: [21], redirect_http: true } },
    '412 source_port_already_used',
  ],
  ['add_service', { protocol: 'https' }, '422 invalid_input'],
  ['add_service', tcp(81, { health_check: { interval: 5, timeout: 6 } }), '422 invalid_input'],
  ['add_service', tcp(81, { health_check: { protocol: 'https' } }), '422 invalid_input'],
  ['attach_to_network', { network: NET }, '422 load_balancer_already_attached'],
  ['change_dns_ptr', { ip: '203.0.113.1', dns_ptr: null }, '422 invalid_input'],
  ['change_algorithm', { type: 'random' }, '422 invalid_input'],
])('%s %j is refused with %s', async (verb, body, outcome) => {
  const before = hetzner.balancer(LB);
  expect(await outcomeOf(verb, body)).toBe(outcome);
  expect(hetzner.balancer(LB)).toEqual(before);
});

describe('creation', () => {
  test.each([
    [{ name: 'lb' }, '409 uniqueness_error'],
    [{ network_zone: 'eu-central' }, '422 invalid_input'],
    [{ labels: { owner: 'default/web' } }, '422 invalid_input'],
    [{ targets: [server(11, true)] }, '422 load_balancer_not_attached_to_network'],
    [{ location: 'ash', network: NET }, '422 no_subnet_available'],
    [{ services: [1, 2, 3, 4, 5, 6].map((port) => tcp(port)) }, '403 resource_limit_exceeded'],
    [{ load_balancer_type: 2, public_interface: false }, '201 success'],
  ])('with %j gives %s', async (fields, outcome) => {
    expect((await call('POST', '/load_balancers', { ...NEW, ...fields })).outcome).toBe(outcome);
  });

  test('takes a network, services and targets in one call, unless told to refuse', async () => {
    const body = { ...NEW, network: NET, services: [tcp(80)], targets: [server(11, true)] };
    hetzner.refuseCombinedCreate = true;
    expect((await call('POST', '/load_balancers', body)).outcome).toBe('422 invalid_input');
    hetzner.refuseCombinedCreate = false;
    expect((await call('POST', '/load_balancers', body)).load_balancer).toMatchObject({
      private_net: [{ network: NET, ip: '10.0.2.3' }],
      targets: [{ server: { id: 11, ip: '10.0.2.1' }, health_status: [{ listen_port: 80, status: 'unknown' }] }],
    });
  });

  test('gives a Primary IP to one balancer', async () => {
    const { id, ip } = hetzner.addPrimaryIp();
    const create = (fields) => call('POST', '/load_balancers', { ...NEW, public_net: { ipv4: id }, ...fields });
    expect((await create({ location: 'hel1' })).outcome).toBe('422 primary_ip_location_mismatch');
    expect((await create({ public_net: { ipv6: id } })).outcome).toBe('412 primary_ip_version_mismatch');
    expect((await create({})).load_balancer.public_net.ipv4).toMatchObject({ id, ip });
    expect((await create({ name: 'other' })).outcome).toBe('422 primary_ip_assigned');
  });
});

test('a service gets defaults, and an update keeps what it omits', async () => {
  await act('update_service', { listen_port: 80, protocol: 'http', health_check: { retries: 1 } });
  await act('update_service', { listen_port: 80, http: { sticky_sessions: true } });
  const { health_check, http } = (await call('GET', `/load_balancers/${LB}`)).load_balancer.services[0];
  expect(health_check).toEqual({ protocol: 'tcp', port: 30_000, interval: 15, timeout: 10, retries: 1 });
  expect(http).toMatchObject({ sticky_sessions: true, cookie_name: 'HCLBSTICKY' });
});

test('the type limits targets, selected ones included, and a change of type must fit', async () => {
  hetzner.setTypeLimits({ lb11: { max_targets: 1 } });
  const selector = { type: 'label_selector', label_selector: { selector: 'role=db' } };
  expect(await outcomeOf('add_target', selector)).toBe('403 resource_limit_exceeded');
  await act('change_type', { load_balancer_type: 'lb21' });
  await act('add_target', selector);
  const { targets } = (await call('GET', `/load_balancers/${LB}`)).load_balancer;
  expect(targets[1].targets).toMatchObject([{ server: { id: 12 } }]);
  expect(await outcomeOf('change_type', { load_balancer_type: 'lb11' })).toBe('422 invalid_load_balancer_type');
});

test('detaching drops private targets, and attaching honours the address', async () => {
  await act('add_target', server(12));
  await act('detach_from_network', { network: NET });
  expect(hetzner.balancer(LB).targets).toMatchObject([{ server: { id: 12 } }]);
  expect(await outcomeOf('attach_to_network', { network: NET, ip: '10.0.2.1' })).toBe('422 ip_not_available');
  await act('attach_to_network', { network: NET, ip_range: '10.0.1.0/24' });
  expect(hetzner.balancer(LB).private_net).toEqual([{ network: NET, ip: '10.0.1.1' }]);
});

test('public targets and a disabled public interface exclude each other', async () => {
  await act('disable_public_interface');
  expect(await outcomeOf('add_target', server(12))).toBe('422 load_balancer_public_interface_disabled');
  await act('enable_public_interface');
  await act('add_target', server(12));
  expect(await outcomeOf('disable_public_interface')).toBe('422 targets_without_use_private_ip');
});

test('an update replaces the labels', async () => {
  await call('PUT', `/load_balancers/${LB}`, { labels: { a: '1' } });
  await call('PUT', `/load_balancers/${LB}`, { name: 'renamed', labels: { 'example.com/b': '' } });
  expect(hetzner.balancer('renamed').labels).toEqual({ 'example.com/b': '' });
});

test.each([
  [false, '201 success'],
  [true, '204'],
])('deletion respects protection (legacy: %s)', async (legacy, outcome) => {
  hetzner.legacyDelete = legacy;
  await act('change_protection', { delete: true });
  expect(await remove()).toBe('423 protected');
  await act('change_protection', { delete: false });
  expect(await remove()).toBe(outcome);
  expect(await remove()).toBe('404 not_found');
});

test('a managed certificate fails, is retried, is held, is issued, and cannot be deleted while in use', async () => {
  hetzner.issuance = { fail: 'dns_zone_not_found' };
  const { certificate } = await call('POST', '/certificates', { name: 'm', type: 'managed', domain_names: ['a.test'] });
  const path = `/certificates/${certificate.id}`;
  expect(certificate.status).toMatchObject({ issuance: 'failed', error: { code: 'dns_zone_not_found' } });
  hetzner.issuance = { hold: true };
  expect((await call('POST', `${path}/actions/retry`)).outcome).toBe('201 running');
  await hetzner.settle();
  expect((await call('GET', path)).certificate).toMatchObject({ certificate: null, status: { issuance: 'pending' } });
  hetzner.releaseCertificates();
  await act('add_service', { protocol: 'https', http: { certificates: [certificate.id] } });
  expect((await call('GET', path)).certificate).toMatchObject({
    status: { issuance: 'completed' },
    used_by: [{ id: LB }],
  });
  expect((await call('DELETE', path)).outcome).toBe('422 service_error');
  await remove();
  expect((await call('DELETE', path)).outcome).toBe('204');
});
