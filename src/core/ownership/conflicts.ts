import { keyOf } from '../annotations/table.ts';
import { clusterFinding } from '../api/codes.ts';
import type { Finding } from '../api/findings.ts';
import type { Balancer } from '../api/hetzner.ts';
import { LABEL, labelsOf } from '../api/labels.ts';
import { ADOPTIONS_CONFIG_MAP, IGNORE_LABEL, MOVING_GUIDE } from '../api/names.ts';
import type { Policy } from '../api/policy.ts';
import { type Service, serviceKey } from '../api/service.ts';
import type { Snapshot } from '../snapshot/snapshot.ts';
import { listSome, quote, shellWord } from '../text.ts';
import { takeBackCommand } from './creator.ts';

/** The finding for each reason why a Service cannot use the balancer that it names. */

const TWO_WRITERS = "Two owners would remove each other's listeners.";

/** Pass `asker` if the holder could share the balancer with that Service, or leave it to it. The remedy then says how. */
export function heldByService(name: string, holder: Service, asker: Service | undefined): Finding {
  const key = serviceKey(holder);
  const others =
    asker &&
    ` To take this one over with its address when that Service goes, write ${keyOf('replaces')}: "${key}" (${MOVING_GUIDE}). Or share the balancer: on ${key}, write ${keyOf('share-with')}: "${asker.metadata.namespace}".`;
  return nameHeld(
    `The balancer ${quote(name)} belongs to the Service ${key}. ${TWO_WRITERS}`,
    `Choose another name, which means another address.${others ?? ` See ${MOVING_GUIDE}.`}`,
  );
}

export function cannotReplace(name: string, unmanaged: Service): Finding {
  return nameHeld(
    `The balancer ${quote(name)} can pass only between Services that hcloud-warden runs, and it does not run ${serviceKey(unmanaged)}. HCCM deletes a balancer with its Service, and the address is lost.`,
    `Have hcloud-warden run both first (${MOVING_GUIDE}).`,
  );
}

export function hasSuccessor(name: string, holder: Service, successor: Service): Finding {
  return nameHeld(
    `The balancer ${quote(name)} belongs to the Service ${serviceKey(holder)}, and ${serviceKey(successor)} already waits to replace it.`,
    'Delete that Service first, or choose another name.',
  );
}

export function heldByIgnored(name: string, holder: Service): Finding {
  return nameHeld(
    `The balancer ${quote(name)} belongs to the Service ${serviceKey(holder)}, which hcloud-warden does not manage, so it cannot be shared.`,
    `Choose another name, or remove the label ${IGNORE_LABEL} from that Service or its namespace.`,
  );
}

export function heldUntilCleanup(name: string, holder: Service): Finding {
  return clusterFinding(
    'name-held-by-leaver',
    keyOf('name'),
    `The balancer ${quote(name)} still belongs to ${serviceKey(holder)}, which is being deleted or is no longer a LoadBalancer.`,
    `This Service gets the name once that is done. Unless the balancer is retained, its address is lost (${MOVING_GUIDE}).`,
  );
}

export function notSharedWith(name: string, holder: Service, namespace: string): Finding {
  return clusterFinding(
    'sharing-not-allowed',
    keyOf('name'),
    `The balancer ${quote(name)} belongs to the Service ${serviceKey(holder)}, which does not share it with the namespace ${namespace}, so this Service has no listener there.`,
    `Add "${namespace}" to ${keyOf('share-with')} on ${serviceKey(holder)}, or choose another name.`,
  );
}

export function heldByOtherCluster(balancer: Balancer, service: Service, { owners, policy }: Snapshot): Finding {
  const cluster = labelsOf(balancer).cluster ?? '';
  const move = takeBackCommand(balancer, policy.clusterName);
  return nameHeld(
    `The balancer ${quote(balancer.name)} belongs to another cluster (${LABEL.cluster}=${quote(cluster)}). ${TWO_WRITERS}`,
    owners.bindingOf(service).foreign
      ? `If this is a copy of that cluster, do nothing. If this is that cluster under a new name, move the balancer: ${move}`
      : `Choose another name. If this cluster replaces that one, run hcloud-warden with --cluster-name ${shellWord(cluster)}. If it has balancers of its own already, move this one instead: ${move}`,
  );
}

export function heldByHccmElsewhere(balancer: Balancer, namespace: string, { clusterName }: Policy): Finding {
  const label = `hcloud load-balancer add-label --overwrite ${balancer.id}`;
  return nameHeld(
    `The balancer ${quote(balancer.name)} was made by Hetzner's controller (HCCM) for a Service that is not in this cluster. ${TWO_WRITERS}`,
    `Choose another name. If that Service is gone, move the balancer here: ${label} ${LABEL.namespace}=${namespace} && ${label} ${LABEL.cluster}=${clusterName}`,
  );
}

export function releasedEarlier(balancer: Balancer, namespace: string, { clusterName }: Policy): Finding {
  return nameHeld(
    `The cluster ${quote(labelsOf(balancer).createdBy ?? '')} created the balancer ${quote(balancer.name)} and released it, so it may still be in use.`,
    `Choose another name, or take it back with its addresses: ${takeBackCommand(balancer, clusterName)} ${LABEL.namespace}=${namespace}`,
  );
}

export function waitsForHolder(balancer: Balancer, service: Service): Finding {
  const namespace = labelsOf(balancer).namespace ?? '';
  const becomeHolder =
    namespace === service.metadata.namespace ? ` To make this Service the holder, give it ${keyOf('share-with')}.` : '';
  return clusterFinding(
    'waits-for-holder',
    keyOf('name'),
    `The shared balancer ${quote(balancer.name)} has no Service that owns it, and is kept for the namespace ${quote(namespace)}.`,
    `This Service gets its listeners once a Service there owns the balancer and shares it.${becomeHolder}`,
  );
}

export function keptForNamespace(balancer: Balancer, namespace: string): Finding {
  return nameHeld(
    `The balancer ${quote(balancer.name)} is kept for the namespace ${quote(labelsOf(balancer).namespace ?? '')}, and only a Service there can reclaim it.`,
    `Choose another name, or move it: hcloud load-balancer add-label --overwrite ${balancer.id} ${LABEL.namespace}=${namespace}`,
  );
}

export function listenerInUse(balancer: Balancer, ports: readonly number[], namespace: string): Finding {
  return clusterFinding(
    'listener-in-use',
    keyOf('name'),
    `The balancer ${quote(balancer.name)} was made outside this cluster and already listens on port ${listSome(ports.map(String), 10)}. This Service would take over that traffic.`,
    `Use another ${labelsOf(balancer).cluster ? 'port' : 'name'}, or ${consentRemedy(balancer, namespace)}`,
  );
}

/** `isHeld` says that the Service has the balancer already, and `isForHccm` that HCCM would import it. */
export function adoptionNeedsConsent(
  balancer: Balancer,
  namespace: string,
  { isHeld = false, isForHccm = false } = {},
): Finding {
  const effect = isForHccm
    ? 'HCCM would remove them, and delete the balancer with this Service.'
    : `Their traffic ${isHeld ? 'also reaches' : 'would also reach'} this cluster's Nodes.`;
  return clusterFinding(
    'adoption-needs-consent',
    keyOf('name'),
    `The balancer ${quote(balancer.name)} has listeners that were made outside this cluster, and its owner has not agreed to its use. ${effect}`,
    `${isHeld ? 'Recreate the Service with' : 'Choose'} another name, or ${consentRemedy(balancer, namespace)}`,
  );
}

export function interfaceNeedsConsent(balancer: Balancer, namespace: string): Finding {
  return clusterFinding(
    'interface-not-ours',
    keyOf('disable-public-network'),
    `This would turn the public interface ${balancer.public_net.enabled ? 'off' : 'on'} also for the listeners that were made on ${quote(balancer.name)} outside this cluster.`,
    `Write "${!balancer.public_net.enabled}", or ${consentRemedy(balancer, namespace)}`,
  );
}

export function unreadableRecord(balancer: Balancer, policy: Policy): Finding {
  return clusterFinding(
    'adoption-record-unreadable',
    keyOf('name'),
    `The record of what hcloud-warden added to the balancer ${quote(balancer.name)} is damaged or from a later release, so the balancer is left as it is.`,
    `Upgrade hcloud-warden, or repair or remove the key ${balancer.id} in the ConfigMap ${policy.namespace}/${ADOPTIONS_CONFIG_MAP}.`,
  );
}

function nameHeld(message: string, remedy: string): Finding {
  return clusterFinding('name-held', keyOf('name'), message, remedy);
}

function consentRemedy({ id }: Balancer, namespace: string): string {
  const terraform = `labels = { "${LABEL.adopt}" = "${namespace}" }`;
  return `have its owner label the balancer, in Terraform with ${terraform} or with: hcloud load-balancer add-label --overwrite ${id} ${LABEL.adopt}=${namespace}`;
}
