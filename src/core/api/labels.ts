import type { Balancer } from './hetzner.ts';
import { WARDEN_PREFIX } from './names.ts';
import type { StringMap } from './service.ts';

/** The labels that hcloud-warden uses on Hetzner's objects. They are stored data, which later releases must read. */
export const LABEL = {
  cluster: 'hcloud-warden/cluster',
  namespace: 'hcloud-warden/namespace',
  serviceUid: 'hcloud-warden/service-uid',
  origin: 'hcloud-warden/origin',
  /** Present when hcloud-warden turned the delete protection on, and so may turn it off. */
  protected: 'hcloud-warden/protected',
  /** Present when the holder was once a guest. The value is `true` or `INHERITED_PRIVATE`. */
  inherited: 'hcloud-warden/inherited',
  /** The Service that last began to leave the balancer to a successor, as `predecessorLabel` gives it. */
  predecessor: 'hcloud-warden/predecessor',
  /** The API servers' host port, on a control-plane balancer. Listeners that forward to it must not be removed. */
  apiPort: 'hcloud-warden/api-port',
  /**
   * The digest of a `private-subnet-ip-range` that did not contain the balancer's address when the balancer was taken
   * over from HCCM. The balancer is not moved into that range.
   */
  unmetSubnet: 'hcloud-warden/unmet-subnet',
  /** On a certificate that was uploaded from a Secret: the format version, a dot, and the digest of its chain. */
  tlsSecret: 'hcloud-warden/tls-secret',
  /** Names a namespace that may overwrite the balancer's listeners. Only the balancer's owner writes this label. */
  adopt: 'hcloud-warden/adopt',
  /** A release leaves the cluster's name and the holder's UID on what the cluster created. They give no right to it. */
  createdBy: 'hcloud-warden/created-by',
  createdFor: 'hcloud-warden/created-for',
  /** An earlier release may have left this on a balancer. It is neither read nor recorded. */
  writer: 'hcloud-warden/writer',
  hccm: 'hcloud-ccm/service-uid',
} as const;

type LabelName = keyof typeof LABEL;
export type WardenLabels = { readonly [Name in LabelName]?: string | undefined };

interface ParsedLabels extends WardenLabels {
  /** The UID of the Service that hcloud-warden labelled the object for, or else of the one that HCCM did. */
  readonly madeFor?: string | undefined;
  /**
   * Whether the holder asks to retain the balancer, and so keeps HCCM's label off it. This outlasts the annotation, as
   * after a deletion without a cleanup.
   */
  readonly isRetained?: boolean;
}

const parsedLabels = new WeakMap<StringMap, ParsedLabels>();

/** Returns hcloud-warden's labels on a balancer, a certificate or a record, by their names in `LABEL`. */
export function labelsOf(object: { readonly labels: StringMap } | undefined): ParsedLabels {
  if (!object) return {};
  let parsed = parsedLabels.get(object.labels);
  if (!parsed) {
    const named: WardenLabels = Object.fromEntries(
      Object.entries(LABEL).map(([name, key]) => [name, object.labels[key]]),
    );
    const { serviceUid, hccm } = named;
    parsed = { ...named, madeFor: serviceUid ?? hccm, isRetained: serviceUid !== undefined && hccm === undefined };
    parsedLabels.set(object.labels, parsed);
  }
  return parsed;
}

/** Says that an inherited balancer's targets are private, which its holder need not state. */
export const INHERITED_PRIVATE = 'private-targets';

const GUEST_PORT_PREFIX = 'hcloud-warden/guest-port.';

/**
 * Decides what happens to a balancer when its Service is deleted. A `created` balancer is deleted too, a `retained` one
 * is kept, and an `adopted` one is restored to how it was found.
 */
export type Origin = 'created' | 'retained' | 'adopted';

/** One port of a shared balancer that belongs to a guest. Each such port is stored as a label. */
export interface GuestPort {
  readonly port: number;
  readonly serviceUid: string;
  /** The digest of the guest's `name` annotation. It tells a guest's change of name from a rename of the balancer. */
  readonly nameDigest: string;
}

export function originOf(balancer: Balancer): Origin {
  const { origin, serviceUid: holder, hccm } = labelsOf(balancer);
  if (origin === 'created' || origin === 'retained' || origin === 'adopted') return origin;
  // A balancer counts as retained, and so is never deleted, unless HCCM's label proves that it was made for its holder.
  return holder !== undefined && hccm === holder ? 'created' : 'retained';
}

export function guestPortsOf(balancer: Pick<Balancer, 'labels'>): GuestPort[] {
  const ports: GuestPort[] = [];
  for (const key in balancer.labels) {
    if (!key.startsWith(GUEST_PORT_PREFIX)) continue;
    const [serviceUid = '', nameDigest = ''] = balancer.labels[key]?.split('.') ?? [];
    ports.push({ port: Number(key.slice(GUEST_PORT_PREFIX.length)), serviceUid, nameDigest });
  }
  return ports;
}

/** The UIDs of the Services that the labels name: the holder and any guests. */
export function serviceUidsOn(resource: Pick<Balancer, 'labels'>): string[] {
  return [labelsOf(resource), ...guestPortsOf(resource)].flatMap(({ serviceUid }) => serviceUid ?? []);
}

export function portsOfGuest(balancer: Balancer, uid: string): number[] {
  return guestPortsOf(balancer).flatMap(({ port, serviceUid }) => (serviceUid === uid ? port : []));
}

export function withGuestPorts(labels: StringMap, ports: readonly GuestPort[]): StringMap {
  return Object.fromEntries([
    ...Object.entries(labels).filter(([key]) => !key.startsWith(GUEST_PORT_PREFIX)),
    ...ports.map(({ port, serviceUid, nameDigest }) => [`${GUEST_PORT_PREFIX}${port}`, `${serviceUid}.${nameDigest}`]),
  ]);
}

/** Sets each of hcloud-warden's labels that has a value in `changes`, and drops each that has none. */
export function changeLabels(labels: StringMap, changes: WardenLabels): StringMap {
  const changed = { ...labels };
  for (const [name, value] of Object.entries(changes) as [LabelName, string | undefined][]) {
    if (value !== undefined) changed[LABEL[name]] = value;
    else if (LABEL[name] in changed) delete changed[LABEL[name]];
  }
  return changed;
}

export function withoutWardenLabels(labels: StringMap): StringMap {
  return Object.fromEntries(
    Object.entries(labels).filter(([key]) => key === LABEL.adopt || !key.startsWith(WARDEN_PREFIX)),
  );
}

/** The labels that an adoption record backs up: protection, inheritance, the API port and guests' ports. */
export function backedUpLabels(labels: StringMap): StringMap {
  const state: readonly string[] = [LABEL.protected, LABEL.inherited, LABEL.apiPort];
  return Object.fromEntries(
    Object.entries(labels).filter(([key]) => state.includes(key) || key.startsWith(GUEST_PORT_PREFIX)),
  );
}

/** An FNV-1a hash, which is short, stable and legal in a label value. It is not meant to be secure. */
export function digest(text: string): string {
  let hash = 0x811c9dc5;
  for (let at = 0; at < text.length; at++) hash = Math.imul(hash ^ text.charCodeAt(at), 0x01000193);
  return (hash >>> 0).toString(16).padStart(8, '0');
}
