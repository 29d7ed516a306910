import type { KubeClient } from './client.ts';
import { hasStatus } from './error.ts';
import { revision } from './store.ts';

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

/** `conflict` means that another write came first. It does not tell who holds the Lease. */
export type AcquireResult = 'acquired' | 'held-by-other' | 'conflict';

export function leasePath({ namespace, name }: LeaseAddress): string {
  return `/apis/coordination.k8s.io/v1/namespaces/${encodeURIComponent(namespace)}/leases/${encodeURIComponent(name)}`;
}

/** Whether a replica has renewed the Lease lately. It compares two machines' clocks, so no election may rest on it. */
export async function isLeaseHeld(address: LeaseAddress): Promise<boolean> {
  const lease = await address.client.get<Lease>(leasePath(address));
  const { holderIdentity, renewTime = '', leaseDurationSeconds = 0 } = lease?.spec ?? {};
  return Boolean(holderIdentity) && Date.now() < Date.parse(renewTime) + 2000 * leaseDurationSeconds;
}

/** One candidate's reads and writes of a Lease. The resourceVersion decides every race between candidates. */
export class LeaseLock {
  readonly #address: LeaseAddress;
  readonly #identity: string;
  readonly #durationSeconds: number;
  /** The Lease as this candidate last wrote it, so that a renewal needs no read. */
  #written: Lease | undefined;
  /** Another holder's last renewal, and when it expires on the local monotonic clock, since wall clocks may differ. */
  #otherHolder: { renewal: string; revision: bigint; expiresAt: number } | undefined;
  /** The Lease's revision at the last read or write. */
  #revision = 0n;
  readonly #onRestore: (() => void) | undefined;

  /** `onRestore` is called when the Lease's revision goes back, which only a restore of etcd brings about. */
  constructor(address: LeaseAddress, identity: string, durationMs: number, onRestore?: () => void) {
    this.#address = address;
    this.#onRestore = onRestore;
    this.#identity = identity;
    this.#durationSeconds = Math.ceil(durationMs / 1000);
  }

  async tryAcquireOrRenew(signal: AbortSignal): Promise<AcquireResult> {
    if (this.#written && (await this.#writeAsHolder(this.#written, signal))) return 'acquired';
    const lease = await this.#read(signal);
    if (this.#isHeldByOther(lease)) return 'held-by-other';
    return (await this.#writeAsHolder(lease, signal)) ? 'acquired' : 'conflict';
  }

  async release(signal: AbortSignal): Promise<void> {
    this.#written = undefined;
    // A cancelled renewal may still be applied between the read and the write, which then has to be repeated.
    for (;;) {
      const lease = await this.#read(signal);
      if (lease?.spec?.holderIdentity !== this.#identity) return;
      if (await this.#write({ ...lease, spec: { ...lease.spec, holderIdentity: '' } }, signal)) return;
    }
  }

  async #read(signal: AbortSignal): Promise<Lease | undefined> {
    const lease = await this.#address.client.get<Lease>(leasePath(this.#address), signal);
    return lease && this.#noteRevision(lease);
  }

  #noteRevision(lease: Lease): Lease {
    const current = revision(lease.metadata.resourceVersion);
    if (current < this.#revision) this.#onRestore?.();
    this.#revision = current;
    return lease;
  }

  #isHeldByOther(lease: Lease | undefined): boolean {
    const { holderIdentity, renewTime, leaseDurationSeconds = this.#durationSeconds } = lease?.spec ?? {};
    const namesOther = Boolean(holderIdentity) && holderIdentity !== this.#identity;
    const read = revision(lease?.metadata.resourceVersion);
    const seen = this.#otherHolder?.revision ?? 0n;
    // Neither deleting a Lease nor restoring an older one with etcd releases it. Its holder keeps leading, and may have
    // renewed it since the last read.
    const heldElsewhere = namesOther || read < seen;
    const renewal = `${holderIdentity} ${renewTime}`;
    if (!heldElsewhere) this.#otherHolder = undefined;
    else if (renewal !== this.#otherHolder?.renewal) {
      const expiresAt = performance.now() + leaseDurationSeconds * 1000;
      this.#otherHolder = { renewal, revision: namesOther ? read : seen, expiresAt };
    }
    return performance.now() < (this.#otherHolder?.expiresAt ?? 0);
  }

  async #writeAsHolder(lease: Lease | undefined, signal: AbortSignal): Promise<boolean> {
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
    if (this.#written) this.#otherHolder = undefined;
    return this.#written !== undefined;
  }

  /** Uses PUT even to create the Lease, because RBAC can limit a PUT to one name and cannot do so for a POST. */
  async #write(lease: Lease, signal: AbortSignal): Promise<Lease | undefined> {
    try {
      return this.#noteRevision(await this.#address.client.replace<Lease>(leasePath(this.#address), lease, signal));
    } catch (error) {
      // The loser of a race to create gets 422, for updating without a resource version.
      if (hasStatus(error, 409) || (hasStatus(error, 422) && !lease.metadata.resourceVersion)) return undefined;
      throw error;
    }
  }
}
