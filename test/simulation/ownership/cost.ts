import pino from 'pino';
import { expect } from 'vitest';
import { deletable } from '../../../src/commands/inventory/leftovers.ts';
import { deleteAgreed, proposePrune } from '../../../src/commands/inventory/prune.ts';
import { CloudCache, cachedCloud } from '../../../src/state/cloud-cache.ts';
import { one, pick, picked } from '../script.ts';
import { guestUidsIn, HOLDER, ORIGIN } from './balancer-log.ts';
import { keyOf, readyOn } from './service-log.ts';
import type { Subject } from './subject.ts';

const KEY = 'hcloud-warden/labels';
/** Terraform's balancer has a label `made` of its own. */
const KEYS = ['team', 'env', 'made'];
const NO_ENDPOINTS = { endpointsOf: () => undefined, endpointNodes: () => undefined };

const readyServices = async ({ services }) => [...(await services.list()).values()].filter(readyOn);

/** Runs what `prune --yes --min-age 0s` runs, on the leader's view of the cluster. Returns whether it deleted anything. */
async function prune(world, includesRetained: boolean) {
  const { leader, balancers } = world;
  const log = pino({ level: 'silent' });
  const { cloud } = world.cluster.connect();
  async function read() {
    const cache = new CloudCache({ cloud, log });
    await Promise.all([cache.balancers, cache.servers, cache.certificates].map((list) => list.readAfter(0)));
    const snapshot = leader.clusterCache.snapshot(cachedCloud(cache), NO_ENDPOINTS);
    const readServices = async () => leader.clusterCache.services.values();
    return { snapshot, services: await readServices(), isPartlyRead: false, cloud, readAgain: read, readServices };
  }
  const rules = { goneCluster: undefined, includesRetained, minAgeSeconds: 0 };
  const view = await read();
  const proposal = proposePrune(view, rules);
  if (typeof proposal === 'string') return false;

  const living = [...(await world.services.list()).values()];
  const agreed = deletable(proposal.leftovers);
  for (const { id } of agreed.filter((each) => 'targets' in each)) {
    const labels = balancers.labelsOf(id);
    const uids = [labels[HOLDER], ...guestUidsIn(labels)];
    const users = living.filter((each) => uids.includes(each.metadata.uid) || readyOn(each) === id);
    expect(users.map(keyOf), `no address lost: prune spares ${id} while a Service uses it`).toEqual([]);
    expect(balancers.created.has(id), `nothing of another owner changed: prune spares ${id}`).toBe(true);
    // A release takes the origin, and leaves HCCM's label only on a balancer that was not retained.
    const origin = labels[ORIGIN] ?? (labels['hcloud-ccm/service-uid'] && 'created');
    if (!includesRetained) expect(origin, `no address lost: prune spares the retained ${id}`).toBe('created');
    balancers.giveUp(id);
  }
  const deletions = [];
  for await (const deletion of deleteAgreed(agreed, view, rules)) deletions.push(deletion);
  return deletions.some(({ failure }) => !failure);
}

/** The user's labels, and `prune`. */
export const cost: Subject = {
  changes: {
    setLabels: {
      weight: 3,
      fields: { pick, labels: one('team=shop', 'team=blog,env=test', 'made=here,env=', null) },
      async apply({ pick, labels }, world) {
        const isHolder = (each) => world.balancers.labelsOf(readyOn(each))[HOLDER] === each.metadata.uid;
        const holder = picked((await readyServices(world)).filter(isHolder), pick);
        return holder && world.services.patch(keyOf(holder), { metadata: { annotations: { [KEY]: labels } } });
      },
    },
    setDefaultLabels: {
      weight: 1,
      fields: { balancerLabels: one({ env: 'prod' }, { team: 'platform' }, {}) },
      apply: ({ balancerLabels }, { leader }) => leader.restart({ policy: { balancerLabels } }).then(() => true),
    },
    orphanAndPrune: {
      weight: 3,
      atRest: true,
      fields: { pick, includesRetained: one(false, true) },
      async apply({ pick, includesRetained }, world) {
        const ready = await readyServices(world);
        const mayBeDeleted = (id) => world.balancers.created.has(id) && !world.hetzner.balancer(id).protection.delete;
        const likely = ready.filter((each) => mayBeDeleted(readyOn(each)));
        const victim = picked(likely.length > 0 ? likely : ready, pick);
        if (victim) await world.leader.whileDown(() => world.services.forceDelete(keyOf(victim)));
        await world.leader.converge();
        return prune(world, includesRetained);
      },
    },
  },

  expectSettled(world, services) {
    for (const service of [...services.values()].filter(readyOn)) {
      const { uid, annotations } = service.metadata;
      const balancer = world.hetzner.balancer(readyOn(service));
      if (balancer?.labels[HOLDER] !== uid) continue;
      const stated = Object.fromEntries(annotations[KEY]?.split(',').map((pair) => pair.split('=')) ?? []);
      const wanted =
        balancer.labels[ORIGIN] === 'adopted'
          ? { ...stated, ...(balancer.id === world.terraform.id && { made: world.terraform.labels.made }) }
          : { ...world.leader.policy.balancerLabels, ...stated };
      // A release leaves the labels where they are, and what then happens to the balancer may make them its owner's.
      const users = [...(world.balancers.users.get(balancer.id) ?? [])];
      if (users.some((each) => world.services.released.has(each))) continue;
      const found = Object.entries(balancer.labels).filter(([key]) => KEYS.includes(key));
      expect(Object.fromEntries(found), `${keyOf(service)} has the labels that it asks for`).toEqual(wanted);
    }
  },
};
