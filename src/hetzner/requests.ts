import type { Logger } from 'pino';
import { errorFromReply, HetznerError, hasCode } from './errors.ts';
import { Budget } from './rate-limit.ts';
import { isSendableToken } from './token.ts';
import { HetznerTransport, REQUEST_DEADLINE_MS, type TransportOptions } from './transport.ts';
import { sleepUntil } from './waiting.ts';

export interface CloudTimings {
  /** The deadline of one attempt. */
  readonly requestMs: number;
  /** The first wait before a retry. Each further one doubles. */
  readonly retryMs: number;
  /** The first pause after a 429. */
  readonly rateLimitPauseMs: number;
  /** When an action is polled, counted from its start. */
  readonly pollAtMs: readonly number[];
  /** How often it is polled after that. */
  readonly pollEveryMs: number;
  /** How long an action is waited for. */
  readonly actionMs: number;
}

export interface CloudOptions extends TransportOptions {
  readonly token: () => string | undefined;
  readonly log: Logger;
  readonly timings?: Partial<CloudTimings>;
}

export interface WriteGuard {
  readonly signal: AbortSignal;
  /** Throws to stop a write. Called with no wait between it and the sending of each attempt. */
  readonly assertMayWrite: () => void;
}

/** A reply's top-level object. */
export type Body = Readonly<Record<string, unknown>>;

interface Call {
  readonly method: string;
  readonly path: string;
  readonly body?: object;
  readonly signal: AbortSignal | undefined;
  readonly assertMayWrite?: () => void;
}

const TIMINGS: CloudTimings = {
  requestMs: REQUEST_DEADLINE_MS,
  retryMs: 250,
  rateLimitPauseMs: 1000,
  pollAtMs: [300, 1100, 2500, 5000],
  pollEveryMs: 5000,
  actionMs: 120_000,
};
const READ_ATTEMPTS = 3;
const WRITE_ATTEMPTS = 6;
const LONGEST_PAUSE_FACTOR = 4;

/** Authenticated requests to the Cloud API, and the rules for repeating them. */
export class CloudApi {
  readonly budget = new Budget();
  readonly timings: CloudTimings;
  readonly #options: CloudOptions;
  readonly #transport: HetznerTransport;
  #pausedUntil = 0;
  #pauseFactor = 1;

  constructor(options: CloudOptions) {
    this.timings = { ...TIMINGS, ...options.timings };
    this.#options = options;
    this.#transport = new HetznerTransport('cloud', options, this.timings.requestMs);
  }

  describe(method: string, path: string): string {
    return this.#transport.describe(method, path);
  }

  read(path: string, signal: AbortSignal | undefined): Promise<Body> {
    const giveUpAt = performance.now() + 2 * this.timings.requestMs;
    return this.#repeat(
      { method: 'GET', path, signal },
      READ_ATTEMPTS,
      (error) => error.kind === 'transient' && error.code !== 'maintenance' && performance.now() < giveUpAt,
    );
  }

  /** For a caller with a schedule of its own. */
  readOnce(path: string, signal: AbortSignal): Promise<Body> {
    return this.#attempt({ method: 'GET', path, signal });
  }

  /** Repeats only what was certainly not applied. After a lost reply or a 5xx, the caller must read and plan again. */
  write(method: string, path: string, body: object | undefined, guard: WriteGuard): Promise<Body> {
    return this.#repeat(
      { method, path, body, signal: guard.signal, assertMayWrite: () => guard.assertMayWrite() },
      WRITE_ATTEMPTS,
      (error) => error.status === 429 || (error.status < 500 && hasCode(error, 'locked', 'conflict')),
    );
  }

  async #repeat(call: Call, attempts: number, mayRepeat: (error: HetznerError) => boolean): Promise<Body> {
    for (let attempt = 1; ; attempt++) {
      try {
        return await this.#attempt(call);
      } catch (error) {
        if (!(error instanceof HetznerError) || attempt === attempts || !mayRepeat(error)) throw error;
        this.#options.log.debug({ attempt, correlationId: error.correlationId }, `${error.message}; retrying`);
        const wait = this.timings.retryMs * 2 ** (attempt - 1) * (0.5 + Math.random() / 2);
        await sleepUntil(performance.now() + wait, call.signal);
      }
    }
  }

  async #attempt({ assertMayWrite, ...request }: Call): Promise<Body> {
    const what = this.describe(request.method, request.path);
    await sleepUntil(this.#pausedUntil, request.signal);
    const token = this.#options.token();
    if (!token || !isSendableToken(token)) {
      const message = `${what}: there is no usable token. Set HCLOUD_TOKEN or HCLOUD_TOKEN_FILE.`;
      throw new HetznerError(message, { code: 'no_token', kind: 'credentials' });
    }
    assertMayWrite?.();
    const reply = await this.#transport.send({ ...request, authorization: `Bearer ${token}` });
    const { status, json, correlationId } = reply;
    this.budget.observe(reply.headers);
    if (status === 429) this.#pause();
    if (status < 200 || status >= 300) throw errorFromReply(what, reply);
    this.#pauseFactor = 1;
    if (status === 204) return {};
    if (typeof json === 'object' && json !== null) return json as Body;
    const message = `${what}: HTTP ${status}, but the reply is not a JSON object`;
    throw new HetznerError(message, { code: 'invalid_response', kind: 'transient', status, correlationId });
  }

  /** RateLimit-Reset is when the bucket is full, up to an hour away; one request comes back every second. */
  #pause(): void {
    const now = performance.now();
    if (now < this.#pausedUntil) return;
    this.#pausedUntil = now + this.timings.rateLimitPauseMs * this.#pauseFactor;
    this.#pauseFactor = Math.min(this.#pauseFactor * 2, LONGEST_PAUSE_FACTOR);
  }
}
