import type { Logger } from 'pino';
import type { RobotServer } from '../core/api/hetzner.ts';
import { raceAbort } from '../runtime/abort.ts';
import { type HetznerTimings, TIMINGS } from '../runtime/timings.ts';
import { TokenBucket } from '../runtime/token-bucket.ts';
import { decode, decodeRobotServer } from './decode.ts';
import { errorFromReply, HetznerError, invalidResponse } from './errors.ts';
import { type HetznerReply, HetznerTransport, type TransportOptions } from './transport.ts';

interface RobotOptions extends TransportOptions {
  readonly user: string;
  readonly password: string;
  readonly log: Logger;
  readonly timings?: Pick<HetznerTimings, 'requestMs'>;
}

const PATH = '/server';
// This allows at most 70 requests in any hour, so that two replicas and HCCM together stay under Robot's 200.
const REQUEST_LIMIT = { burst: 10, refillMs: 60_000 };
const MAX_PAUSE_S = 3600;

/**
 * A client of Robot, the API for dedicated servers. It never retries, and fails a call that would exceed its rate
 * limit.
 */
export class RobotClient {
  readonly #transport: HetznerTransport;
  readonly #authorization: string;
  readonly #log: Logger;
  readonly #what: string;
  readonly #tokenBucket = new TokenBucket(REQUEST_LIMIT);
  #blocked: { readonly error: HetznerError; readonly until: number } | undefined;
  #queue: Promise<unknown> = Promise.resolve();

  constructor(options: RobotOptions) {
    this.#transport = new HetznerTransport('robot', options, (options.timings ?? TIMINGS.hetzner).requestMs);
    this.#authorization = `Basic ${Buffer.from(`${options.user}:${options.password}`).toString('base64')}`;
    this.#log = options.log;
    this.#what = this.#transport.describe('GET', PATH);
  }

  listServers(signal?: AbortSignal): Promise<RobotServer[]> {
    // Reads run one at a time, so that a wrong password is tried once however many callers there are.
    const read = this.#queue.then(() => this.#read(signal));
    this.#queue = read.catch(() => undefined);
    return raceAbort(read, signal);
  }

  async #read(signal: AbortSignal | undefined): Promise<RobotServer[]> {
    signal?.throwIfAborted();
    const now = performance.now();
    if (this.#blocked && now < this.#blocked.until) throw this.#blocked.error;
    if (!this.#tokenBucket.take(now)) {
      const message = `${this.#what}: delayed for up to a minute, to stay within Robot's 200 requests an hour`;
      throw new HetznerError(message, { code: 'budget_reserved', kind: 'transient' });
    }
    const reply = await this.#transport.send({ method: 'GET', path: PATH, authorization: this.#authorization, signal });
    if (reply.status !== 200) {
      const error = this.#handleErrorReply(reply);
      if (reply.status === 404 && error.code !== 'invalid_response') return [];
      throw error;
    }
    if (!Array.isArray(reply.json)) throw invalidResponse(this.#what, 'the reply is not a list');
    return reply.json
      .map((entry: { server?: unknown } | null) => decode(this.#what, entry?.server, decodeRobotServer))
      .sort((a, b) => a.server_number - b.server_number);
  }

  #handleErrorReply(reply: HetznerReply): HetznerError {
    if (reply.status === 401) {
      const error = new HetznerError(
        `${this.#what}: the login was refused. Correct ROBOT_USER and ROBOT_PASSWORD, then restart: ` +
          'it is not tried again, because three failures block this address for ten minutes.',
        { code: 'UNAUTHORIZED', kind: 'credentials', status: 401 },
      );
      this.#blocked = { error, until: Number.POSITIVE_INFINITY };
      return error;
    }
    const error = errorFromReply(this.#what, reply);
    if (error.code === 'RATE_LIMIT_EXCEEDED') {
      const interval = Number((reply.json as { error: { interval?: unknown } }).error.interval);
      const seconds = interval > 0 ? Math.min(interval, MAX_PAUSE_S) : MAX_PAUSE_S;
      this.#blocked = { error, until: performance.now() + seconds * 1000 };
      this.#log.warn({ seconds }, "Robot's request limit is spent; its server list is not read until the limit resets");
    }
    return error;
  }
}
