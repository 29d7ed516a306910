import type { Hetzner } from '../../../dev/simulator/simulator.ts';

// The labels are spelt out, so that the simulation notices when the product changes what it stores.
export const CLUSTER = 'hcloud-warden/cluster';
export const HOLDER = 'hcloud-warden/service-uid';
export const ORIGIN = 'hcloud-warden/origin';
export const API_PORT = 'hcloud-warden/api-port';
export const HCCM_LABEL = 'hcloud-ccm/service-uid';

export const guestUidsIn = (labels: Record<string, string>) =>
  Object.entries(labels).flatMap(([key, value]) =>
    key.startsWith('hcloud-warden/guest-port.') ? value.split('.')[0] : [],
  );

/** Notes what the controller does to balancers, so that the invariants depend neither on wiped labels nor on its records. */
export function balancerLog(hetzner: Hetzner) {
  const written = new Map<number, Record<string, string>>();
  const log = {
    /** The balancers that the controller created, with the UID of the Service for which it did. */
    created: new Map<number, string>(),
    /** The UIDs of all the Services that a balancer was ever labelled for. */
    users: new Map<number, Set<string>>(),
    /** The balancers that people deleted, or agreed to lose. */
    givenUp: new Set<number>(),
    /** The certificates that no Service is left to clean up, through no fault of the controller. */
    abandonedCertificates: new Set<number>(),
    /** Whether the records were ever deleted while no replica could remember them. */
    hasLostRecords: false,

    /** The labels as the controller last wrote them. */
    labelsOf: (id: number) => written.get(id) ?? hetzner.balancer(id)?.labels ?? {},
    /** The balancers that are the cluster's by those labels. */
    own: () => hetzner.balancers().filter(({ id }) => log.labelsOf(id)[CLUSTER] === 'model'),
    /** A release also ends the claim to a balancer whose labels were wiped before. */
    noteRelease: () => written.clear(),
    /** The same for one Service. Its release may need no write at Hetzner, if the labels are gone already. */
    noteReleaseOf(uid: string) {
      for (const [id, labels] of written)
        if (labels[HOLDER] === uid && hetzner.balancer(id) && !hetzner.balancer(id).labels[CLUSTER]) written.delete(id);
    },
    giveUp: (id: number) => log.givenUp.add(id),
    deleteInConsole(id: number) {
      log.giveUp(id);
      hetzner.deleteBalancer(id);
    },
  };
  hetzner.onChange(({ command, id, request }) => {
    if (!request || !['create_load_balancer', 'update_load_balancer'].includes(command)) return;
    const { labels } = hetzner.balancer(id);
    written.set(id, labels);
    if (command === 'create_load_balancer') log.created.set(id, labels[HOLDER]);
    log.users.set(id, new Set([...(log.users.get(id) ?? []), labels[HOLDER], ...guestUidsIn(labels)].filter(Boolean)));
  });
  return log;
}
