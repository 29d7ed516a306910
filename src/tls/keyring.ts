import { covers, expiryOf, hasBegun, isDue, isIssuedBy, type KeyPair } from './inspect.ts';
import { issueAuthority, issueLeaf, type Lifetimes } from './issue.ts';

/**
 * The contents of the TLS Secret. In a rollover the new CA moves from `next` to `authority`, and the old CA stays in
 * `retiring` for a while.
 */
export interface Keyring {
  authority: KeyPair;
  leaf: KeyPair;
  /** The new CA, which is published but signs nothing yet. */
  next: KeyPair | undefined;
  /** CAs that stay trusted while a replica may still serve their leaf. */
  retiring: readonly string[];
  /** An admin asked for a rollover that has not begun. */
  rolloverRequested: boolean;
  /** An admin asked for the current rollover, so the old CA is kept only briefly. */
  forced: boolean;
}

/** The readable parts of a Secret that may be empty or damaged. */
export type StoredKeyring = Omit<Keyring, 'authority' | 'leaf'> & Partial<Keyring>;

export interface KeyringContext {
  now: number;
  lifetimes: Lifetimes;
  hosts: readonly string[];
  /** Every CA in any caBundle. */
  published: readonly string[];
  /** The last complete keyring that this replica saw, from which it can restore the Secret. */
  lastKeyring: Keyring | undefined;
  /** The API servers have had time to trust `next`. */
  mayPromote: boolean;
  /** The replicas have had time to stop serving the leaves of `retiring`. */
  mayRetire: boolean;
}

interface KeyringChange {
  keyring: Keyring;
  /** Describes the change for the log. It is absent when the Secret needs no change. */
  change?: string;
}

export function trustBundle({ authority, next, retiring }: Keyring): string[] {
  return [authority.cert, ...(next ? [next.cert] : []), ...retiring];
}

export function isUsable(pair: KeyPair | undefined, now: number): pair is KeyPair {
  return pair !== undefined && now < expiryOf(pair.cert);
}

/** Returns the keyring after the single most urgent change that it needs. */
export async function nextChange(stored: StoredKeyring, context: KeyringContext): Promise<KeyringChange> {
  const { now, hosts, lifetimes } = context;
  const { authority, leaf, next, retiring, rolloverRequested } = stored;
  if (!isUsable(authority, now)) return recover(stored, context);
  const isFit = leaf && isIssuedBy(leaf.cert, authority.cert) && covers(leaf.cert, hosts);
  if (!isFit || isRenewable(leaf, authority, context)) {
    const keyring = { ...stored, authority, leaf: await issueLeaf(authority, hosts, now, lifetimes) };
    return { keyring, change: 'Issued a serving certificate' };
  }
  const keyring = { ...stored, authority, leaf };
  if (!isUsable(next, now) && (rolloverRequested || isDue(authority.cert, now, lifetimes.authorityMs))) {
    const begun = { next: await issueAuthority(now, lifetimes), rolloverRequested: false, forced: rolloverRequested };
    return { keyring: { ...keyring, ...begun }, change: 'CA rollover: publishing the new CA beside the old' };
  }
  if (isUsable(next, now) && context.mayPromote) {
    const promoted = { authority: next, next: undefined, leaf: await issueLeaf(next, hosts, now, lifetimes) };
    return {
      keyring: { ...keyring, ...promoted, retiring: [...retiring, authority.cert] },
      change: 'CA rollover: switching to a certificate from the new CA',
    };
  }
  if (!next && retiring.length > 0 && context.mayRetire) {
    return { keyring: { ...keyring, retiring: [], forced: false }, change: 'CA rollover: retiring the old CA' };
  }
  return { keyring };
}

/** A leaf cannot outlive its CA, so a leaf that expires together with its CA gains nothing from a renewal. */
function isRenewable(leaf: KeyPair, authority: KeyPair, { now, lifetimes }: KeyringContext): boolean {
  if (!hasBegun(leaf.cert, now)) return true;
  return isDue(leaf.cert, now, lifetimes.leafMs) && expiryOf(leaf.cert) < expiryOf(authority.cert);
}

async function recover({ rolloverRequested }: StoredKeyring, context: KeyringContext): Promise<KeyringChange> {
  const { now, hosts, lifetimes, published, lastKeyring } = context;
  const restored = lastKeyring && isUsable(lastKeyring.authority, now) ? lastKeyring : undefined;
  const authority = restored?.authority ?? (await issueAuthority(now, lifetimes));
  const base = restored ?? {
    authority,
    leaf: await issueLeaf(authority, hosts, now, lifetimes),
    next: undefined,
    forced: false,
  };
  // Some replica may be serving a leaf of any CA that is published.
  const inUse = [authority.cert, base.next?.cert];
  const retiring = [...new Set([...(restored?.retiring ?? []), ...published])].filter(
    (cert) => !inUse.includes(cert) && now < expiryOf(cert),
  );
  return {
    keyring: { ...base, retiring, rolloverRequested },
    change: restored ? 'Restored the TLS Secret from memory' : 'Issued a CA and a serving certificate',
  };
}
