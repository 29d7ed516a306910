import { expect } from 'vitest';
import { API_PORT, CLUSTER, guestUidsIn, HCCM_LABEL, HOLDER, ORIGIN } from './balancer-log.ts';
import { isManaged } from './scope.ts';
import { hasAnyOf, keyOf, readyOn } from './service-log.ts';
import type { Subject } from './subject.ts';

const NO_PRIVATE_INGRESS = 'load-balancer.hetzner.cloud/disable-private-ingress';

const asksToKeep = ({ metadata: { annotations } }) =>
  ['retain', 'protect'].some((key) => annotations[`hcloud-warden/${key}`] === 'true');

/** Notes each of the cluster's balancers with its holder and its ready guests. One that was released keeps its entry. */
function noteHoldings({ hetzner, balancers, holdings }, live) {
  for (const [id, { holder }] of holdings) {
    const now = live.get(holder?.metadata.uid);
    if (!hetzner.balancer(id) || now?.spec.type !== 'LoadBalancer') holdings.delete(id);
    else holdings.set(id, { ...holdings.get(id), holder: now, guests: [], isReleased: true });
  }
  for (const { id } of balancers.own()) {
    const labels = balancers.labelsOf(id);
    const holder = live.get(labels[HOLDER]);
    const guests = [...live.values()].filter((service) => service !== holder && readyOn(service) === id);
    holdings.set(id, { origin: labels[ORIGIN], holder, guests, isReleased: false });
  }
}

/** Compares with the last settled state: a balancer goes only when its users asked for that, and a holder keeps its own. */
function expectNoAddressLost(world, live) {
  const { hetzner, balancers, holdings, services } = world;
  const wasIn = (uids, { metadata }) => uids.has(metadata.uid);
  const isUntouched = (service) =>
    [services.edited, services.left, services.released].every((uids) => !wasIn(uids, service));

  for (const [id, { origin, holder, guests }] of holdings) {
    if (!hetzner.balancer(id)) {
      if (balancers.givenUp.has(id)) continue;
      const says = `no address lost: balancer ${id} was deleted`;
      expect(origin, `${says}, and must have been the cluster's to delete`).toBe('created');
      expect(holder && wasIn(services.left, holder), `${says}, and its holder must have left`).toBe(true);
      if (wasIn(services.edited, holder) || wasIn(services.released, holder)) continue;
      expect(asksToKeep(holder), `${says}, although it is retained or protected`).toBe(false);
      expect(guests.filter(isUntouched).map(keyOf), `${says}, although it has guests`).toEqual([]);
    } else if (holder && !wasIn(services.left, holder) && isManaged(world, live.get(holder.metadata.uid))) {
      if (balancers.hasLostRecords && wasIn(services.released, holder)) continue;
      expect(hetzner.balancer(id).labels[HOLDER], `no address lost: ${keyOf(holder)} holds ${id}`).toBe(
        holder.metadata.uid,
      );
    }
  }
  for (const service of [...live.values()].filter(readyOn)) {
    const { public_net, private_net } = hetzner.balancer(readyOn(service));
    // Admission warns that such a Service shows no address.
    if (!public_net.enabled && service.metadata.annotations[NO_PRIVATE_INGRESS] === 'true') continue;
    expect(
      service.status.loadBalancer.ingress.map(({ ip }) => ip),
      `no address lost: ${keyOf(service)} publishes its balancer's`,
    ).toContain(public_net.enabled ? public_net.ipv4.ip : private_net[0].ip);
  }
}

function expectNoDuplicate({ balancers, holdings, services, hetzner }) {
  const holders = balancers.own().flatMap(({ id }) => balancers.labelsOf(id)[HOLDER] ?? []);
  expect(holders, 'no duplicate: each Service holds one balancer').toEqual([...new Set(holders)]);
  for (const [id, { origin, holder }] of holdings) {
    const uid = holder?.metadata.uid;
    if (
      origin !== 'adopted' ||
      !uid ||
      services.left.has(uid) ||
      services.released.has(uid) ||
      balancers.hasLostRecords
    )
      continue;
    const bought = [...balancers.created].filter(
      ([other, buyer]) => buyer === uid && other > id && hetzner.balancer(other),
    );
    expect(bought, `no duplicate: nothing is bought in place of the adopted balancer ${id}`).toEqual([]);
  }
}

/** The balancers that the controller created and has taken its labels off, each with the UIDs of its Services. */
function unlabelled({ hetzner, balancers }) {
  const ids = [...balancers.created.keys()].filter((id) => hetzner.balancer(id) && !balancers.labelsOf(id)[CLUSTER]);
  return ids.map((id) => ({ id, users: [...balancers.users.get(id)] }));
}

/** Whether the labels name a holder, or guests of which one was to inherit the balancer. */
const awaitsCleanup = (labels) => labels[HOLDER] || (labels[ORIGIN] === 'created' && guestUidsIn(labels).length > 0);

/** A balancer that the cluster pays for has a Service, is kept on purpose, was released, or is reported as an orphan. */
function expectNoOrphanUnreported({ hetzner, balancers, services, leader }, live) {
  const orphans = balancers.own().filter(({ id }) => {
    const labels = balancers.labelsOf(id);
    return awaitsCleanup(labels) && ![labels[HOLDER], ...guestUidsIn(labels)].some((uid) => live.has(uid));
  });
  // A Service that loses its finalizer in the middle of its release leaves a balancer that only the record shows.
  const isHalfReleased = ({ id }) =>
    !balancers.own().some((own) => own.id === id) &&
    [...(balancers.users.get(id) ?? [])].some((uid) => services.forced.has(uid));
  const excess = leader.controller.orphans - orphans.length;
  expect(excess, 'no orphan unreported: the metric').toBeGreaterThanOrEqual(0);
  expect(excess, 'no orphan is made up').toBeLessThanOrEqual(hetzner.balancers().filter(isHalfReleased).length);
  for (const { id } of orphans) {
    const isLogged = leader.lines.some(({ balancer, msg }) => balancer === id && msg.includes('is an orphan'));
    expect(isLogged, `no orphan unreported: the log names ${id}`).toBe(true);
    const labels = balancers.labelsOf(id);
    const uids = labels[HOLDER] ? [labels[HOLDER]] : guestUidsIn(labels);
    const hasCause =
      uids.some((uid) => services.forced.has(uid) || services.released.has(uid)) || balancers.hasLostRecords;
    expect(hasCause, `balancer ${id} is an orphan only if the cleanup was prevented`).toBe(true);
  }
  for (const { id, users } of unlabelled({ hetzner, balancers })) {
    expect(
      users.some((uid) => services.released.has(uid)),
      `no orphan unreported: ${id} has lost its labels`,
    ).toBe(true);
  }
}

/** What becomes of the balancers that the cluster holds. */
export const ownership: Subject = {
  setUp(world) {
    world.holdings = new Map();
  },

  expectSettled(world, services) {
    const live = new Map([...services.values()].map((service) => [service.metadata.uid, service]));
    expectNoAddressLost(world, live);
    expectNoDuplicate(world);
    expectNoOrphanUnreported(world, live);
    noteHoldings(world, live);
    const { forced, released, left } = world.services;
    if ([...left, ...live.keys()].some((uid) => forced.has(uid) || released.has(uid)))
      for (const { id } of world.hetzner.certificates()) world.balancers.abandonedCertificates.add(id);
  },

  /** A balancer whose Services went while hcloud-warden was told to leave them alone is their owner's to delete. */
  followUp(world, services) {
    const left = unlabelled(world).filter(({ users }) => !hasAnyOf(services, users));
    for (const { id } of left) world.balancers.deleteInConsole(id);
    return left.length > 0;
  },

  async expectEnd({ hetzner, balancers, services, theirCertificates }) {
    expect([...(await services.list()).keys()], 'every deletion finishes').toEqual([]);
    const unused = hetzner
      .certificates()
      .filter(({ id, used_by }) => used_by.length === 0 && !balancers.abandonedCertificates.has(id));
    const own = unused.filter(({ id }) => !theirCertificates.some((theirs) => theirs.id === id));
    expect(
      own.map(({ name }) => name),
      'no certificate is left behind',
    ).toEqual([]);
    for (const { id, services: listeners } of balancers.own()) {
      const labels = balancers.labelsOf(id);
      const wasPrevented = [...balancers.users.get(id)].some(
        (uid) => services.forced.has(uid) || services.released.has(uid),
      );
      // An adoption outlasts its holder for the sake of the guests, and a guest that is released undoes nothing.
      if ((awaitsCleanup(labels) || labels[ORIGIN] === 'adopted') && wasPrevented) continue;
      expect(labels, `no orphan unreported: ${id} is left`).toMatchObject({ [ORIGIN]: 'retained' });
      expect(labels).not.toHaveProperty([HCCM_LABEL]);
      // A guest that was released, or lost its finalizer, leaves its listeners.
      if (!labels[API_PORT] && !wasPrevented) expect(listeners, `${id} is kept without listeners`).toEqual([]);
    }
  },
};
