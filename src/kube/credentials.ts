import type { Agent, OutgoingHttpHeaders } from 'node:http';
import type { RequestOptions } from 'node:https';
import { isDeepStrictEqual } from 'node:util';
import { errorMessage } from '../core/text.ts';
import { KubeError } from './error.ts';

/** The TLS settings, the authentication headers and the keep-alive agent to send a request with. */
export type Credentials = RequestOptions & { agent: Agent; headers: OutgoingHttpHeaders };

// client-go uses the same period. The kubelet replaces a projected token minutes before it expires.
const REFRESH_MS = 60_000;

/** Reloads token files, certificates and plugins every minute and after a 401, and keeps connections open if it can. */
export class CredentialSource {
  readonly #load: (afterRejection: boolean) => Promise<Credentials>;
  #credentials: Credentials | undefined;
  #loading: Promise<Credentials> | undefined;
  #refreshAt = 0;
  #wasRejected = false;

  constructor(load: (afterRejection: boolean) => Promise<Credentials>) {
    this.#load = load;
  }

  async current(): Promise<Credentials> {
    if (this.#credentials && performance.now() < this.#refreshAt) return this.#credentials;
    this.#loading ??= this.#refresh().finally(() => {
      this.#loading = undefined;
    });
    return this.#loading;
  }

  /** Reports that the API server answered these credentials with a 401, so that `current` loads them again. */
  invalidate(credentials: Credentials): void {
    if (credentials !== this.#credentials) return;
    this.#wasRejected = true;
    this.#refreshAt = 0;
  }

  close(): void {
    this.#credentials?.agent.destroy();
  }

  async #refresh(): Promise<Credentials> {
    try {
      this.#credentials = this.#withPool(await this.#load(this.#wasRejected));
    } catch (error) {
      // The previous credentials may still be valid, so they stay in use until the API server rejects them.
      if (!this.#credentials || this.#wasRejected) {
        // The message of a JSON parser quotes its input, which here is what a plugin printed in place of a credential.
        const cause = error instanceof SyntaxError ? "the plugin's output is not JSON" : errorMessage(error);
        throw new KubeError(0, 'NoCredentials', `Cannot load the Kubernetes credentials: ${cause}`);
      }
    }
    this.#wasRejected = false;
    this.#refreshAt = performance.now() + REFRESH_MS;
    return this.#credentials;
  }

  /** Keeps the connection pool if only the token has changed. A new CA, certificate or key needs new connections. */
  #withPool(next: Credentials): Credentials {
    const previous = this.#credentials;
    if (previous && (['ca', 'cert', 'key'] as const).every((part) => isDeepStrictEqual(previous[part], next[part]))) {
      return { ...next, agent: previous.agent };
    }
    if (previous) {
      Object.assign(previous.agent, { keepAlive: false });
      closeIdleConnections(previous.agent);
    }
    // @kubernetes/client-node builds the right agent for each kind of proxy, but offers no way to ask for keep-alive.
    Object.assign(next.agent, { keepAlive: true, maxFreeSockets: 8 });
    return next;
  }
}

export function closeIdleConnections(agent: Agent): void {
  for (const socket of Object.values(agent.freeSockets).flat()) socket?.destroy();
}
