import { isDeepStrictEqual } from 'node:util';
import { deleteBalancer, deleteCertificate } from '../../core/api/hetzner-writes.ts';
import { labelsOf } from '../../core/api/labels.ts';
import {
  type CloudResource,
  creatorOf,
  isCertificate,
  isReleased,
  lastClusterOf,
} from '../../core/ownership/creator.ts';
import { mayBeWrongProject } from '../../core/ownership/project.ts';
import { heldOrigin } from '../../core/ownership/resolve.ts';
import { ownTargetsOf, reportsSecondWriter } from '../../core/ownership/second-writer.ts';
import type { CloudState, Snapshot } from '../../core/snapshot/snapshot.ts';
import { errorMessage, quote } from '../../core/text.ts';
import type { CloudClient } from '../../hetzner/client.ts';
import { wasNotApplied } from '../../hetzner/errors.ts';
import { pagesOf } from '../../hetzner/paging.ts';
import { pause } from '../../runtime/abort.ts';
import { UsageError } from '../../runtime/usage-error.ts';
import {
  disownCommand,
  hasHealthyTarget,
  isLabelledFor,
  type Leftover,
  leftoversIn,
  type PruneRules,
} from './leftovers.ts';
import { type ConnectedView, type ProjectView, resourcesIn, snapshotOfLabels, updatedView } from './view.ts';

export interface PruneProposal {
  readonly leftovers: readonly Leftover[];
  /** The project as the cluster to prune sees it. */
  readonly view: ProjectView;
}

export interface Deletion {
  readonly resource: CloudResource;
  /** Why it was not deleted after all. */
  readonly failure: string | undefined;
}

const ATTEMPTS = 4;
const RETRY_MS = 1500;
/** Hetzner reports on this many actions in one reply. */
const BATCH_SIZE = 25;
/** After this long the next batch begins with a read of everything, which includes the Nodes and the records. */
const FULL_READ_MS = 60_000;

/** Returns what can be deleted and what must stay, or else the reason why nothing may be deleted. */
export function proposePrune(read: ProjectView, rules: PruneRules): PruneProposal | string {
  const { policy, cloud } = read.snapshot;
  const { goneCluster } = rules;
  if (!cloud.certificates || !cloud.serverIndex?.servers)
    throw new UsageError("Hetzner's certificates or servers cannot be read.");
  const view = goneCluster === undefined ? read : { ...read, snapshot: snapshotOfLabels(policy, goneCluster, cloud) };
  const refusal = goneCluster === undefined ? refusalForCluster(read) : refusalForGoneCluster(view.snapshot, read);
  if (refusal) return refusal;
  if (goneCluster && !rules.allowsNoMatch && !resourcesIn(cloud).some((each) => isLabelledFor(goneCluster, each)))
    return `Nothing is labelled for a cluster ${quote(goneCluster)}. ${namesIn(view.snapshot)} If it is pruned already, pass --allow-no-match.`;
  return { leftovers: leftoversIn(view, rules), view };
}

/** What the cluster created or may have created. Only a label that says `adopted` rules that out. */
export function leftBy(name: string, cloud: CloudState): CloudResource[] {
  return resourcesIn(cloud).filter(
    (each) => creatorOf(each) === name || (isLabelledFor(name, each) && labelsOf(each).origin !== 'adopted'),
  );
}

export async function readLists(cloud: CloudClient): Promise<CloudState> {
  const [balancers, certificates] = await Promise.all([cloud.listBalancers(), cloud.listCertificates()]);
  return { balancers, certificates };
}

/**
 * Deletes what the user agreed to, and nothing else. Before each deletion it reads the resource and then every Service
 * again, and decides again. The rest of the project is read before each batch, and Hetzner's actions are awaited after
 * it, so that a deletion costs little more than three requests. Balancers go first, which frees their certificates.
 */
export async function* deleteAgreed(
  agreed: readonly CloudResource[],
  first: ConnectedView,
  rules: PruneRules,
): AsyncGenerator<Deletion> {
  const writer = first.cloud.writer({ signal: new AbortController().signal, assertMayWrite: () => undefined });
  let view = first;
  let fullReadAt = performance.now();
  let lists: CloudState | undefined = first.snapshot.cloud;

  async function readFor(resource: CloudResource): Promise<ProjectView> {
    if (!lists && performance.now() - fullReadAt > FULL_READ_MS) {
      view = await view.readAgain();
      fullReadAt = performance.now();
    }
    lists = await withCurrent(resource, lists ?? (await readLists(view.cloud)), view.cloud);
    return updatedView(view, await view.readServices(), lists);
  }

  /** Returns the wait for the deletion, or why there is none. A locked balancer is being changed, so it is decided again. */
  async function begin(resource: CloudResource, attempt: number = 1): Promise<string | (() => Promise<void>)> {
    try {
      const objection = objectionTo(resource, proposePrune(await readFor(resource), { ...rules, allowsNoMatch: true }));
      if (objection) return objection;
      const write = (isCertificate(resource) ? deleteCertificate : deleteBalancer)(resource.id);
      const reply = await writer.send({ ...write, waitsForAction: false });
      return () => writer.waitForAction(write, reply);
    } catch (error) {
      if (attempt === ATTEMPTS || !wasNotApplied(error)) return errorMessage(error);
      await pause(RETRY_MS, undefined);
      return begin(resource, attempt + 1);
    }
  }

  for (const queue of [agreed.filter((each) => !isCertificate(each)), agreed.filter(isCertificate)]) {
    while (queue.length > 0) {
      const begun = new Map<CloudResource, string | (() => Promise<void>)>();
      for (const resource of queue.splice(0, BATCH_SIZE)) begun.set(resource, await begin(resource));
      const deletions = [...begun].map(async ([resource, wait]) => ({
        resource,
        failure: typeof wait === 'string' ? wait : await wait().then(() => undefined, errorMessage),
      }));
      yield* deletions;
      lists = undefined;
    }
  }
}

/** Reads the resource again in one request. If all the balancers fit into that, it reads them all. */
async function withCurrent(resource: CloudResource, lists: CloudState, cloud: CloudClient): Promise<CloudState> {
  const { balancers = [], certificates = [] } = lists;
  const { id } = resource;
  const replaced = <Item extends CloudResource>(all: readonly Item[], current: Item | undefined): Item[] =>
    all.flatMap((each) => (each.id === id ? (current ?? []) : each));
  if (isCertificate(resource))
    return { ...lists, certificates: replaced(certificates, await cloud.findCertificate(id)) };
  const isShort = pagesOf(balancers) === 1;
  return {
    ...lists,
    balancers: isShort ? await cloud.listBalancers() : replaced(balancers, await cloud.findBalancer(id)),
  };
}

function objectionTo(agreed: CloudResource, proposal: PruneProposal | string): string | undefined {
  if (typeof proposal === 'string') return proposal;
  const current = proposal.leftovers.find(
    ({ resource }) => resource.id === agreed.id && isCertificate(resource) === isCertificate(agreed),
  );
  if (!current) return 'It is in use, or was deleted by someone else.';
  const { resource, sparedBecause } = current;
  if (isCertificate(resource) && resource.used_by.length > 0) return 'A balancer still uses it.';
  const isSame = resource.name === agreed.name && isDeepStrictEqual(resource.labels, agreed.labels);
  return sparedBecause ?? (isSame ? undefined : 'Its name or its labels have changed since it was listed.');
}

/** Why the cluster that was read must not be pruned, if there is a reason. */
function refusalForCluster({ snapshot, services, noCluster, isPartlyRead }: ProjectView): string | undefined {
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
function refusalForGoneCluster(gone: Snapshot, read: ProjectView): string | undefined {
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
function namesIn({ cloud }: Snapshot): string {
  const names = new Set(
    resourcesIn(cloud).flatMap((each) => [labelsOf(each).cluster ?? [], creatorOf(each) ?? []].flat()),
  );
  return `Clusters with balancers or certificates in this project: ${[...names].sort().join(', ') || 'none'}.`;
}
