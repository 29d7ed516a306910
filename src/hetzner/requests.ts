import type { Logger } from 'pino';
import { sleepUntil } from '../runtime/abort.ts';
import { jitter, nextDelay } from '../runtime/backoff.ts';
import { type HetznerTimings, TIMINGS } from '../runtime/timings.ts';
import { errorFromReply, HetznerError, wasNotApplied, withoutPrivateKey } from './errors.ts';
import { Budget, RequestGroup } from './rate-limit.ts';
import { isSendableToken } from './token.ts';
import { type HetznerReply, HetznerTransport, type TransportOptions } from './transport.ts';

export interface CloudOptions extends TransportOptions {
  readonly token: () => string | undefined;
  readonly log: Logger;
  readonly timings?: Partial<HetznerTimings>;
}

export interface WriteGuard {
  readonly signal: AbortSignal;
  /** Throws to stop a write. It is called before each attempt, with no wait between the call and the request. */
  readonly assertMayWrite: () => void;
  /** The token to write with, in place of the current one. */
  readonly token?: string | undefined;
  readonly group?: RequestGroup;
}

/** A reply's top-level object. */
export type ReplyBody = Readonly<Record<string, unknown>>;

interface Call extends Partial<WriteGuard> {
  readonly method: string;
  readonly path: string;
  /** Makes the query at the moment of sending. */
  readonly query?: () => string;
  readonly group: RequestGroup;
  /** When the call stops waiting for the request budget. */
  readonly waitsUntil: number;
  readonly body?: object;
}

const READ_ATTEMPTS = 3;
const WRITE_ATTEMPTS = 6;
/**
 * How long a request waits for the budget, in multiples of `budgetWaitMs`. A new target takes nothing away, so it may rest
 * on an older list than other writes. A read outlasts all the writes that are ahead of it.
 */
const BUDGET_WAITS = { write: 1, newTarget: 2, read: 3 };

/** Authenticated requests to the Cloud API, and the rules for retrying them. */
export class CloudApi {
  readonly budget: Budget;
  readonly timings: HetznerTimings;
  readonly #options: CloudOptions;
  readonly #transport: HetznerTransport;

  constructor(options: CloudOptions) {
    this.timings = { ...TIMINGS.hetzner, ...options.timings };
    this.budget = new Budget(this.timings);
    this.#options = options;
    this.#transport = new HetznerTransport('cloud', options, this.timings.requestMs);
  }

  describe(method: string, path: string): string {
    return this.#transport.describe(method, path);
  }

  read(path: string, signal: AbortSignal | undefined, group?: RequestGroup): Promise<ReplyBody> {
    const giveUpAt = performance.now() + 2 * this.timings.requestMs;
    return this.#withRetries(
      this.#readCall(path, signal, group),
      READ_ATTEMPTS,
      (error) => error.kind === 'transient' && error.code !== 'maintenance' && performance.now() < giveUpAt,
    );
  }

  /** Reads without retrying, for a caller that has its own schedule. */
  readOnce(path: string, signal?: AbortSignal, group?: RequestGroup, query?: () => string): Promise<ReplyBody> {
    return this.#attempt({ ...this.#readCall(path, signal, group), query });
  }

  /**
   * Retries a write only if it was certainly not applied. After a lost reply or a 5xx, the caller must read and plan
   * again. So must the caller of a deletion, since someone may have begun to use the object meanwhile.
   */
  write(method: string, path: string, body: object | undefined, guard: WriteGuard): Promise<ReplyBody> {
    const { signal, token, group = new RequestGroup() } = guard;
    const patience = path.endsWith('/add_target') ? BUDGET_WAITS.newTarget : BUDGET_WAITS.write;
    const waitsUntil = performance.now() + patience * this.timings.budgetWaitMs;
    return this.#withRetries(
      { method, path, body, signal, token, group, waitsUntil, assertMayWrite: () => guard.assertMayWrite() },
      method === 'DELETE' ? 1 : WRITE_ATTEMPTS,
      wasNotApplied,
    );
  }

  #readCall(path: string, signal: AbortSignal | undefined, group: RequestGroup = new RequestGroup()): Call {
    const waitsUntil = performance.now() + BUDGET_WAITS.read * this.timings.budgetWaitMs;
    return { method: 'GET', path, signal, group, waitsUntil };
  }

  async #withRetries(call: Call, attempts: number, mayRetry: (error: HetznerError) => boolean): Promise<ReplyBody> {
    let delayMs: number | undefined;
    for (let attempt = 1; ; attempt++) {
      try {
        return await this.#attempt(call);
      } catch (error) {
        if (!(error instanceof HetznerError) || attempt === attempts || !mayRetry(error)) throw error;
        this.#options.log.debug({ attempt, correlationId: error.correlationId }, `${error.message}; retrying`);
        delayMs = nextDelay(delayMs, this.timings.retry);
        await sleepUntil(performance.now() + jitter(delayMs), call.signal);
      }
    }
  }

  async #attempt(call: Call): Promise<ReplyBody> {
    const what = this.describe(call.method, call.path);
    const reply = await this.#send(what, call);
    const { status, json, correlationId } = reply;
    if (status < 200 || status >= 300)
      throw errorFromReply(what, { ...reply, json: withoutPrivateKey(json, call.body) });
    if (status === 204) return {};
    if (typeof json === 'object' && json !== null) return json as ReplyBody;
    const message = `${what}: HTTP ${status}, but the reply is not a JSON object`;
    throw new HetznerError(message, { code: 'invalid_response', kind: 'transient', status, correlationId });
  }

  async #send(what: string, call: Call): Promise<HetznerReply> {
    const { method, body, signal, query } = call;
    const permit = await this.budget.permit(call.path, call.group, call.waitsUntil, signal);
    if (!permit) {
      const message = `${what} was not sent: the project's hourly request budget is spent. If that lasts, find the client that spends it.`;
      throw new HetznerError(message, { code: 'budget_reserved', kind: 'transient' });
    }
    let reply: HetznerReply | undefined;
    try {
      const token = call.token ?? this.#options.token();
      if (!token || !isSendableToken(token)) {
        const message = `${what}: there is no usable token. Set HCLOUD_TOKEN or HCLOUD_TOKEN_FILE.`;
        throw new HetznerError(message, { code: 'no_token', kind: 'credentials' });
      }
      call.assertMayWrite?.();
      const path = query ? `${call.path}?${query()}` : call.path;
      reply = await this.#transport.send({ method, path, body, signal, authorization: `Bearer ${token}` });
      return reply;
    } finally {
      permit(reply);
    }
  }
}
