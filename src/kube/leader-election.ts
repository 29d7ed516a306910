import { randomBytes } from 'node:crypto';
import { hostname } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import { errorMessage } from '../core/text.ts';
import { onAbort, pause } from '../runtime/abort.ts';
import { jitter } from '../runtime/backoff.ts';
import { type ElectionTimings, TIMINGS } from '../runtime/timings.ts';
import { type AcquireResult, type Lease, type LeaseAddress, LeaseLock, leasePath } from './lease-lock.ts';

export interface Leadership {
  /** Aborts when the term is lost or the process shuts down. */
  signal: AbortSignal;
  /** Throws unless we hold the Lease at this instant. Call it right before each write. */
  assertLeading(): void;
}

export interface ElectionOptions extends LeaseAddress {
  identity: string;
  log: Logger;
  signal: AbortSignal;
  timings?: Partial<ElectionTimings> | undefined;
  lead: (leadership: Leadership) => Promise<void>;
  onChange?: ((leading: boolean) => void) | undefined;
}

class NotLeadingError extends Error {
  override readonly name = 'NotLeadingError';

  constructor() {
    super('This replica no longer holds the Lease');
  }
}

/** The suffix tells apart processes on one host, and a restarted container from its former self. */
export function electionIdentity(): string {
  return `${hostname()}_${randomBytes(6).toString('hex')}`;
}

/** Who holds the Lease now, if anyone. It only reads. */
export async function leaseHolder(
  options: LeaseAddress & Partial<Pick<ElectionOptions, 'signal' | 'timings'>>,
): Promise<string | undefined> {
  const { client, signal } = options;
  const read = async (): Promise<Lease['spec']> => (await client.get<Lease>(leasePath(options), signal))?.spec;
  const { holderIdentity, renewTime, leaseDurationSeconds = 0 } = (await read()) ?? {};
  if (!holderIdentity) return undefined;
  if (Date.parse(renewTime ?? '') + leaseDurationSeconds * 1000 > Date.now()) return holderIdentity;
  // It looks lapsed, but our clock may be ahead of the holder's: see whether it is renewed.
  await sleep(1.5 * (options.timings?.retryMs ?? TIMINGS.election.retryMs), undefined, { signal });
  const later = await read();
  return (later?.renewTime !== renewTime && later?.holderIdentity) || undefined;
}

/** Stands for election until the signal aborts, and runs `lead` for each term won. Terms never overlap. */
export function runElection(options: ElectionOptions): Promise<void> {
  return new Election(options).run();
}

class Election {
  readonly #options: ElectionOptions;
  readonly #timings: ElectionTimings;
  readonly #lock: LeaseLock;
  #leadsUntil = 0;
  #failing = false;

  constructor(options: ElectionOptions) {
    this.#options = options;
    this.#timings = { ...TIMINGS.election, ...options.timings };
    this.#lock = new LeaseLock(options, options.identity, this.#timings.leaseMs);
  }

  async run(): Promise<void> {
    const { signal } = this.#options;
    const { retryMs } = this.#timings;
    while (!signal.aborted) {
      // Not cut short by a shutdown: a claim that may have landed has to be seen through, to be given up.
      if ((await this.#claim()) === 'ours') {
        if (!signal.aborted) await this.#leadUntilLost();
        await this.#release();
        // Long enough for another replica to take a turn.
        await pause(retryMs, signal);
      }
      await pause(jitter(retryMs), signal);
    }
  }

  async #leadUntilLost(): Promise<void> {
    const { signal, lead, log, onChange, identity } = this.#options;
    const work = new AbortController();
    const held = new AbortController();
    const lose = (cause: string): void => {
      if (held.signal.aborted) return;
      log.warn({ identity, cause }, 'Lost the Lease; no longer writing');
      held.abort();
    };
    // The clock is read here and not left to a timer, which a process that was paused would run too late.
    const stillLeading = (): boolean => {
      if (performance.now() >= this.#leadsUntil) lose('it was not renewed in time');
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
    log.info({ identity }, 'Took the Lease');
    onChange?.(true);
    // Renewal goes on through a shutdown, so that `lead` can finish the write it is in.
    const renewing = this.#keepRenewing(held.signal, stillLeading, lose);
    try {
      await lead({ signal: work.signal, assertLeading });
    } catch (error) {
      if (!work.signal.aborted) log.error({ err: error }, 'The leader failed; giving the Lease up');
    }
    unsubscribe();
    held.abort();
    await renewing;
  }

  async #keepRenewing(held: AbortSignal, stillLeading: () => boolean, lose: (cause: string) => void): Promise<void> {
    const remaining = (): number => Math.max(0, this.#leadsUntil - performance.now());
    for (;;) {
      await pause(Math.min(this.#timings.retryMs, remaining()), held);
      if (!stillLeading()) return;
      if ((await this.#claim(remaining(), held)) === 'theirs') lose('another replica holds it');
    }
  }

  async #claim(withinMs: number = Number.POSITIVE_INFINITY, signal?: AbortSignal): Promise<AcquireResult | 'failed'> {
    const { renewDeadlineMs } = this.#timings;
    // Counted from before the request, since the others may start counting as soon as it lands.
    const started = performance.now();
    const attempt = new AbortController();
    // A third of the deadline, so that one dead connection does not cost the term.
    const limitMs = Math.min(withinMs, renewDeadlineMs / 3);
    const timer = setTimeout(() => attempt.abort(new Error('The Kubernetes API did not answer in time')), limitMs);
    const unsubscribe = onAbort(signal, () => attempt.abort());
    try {
      const outcome = await this.#lock.claim(attempt.signal);
      if (outcome === 'ours') this.#leadsUntil = started + renewDeadlineMs;
      this.#failing = false;
      return outcome;
    } catch (error) {
      if (!this.#failing && !signal?.aborted) {
        this.#options.log.warn({ error: errorMessage(error) }, 'Cannot take or renew the Lease; retrying');
      }
      this.#failing = true;
      return 'failed';
    } finally {
      clearTimeout(timer);
      unsubscribe();
    }
  }

  async #release(): Promise<void> {
    try {
      await this.#lock.release(AbortSignal.timeout(Math.ceil(this.#timings.renewDeadlineMs / 3)));
    } catch (error) {
      this.#options.log.warn({ error: errorMessage(error) }, 'Cannot give the Lease up; it will lapse');
    }
  }
}
