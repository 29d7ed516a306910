import { isDeepStrictEqual } from 'node:util';
import { isInRange } from '../address.ts';
import { apiPorts, targetOf } from '../annotations/control-plane.ts';
import { isControlPlane } from '../annotations/parse.ts';
import type { Balancer } from '../api/hetzner.ts';
import { changeLabels, digest, guestPortsOf, INHERITED_PRIVATE, labelsOf, withGuestPorts } from '../api/labels.ts';
import type { StringMap } from '../api/service.ts';
import { withoutUserLabels, withUserLabels } from '../api/user-labels.ts';
import { type DesiredBalancer, inheritsPrivateTargets, wantsRetained } from '../desired/balancer.ts';
import { type HolderRights, isReservedForGuest } from '../ownership/rights.ts';
import { predecessorLabel } from '../snapshot/owner-index.ts';
import { listSome, quote } from '../text.ts';
import type { PlanBuilder } from './builder/builder.ts';

/** Returns the balancer's labels with those that name its holder and guests brought up to date. Other labels stay. */
export function ownerLabels(balancer: Balancer, rights: HolderRights): StringMap {
  const { service, uid, origin, snapshot } = rights;
  const guestPorts = guestPortsOf(balancer).filter((held) => isReservedForGuest(held, rights));
  return changeLabels(withGuestPorts(balancer.labels, guestPorts), {
    cluster: snapshot.policy.clusterName,
    namespace: service.metadata.namespace,
    serviceUid: uid,
    origin: origin,
    inherited: rights.inherited ? inheritance(balancer, rights) : undefined,
    unmetSubnet: unmetSubnet(balancer, rights),
    ...(labelsOf(balancer).predecessor === predecessorLabel(service, balancer.name) && { predecessor: undefined }),
    // An adoption can be undone, and the balancer is then again one that its creator has released.
    ...(origin !== 'adopted' && { createdBy: undefined, createdFor: undefined }),
    // This label lets HCCM take the balancer back. HCCM deletes a balancer that carries it with the Service, so a
    // balancer that must outlive its Service goes without.
    hccm: origin === 'created' && !wantsRetained(rights) ? uid : undefined,
  });
}

/**
 * Returns the owner labels, and the labels that must be in place before the writes that they describe: the API port of
 * a control-plane balancer, and the mark that hcloud-warden turned delete protection on.
 */
export function writeAheadLabels(balancer: Balancer, rights: HolderRights, desired: DesiredBalancer): StringMap {
  const [api] = isControlPlane(rights.parsed) ? apiPorts(rights.service) : [];
  const willProtect = !balancer.protection.delete && desired.protection;
  return changeLabels(ownerLabels(balancer, rights), {
    apiPort: api && `${targetOf(api)}`,
    ...(willProtect && { protected: 'true' }),
  });
}

function inheritance(balancer: Balancer, rights: HolderRights): string {
  const isPrivate = rights.parsed.values['use-private-ip'] ?? inheritsPrivateTargets(balancer, rights);
  return isPrivate ? INHERITED_PRIVATE : 'true';
}

/**
 * HCCM reads `private-subnet-ip-range` only when it attaches a balancer, so it may have left the address outside that
 * range. A hand-over must not move such a balancer. This label value records the range, and lasts until the range is
 * changed or met.
 */
function unmetSubnet({ labels, private_net }: Balancer, { parsed, isHandOver }: HolderRights): string | undefined {
  const range = parsed.values['private-subnet-ip-range'];
  if (range === undefined || private_net.every(({ ip }) => isInRange(ip, range))) return undefined;
  return isHandOver || labelsOf({ labels }).unmetSubnet === digest(range) ? digest(range) : undefined;
}

/** The user's labels are a write of their own, so that Hetzner's refusal of one holds up no other step. */
export function planUserLabels(builder: PlanBuilder, rights: HolderRights): void {
  const { name, labels } = builder.balancer;
  const wanted = withWantedLabels(labels, rights);
  if (!isDeepStrictEqual(labels, wanted))
    builder.add({ kind: 'update-balancer', before: { name, labels }, after: { name, labels: wanted } });
  const kept = Object.entries(rights.parsed.values.labels ?? {})
    .filter(([key, value]) => wanted[key] !== value)
    .map(([key]) => quote(`${key}=${wanted[key]}`));
  if (kept.length > 0) builder.report('LabelKept', `The adopted balancer keeps its owner's ${listSome(kept, 3)}`);
}

/**
 * Returns the labels with those that the holder and the cluster's default ask for. An adopted balancer is someone
 * else's, so it gets no default, and each label of its owner's stays as it is.
 */
export function withWantedLabels(labels: StringMap, { parsed, origin, snapshot }: HolderRights): StringMap {
  const others = withoutUserLabels(labels);
  const stated = parsed.values.labels ?? {};
  if (origin !== 'adopted') return withUserLabels(others, { ...snapshot.policy.balancerLabels, ...stated });
  const added = Object.entries(stated).filter(([key]) => !Object.hasOwn(others, key));
  return withUserLabels(others, Object.fromEntries(added));
}
