import type { Logger } from 'pino';

export interface ServingPair {
  cert: string;
  key: string;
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
