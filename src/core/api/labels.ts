import type { Balancer } from './hetzner.ts';
import { WARDEN_PREFIX } from './names.ts';
import type { StringMap } from './service.ts';

/** Our labels on Hetzner's objects. They are stored data: every later release must read them. */
export const LABEL = {
  cluster: 'hcloud-warden/cluster',
  namespace: 'hcloud-warden/namespace',
  serviceUid: 'hcloud-warden/service-uid',
  origin: 'hcloud-warden/origin',
  /** Present when the delete protection is ours, and so ours to lift. */
  protected: 'hcloud-warden/protected',
  /** Present when the holder was once a guest. */
  inherited: 'hcloud-warden/inherited',
  /** On a control-plane balancer: the API servers' host port, which marks the listeners that must not go. */
  apiPort: 'hcloud-warden/api-port',
  /** The digest of a `private-subnet-ip-range` that did not hold the address at hand-over, and moves nothing. */
  unmetSubnet: 'hcloud-warden/unmet-subnet',
  /** Written by the balancer's owner, never by us. */
  adopt: 'hcloud-warden/adopt',
  hccm: 'hcloud-ccm/service-uid',
} as const;

const GUEST_PORT_PREFIX = 'hcloud-warden/guest-port.';

/** `created` goes with its Service, `retained` outlives it, and `adopted` is given back as it was found. */
export type Origin = 'created' | 'retained' | 'adopted';

/** A guest's hold on one port of a shared balancer. */
export interface GuestPort {
  readonly port: number;
  readonly serviceUid: string;
  /** Of the name the guest asked for. It tells a guest that moved away from a balancer that was renamed. */
  readonly nameDigest: string;
}

export function originOf(balancer: Balancer): Origin {
  const { labels } = balancer;
  const origin = labels[LABEL.origin];
  if (origin === 'created' || origin === 'retained' || origin === 'adopted') return origin;
  const holder = labels[LABEL.serviceUid];
  // Without proof that we made it, it is never deleted.
  return holder !== undefined && labels[LABEL.hccm] === holder ? 'created' : 'retained';
}

export function guestPortsOf(balancer: Balancer): GuestPort[] {
  const ports: GuestPort[] = [];
  for (const [key, value] of Object.entries(balancer.labels)) {
    if (!key.startsWith(GUEST_PORT_PREFIX)) continue;
    const [serviceUid = '', nameDigest = ''] = value.split('.');
    ports.push({ port: Number(key.slice(GUEST_PORT_PREFIX.length)), serviceUid, nameDigest });
  }
  return ports;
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

/** Sets each key that has a value and drops each that has none. */
export function changeLabels(labels: StringMap, changes: Readonly<Record<string, string | undefined>>): StringMap {
  const changed = { ...labels };
  for (const key in changes) {
    const value = changes[key];
    if (value !== undefined) changed[key] = value;
    else if (key in changed) delete changed[key];
  }
  return changed;
}

export function withoutOurLabels(labels: StringMap): StringMap {
  return Object.fromEntries(
    Object.entries(labels).filter(([key]) => key === LABEL.adopt || !key.startsWith(WARDEN_PREFIX)),
  );
}

/** Our labels other than those that say whose the balancer is. */
export function stateLabels(labels: StringMap): StringMap {
  const state: readonly string[] = [LABEL.protected, LABEL.inherited, LABEL.apiPort];
  return Object.fromEntries(
    Object.entries(labels).filter(([key]) => state.includes(key) || key.startsWith(GUEST_PORT_PREFIX)),
  );
}

/** FNV-1a: short, stable and legal in a label value. It guards nothing. */
export function digest(text: string): string {
  let hash = 0x811c9dc5;
  for (let at = 0; at < text.length; at++) hash = Math.imul(hash ^ text.charCodeAt(at), 0x01000193);
  return (hash >>> 0).toString(16).padStart(8, '0');
}
