import type { Logger } from 'pino';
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
