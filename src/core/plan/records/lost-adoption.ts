import type { Balancer } from '../../api/hetzner.ts';
import { labelsOf } from '../../api/labels.ts';
import { ADOPTIONS_CONFIG_MAP } from '../../api/names.ts';
import { directTargets, targetKey } from '../../api/targets.ts';
import type { Snapshot } from '../../snapshot/snapshot.ts';
import { listSome, quote } from '../../text.ts';

/** Whether hcloud-warden adopted the balancer and no longer knows everything that it changed there. */
export function isAdoptionLost(balancer: Balancer, { owners }: Snapshot): boolean {
  if (labelsOf(balancer).origin !== 'adopted') return false;
  const hasRecord = owners.adoptions.has(balancer.id) || owners.recordOf(balancer) !== undefined;
  return !hasRecord || owners.records.balancers.get(balancer.id)?.adoptionLost === true;
}

/** Says what may be left of an adoption whose record was lost, while the Service `stays` or after it has `left`. */
export function explainLostAdoption(
  balancer: Balancer,
  { nodeIndex, policy }: Snapshot,
  service: 'stays' | 'left',
): string {
  const { id, name, services, private_net } = balancer;
  const targets = new Set(directTargets(balancer).map(targetKey));
  const nodes = nodeIndex.resolved.filter(({ keys }) => keys.some((key) => targets.has(key)));
  const ports = service === 'left' ? services.map(({ listen_port }) => `${listen_port}`) : [];
  const suspects = [
    ports.length > 0 &&
      `the listeners on port ${listSome(ports, 30)} (hcloud load-balancer delete-service ${id} --listen-port PORT)`,
    nodes.length > 0 &&
      `the targets ${listSome(nodes.map(({ node }) => node.name).sort(), 20)} (hcloud load-balancer remove-target ${id} --server NAME)`,
    ...private_net.map(
      ({ network }) => `the network (hcloud load-balancer detach-from-network ${id} --network ${network})`,
    ),
    "any setting that the Service's annotations changed",
  ];
  return (
    `The record of what hcloud-warden changed on the adopted balancer ${quote(name, 128)} was lost from the ConfigMap ` +
    `${policy.namespace}/${ADOPTIONS_CONFIG_MAP}. ` +
    (service === 'left'
      ? "This Service's listeners are removed, and a listener that they had replaced is not restored. Undo by hand whichever of these the balancer did not have before: "
      : 'Deleting the Service will remove its listeners. Restore the ConfigMap, or afterwards undo by hand whichever of these the balancer did not have before: ') +
    `${suspects.filter(Boolean).join('; ')}.`
  );
}
