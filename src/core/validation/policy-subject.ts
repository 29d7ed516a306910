/** What the limits of the policy are applied to: what a Service asks for, beside what it already has at Hetzner. */

import { type ParsedAnnotations, parseAnnotations } from '../annotations/parse.ts';
import { type Balancer, BUILT_IN_CATALOGUE, type Catalogue, type Certificate } from '../api/hetzner.ts';
import { labelsOf, portsOfGuest } from '../api/labels.ts';
import type { NamespaceLimits } from '../api/policy.ts';
import type { Service } from '../api/service.ts';
import { desiredBalancer, isPrivateOnly } from '../desired/balancer.ts';
import { managedCertificatesOf } from '../ownership/certificates.ts';
import type { GuestOwnership, HolderOwnership } from '../ownership/resolve.ts';
import { holderRightsOf } from '../ownership/rights.ts';
import type { ParsedService } from '../snapshot/parsed-service.ts';
import type { RuleContext } from './input.ts';

export interface PolicySubject {
  readonly service: Service;
  readonly parsed: ParsedAnnotations;
  readonly limits: NamespaceLimits;
  /** How the Service comes by its balancer. A guest `joins` it, and then `shares` it. */
  readonly acquisition: HolderOwnership['acquisition'] | 'joins' | 'shares';
  readonly balancer: Balancer | undefined;
  readonly isAdopted: boolean;
  /** Whether the balancer would have a public interface. */
  readonly wantsPublic: boolean;
  /** False if HCCM runs the balancer, which ignores `retain` and `protect`. */
  readonly managed: boolean | undefined;
  readonly catalogue: Catalogue;
  /** The project's certificates. Undefined if they are unknown. */
  readonly certificates: readonly Certificate[] | undefined;
  /** The IDs of the certificates on the Service's own listeners, and of those that were ordered for it. */
  readonly certificatesHeld: ReadonlySet<number>;
}

export function subjectInCluster(
  input: ParsedService,
  ownership: HolderOwnership | GuestOwnership,
  limits: NamespaceLimits,
  managed: boolean,
): PolicySubject {
  const { service, parsed, uid, snapshot } = input;
  const { balancer } = ownership;
  const { catalogue = BUILT_IN_CATALOGUE, certificates } = snapshot.cloud;
  const common = { service, parsed, limits, balancer, managed, catalogue, certificates };
  const heldOn = (isOwn: (port: number) => boolean): Set<number> =>
    new Set([...servedIds(balancer, isOwn), ...managedCertificatesOf(input).map(({ id }) => id)]);

  if (ownership.role === 'holder') {
    const rights = holderRightsOf(input, ownership);
    return {
      ...common,
      acquisition: ownership.acquisition,
      isAdopted: ownership.origin === 'adopted',
      wantsPublic: desiredBalancer(parsed, balancer, catalogue, managed ? rights : undefined).publicInterface,
      certificatesHeld: heldOn((port) => rights.ownsListener(port) && !isFromOtherNamespace(ownership, service)),
    };
  }
  const ports = balancer ? portsOfGuest(balancer, uid) : [];
  const { holder } = ownership;
  return {
    ...common,
    acquisition: ports.length > 0 ? 'shares' : 'joins',
    isAdopted: false,
    wantsPublic: balancer?.public_net.enabled ?? !(holder && isPrivateOnly(parseAnnotations(holder).values)),
    certificatesHeld: heldOn((port) => ports.includes(port)),
  };
}

/** With no cluster to read, only the labels of the balancer that the Service names can show whose it is. */
export function subjectOffline(service: Service, context: RuleContext, limits: NamespaceLimits): PolicySubject {
  const { balancer, guest, managed, certificates, catalogue = BUILT_IN_CATALOGUE } = context;
  const parsed = parseAnnotations(service);
  const holderUid = labelsOf(balancer).madeFor;
  const isHeld = holderUid !== undefined && holderUid === service.metadata.uid;
  let acquisition: PolicySubject['acquisition'] = 'adopt';
  if (isHeld) acquisition = 'held';
  else if (guest || holderUid !== undefined) acquisition = 'joins';
  else if (!balancer) acquisition = 'create';
  else if (labelsOf(balancer).cluster !== undefined) acquisition = 'reclaim';
  return {
    service,
    parsed,
    limits,
    acquisition,
    balancer,
    isAdopted: acquisition === 'adopt',
    wantsPublic:
      acquisition === 'joins'
        ? (balancer?.public_net.enabled ?? false)
        : desiredBalancer(parsed, balancer, catalogue).publicInterface,
    managed,
    catalogue,
    certificates,
    certificatesHeld: new Set(servedIds(balancer, () => isHeld)),
  };
}

export function isGuest({ acquisition }: PolicySubject): boolean {
  return acquisition === 'joins' || acquisition === 'shares';
}

/** Whether the Service is on its balancer already, so that refusing it would cut traffic. */
export function isRunning({ acquisition }: PolicySubject): boolean {
  return ['held', 'hand-over', 'inherit', 'shares'].includes(acquisition);
}

/** The balancer, if the Service or its namespace already has it. Asking for what that one has goes no further. */
export function grantedBalancer(subject: PolicySubject): Balancer | undefined {
  const isKept =
    ['reclaim', 'replace'].includes(subject.acquisition) && !isFromOtherNamespace(subject, subject.service);
  return isRunning(subject) || isKept ? subject.balancer : undefined;
}

/** A successor in another namespace is held to its own limits, like a Service that buys or adopts the balancer. */
export function isFromOtherNamespace(
  { acquisition, balancer }: Pick<PolicySubject, 'acquisition' | 'balancer'>,
  { metadata }: Service,
): boolean {
  return acquisition === 'replace' && labelsOf(balancer).namespace !== metadata.namespace;
}

function servedIds(balancer: Balancer | undefined, isOwn: (port: number) => boolean): number[] {
  return (balancer?.services ?? []).flatMap(({ listen_port, protocol, http }) =>
    protocol === 'https' && isOwn(listen_port) ? (http?.certificates ?? []) : [],
  );
}
