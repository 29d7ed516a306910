import { isInRange } from '../address.ts';
import { apiPorts, isControlPlane, targetOf } from '../annotations/control-plane.ts';
import type { Balancer } from '../api/hetzner.ts';
import { changeLabels, digest, guestPortsOf, LABEL, withGuestPorts } from '../api/labels.ts';
import type { StringMap } from '../api/service.ts';
import { wantsProtection, wantsRetained } from '../desired/balancer.ts';
import { type HolderRights, isHonoured } from '../ownership/rights.ts';

/** The labels that say whose the balancer is. Others' labels stay. */
export function ownerLabels(balancer: Balancer, rights: HolderRights): StringMap {
  const { service, uid, origin, snapshot } = rights;
  const guestPorts = guestPortsOf(balancer).filter((held) => isHonoured(held, rights));
  return changeLabels(withGuestPorts(balancer.labels, guestPorts), {
    [LABEL.cluster]: snapshot.policy.clusterName,
    [LABEL.namespace]: service.metadata.namespace,
    [LABEL.serviceUid]: uid,
    [LABEL.origin]: origin,
    [LABEL.inherited]: rights.inherited ? 'true' : undefined,
    [LABEL.unmetSubnet]: unmetSubnet(balancer, rights),
    // It lets HCCM take the balancer back, and HCCM deletes whatever carries it.
    [LABEL.hccm]: origin === 'created' && !wantsRetained(rights) ? uid : undefined,
  });
}

/** HCCM reads the subnet only when it attaches, and a hand-over must not move a balancer that it left elsewhere. */
function unmetSubnet({ labels, private_net }: Balancer, { parsed, isHandOver }: HolderRights): string | undefined {
  const range = parsed.values['private-subnet-ip-range'];
  if (range === undefined || private_net.every(({ ip }) => isInRange(ip, range))) return undefined;
  return isHandOver || labels[LABEL.unmetSubnet] === digest(range) ? digest(range) : undefined;
}

/** The labels that must be in place before the writes that they describe. */
export function intentLabels(balancer: Balancer, rights: HolderRights): StringMap {
  const [api] = isControlPlane(rights.parsed) ? apiPorts(rights.service) : [];
  const willProtect = !balancer.protection.delete && wantsProtection(balancer, rights);
  return changeLabels(ownerLabels(balancer, rights), {
    [LABEL.apiPort]: api && `${targetOf(api)}`,
    ...(willProtect && { [LABEL.protected]: 'true' }),
  });
}
