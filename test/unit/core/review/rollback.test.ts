// A manifest means the same however it was reached, judged by the balancer that the reconciler ends with.
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { hetznerAnnotations } from '../../../../dev/sandbox/objects.ts';
import { isError } from '../../../../src/core/api/findings.ts';
import { LAST_APPLIED_ANNOTATION } from '../../../../src/core/api/names.ts';
import { withAnnotations } from '../../../../src/core/api/service.ts';
import { clusterValidator, validateChange } from '../../../../src/core/review/review.ts';
import { checkRestoredDefaults } from '../../../../src/core/validation/removed-keys.ts';
import { Scenario } from '../plan/scenario.ts';
import { balancer, listener, service, UNTAKEN } from '../plan/snapshot.ts';

const FLAG = ['true', 'false'];
const CHOICES = {
  name: ['a', 'b'],
  location: ['fsn1', 'nbg1'],
  'network-zone': ['eu-central'],
  type: ['lb11', 'lb21'],
  'algorithm-type': ['round_robin', 'least_connections'],
  'disable-public-network': FLAG,
  'use-private-ip': FLAG,
  'disable-private-ingress': FLAG,
  'uses-proxyprotocol': FLAG,
  'health-check-interval': ['5s', '30s'],
  'health-check-timeout': ['2s', '20s'],
  protocol: ['tcp', 'http'],
  'hcloud-warden/graceful': FLAG,
  'hcloud-warden/prefer-same-node': FLAG,
  'hcloud-warden/retain': FLAG,
  'hcloud-warden/protect': FLAG,
};
const CONFIGURABLE = Object.keys(CHOICES).filter((key) => !/^(name|location|network-zone|protocol|hcloud)/.test(key));
const some = (keys) =>
  fc.record(Object.fromEntries(keys.map((key) => [key, fc.constantFrom(...CHOICES[key])])), { requiredKeys: [] });

function newCluster(defaults) {
  const options = { network: true, graceful: true, nameTemplate: '{name}' };
  return new Scenario([], [], { ...options, defaults: { location: 'fsn1', ...defaults } });
}

/** Sends a revision through admission and reconciles it. An apply keeps the keys that the last revision did not state. */
function deploy(scenario, manifest, last, method) {
  const before = scenario.service();
  const validator = clusterValidator(scenario.snapshot());
  const stated = hetznerAnnotations(manifest);
  const left = Object.entries(method === 'apply' && before ? before.metadata.annotations : {}).filter(
    ([key]) => !(key in hetznerAnnotations(last)),
  );
  const base = before ?? service('web', {}, { ...UNTAKEN, spec: { selector: { app: 'web' } } });
  const applied = method === 'apply' && { [LAST_APPLIED_ANNOTATION]: JSON.stringify(stated) };
  const annotations = { ...Object.fromEntries(left), ...stated, ...applied };
  const sent = { ...base, metadata: { ...base.metadata, annotations } };
  const changes = before ? validator.defaultsOfUpdate(before, sent) : validator.defaults(sent);
  const after = withAnnotations(sent, changes);
  const restored = before ? checkRestoredDefaults(before, sent, changes) : [];
  const findings = [...restored, ...validateChange(validator, before, after)];
  if (findings.some(isError)) return { isAdmitted: false, findings };
  if (before) expect(validator.defaultsOfUpdate(before, after)).toEqual({});
  scenario.services = [after];
  scenario.reconcile('web', { rounds: 6 });
  return { isAdmitted: true, findings };
}

function meaningOf({ balancer, targets, services: [{ metadata, status }] }) {
  const isOn = (key) => metadata.annotations[`hcloud-warden/${key}`] === 'true';
  return {
    name: balancer.name,
    algorithm: balancer.algorithm,
    protection: balancer.protection,
    labels: balancer.labels,
    listeners: balancer.services,
    prefersSameNode: isOn('graceful') && isOn('prefer-same-node'),
    location: balancer.location.name,
    type: balancer.load_balancer_type.name,
    isPublic: balancer.public_net.enabled,
    targets,
    addresses: status.loadBalancer.ingress.length,
  };
}

test.each(['apply', 'replace'])(
  'under %s, a revision is admitted again, and means what it means when new',
  (method) => {
    const histories = fc.array(some(Object.keys(CHOICES)), { minLength: 2, maxLength: 4 });
    const property = fc.property(some(CONFIGURABLE), histories, (defaults, revisions) => {
      const scenario = newCluster(defaults);
      const admitted = [];
      const warned = new Set();
      for (const manifest of [...revisions, ...revisions]) {
        const before = scenario.balancer && meaningOf(scenario);
        const { isAdmitted, findings } = deploy(scenario, manifest, admitted.at(-1), method);
        if (admitted.includes(manifest) && deploy(newCluster(defaults), manifest).isAdmitted)
          expect(findings.filter(isError)).toEqual([]);
        if (!isAdmitted) continue;
        admitted.push(manifest);
        for (const { code, key } of findings)
          if (/setting-stays|default-restored/.test(code)) warned.add(key.split('/')[1]);

        const fresh = newCluster(defaults);
        if (!deploy(fresh, manifest).isAdmitted) continue;
        const [actual, expected] = [meaningOf(scenario), meaningOf(fresh)];
        if (before && !manifest.location) expected.location = before.location;
        if (before?.type === 'lb21' && !manifest.type && expected.type === 'lb11') {
          expect(warned).toContain('type');
          expected.type = 'lb21';
        }
        if (before && !before.isPublic && !manifest['disable-public-network'] && expected.isPublic) {
          expect(warned).toContain('disable-public-network');
          Object.assign(expected, {
            isPublic: false,
            targets: ['1 private', '2 private'],
            addresses: actual.addresses,
          });
        }
        expect(actual).toEqual(expected);
      }
    });
    fc.assert(property, { seed: 22, numRuns: Number(process.env.RUNS ?? 150) });
  },
);

test.each(['apply', 'replace'])("the PROXY header that HCCM's balancer had on one port outlasts %s", (method) => {
  const manifest = { name: 'web', location: 'fsn1' };
  const listeners = [{ ...listener(80), proxyprotocol: true }, listener(443)];
  const scenario = new Scenario(
    [service('web', manifest, { ports: [80, 443], finalizers: ['service.kubernetes.io/load-balancer-cleanup'] })],
    [balancer({ labels: { 'hcloud-ccm/service-uid': 'web' }, services: listeners })],
    { manage: 'all' },
  );
  scenario.reconcile('web', { rounds: 4 });
  deploy(scenario, { ...manifest, type: 'lb21' }, manifest, method);
  deploy(scenario, manifest, { ...manifest, type: 'lb21' }, 'replace');
  expect(scenario.balancer).toMatchObject({
    load_balancer_type: { name: 'lb21' },
    services: [{ proxyprotocol: true }, { proxyprotocol: false }],
  });
});
