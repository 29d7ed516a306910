/** The rules for a balancer that several Services share or pass on, or that has listeners which no Service made. */

import { isDeepStrictEqual } from 'node:util';
import { certificateRequest, occupiedPorts } from '../annotations/listener.ts';
import { type ParsedAnnotations, parseAnnotations } from '../annotations/parse.ts';
import { ANNOTATIONS, API_DEFAULTS, keyOf, namesInGroup } from '../annotations/table.ts';
import { clusterFinding, finding } from '../api/codes.ts';
import type { Finding } from '../api/findings.ts';
import type { Balancer, BalancerType, Listener } from '../api/hetzner.ts';
import { guestPortsOf, labelsOf, portsOfGuest } from '../api/labels.ts';
import { type Service, serviceKey, tcpPorts } from '../api/service.ts';
import { desiredBalancer } from '../desired/balancer.ts';
import { findReferenced, isSameSet, setOf } from '../ownership/certificates.ts';
import { adoptionNeedsConsent, interfaceNeedsConsent, listenerInUse, waitsForHolder } from '../ownership/conflicts.ts';
import {
  byAge,
  type GuestOwnership,
  type HolderOwnership,
  portsInUse,
  resolveOwnership,
  sharesWith,
} from '../ownership/resolve.ts';
import { holderRightsOf } from '../ownership/rights.ts';
import { replacedKeyOf } from '../snapshot/owner-index.ts';
import type { ParsedService } from '../snapshot/parsed-service.ts';
import { findType, type Snapshot } from '../snapshot/snapshot.ts';
import { listSome, quote } from '../text.ts';
import { checkGuestExposure, checkOpening } from './exposure.ts';
import { yamlLine } from './input.ts';

/**
 * The Service that uses each port, apart from the ports of the Service under review. The value is undefined for a
 * listener that no Service made, such as one that an adopted balancer came with.
 */
type Occupants = Map<number, Service | undefined>;

export function checkGuest(input: ParsedService, ownership: GuestOwnership): Finding[] {
  const { service, uid, snapshot } = input;
  const { balancer, holder } = ownership;
  const own = new Set(balancer && portsOfGuest(balancer, uid));
  if (balancer && !holder && own.size === 0) return [waitsForHolder(balancer, service)];
  // The holder removes the listeners of a guest that is gone, such as this one before it was restored.
  const guestPorts = balancer ? guestPortsOf(balancer) : [];
  const isVacated = (port: number): boolean =>
    guestPorts.some((each) => each.port === port && !snapshot.owners.serviceWithUid(each.serviceUid));
  const occupants = liveOccupants(input, balancer, (port) => own.has(port) || isVacated(port));
  const sameName = snapshot.owners.activeServicesNaming(input.parsed.values.name);
  const isNewToName = !sameName.some(({ metadata }) => metadata.uid === uid);
  // A guest that was admitted earlier keeps its ports, even if the reconciler has not added its listeners yet.
  const waiting = sameName.filter(
    (other) =>
      other.metadata.uid !== uid &&
      (isNewToName || byAge(other, service) < 0) &&
      snapshot.owners.bindingOf(other).shared === undefined &&
      resolveOwnership(other, snapshot).role === 'guest',
  );
  for (const other of holder ? [holder, ...waiting] : waiting) {
    for (const port of occupiedPorts(other, parseAnnotations(other))) {
      if (!own.has(port) && !occupants.get(port) && (other === holder || !occupants.has(port)))
        occupants.set(port, other);
    }
  }
  // Without a holder no setting is stated, and the balancer keeps those that it has.
  const holderParsed = parseAnnotations(holder ?? { ...service, metadata: { ...service.metadata, annotations: {} } });
  const isPublic = balancer?.public_net.enabled ?? !holderParsed.values['disable-public-network'];
  return [
    ...(isPublic ? checkGuestExposure(input) : []),
    ...checkSharedPorts(input, balancer, occupants, holderParsed, () => false),
    ...checkGuestSettings(input, ownership, holderParsed),
  ];
}

export function checkHolder(input: ParsedService, ownership: HolderOwnership): Finding[] {
  const { balancer } = ownership;
  if (!balancer) return [];
  const occupants = liveOccupants(input, balancer, holderRightsOf(input, ownership).ownsListener);
  const hasConsent = labelsOf(balancer).adopt === input.service.metadata.namespace;
  const listens = new Set(tcpPorts(input.service).map(({ port }) => port));
  const replaces = (port: number): boolean =>
    hasConsent && listens.has(port) && balancer.services.some(({ listen_port }) => listen_port === port);
  const findings = [
    ...checkOpening(input, balancer),
    ...checkSharedPorts(input, balancer, occupants, input.parsed, replaces),
  ];
  if (hasConsent || ![...occupants.values()].includes(undefined)) return findings;
  const { namespace } = input.service.metadata;
  if (input.parsed.values['disable-public-network'] === balancer.public_net.enabled)
    return [...findings, interfaceNeedsConsent(balancer, namespace)];
  // The owner may add a listener after the adoption. A Service that is restored must not wait for consent.
  if (ownership.origin !== 'adopted' || ownership.acquisition === 'adopt') return findings;
  const severity = ownership.acquisition === 'reclaim' ? 'warning' : 'error';
  return [...findings, { ...adoptionNeedsConsent(balancer, namespace, { isHeld: true }), severity }];
}

function liveOccupants(
  { snapshot }: ParsedService,
  balancer: Balancer | undefined,
  isOwn: (port: number) => boolean,
): Occupants {
  const occupants: Occupants = new Map();
  if (!balancer) return occupants;
  const { owners } = snapshot;
  const guests = new Map(
    guestPortsOf(balancer).map(({ port, serviceUid }) => [port, owners.serviceWithUid(serviceUid)]),
  );
  const holder = owners.serviceWithUid(owners.holderUidOf(balancer));
  const record = owners.recordOf(balancer);
  const isAdopted = record !== undefined || holder === undefined;
  for (const listener of balancer.services) {
    const { listen_port: port } = listener;
    if (isOwn(port)) continue;
    const occupant = guests.get(port) ?? (!isAdopted || record?.listeners.includes(port) ? holder : undefined);
    for (const taken of portsInUse({ ...balancer, services: [listener] })) occupants.set(taken, occupant);
  }
  for (const [port, guest] of guests) if (guest && !isOwn(port)) occupants.set(port, guest);
  return occupants;
}

/** Checks for port clashes and for room. `replaces` says whether the Service may overwrite an existing listener. */
function checkSharedPorts(
  input: ParsedService,
  balancer: Balancer | undefined,
  occupants: Occupants,
  holderParsed: ParsedAnnotations,
  replaces: (port: number) => boolean,
): Finding[] {
  if (occupants.size === 0) return [];
  const { service, parsed, snapshot } = input;
  const findings: Finding[] = [];
  const name = quote(balancer?.name ?? parsed.values.name ?? '');
  const clashes = occupiedPorts(service, parsed).filter((port) => occupants.has(port));
  for (const port of clashes.slice(0, 8)) {
    const occupant = occupants.get(port);
    if (!occupant) continue;
    const message = `Port ${port} of the shared balancer ${name} is taken by the Service ${serviceKey(occupant)}.`;
    findings.push(clusterFinding('shared-port-clash', 'spec.ports', message, 'Use another port.'));
  }
  const foreign = clashes.filter((port) => !occupants.get(port) && !replaces(port));
  if (balancer && foreign.length > 0) findings.push(listenerInUse(balancer, foreign, service.metadata.namespace));

  const desired = desiredBalancer(holderParsed, balancer, snapshot.cloud.catalogue);
  const live = balancer?.load_balancer_type;
  const asked = desired.type ?? live ?? findType(snapshot.cloud.catalogue, API_DEFAULTS.type);
  const isShrinking = live !== undefined && asked !== undefined && asked.max_targets < live.max_targets;
  // A type that is too small is the holder's error, and not its guests'.
  const type = isShrinking && holderParsed !== parsed ? live : asked;
  if (!type) return findings;
  const listening = new Set(balancer?.services.map(({ listen_port }) => listen_port));
  // A redirect takes port 80 without counting as a listener.
  const others = [...occupants].filter(
    ([port, occupant]) => listening.has(port) || (occupant && tcpPorts(occupant).some((one) => one.port === port)),
  );
  const ownPorts = new Set(tcpPorts(service).map(({ port }) => port));
  const total = new Set([...others.map(([port]) => port), ...ownPorts]).size;
  if (total > type.max_services) {
    const sharers = [...new Set(others.map(([, occupant]) => (occupant ? serviceKey(occupant) : 'its owner')))];
    const message = `With the ports of ${listSome(sharers, 5)}, the balancer ${name} would have more than the ${type.max_services} listeners that ${type.name} allows.`;
    const remedy = `Use fewer ports, or set a larger ${keyOf('type')} on the Service that owns it.`;
    findings.push(clusterFinding('shared-balancer-full', 'spec.ports', message, remedy));
  }
  const listeners = balancer?.services.filter(({ listen_port: port }) => occupants.has(port) && !ownPorts.has(port));
  const sharers = [...new Set(occupants.values())].filter((occupant) => occupant !== undefined);
  findings.push(...checkSharedCertificates(input, sharers, listeners ?? [], type, isShrinking && type === asked));
  return findings;
}

/** Finds the balancer-wide annotations of a guest that differ from the settings in effect. */
function checkGuestSettings(
  { service, parsed, snapshot }: ParsedService,
  { balancer, holder }: GuestOwnership,
  holderParsed: ParsedAnnotations,
): Finding[] {
  const desired = desiredBalancer(holderParsed, balancer, snapshot.cloud.catalogue);
  const inEffect: Readonly<Record<string, unknown>> = {
    type: desired.typeName,
    'algorithm-type': desired.algorithm,
    'disable-public-network': !desired.publicInterface,
    'use-private-ip': desired.privateTargets,
    'private-ipv4': balancer?.private_net[0]?.ip,
    targets: 'nodes',
    ...holderParsed.values,
  };
  return namesInGroup('balancer').flatMap((name) => {
    const key = keyOf(name);
    const stated = parsed.values[name];
    if (name === 'name' || stated === undefined || parsed.defaulted.has(key)) return [];
    // `checkGuestExposure` reports this.
    if (name === 'disable-public-network' && stated) return [];
    // Once the balancer exists, `checkLocationOrZone` compares these two keys with its real location.
    if ((name === 'location' || name === 'network-zone') && (balancer || !inEffect[name])) return [];
    const actual = inEffect[name] ?? (ANNOTATIONS[name].type.parse('false') === false ? false : undefined);
    if (isDeepStrictEqual(stated, actual)) return [];
    const value = quote(service.metadata.annotations?.[key] ?? '');
    const message = `${value} would be ignored: on a shared balancer this setting belongs to the Service that owns it${holder ? `, ${serviceKey(holder)}` : ''}.`;
    const remedy = 'Remove the key, or write the value that the other Service has.';
    return clusterFinding('guest-setting-differs', key, message, remedy);
  });
}

/**
 * Checks that the type has room for the Service's certificates beside those of the `others`, which are the balancer's
 * other Services. `listeners` are the live ones that are not the Service's own.
 */
function checkSharedCertificates(
  input: ParsedService,
  others: readonly Service[],
  listeners: readonly Listener[],
  type: BalancerType,
  isShrinking: boolean,
): Finding[] {
  const { service, parsed, snapshot } = input;
  const wanted = certificatesAskedFor(service, snapshot);
  if (wanted.length === 0 && !isShrinking) return [];
  // Of a Service that has listeners only what they serve counts, so that it cannot make another one invalid by asking.
  const isListening = (other: Service): boolean =>
    tcpPorts(other).some(({ port }) => listeners.some(({ listen_port }) => listen_port === port));
  const asked = others.map((other) => ({ other, certificates: certificatesAskedFor(other, snapshot) }));
  const taken = new Set([
    ...listeners.flatMap(({ http }) => http?.certificates ?? []),
    ...asked.flatMap(({ other, certificates }) => (isListening(other) ? [] : certificates)),
  ]);
  const shared = new Set([...taken, ...asked.flatMap(({ certificates }) => certificates)]);
  const total = taken.size + new Set(wanted.filter((certificate) => !shared.has(certificate))).size;
  if (total <= type.max_assigned_certificates || (total === taken.size && !isShrinking)) return [];
  const message = `With those of its other listeners, the balancer would have ${total} certificates, and ${type.name} allows ${type.max_assigned_certificates}.`;
  const remedy = `Use fewer certificates, or set a larger ${keyOf('type')} on the Service that owns it.`;
  const name = isShrinking ? 'type' : parsed.values['tls-secret'] ? 'tls-secret' : 'http-certificates';
  return [clusterFinding('shared-balancer-full', keyOf(name), message, remedy)];
}

/**
 * Each certificate's ID, or else a text that is the same for the same certificate. Admission reads no Secret, so there
 * two Secrets count as two certificates.
 */
function certificatesAskedFor(
  service: Service,
  { cloud: { certificates = [] }, tlsSecretOf }: Snapshot,
): (number | string)[] {
  const { namespace } = service.metadata;
  const parsed = parseAnnotations(service);
  const ofSecret = (name: string): number | string | [] => {
    const secret = tlsSecretOf(namespace, name);
    if (secret?.kind !== 'valid') return secret ? [] : `secret ${namespace}/${name}`;
    return certificates.find(({ fingerprint }) => fingerprint === secret.fingerprint)?.id ?? secret.fingerprint;
  };
  return tcpPorts(service).flatMap((port) => {
    const request = certificateRequest(service, parsed, port);
    if (!request) return [];
    if (request.kind === 'uploaded')
      return [
        ...request.references.map((each) => findReferenced(certificates, each)?.id ?? each),
        ...request.secrets.flatMap(ofSecret),
      ];
    const issued = certificates.find(
      ({ type, domain_names }) => type === 'managed' && isSameSet(domain_names, request.domains),
    );
    return issued?.id ?? setOf(request.domains);
  });
}

/** The rules for `hcloud-warden/replaces`. The rules for a holder apply to a successor too. */
export function checkSuccessor(input: ParsedService, ownership: HolderOwnership): Finding[] {
  const { service, parsed, snapshot } = input;
  const { balancer, replaced } = ownership;
  if (!replaced) return ownership.acquisition === 'create' ? checkPurchase(input) : [];
  const ports = occupiedPorts(service, parsed);
  const closed = tcpPorts(replaced).flatMap(({ port }) => (ports.includes(port) ? [] : `${port}`));
  const closes = closed.length > 0 ? ` Port ${listSome(closed, 3)} then closes.` : '';
  const waits = `This Service buys nothing, and gets the balancer when ${serviceKey(replaced)} is deleted.${closes}`;
  const cutOff = (balancer && parsed.values['share-with'] ? snapshot.owners.activeGuestsOf(balancer) : []).filter(
    ({ metadata }) => metadata.uid !== input.uid && !sharesWith(parsed.values, metadata.namespace),
  );
  return [
    ...cutOff.slice(0, 8).map((guest) => {
      const message = `The Service ${serviceKey(guest)} shares the balancer, and would lose its listeners.`;
      return clusterFinding('sharing-not-allowed', keyOf('share-with'), message, `Add "${guest.metadata.namespace}".`);
    }),
    clusterFinding('waits-to-replace', keyOf('replaces'), waits, 'Delete that Service once the new pods are ready.'),
  ];
}

/** A slip in the name of the balancer or of the Service would otherwise cost the address. */
function checkPurchase({ service, parsed, snapshot: { owners } }: ParsedService): Finding[] {
  const key = replacedKeyOf(service);
  if (!key || owners.bindingOf(service).missing) return [];
  const replaced = owners.partnersOf(service).find((each) => serviceKey(each) === key);
  const { held, hccm } = replaced ? owners.bindingOf(replaced) : {};
  const name = (held ?? hccm)?.name;
  if (name) {
    const message = `${key} has the balancer ${quote(name)}, whose address is lost with it, and this Service would buy another.`;
    return [
      clusterFinding(
        'replaces-other-balancer',
        keyOf('replaces'),
        message,
        `Write ${yamlLine(keyOf('name'), name)}, or remove this key.`,
      ),
    ];
  }
  if (replaced || !parsed.defaulted.has(keyOf('name'))) return [];
  const message = `There is no Service ${key}, so this one gets a new balancer and a new address.`;
  return [finding('no-effect', keyOf('replaces'), message, 'If that is not meant, correct the name.')];
}
