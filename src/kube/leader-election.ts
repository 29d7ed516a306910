import { randomBytes } from 'node:crypto';
import { hostname } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import { errorMessage } from '../core/text.ts';
import { onAbort, pause, withDeadline } from '../runtime/abort.ts';
import { jitter } from '../runtime/backoff.ts';
import { LogOnce } from '../runtime/log.ts';
import { TIMINGS, type Timings } from '../runtime/timings.ts';
import { type AcquireResult, type Lease, type LeaseAddress, LeaseLock, leasePath } from './lease-lock.ts';

export interface Leadership {
  /** Aborts when the Lease is lost or the process shuts down. */
  signal: AbortSignal;
  /** Throws unless this replica holds the Lease at this instant. Call it right before each write. */
  assertLeading(): void;
}

interface ElectionOptions extends LeaseAddress {
  identity: string;
  log: Logger;
  signal: AbortSignal;
  timings?: Partial<Timings['election']> | undefined;
  lead: (leadership: Leadership) => Promise<void>;
  onChange?: ((leading: boolean) => void) | undefined;
}

class NotLeadingError extends Error {
  override readonly name = 'NotLeadingError';

  constructor() {
    super('This replica no longer holds the Lease');
  }
}

/** The random suffix distinguishes processes on one host, and a restarted container from the one before it. */
export function electionIdentity(): string {
  return `${hostname()}_${randomBytes(6).toString('hex')}`;
}

/**
 * Returns the identity of the current leader, if there is one. It writes nothing. Under `untilRenewed` it waits until the
 * Lease is renewed or lapses, because a leader that has lost its rights cannot give it up.
 */
export async function leaseHolder(
  options: LeaseAddress & Pick<ElectionOptions, 'timings'> & { untilRenewed?: boolean },
): Promise<string | undefined> {
  const { retryMs } = { ...TIMINGS.election, ...options.timings };
  const read = async (): Promise<Lease['spec']> => (await options.client.get<Lease>(leasePath(options)))?.spec;
  const { holderIdentity, renewTime, leaseDurationSeconds = 0 } = (await read()) ?? {};
  if (!holderIdentity) return undefined;
  const leftMs = leaseDurationSeconds * 1000 - Math.max(0, Date.now() - Date.parse(renewTime ?? ''));
  if (leftMs > 0 && !options.untilRenewed) return holderIdentity;
  // A Lease that looks expired is watched too, because the local clock may be ahead of the holder's.
  for (let waitMs = Math.max(leftMs || 0, 3 * retryMs); waitMs > 0; waitMs -= retryMs) {
    await sleep(retryMs);
    const later = await read();
    if (!later?.holderIdentity || later.renewTime !== renewTime) return later?.holderIdentity || undefined;
  }
  return undefined;
}

/** Campaigns until the signal aborts, and runs `lead` each time that it takes the Lease. Two runs never overlap. */
export async function runElection(options: ElectionOptions): Promise<void> {
  const { signal, lead, log, onChange, identity } = options;
  const { leaseMs, retryMs, renewDeadlineMs } = { ...TIMINGS.election, ...options.timings };
  // The Lease is read from etcd itself, so it shows a restore that an API server's cache hides from the informers.
  const lock = new LeaseLock(options, identity, leaseMs, () =>
    log.warn(
      "The Lease's revision went back, as after a restore of etcd. Restart each API server that has run since before the restore, because it serves lists and watches from its old cache",
    ),
  );
  const logOnce = new LogOnce();
  let leadsUntil = 0;

  while (!signal.aborted) {
    // A shutdown does not cancel this attempt: if the write is applied, the Lease has to be released again.
    if ((await tryAcquireOrRenew()) === 'acquired') {
      if (!signal.aborted) await leadUntilLost();
      await lock.release(AbortSignal.timeout(Math.ceil(renewDeadlineMs / 3))).catch((error: unknown) => {
        log.warn({ error: errorMessage(error) }, 'Cannot give the Lease up; it will lapse');
      });
      // This extra wait gives another replica the chance to take the Lease.
      await pause(retryMs, signal);
    }
    await pause(jitter(retryMs), signal);
  }

  async function leadUntilLost(): Promise<void> {
    const work = new AbortController();
    const held = new AbortController();
    const lose = (cause: string): void => {
      if (held.signal.aborted) return;
      log.warn({ identity, cause }, 'Lost the Lease; this replica is no longer the leader, and stops writing');
      held.abort();
    };
    // This reads the clock, because a timer would fire too late in a process that has been paused.
    const stillLeading = (): boolean => {
      if (performance.now() >= leadsUntil) lose('it was not renewed in time');
      return !held.signal.aborted;
    };
    const assertLeading = (): void => {
      if (!stillLeading()) throw new NotLeadingError();
    };
    onAbort(held.signal, () => {
      work.abort(new NotLeadingError());
      onChange?.(false);
    });
    const unsubscribe = onAbort(signal, () => work.abort(signal.reason));
    log.info({ identity }, 'Took the Lease; this replica is the leader');
    onChange?.(true);
    // Renewal goes on through a shutdown, so that `lead` can finish its current write.
    const renewing = keepRenewing(held.signal, stillLeading, lose);
    try {
      await lead({ signal: work.signal, assertLeading });
    } catch (error) {
      if (!work.signal.aborted) log.error({ err: error }, 'The leader failed; giving the Lease up');
    }
    unsubscribe();
    held.abort();
    await renewing;
  }

  async function keepRenewing(
    held: AbortSignal,
    stillLeading: () => boolean,
    lose: (cause: string) => void,
  ): Promise<void> {
    const remaining = (): number => Math.max(0, leadsUntil - performance.now());
    for (;;) {
      await pause(Math.min(retryMs, remaining()), held);
      if (!stillLeading()) return;
      if ((await tryAcquireOrRenew(remaining(), held)) === 'held-by-other') lose('another replica holds it');
    }
  }

  async function tryAcquireOrRenew(withinMs = Infinity, held?: AbortSignal): Promise<AcquireResult | 'failed'> {
    // The deadline counts from before the request, since other replicas may start counting as soon as it is applied.
    const started = performance.now();
    // One attempt gets a third of the deadline, so that one dead connection does not cost the leadership.
    const timeoutMs = Math.min(withinMs, renewDeadlineMs / 3);
    const timeoutError = (): Error => new Error('The Kubernetes API did not answer in time');
    try {
      const result = await withDeadline({ timeoutMs, timeoutError, signal: held }, (attempt) =>
        lock.tryAcquireOrRenew(attempt),
      );
      if (result === 'acquired') leadsUntil = started + renewDeadlineMs;
      logOnce.reset();
      return result;
    } catch (error) {
      if (logOnce.shouldLog() && !held?.aborted) {
        log.warn({ error: errorMessage(error) }, 'Cannot take or renew the Lease; retrying');
      }
      return 'failed';
    }
  }
}
