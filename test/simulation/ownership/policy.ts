import fc from 'fast-check';
import { expect } from 'vitest';
import { hetznerAnnotations } from '../../../dev/sandbox/objects.ts';
import { parseTenantPolicy } from '../../../src/cli/config/policy-file.ts';
import { one, pick, picked } from '../script.ts';
import { guestUidsIn, HCCM_LABEL, HOLDER, ORIGIN } from './balancer-log.ts';
import { keyOf } from './service-log.ts';
import { newService, serviceChanges } from './services.ts';
import type { Subject } from './subject.ts';

const NAMESPACE = 'hcloud-warden/namespace';
const LIMITED = ['default', 'tenant'];

const limits = fc.record(
  {
    maxBalancers: one(0, 1, 1, 2),
    types: one(['lb11'], ['lb11'], undefined),
    public: one(false, true, true),
    adopt: one('never', 'any'),
    retain: one(false, false, true),
    certificates: one([], undefined),
  },
  { noNullPrototype: true },
);

const https = { 'hcloud-warden/port.443.protocol': 'https' };
const more = one(
  { type: 'lb21' },
  { 'hcloud-warden/retain': 'true' },
  { 'hcloud-warden/protect': 'true' },
  { 'disable-public-network': 'false' },
  { ...https, 'certificate-type': null, 'http-certificates': 'uploaded' },
  { ...https, 'certificate-type': 'managed', 'http-managed-certificate-domains': 'c.example.com' },
);

/** One thing that a tenant does, perhaps with a crash of the leader at its next write. */
const attempt = fc.record(
  {
    does: one('add', 'add', 'askForMore', 'askForMore', 'askForMoreAndDelete'),
    crashes: one(false, false, true),
    pick,
    more,
    ...newService,
    name: one('one', 'two', 'three', 'four', 'terraform'),
  },
  { noNullPrototype: true },
);

async function make(step, world) {
  const { services } = world;
  if (step.does === 'add') return serviceChanges.changes.addService.apply(step, world);
  const tenants = [...(await services.list()).values()].filter(({ metadata }) => LIMITED.includes(metadata.namespace));
  const target = picked(tenants, step.pick);
  if (!target) return undefined;
  await services.patch(keyOf(target), { metadata: { annotations: hetznerAnnotations(step.more) } });
  return step.does === 'askForMoreAndDelete' && services.remove(keyOf(target));
}

/** What the limits are about, for each balancer by its ID. */
function holdingsOf({ hetzner, balancers }) {
  const limitedCertificates = hetzner.certificates().filter(({ labels }) => !labels['hcloud-warden/tls-secret']);
  return new Map<number, Record<string, unknown>>(
    hetzner.balancers().map(({ id, load_balancer_type, public_net, protection }) => {
      const labels = balancers.labelsOf(id);
      const served = limitedCertificates.filter(({ used_by }) => used_by.some((user) => user.id === id));
      // Between a holder and the guest that inherits from it, a balancer lacks HCCM's label too.
      const awaitsHeir = labels[HOLDER] === undefined && guestUidsIn(labels).length > 0;
      const has = {
        namespace: labels[NAMESPACE],
        isLarge: load_balancer_type.name !== 'lb11',
        isPublic: public_net.enabled,
        isAdopted: labels[ORIGIN] === 'adopted',
        outlives:
          protection.delete || (labels[ORIGIN] === 'created' && labels[HCCM_LABEL] === undefined && !awaitsHeir),
        certificates: served.map((certificate) => certificate.id),
        isHccms: labels[NAMESPACE] === undefined && labels[HCCM_LABEL] !== undefined,
      };
      return [id, has];
    }),
  );
}

/** Names each way in which a limited namespace has gone beyond both its limits and what it had `before`. */
function gains(rule, before, now) {
  const found = [];
  for (const [id, has] of now) {
    if (!LIMITED.includes(has.namespace)) continue;
    const had = before.get(id) ?? { certificates: [] };
    const isNew = (field) => has[field] && !had[field];
    const count = [...now.values()].filter(({ namespace }) => namespace === has.namespace).length;
    const gained = {
      maxBalancers: had.namespace !== has.namespace && !had.isHccms && count > rule.maxBalancers,
      types: rule.types && isNew('isLarge'),
      public: !rule.public && isNew('isPublic'),
      adopt: rule.adopt === 'never' && isNew('isAdopted'),
      retain: !rule.retain && isNew('outlives'),
      certificates: rule.certificates && has.certificates.some((each) => !had.certificates.includes(each)),
    };
    found.push(...Object.keys(gained).flatMap((limit) => (gained[limit] ? `${limit} by balancer ${id}` : [])));
  }
  return found;
}

/** A policy is in effect for a while and then lifted, so the invariants of the other subjects need not know of it. */
async function limitTenants({ limits, attempts }, world) {
  const { hetzner, leader } = world;
  function setPolicy(policy) {
    leader.policy.tenantPolicy = parseTenantPolicy(JSON.stringify(policy));
    leader.clusterCache.setTenantPolicy(leader.policy.tenantPolicy);
  }

  const writes = hetzner.writes().length;
  setPolicy({ rules: [{ namespaces: LIMITED, ...limits }, {}] });
  await leader.converge();
  expect(hetzner.writes().slice(writes), 'a tightened policy changes no balancer').toEqual([]);

  const before = holdingsOf(world);
  const exceeded = new Set<string>();
  world.afterWrite = () => {
    for (const gain of gains(limits, before, holdingsOf(world))) exceeded.add(gain);
  };
  for (const step of attempts) {
    const cause = () => make(step, world);
    if (!step.crashes) await cause();
    else await world.during({ write: 1 }, () => leader.restart(), cause);
  }
  await leader.converge();
  world.afterWrite = undefined;
  expect([...exceeded], 'no write goes beyond the policy').toEqual([]);
  setPolicy({});
  return true;
}

/** No webhook denies anything in these scripts, so only the reconciler stands between a tenant and what the policy forbids. */
export const policy: Subject = {
  changes: {
    limitTenants: {
      weight: 3,
      atRest: true,
      fields: { limits, attempts: fc.array(attempt, { minLength: 5, maxLength: 5 }) },
      apply: limitTenants,
    },
  },
  setUp(world) {
    world.hetzner.onChange(({ request }) => request && world.afterWrite?.());
  },
};
