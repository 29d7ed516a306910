/** The doubts about a whole cluster, under which `prune` deletes nothing. */

import { labelsOf } from '../../core/api/labels.ts';
import { creatorOf, isReleased, lastClusterOf } from '../../core/ownership/creator.ts';
import { mayBeWrongProject } from '../../core/ownership/project.ts';
import { heldOrigin } from '../../core/ownership/resolve.ts';
import { ownTargetsOf, reportsSecondWriter } from '../../core/ownership/second-writer.ts';
import type { Snapshot } from '../../core/snapshot/snapshot.ts';
import { quote } from '../../core/text.ts';
import { disownCommand, hasHealthyTarget, isLabelledFor } from './leftovers.ts';
import { type ProjectView, resourcesIn } from './view.ts';

/** Why the cluster that was read must not be pruned, if there is a reason. */
export function refusalForCluster({ snapshot, services, noCluster, isPartlyRead }: ProjectView): string | undefined {
  if (isPartlyRead) return noCluster;
  if (noCluster) return `${noCluster} If the cluster no longer exists, pass --gone-cluster with its name.`;
  const { clusterName = '' } = snapshot.policy;
  const last = snapshot.owners.records.clusterName;
  const name = quote(clusterName);
  // The removal of hcloud-warden deletes the records, and leaves nothing but released resources under its name.
  const labelled = resourcesIn(snapshot.cloud).filter((each) => isLabelledFor(clusterName, each));
  const wasRemoved =
    last === undefined && labelled.length > 0 && labelled.every((each) => labelsOf(each).cluster !== clusterName);
  if (last !== clusterName && !wasRemoved) {
    const recorded = last !== undefined ? `It last ran here as ${quote(last)}. ` : '';
    return `This cluster has no record of hcloud-warden running under the name ${name}. ${recorded}Check the kubeconfig and --cluster-name. ${namesIn(snapshot)}`;
  }
  const { nodes, best } = ownTargetsOf(snapshot);
  if (reportsSecondWriter(services) || (best === 'healthy' && nodes.every(({ notReady }) => notReady)))
    return `The balancers serve through no ready Node of this cluster, so another running cluster may have the name ${name}.`;
  if (mayBeWrongProject(snapshot))
    return "The token's project has none of the Nodes' servers and no balancer of this cluster, so it may be the wrong one.";
  return undefined;
}

/** Why a cluster that is said to be gone may still exist. `gone` is a snapshot with that cluster's name. */
export function refusalForGoneCluster(gone: Snapshot, read: ProjectView): string | undefined {
  const { snapshot: here, noCluster, isPartlyRead } = read;
  const { clusterName = '' } = gone.policy;
  const name = quote(clusterName);
  if (isPartlyRead)
    return `The cluster in the kubeconfig answers, and may be ${name}. ${noCluster} If it is another one, set KUBECONFIG=/dev/null.`;
  if (here.policy.clusterName === clusterName || here.owners.records.clusterName === clusterName)
    return `The cluster ${name} exists: it is the one in the kubeconfig. Run prune without --gone-cluster.`;
  const own = gone.owners.balancers.filter((balancer) => lastClusterOf(balancer) === clusterName);
  const held = own.find((each) => here.owners.serviceWithUid(labelsOf(each).serviceUid ?? labelsOf(each).createdFor));
  if (held)
    return `The Service of the balancer ${quote(held.name)} is in the cluster of the kubeconfig, which may be ${name} under a new name.`;
  // An adopted balancer also has its owner's targets, which say nothing of the cluster.
  const serving = own.find((balancer) => heldOrigin(balancer, gone) !== 'adopted' && hasHealthyTarget(balancer));
  if (!serving) return undefined;
  const keep = isReleased(serving) ? ` If it serves something else now: ${disownCommand(serving)}` : '';
  return `The balancer ${quote(serving.name)} has a healthy target, so the cluster ${name} may still run. If it has only just gone, try again in a minute.${keep}`;
}

/** Shows a mistyped name for what it is. */
export function namesIn({ cloud }: Snapshot): string {
  const names = new Set(
    resourcesIn(cloud).flatMap((each) => [labelsOf(each).cluster ?? [], creatorOf(each) ?? []].flat()),
  );
  return `Clusters with balancers or certificates in this project: ${[...names].sort().join(', ') || 'none'}.`;
}
