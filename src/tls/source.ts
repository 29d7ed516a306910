import type { Logger } from 'pino';
import { errorMessage } from '../core/text.ts';
import { every } from '../runtime/abort.ts';
import { LogOnce } from '../runtime/log.ts';
import { expiryOf, type KeyPair } from './inspect.ts';

export interface ServingPair extends KeyPair {
  notAfter: Date;
}

export interface CertificateSource {
  current(): ServingPair | undefined;
  /** Returns whether a client that trusts the right CA would accept `current()` at this moment. */
  ready(): boolean;
  /** Keeps the pair current until the signal aborts, and never rejects. */
  run(signal: AbortSignal): Promise<void>;
}

export interface SourceOptions {
  /** Called from `run`, each time that `current()` changes. */
  onChange: (pair: ServingPair) => void;
  log: Logger;
}

export function servingPair({ cert, key }: KeyPair): ServingPair {
  return { cert, key, notAfter: new Date(expiryOf(cert)) };
}

/**
 * Returns a source that calls `load` at once and then at intervals. If the first call fails, this function rejects. If
 * a later call fails, the source keeps the last good pair.
 */
export async function pollingSource(
  load: () => Promise<KeyPair>,
  intervalMs: number,
  { onChange, log }: SourceOptions,
): Promise<CertificateSource> {
  let current = servingPair(await load());
  const logOnce = new LogOnce();

  async function reload(): Promise<void> {
    try {
      const pair = await load();
      if (pair.cert !== current.cert || pair.key !== current.key) {
        const next = servingPair(pair);
        onChange(next);
        current = next;
        log.info({ notAfter: current.notAfter }, 'Serving a new certificate');
      }
      logOnce.reset();
    } catch (error) {
      const problem = errorMessage(error);
      if (logOnce.shouldLog(problem)) log.warn({ error: problem }, 'Keeping the last good certificate');
    }
  }

  return {
    current: (): ServingPair => current,
    ready: (): boolean => Date.now() < current.notAfter.getTime(),
    run: (signal: AbortSignal): Promise<void> => every(intervalMs, signal, reload),
  };
}
