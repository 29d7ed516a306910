import type { KubeClient } from './client.ts';
import { hasStatus } from './error.ts';

export interface LeaseAddress {
  client: KubeClient;
  namespace: string;
  name: string;
}

export interface Lease {
  metadata: { name: string; namespace: string; resourceVersion?: string };
  spec?: {
    holderIdentity?: string;
    leaseDurationSeconds?: number;
    acquireTime?: string;
    renewTime?: string;
    leaseTransitions?: number;
  };
}

/** `contended` says only that someone wrote first, and not who holds the Lease. */
export type AcquireResult = 'ours' | 'theirs' | 'contended';

export function leasePath({ namespace, name }: LeaseAddress): string {
  return `/apis/coordination.k8s.io/v1/namespaces/${encodeURIComponent(namespace)}/leases/${encodeURIComponent(name)}`;
}

/** One contender's reads and writes of a Lease. Resource versions settle every race. */
export class LeaseLock {
  readonly #address: LeaseAddress;
  readonly #identity: string;
  readonly #durationSeconds: number;
  /** The Lease as we last wrote it, which saves a renewal its read. */
  #written: Lease | undefined;
  /** Another holder's last renewal, and when it lapses on our monotonic clock: their wall clock is not ours. */
  #rival: { renewal: string; lapsesAt: number } | undefined;

  constructor(address: LeaseAddress, identity: string, durationMs: number) {
    this.#address = address;
    this.#identity = identity;
    this.#durationSeconds = Math.ceil(durationMs / 1000);
  }

  /** Takes or renews the Lease. */
  async claim(signal: AbortSignal): Promise<AcquireResult> {
    if (this.#written && (await this.#hold(this.#written, signal))) return 'ours';
    const lease = await this.#read(signal);
    if (this.#heldByRival(lease)) return 'theirs';
    return (await this.#hold(lease, signal)) ? 'ours' : 'contended';
  }

  async release(signal: AbortSignal): Promise<void> {
    this.#written = undefined;
    // A renewal that we abandoned may land between our read and our write.
    for (;;) {
      const lease = await this.#read(signal);
      if (lease?.spec?.holderIdentity !== this.#identity) return;
      if (await this.#write({ ...lease, spec: { ...lease.spec, holderIdentity: '' } }, signal)) return;
    }
  }

  #read(signal: AbortSignal): Promise<Lease | undefined> {
    return this.#address.client.get<Lease>(leasePath(this.#address), signal);
  }

  #heldByRival(lease: Lease | undefined): boolean {
    const { holderIdentity, renewTime, leaseDurationSeconds = this.#durationSeconds } = lease?.spec ?? {};
    // A deleted Lease is not a released one: its holder goes on leading, and may have renewed since we last looked.
    const heldElsewhere = lease ? Boolean(holderIdentity) && holderIdentity !== this.#identity : Boolean(this.#rival);
    const renewal = `${holderIdentity} ${renewTime}`;
    if (!heldElsewhere) this.#rival = undefined;
    else if (renewal !== this.#rival?.renewal) {
      this.#rival = { renewal, lapsesAt: performance.now() + leaseDurationSeconds * 1000 };
    }
    return performance.now() < (this.#rival?.lapsesAt ?? 0);
  }

  async #hold(lease: Lease | undefined, signal: AbortSignal): Promise<boolean> {
    const { namespace, name } = this.#address;
    // A Lease's times take exactly six fractional digits.
    const now = new Date().toISOString().replace('Z', '000Z');
    const takeover = lease?.spec?.holderIdentity !== this.#identity && {
      holderIdentity: this.#identity,
      acquireTime: now,
      leaseTransitions: lease ? (lease.spec?.leaseTransitions ?? 0) + 1 : 0,
    };
    const spec = { ...lease?.spec, ...takeover, leaseDurationSeconds: this.#durationSeconds, renewTime: now };
    this.#written = await this.#write({ metadata: { namespace, name }, ...lease, spec }, signal);
    if (this.#written) this.#rival = undefined;
    return this.#written !== undefined;
  }

  /** PUT also creates a Lease, and RBAC can limit that to one name, which it cannot for POST. */
  async #write(lease: Lease, signal: AbortSignal): Promise<Lease | undefined> {
    try {
      return await this.#address.client.replace<Lease>(leasePath(this.#address), lease, signal);
    } catch (error) {
      // The loser of a race to create gets 422, for updating without a resource version.
      if (hasStatus(error, 409) || (hasStatus(error, 422) && !lease.metadata.resourceVersion)) return undefined;
      throw error;
    }
  }
}
