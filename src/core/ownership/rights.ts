import { keyOf } from '../annotations/table.ts';
import { type AdoptionRecord, emptyRecord } from '../api/adoption-record.ts';
import type { Balancer } from '../api/hetzner.ts';
import { type GuestPort, guestPortsOf, LABEL, type Origin } from '../api/labels.ts';
import type { ParsedService } from '../snapshot/parsed-service.ts';
import type { HolderOwnership } from './resolve.ts';
import { scopeOf } from './scope.ts';

/** A holder's rights on its balancer. */
export interface HolderRights extends ParsedService {
  readonly origin: Origin;
  /** Set on an adopted balancer only. */
  readonly record: AdoptionRecord | undefined;
  readonly inherited: boolean;
  readonly isHandOver: boolean;
  /** Someone else chose the settings, so those that the Service does not state stay as they are. */
  readonly keepsUnstated: boolean;
  ownsListener(port: number): boolean;
  ownsTarget(key: string): boolean;
}

export function holderRightsOf(input: ParsedService, { balancer, origin, acquisition }: HolderOwnership): HolderRights {
  const guestPorts = balancer ? guestPortsOf(balancer) : [];
  const othersPorts = new Set(guestPorts.filter((held) => isHonoured(held, input)).map(({ port }) => port));
  // An heir's own ports, and those of guests that vanished, fall to the holder.
  const fallenPorts = guestPorts.map(({ port }) => port).filter((port) => !othersPorts.has(port));
  const record = balancer && origin === 'adopted' ? recordFor(balancer, input, fallenPorts) : undefined;
  const targets = new Set(record?.targets);
  const inherited =
    acquisition === 'inherit' || (acquisition === 'held' && balancer?.labels[LABEL.inherited] !== undefined);
  return {
    ...input,
    origin,
    record,
    inherited,
    isHandOver: acquisition === 'hand-over',
    keepsUnstated: inherited || origin !== 'created',
    ownsListener: (port) => !othersPorts.has(port) && (record?.listeners.includes(port) ?? true),
    ownsTarget: (key) => record === undefined || targets.has(key),
  };
}

/** A guest of ours withdraws its own listeners. One that is no longer ours keeps them only while the holder consents. */
export function isHonoured({ serviceUid }: GuestPort, { uid, parsed, snapshot }: ParsedService): boolean {
  const guest = serviceUid === uid ? undefined : snapshot.owners.serviceWithUid(serviceUid);
  if (!guest) return false;
  if (scopeOf(guest, snapshot).kind === 'managed') return true;
  const consent = parsed.values['share-with'];
  const isWelcome =
    consent === '*' || consent?.includes(guest.metadata.namespace) || parsed.invalid.has(keyOf('share-with'));
  return guest.spec.type === 'LoadBalancer' && isWelcome;
}

function recordFor(
  balancer: Balancer,
  { uid, snapshot }: ParsedService,
  fallenPorts: readonly number[],
): AdoptionRecord {
  const stored = snapshot.owners.recordOf(balancer) ?? emptyRecord(uid);
  return { ...stored, serviceUid: uid, listeners: [...new Set([...stored.listeners, ...fallenPorts])] };
}
