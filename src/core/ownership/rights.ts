import { keyOf } from '../annotations/table.ts';
import type { Balancer } from '../api/hetzner.ts';
import { type GuestPort, guestPortsOf, labelsOf, type Origin } from '../api/labels.ts';
import { type AdoptionRecord, emptyRecord } from '../api/records.ts';
import type { ParsedService } from '../snapshot/parsed-service.ts';
import { forwardedPorts } from './lookup.ts';
import { type HolderOwnership, sharesWith } from './resolve.ts';
import { scopeOf } from './scope.ts';

/** The holder of a balancer, with what the holder may change on that balancer. */
export interface HolderRights extends ParsedService {
  readonly origin: Origin;
  /** What hcloud-warden has added to or changed on an adopted balancer. Undefined for any other balancer. */
  readonly record: AdoptionRecord | undefined;
  /** The holder was a guest or a successor, and got the balancer when the previous holder went. */
  readonly inherited: boolean;
  /** The holder is taking over, in this plan, the balancer that Hetzner's controller (HCCM) made for it. */
  readonly isHandOver: boolean;
  /**
   * Settings that the Service does not state keep their live values instead of returning to the defaults. This holds
   * for an adopted, reclaimed or inherited balancer, whose settings someone else chose.
   */
  readonly keepsLiveSettings: boolean;
  /** False for a guest's port, and on an adopted balancer for any port that the record does not list. */
  ownsListener(port: number): boolean;
  /** Takes a `targetKey`. On an adopted balancer it is false for any target that the record does not list. */
  ownsTarget(key: string): boolean;
}

export function holderRightsOf(input: ParsedService, { balancer, origin, acquisition }: HolderOwnership): HolderRights {
  const guestPorts = balancer ? guestPortsOf(balancer) : [];
  const reservedPorts = new Set(guestPorts.filter((each) => isReservedForGuest(each, input)).map(({ port }) => port));
  // The other guest ports become the holder's, to keep or delete: the ports that the holder had as a guest before it
  // inherited the balancer, and the ports of guests that are gone or may no longer share it.
  const unreservedPorts = guestPorts.map(({ port }) => port).filter((port) => !reservedPorts.has(port));
  const record = balancer && origin === 'adopted' ? recordFor(balancer, input, unreservedPorts) : undefined;
  const targets = new Set(record?.targets);
  const inherited =
    acquisition === 'inherit' ||
    acquisition === 'replace' ||
    (acquisition === 'held' && labelsOf(balancer).inherited !== undefined);
  return {
    ...input,
    origin,
    record,
    inherited,
    isHandOver: acquisition === 'hand-over',
    keepsLiveSettings: inherited || origin !== 'created',
    ownsListener: (port) => !reservedPorts.has(port) && (record?.listeners.includes(port) ?? true),
    ownsTarget: (key) => record === undefined || targets.has(key),
  };
}

/**
 * Whether the holder must leave a guest's port alone. A managed guest removes its own listeners, so its ports are
 * always left alone. An unmanaged guest keeps its ports only while it is a LoadBalancer and the holder's `share-with`
 * allows its namespace or does not parse.
 */
export function isReservedForGuest({ serviceUid }: GuestPort, { uid, parsed, snapshot }: ParsedService): boolean {
  const guest = serviceUid === uid ? undefined : snapshot.owners.serviceWithUid(serviceUid);
  if (!guest) return false;
  if (scopeOf(guest, snapshot).kind === 'managed') return true;
  const isAllowed = sharesWith(parsed.values, guest.metadata.namespace) || parsed.invalid.has(keyOf('share-with'));
  return guest.spec.type === 'LoadBalancer' && isAllowed;
}

/**
 * The stored adoption record, or an empty one, in this holder's name and with `unreservedPorts` among its listeners.
 */
function recordFor(
  balancer: Balancer,
  { service, uid, snapshot }: ParsedService,
  unreservedPorts: readonly number[],
): AdoptionRecord {
  const { origin, serviceUid } = labelsOf(balancer);
  const isHeld = origin === 'adopted' && serviceUid === service.metadata.uid;
  // If the record of a balancer that the Service holds is lost, its listeners are those that forward to its NodePorts.
  const recognised = isHeld ? forwardedPorts(balancer, service) : [];
  const stored = snapshot.owners.recordOf(balancer) ?? { ...emptyRecord(uid), listeners: recognised };
  return { ...stored, serviceUid: uid, listeners: [...new Set([...stored.listeners, ...unreservedPorts])] };
}
