/** Decides what `prune` may delete. A deleted balancer's addresses never come back, so every doubt spares it. */

import { parseAnnotations } from '../../core/annotations/parse.ts';
import type { Balancer, Certificate } from '../../core/api/hetzner.ts';
import { LABEL, labelsOf } from '../../core/api/labels.ts';
import { type Service, serviceKey, tcpPorts } from '../../core/api/service.ts';
import { distinctTargets, healthyPorts, targetKey } from '../../core/api/targets.ts';
import { nodesByKey } from '../../core/nodes/node-index.ts';
import { findReferenced } from '../../core/ownership/certificates.ts';
import {
  type CloudResource,
  creatorOf,
  isCertificate,
  isReleased,
  lastClusterOf,
} from '../../core/ownership/creator.ts';
import { useOf } from '../../core/ownership/use.ts';
import { contradicts, wantedName } from '../../core/snapshot/owner-index.ts';
import type { Snapshot } from '../../core/snapshot/snapshot.ts';
import { listSome, plural, quote } from '../../core/text.ts';
import { originIn } from './list.ts';
import type { ProjectView } from './view.ts';

export interface PruneRules {
  /** The name of a cluster that no longer exists. Without it, the cluster that was read is pruned. */
  readonly goneCluster: string | undefined;
  /** Whether it is no mistake if nothing in the project has the name `goneCluster`. */
  readonly allowsNoMatch: boolean;
  readonly includesRetained: boolean;
  readonly minAgeSeconds: number;
}

/** A balancer or a certificate of the cluster whose Service is gone. */
export interface Leftover {
  readonly resource: CloudResource;
  /** Why it must stay. Undefined if it can be deleted. */
  readonly sparedBecause: string | undefined;
}

/** Lists the balancers first. `view.snapshot` must have the name of the cluster to prune. */
export function leftoversIn(view: ProjectView, rules: PruneRules): Leftover[] {
  const { snapshot, services } = view;
  const { owners, cloud, policy } = snapshot;
  const isGone = rules.goneCluster !== undefined;
  const balancers = owners.balancers
    .filter((balancer) => isLabelledFor(policy.clusterName, balancer) && !useOf(balancer, snapshot).holder)
    .map((resource) => ({
      resource,
      sparedBecause:
        whyTaken(resource, snapshot) ??
        whyKept(resource, snapshot, rules) ??
        whyInUse(resource, view) ??
        (isGone ? undefined : whyNotSurelyOurs(resource, snapshot)) ??
        whyTooNew(resource, snapshot, rules) ??
        whyServing(resource),
    }));
  const going = new Set(deletable(balancers).map(({ id }) => id));
  const uids = new Set(services.map(({ metadata }) => metadata.uid));
  const certificates = (cloud.certificates ?? []).flatMap((resource) => {
    if (creatorOf(resource) !== policy.clusterName) return [];
    const { serviceUid, createdFor } = labelsOf(resource);
    const isUsed = uids.has(serviceUid ?? createdFor ?? '') || resource.used_by.some(({ id }) => !going.has(id));
    // In a cluster that runs, a certificate that is in use is not left behind, and so is not even listed.
    if (isUsed) return isGone ? { resource, sparedBecause: 'A balancer or a Service still uses it.' } : [];
    const sparedBecause =
      whyTaken(resource, snapshot) ?? whyNamed(resource, services) ?? whyTooNew(resource, snapshot, rules);
    return { resource, sparedBecause };
  });
  return [...balancers, ...certificates];
}

export function deletable(all: readonly Leftover[]): CloudResource[] {
  return all.flatMap(({ resource, sparedBecause }) => (sparedBecause === undefined ? [resource] : []));
}

/** Whether the cluster of this name holds the resource, or created it. */
export function isLabelledFor(name: string | undefined, resource: CloudResource): boolean {
  return name !== undefined && (labelsOf(resource).cluster === name || creatorOf(resource) === name);
}

/** The command after which a released resource no longer counts as its creator's. */
export function disownCommand(resource: CloudResource): string {
  return `hcloud ${isCertificate(resource) ? 'certificate' : 'load-balancer'} remove-label ${resource.id} ${LABEL.createdBy}`;
}

export function hasHealthyTarget(balancer: Balancer): boolean {
  return distinctTargets(balancer).some((target) => healthyPorts(target).length > 0);
}

function whyTaken(resource: CloudResource, { policy }: Snapshot): string | undefined {
  const user = lastClusterOf(resource);
  if (user === policy.clusterName) return undefined;
  return `${user ? `The cluster ${quote(user)}` : 'HCCM'} has taken it since it was released. To leave it there for good: ${disownCommand(resource)}`;
}

function whyKept(balancer: Balancer, snapshot: Snapshot, { includesRetained }: PruneRules): string | undefined {
  const origin = originIn(balancer, snapshot);
  if (origin === 'adopted' || snapshot.owners.adoptions.has(balancer.id)) {
    const disown = creatorOf(balancer)
      ? ` So that it no longer counts as its creator's: ${disownCommand(balancer)}`
      : '';
    return `It was adopted, so it is for whoever made it to delete.${disown}`;
  }
  // An origin that is lost or unknown counts as retained, which is no proof that the cluster created the balancer.
  if (origin === 'retained' && creatorOf(balancer) === undefined)
    return `Its labels do not say that this cluster created it. ${byHand(balancer)}`;
  if (balancer.protection.delete)
    return `It is protected. To lift that: hcloud load-balancer disable-protection ${balancer.id} delete`;
  const isRetained = origin === 'retained' || useOf(balancer, snapshot).kind === 'retained';
  return isRetained && !includesRetained ? 'It is retained. To delete it too, pass --retained.' : undefined;
}

/** Any Service counts, managed or not. One that was restored has a new UID, and is known by the name that it asks for. */
function whyInUse(balancer: Balancer, { snapshot, services }: ProjectView): string | undefined {
  const guests = snapshot.owners.guestsOf(balancer);
  if (guests.length > 0) return `It is still shared with ${listSome(guests.map(serviceKey), 3)}.`;
  const { public_net, private_net } = balancer;
  const addresses = [public_net.ipv4, public_net.ipv6, ...private_net].flatMap(({ ip }) => ip || []);
  for (const service of services) {
    const subject = `The Service ${serviceKey(service)}`;
    if (service.metadata.uid === (labelsOf(balancer).serviceUid ?? labelsOf(balancer).createdFor ?? ''))
      return `It is labelled for ${serviceKey(service)}.`;
    if (wantedName(service) === balancer.name) return `${subject} names it.`;
    if (service.status?.loadBalancer?.ingress?.some(({ ip }) => ip && addresses.includes(ip)))
      return `${subject} publishes its address.`;
  }
  return undefined;
}

/** The cluster label alone proves too little, since two clusters can be given the same name. */
function whyNotSurelyOurs(balancer: Balancer, { owners, nodeIndex }: Snapshot): string | undefined {
  const targets = distinctTargets(balancer);
  const record = owners.records.balancers.get(balancer.id);
  if (isReleased(balancer)) {
    // Its record goes with its Service. Once hcloud-warden is removed, only the targets tie it to this cluster.
    if (owners.records.clusterName === undefined && targets.length === 0)
      return `It has no target, so it may belong to another cluster. ${byHand(balancer)}`;
  } else if (!owners.isOwn(owners.asListed(balancer))) {
    return 'Someone has removed its labels, and may have taken it over.';
  } else if (!record || contradicts(balancer, record)) {
    return 'This cluster has no record of it, so it may belong to another cluster of the same name. A running hcloud-warden records it at its next resync.';
  }
  const nodeKeys = nodesByKey(nodeIndex);
  return targets.every((target) => nodeKeys.has(targetKey(target)))
    ? undefined
    : `It has a target that is no Node here, so it may belong to another cluster of the same name. ${byHand(balancer)}`;
}

function whyTooNew({ created = '' }: CloudResource, { now = 0 }: Snapshot, rules: PruneRules): string | undefined {
  const ageSeconds = (now - Date.parse(created)) / 1000;
  if (Number.isNaN(ageSeconds)) return 'Hetzner does not say when it was created.';
  const age = ageSeconds < 60 ? 'a moment' : plural(Math.floor(ageSeconds / 60), 'minute');
  const reason = `It was created only ${age} ago. To delete it now, pass a shorter --min-age.`;
  return Math.max(0, ageSeconds) < rules.minAgeSeconds ? reason : undefined;
}

/** This also spares the original's balancer from a copy of the cluster, which has the same name, records and Nodes. */
function whyServing(balancer: Balancer): string | undefined {
  if (!hasHealthyTarget(balancer)) return undefined;
  return `It has a healthy target, so it may still serve clients. If its Service has only just gone, try again in a minute. ${byHand(balancer)}`;
}

function whyNamed(certificate: Certificate, services: readonly Service[]): string | undefined {
  const user = services.find((service) => {
    const parsed = parseAnnotations(service);
    return tcpPorts(service).some(({ port }) => {
      const { 'http-certificates': references = [], 'http-managed-certificate-name': name } = parsed.forPort(port);
      return name === certificate.name || references.some((reference) => findReferenced([certificate], reference));
    });
  });
  return user && `The Service ${serviceKey(user)} names it.`;
}

function byHand({ id }: Balancer): string {
  return `If you know better: hcloud load-balancer delete ${id}`;
}
