import { describe, expect, test } from 'vitest';
import { diffStatus } from '../../../../src/core/plan/status/diff.ts';
import { running } from './scenario.ts';

const CERTIFICATE = { id: 1, name: 'site', type: 'uploaded', labels: {}, domain_names: [], status: null };
const PRIVATE_ONLY = { 'disable-public-network': 'true' };
const UDP = { port: 443, protocol: 'UDP', nodePort: 31_000 };

const modesOf = (scenario, name = 'web') => scenario.reconcile(name).ingress.map(({ ipMode }) => ipMode);

test.each([
  [{}, 'VIP'],
  [{ protocol: 'http' }, 'VIP'],
  [{ protocol: 'https', 'http-certificates': 'site' }, 'Proxy'],
  [{ 'hcloud-warden/port.443.protocol': 'https', 'http-certificates': 'site' }, 'Proxy'],
  [PRIVATE_ONLY, 'Proxy'],
])('with %j, the ipMode is %s', (annotations, ipMode) => {
  const scenario = running(annotations, { fields: { ports: [80, 443] }, certificates: [CERTIFICATE], network: true });
  expect(modesOf(scenario)).toEqual([ipMode]);
});

describe('a published ipMode VIP', () => {
  const HTTPS = { protocol: 'https', 'http-certificates': 'site' };
  const on443 = (annotations) => running(annotations, { fields: { ports: [443] }, certificates: [CERTIFICATE] });
  const PROXIED = { steps: ['set-ip-mode', 'update-listener 443'], ingress: [{ ipMode: 'Proxy' }] };

  test('ends before the listener becomes https, and returns when it stops being so', () => {
    const scenario = on443({});
    expect(scenario.update(HTTPS)).toMatchObject(PROXIED);
    expect(scenario.update({ protocol: 'tcp' }).ingress).toMatchObject([{ ipMode: 'VIP' }]);
  });

  test('stays on an https listener until that listener changes', () => {
    const scenario = on443(HTTPS);
    const ingress = [{ ip: scenario.balancer.public_net.ipv4.ip, ipMode: 'VIP' }];
    expect(scenario.update({}, { status: { loadBalancer: { ingress } } })).toMatchObject({ steps: [], ingress });
    expect(scenario.update({ 'http-timeout-idle': '60s' })).toMatchObject(PROXIED);
  });

  test('ends with hcloud-warden/graceful, even where that changes no listener', () => {
    const scenario = on443({ ...HTTPS, 'health-check-protocol': 'tcp' });
    const ingress = [{ ip: scenario.balancer.public_net.ipv4.ip, ipMode: 'VIP' }];
    const result = scenario.update({ 'hcloud-warden/graceful': 'true' }, { status: { loadBalancer: { ingress } } });
    expect(result).toMatchObject({ steps: [], ingress: [{ ipMode: 'Proxy' }] });
  });
});

describe('a private-only balancer', () => {
  test('gives its guest the ipMode Proxy too', () => {
    const scenario = running({ ...PRIVATE_ONLY, 'hcloud-warden/share-with': 'shop' }, { network: true });
    scenario.create('guest', {}, { ports: [81] });
    expect(modesOf(scenario, 'guest')).toEqual(['Proxy']);
  });

  test('gets the ipMode Proxy when its public interface is turned off', () => {
    const scenario = running({ 'disable-private-ingress': 'false' }, { network: true });
    expect(scenario.update(PRIVATE_ONLY).ingress).toEqual([{ ip: '10.0.0.2', ipMode: 'Proxy' }]);
  });

  test('keeps a published ipMode VIP until every target fails, and then never returns to it', () => {
    const scenario = running(PRIVATE_ONLY, { network: true });
    scenario.edit('web', {}, { status: { loadBalancer: { ingress: [{ ip: '10.0.0.2', ipMode: 'VIP' }] } } });
    const modesWhen = (status) => {
      const health_status = [{ listen_port: 80, status }];
      scenario.project.edit({ targets: scenario.balancer.targets.map((target) => ({ ...target, health_status })) });
      return modesOf(scenario);
    };
    expect(['unknown', 'healthy', 'unhealthy', 'healthy'].flatMap(modesWhen)).toEqual(['VIP', 'VIP', 'Proxy', 'Proxy']);
  });
});

test.each([{}, { hostname: 'example.com' }])(
  'with %j, a UDP port has an error for as long as it exists',
  (annotations) => {
    const scenario = running(annotations, { fields: { ports: [443] } });
    const diffAfter = (ports) => {
      scenario.edit('web', {}, { ports });
      const { ingress } = diffStatus(scenario.service(), scenario.plan().plan.outcome) ?? {};
      scenario.reconcile();
      return ingress?.map((address) => address.ports);
    };
    const ports = [
      { port: 443, protocol: 'TCP' },
      { port: 443, protocol: 'UDP', error: 'hcloud-warden/UnsupportedProtocol' },
    ];
    expect([diffAfter([443, UDP]), diffAfter([443, UDP]), diffAfter([443])]).toEqual([[ports], undefined, [undefined]]);
  },
);
