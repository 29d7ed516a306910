import { expect } from 'vitest';
import { ADOPTIONS, asBackedUp, ownershipAccidentsFor, RECORDS } from '../../../dev/sandbox/ownership-accidents.ts';
import { one, pick, picked } from '../script.ts';
import { API_PORT, CLUSTER, guestUidsIn, HOLDER } from './balancer-log.ts';
import { REVOKED_TOKEN } from './leader.ts';
import { keyOf, readyOn } from './service-log.ts';
import { type Subject, service } from './subject.ts';

const annotationOf = ({ metadata }, key) => metadata.annotations[key];
const nameIn = (service) => annotationOf(service, 'load-balancer.hetzner.cloud/name');

/** The balancers that the cluster created. Terraform's has changes of its own. */
const createdBalancers = ({ balancers }) => balancers.own().filter(({ id }) => balancers.created.has(id));

/** The manual says that labels can be put back once they have been recorded, which follows their write. */
function isRecorded({ id, labels }, { holdings, cluster }) {
  const recorded =
    JSON.parse(cluster.store.get('configmaps', 'kube-system', 'hcloud-warden-balancers')?.data?.[id] ?? '{}').labels ??
    {};
  const usersIn = (each) => [each[HOLDER], ...guestUidsIn(each).sort()].join();
  return holdings.has(id) && recorded[CLUSTER] && usersIn(recorded) === usersIn(labels);
}

/** Whether a Service that is created again must get this balancer back. It goes by the name, as nothing else is left. */
function findsAgain({ hetzner }, service) {
  return readyOn(service) && hetzner.balancer(readyOn(service)).name === nameIn(service);
}

async function replaceForce({ pick }, world) {
  const { services, leader, hetzner, k } = world;
  const all = [...(await services.list()).values()];
  const old = picked(all.filter(readyOn), pick);
  if (!old) return false;
  const [key, id] = [keyOf(old), readyOn(old)];
  const isHolder = hetzner.balancer(id).labels[HOLDER] === old.metadata.uid;
  const isKept = ['retain', 'protect'].some((each) => annotationOf(old, `hcloud-warden/${each}`) === 'true');
  const hasRival = all.some((other) => other !== old && nameIn(other) === nameIn(old) && readyOn(other) !== id);
  const mustReturn = isHolder && isKept && !hasRival && findsAgain(world, old);
  await services.remove(key);
  await k.gone(key);
  const { metadata } = await services.create(asBackedUp(old));
  await leader.converge();
  if (mustReturn)
    expect(hetzner.balancer(id)?.labels[HOLDER], `no address lost: ${key} holds ${id} again`).toBe(metadata.uid);
  return true;
}

/** The cluster is lost, and the Services that were ready come back with new UIDs, one after another. */
async function restoreServices({ pick }, world) {
  const { services, leader, hetzner } = world;
  const all = [...(await services.list()).values()];
  const ready = all.filter((each) => findsAgain(world, each));
  if (ready.length === 0) return false;
  await leader.whileDown(async () => {
    for (const each of all) await services.forceDelete(keyOf(each));
  });
  const first = pick % ready.length;
  const bought = world.balancers.created.size;
  for (const each of [...ready.slice(first), ...ready.slice(0, first)]) {
    await services.create(asBackedUp(each));
    await leader.pause();
  }
  await leader.converge();
  expect(world.balancers.created.size, 'no duplicate: a restore buys nothing').toBe(bought);
  const restored = await services.list();
  for (const old of ready) {
    const id = readyOn(old);
    expect(hetzner.balancer(id), `no address lost: a restore keeps ${id}`).toBeDefined();
    const holder = world.holdings.get(id)?.holder;
    const sharers = ready.filter((each) => readyOn(each) === id && annotationOf(each, 'hcloud-warden/share-with'));
    // Where a guest has `share-with` too, either may become the holder, and the other's settings may not fit.
    if (holder?.metadata.uid !== old.metadata.uid || sharers.some((each) => each !== old)) continue;
    const uid = restored.get(keyOf(old)).metadata.uid;
    expect(hetzner.balancer(id).labels[HOLDER], `no address lost: ${keyOf(old)} holds ${id} after a restore`).toBe(uid);
  }
  return true;
}

/** With the records gone and no replica to remember them, the manual promises less. */
async function noteLostRecords(world) {
  const { cluster, hetzner, balancers, deletedConfigMaps } = world;
  for (const path of deletedConfigMaps) {
    if ((await cluster.api('GET', path)).status !== 404) continue;
    balancers.hasLostRecords = true;
    // Nothing could tell whose a balancer is if its labels were gone too, so someone puts them back.
    for (const { id } of balancers.own())
      hetzner.edit(id, (stored) => Object.assign(stored, { labels: balancers.labelsOf(id) }));
  }
  deletedConfigMaps.clear();
}

/** What operators do to balancers, Services, records and the token. */
export const accidents: Subject = {
  changes: {
    editInConsole: {
      weight: 2,
      fields: { pick, what: one('listener', 'target', 'algorithm') },
      apply({ pick, what }, world) {
        const balancer = picked(createdBalancers(world), pick);
        if (!balancer || world.balancers.labelsOf(balancer.id)[API_PORT]) return false;
        return world.hetzner.edit(balancer.id, (stored) => {
          if (what === 'listener') stored.services.pop();
          if (what === 'target') stored.targets.pop();
          if (what === 'algorithm')
            stored.algorithm =
              typeof stored.algorithm === 'string' ? 'least_connections' : { type: 'least_connections' };
        });
      },
    },
    wipeLabels: {
      weight: 3,
      fields: { pick },
      apply({ pick }, world) {
        const balancer = picked(
          createdBalancers(world).filter((each) => isRecorded(each, world)),
          pick,
        );
        return balancer?.labels[CLUSTER] && ownershipAccidentsFor(world).wipeLabels(balancer.id);
      },
    },
    deleteInConsole: {
      weight: 2,
      fields: { pick },
      apply({ pick }, { balancers, hetzner }) {
        const balancer = picked(balancers.own(), pick);
        // A balancer has no user until its creation has ended, and is locked until then.
        if (!balancers.users.has(balancer?.id)) return false;
        if (balancers.labelsOf(balancer.id)[HOLDER] === undefined || balancers.users.get(balancer.id).size > 1)
          for (const { id } of hetzner.certificates()) balancers.abandonedCertificates.add(id);
        balancers.deleteInConsole(balancer.id);
        return true;
      },
    },
    deleteConfigMap: {
      weight: 2,
      fields: { path: one(ADOPTIONS, RECORDS) },
      async apply({ path }, { cluster, deletedConfigMaps }) {
        return (await cluster.api('DELETE', path)).status === 200 && deletedConfigMaps.add(path);
      },
    },
    removeFinalizer: {
      weight: 2,
      fields: { service },
      apply: ({ service }, { services }) => services.forceDelete(service),
    },
    /** The token stays wrong until the controller has nothing left to do under it. */
    wrongToken: { weight: 3, apply: (_, { leader, otherProject }) => leader.useToken(otherProject.token) },
    revokeToken: {
      weight: 1,
      fields: { token: one(REVOKED_TOKEN, undefined) },
      apply: ({ token }, { leader }) => leader.useToken(token),
    },
    replaceForce: { weight: 2, fields: { pick }, atRest: true, apply: replaceForce },
    restoreServices: { weight: 1, fields: { pick }, atRest: true, apply: restoreServices },
  },

  setUp(world) {
    world.deletedConfigMaps = new Set();
    world.leader.beforeStart.push(() => noteLostRecords(world));
  },
};
