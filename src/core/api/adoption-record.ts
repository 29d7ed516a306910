import type { Listener } from './hetzner.ts';
import type { StringMap } from './service.ts';

/**
 * What we did to a balancer that someone else made. It is stored in a ConfigMap under the balancer's ID, because
 * `terraform apply` resets a balancer's labels and `kubectl replace` a Service's annotations.
 */
export interface AdoptionRecord {
  readonly version: 1;
  readonly serviceUid: string;
  /** Listen ports that are ours. */
  readonly listeners: readonly number[];
  /** Keys of the targets that we added. */
  readonly targets: readonly string[];
  /** Listeners that we overwrote with the owner's consent, as they were. */
  readonly replaced: readonly Listener[];
  /** The network, when it was we who attached it. */
  readonly network?: number;
  /** A copy of those of our labels that only the balancer would otherwise hold: guests' ports, our protection. */
  readonly labels?: StringMap;
  /** The earlier value of each setting that we changed. */
  readonly original: {
    readonly algorithm?: string;
    readonly type?: string;
    readonly publicInterface?: boolean;
    readonly ipv4Rdns?: string | null;
    readonly ipv6Rdns?: string | null;
  };
}

/** `unreadable` is a damaged record, or one from a later release. Its balancer is not touched. */
export type Adoptions = ReadonlyMap<number, AdoptionRecord | 'unreadable'>;

export function emptyRecord(serviceUid: string): AdoptionRecord {
  return { version: 1, serviceUid, listeners: [], targets: [], replaced: [], original: {} };
}

export function parseAdoptions(data: StringMap | undefined): Adoptions {
  return new Map(Object.entries(data ?? {}).map(([balancerId, text]) => [Number(balancerId), parseRecord(text)]));
}

function parseRecord(text: string): AdoptionRecord | 'unreadable' {
  try {
    const record = JSON.parse(text) as AdoptionRecord;
    const isWhole =
      record.version === 1 &&
      typeof record.serviceUid === 'string' &&
      record.listeners.every(Number.isInteger) &&
      record.targets.every((key) => typeof key === 'string') &&
      record.replaced.every((listener) => Number.isInteger(listener.listen_port)) &&
      typeof record.original === 'object' &&
      record.original !== null;
    return isWhole ? record : 'unreadable';
  } catch {
    return 'unreadable';
  }
}
