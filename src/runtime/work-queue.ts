import { setImmediate as yieldToEventLoop } from 'node:timers/promises';

interface QueueOptions {
  readonly concurrency: number;
  /** Handles one key. It must not reject. */
  readonly work: (key: string) => Promise<void>;
  readonly signal: AbortSignal;
}

/** A queue of keys. A key is queued at most once, and is never handled by two workers at the same time. */
export class WorkQueue {
  readonly #options: QueueOptions;
  readonly #waiting = new Set<string>();
  readonly #running = new Map<string, Promise<void>>();
  readonly #timers = new Map<string, { readonly timer: NodeJS.Timeout; readonly at: number }>();

  constructor(options: QueueOptions) {
    this.#options = options;
  }

  add(key: string): void {
    this.#cancelTimer(key);
    this.#waiting.add(key);
    this.#dispatch();
  }

  /** Adds the key after a delay. If the key is already queued or due sooner, nothing changes. */
  addAfter(key: string, delayMs: number): void {
    const at = performance.now() + delayMs;
    if (this.#waiting.has(key) || (this.#timers.get(key)?.at ?? Number.POSITIVE_INFINITY) <= at) return;
    this.#cancelTimer(key);
    this.#timers.set(key, { timer: setTimeout(() => this.add(key), delayMs).unref(), at });
  }

  /** Resolves when no key is being handled. It does not wait for keys that were added with a delay. */
  async drained(): Promise<void> {
    while (this.#running.size > 0) await Promise.all(this.#running.values());
  }

  #cancelTimer(key: string): void {
    clearTimeout(this.#timers.get(key)?.timer);
    this.#timers.delete(key);
  }

  #dispatch(): void {
    const { concurrency, signal } = this.#options;
    for (const key of this.#waiting) {
      if (signal.aborted || this.#running.size >= concurrency) return;
      if (this.#running.has(key)) continue;
      this.#waiting.delete(key);
      this.#running.set(key, this.#run(key));
    }
  }

  async #run(key: string): Promise<void> {
    // Reconciles that need no I/O would otherwise run back to back, and admission would wait for a whole resync.
    await yieldToEventLoop();
    await this.#options.work(key);
    this.#running.delete(key);
    this.#dispatch();
  }
}
