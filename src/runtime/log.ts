import { type Logger, pino } from 'pino';

/** Creates a logger that writes JSON lines to standard output. */
export function createLog(level: string): Logger {
  return pino({
    level,
    base: undefined,
    timestamp: pino.stdTimeFunctions.isoTime,
    formatters: { level: (label) => ({ level: label }) },
  });
}

/** Remembers the last failure of something that is retried, so that the log reports a lasting failure only once. */
export class LogOnce {
  #lastFailure: string | undefined;

  /** Records a failure, and returns true unless it repeats the last one. Without a message, all failures are alike. */
  shouldLog(message = ''): boolean {
    const isNew = message !== this.#lastFailure;
    this.#lastFailure = message;
    return isNew;
  }

  /** Records a success. Returns true if it follows a failure, for a caller that logs the recovery. */
  reset(): boolean {
    const wasFailing = this.#lastFailure !== undefined;
    this.#lastFailure = undefined;
    return wasFailing;
  }
}
