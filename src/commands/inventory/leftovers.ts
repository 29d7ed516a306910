/** Decides what `prune` may delete. A deleted balancer's addresses never come back, so every doubt spares it. */

import { parseAnnotations } from '../../core/annotations/parse.ts';
import type { Balancer, Certificate } from '../../core/api/hetzner.ts';
import { labelsOf } from '../../core/api/labels.ts';
import { type Service, serviceKey, tcpPorts } from '../../core/api/service.ts';
import { distinctTargets, healthyPorts, targetKey } from '../../core/api/targets.ts';
import { nodesByKey } from '../../core/nodes/node-index.ts';
import { findReferenced, isClusterCertificate } from '../../core/ownership/certificates.ts';
import { heldOrigin } from '../../core/ownership/resolve.ts';
import { useOf } from '../../core/ownership/use.ts';
import { wantedName } from '../../core/snapshot/owner-index.ts';
import { contradicts } from '../../core/snapshot/recorded-labels.ts';
import type { Snapshot } from '../../core/snapshot/snapshot.ts';
import { listSome, plural } from '../../core/text.ts';
import { holderOf } from './holder.ts';
import type { ProjectView } from './view.ts';

export interface PruneRules {
  /** The name of a cluster that no longer exists. Without it, the cluster that was read is pruned. */
  readonly goneCluster: string | undefined;
  readonly includesRetained: boolean;
  readonly minAgeSeconds: number;
}

/** A balancer or a certificate of the cluster whose Service is gone. */
export interface Leftover<Resource extends Balancer | Certificate> {
  readonly resource: Resource;
  /** Why it must stay. Undefined if it can be deleted. */
  readonly sparedBecause: string | undefined;
}

export interface Leftovers {
  readonly balancers: readonly Leftover<Balancer>[];
  readonly certificates: readonly Leftover<Certificate>[];
}

/** `view.snapshot` must have the name of the cluster to prune. */
export function leftoversIn(view: ProjectView, rules: PruneRules): Leftovers {
  const { snapshot, services } = view;
  const { owners, cloud } = snapshot;
  const balancers = owners.balancers
    .filter((balancer) => owners.isOwn(balancer) && !holderOf(balancer, snapshot))
    .map((resource) => ({
      resource,
      sparedBecause:
        whyKept(resource, snapshot, rules) ??
        whyInUse(resource, view) ??
        (rules.goneCluster === undefined ? whyNotSurelyOurs(resource, snapshot) : undefined) ??
        whyTooNew(resource, snapshot, rules) ??
        whyServing(resource),
    }));
  const going = new Set(deletable(balancers).map(({ id }) => id));
  const uids = new Set(services.map(({ metadata }) => metadata.uid));
  // A certificate that a balancer goes on using is not left behind, and so is not even listed.
  const certificates = (cloud.certificates ?? [])
    .filter((certificate) => isClusterCertificate(certificate, snapshot))
    .filter(
      ({ labels, used_by }) =>
        !uids.has(labelsOf({ labels }).serviceUid ?? '') && used_by.every(({ id }) => going.has(id)),
    )
    .map((resource) => ({
      resource,
      sparedBecause: whyNamed(resource, services) ?? whyTooNew(resource, snapshot, rules),
    }));
  return { balancers, certificates };
}

export function deletable<Resource extends Balancer | Certificate>(all: readonly Leftover<Resource>[]): Resource[] {
  return all.flatMap(({ resource, sparedBecause }) => (sparedBecause === undefined ? [resource] : []));
}

export function hasHealthyTarget(balancer: Balancer): boolean {
  return distinctTargets(balancer).some((target) => healthyPorts(target).length > 0);
}

function whyKept(balancer: Balancer, snapshot: Snapshot, { includesRetained }: PruneRules): string | undefined {
  const origin = heldOrigin(balancer, snapshot);
  if (origin === 'adopted' || snapshot.owners.adoptions.has(balancer.id))
    return 'It was adopted, so it is for whoever made it to delete.';
  // An origin that is lost or unknown counts as retained, which is no proof that the cluster created the balancer.
  if (origin === 'retained' && !['created', 'retained'].includes(labelsOf(balancer).origin ?? ''))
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
    if (service.metadata.uid === (labelsOf(balancer).serviceUid ?? ''))
      return `It is labelled for ${serviceKey(service)}.`;
    if (wantedName(service) === balancer.name) return `${subject} names it.`;
    if (service.status?.loadBalancer?.ingress?.some(({ ip }) => ip && addresses.includes(ip)))
      return `${subject} publishes its address.`;
  }
  return undefined;
}

/** The cluster label alone proves too little, since two clusters can be given the same name. */
function whyNotSurelyOurs(balancer: Balancer, { owners, nodeIndex }: Snapshot): string | undefined {
  if (!owners.isOwn(owners.asListed(balancer))) return 'Someone has removed its labels, and may have taken it over.';
  const record = owners.records.balancers.get(balancer.id);
  if (!record || contradicts(balancer, record))
    return 'This cluster has no record of it, so it may belong to another cluster of the same name. A running hcloud-warden records it at its next resync.';
  const nodeKeys = nodesByKey(nodeIndex);
  return distinctTargets(balancer).every((target) => nodeKeys.has(targetKey(target)))
    ? undefined
    : `It has a target that is no Node here, so it may belong to another cluster of the same name. ${byHand(balancer)}`;
}

function whyTooNew(
  { created = '' }: Balancer | Certificate,
  { now = 0 }: Snapshot,
  rules: PruneRules,
): string | undefined {
  const ageSeconds = (now - Date.parse(created)) / 1000;
  if (Number.isNaN(ageSeconds)) return 'Hetzner does not say when it was created.';
  return Math.max(0, ageSeconds) < rules.minAgeSeconds
    ? `It was created only ${describeAge(ageSeconds)} ago. To delete it now, pass a shorter --min-age.`
    : undefined;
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

function describeAge(seconds: number): string {
  return seconds < 60 ? 'a moment' : plural(Math.floor(seconds / 60), 'minute');
}

function byHand({ id }: Balancer): string {
  return `If you know better: hcloud load-balancer delete ${id}`;
}
