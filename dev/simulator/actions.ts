import type { Action, Failure, LoggedRequest } from './model.ts';

export interface Change {
  /** An action's command, or the name of a synchronous change. */
  command: string;
  /** The resource that changed. */
  id: number;
  /** Absent when the change did not come over HTTP. */
  request?: LoggedRequest;
}

interface Work {
  command: string;
  resource: { id: number; type: string };
  /** With Infinity, the action runs until `finish` is called. */
  ms: number;
  failure?: Failure;
  apply(): void;
  undo?(failure: Failure): void;
}

interface Caller {
  request: LoggedRequest;
  injectedFailure(): Failure | undefined;
}

export class Actions {
  readonly all = new Map<number, Action>();
  onChange: (change: Change) => void = () => {};
  readonly #running = new Map<Action, { timer?: NodeJS.Timeout; done: Promise<void>; end(apply: boolean): void }>();
  #caller?: Caller;
  #lastId = 9_000_000_000;

  /** Attributes the changes and actions of a synchronous handler to an HTTP request. */
  onBehalfOf<T>(caller: Caller, handle: () => T): T {
    this.#caller = caller;
    try {
      return handle();
    } finally {
      this.#caller = undefined;
    }
  }

  changed(command: string, id: number, request = this.#caller?.request) {
    // A change that a hook makes is not attributed to the HTTP request that set the hook off.
    const caller = this.#caller;
    this.#caller = undefined;
    this.onChange({ command, id, request });
    this.#caller = caller;
  }

  start(work: Work): Action {
    const action: Action = {
      id: ++this.#lastId,
      command: work.command,
      status: 'running',
      progress: 0,
      started: new Date().toISOString(),
      finished: null,
      resources: [work.resource],
      error: null,
    };
    this.all.set(action.id, action);
    const request = this.#caller?.request;
    const error = this.#caller?.injectedFailure() ?? work.failure ?? null;
    let resolve = () => {};
    const done = new Promise<void>((resolveDone) => {
      resolve = resolveDone;
    });
    const end = (apply: boolean) => {
      clearTimeout(timer);
      resolve();
      if (!this.#running.delete(action) || !apply) return;
      const finished = new Date().toISOString();
      Object.assign(action, { status: error ? 'error' : 'success', progress: 100, finished, error });
      if (error) work.undo?.(error);
      else work.apply();
      if (!error || work.undo) this.changed(work.command, work.resource.id, request);
    };
    const timer = work.ms > 0 && Number.isFinite(work.ms) ? setTimeout(end, work.ms, true) : undefined;
    this.#running.set(action, { timer, done, end });
    if (work.ms === 0) end(true);
    return action;
  }

  isLocked(balancerId: number) {
    return [...this.#running.keys()].some(
      ({ resources: [resource] }) => resource.type === 'load_balancer' && resource.id === balancerId,
    );
  }

  finish(resourceType: string) {
    for (const [action, { end }] of [...this.#running]) if (action.resources[0].type === resourceType) end(true);
  }

  /** Waits for every running action that is not held. */
  async settle() {
    for (;;) {
      const timed = [...this.#running.values()].filter(({ timer }) => timer);
      if (timed.length === 0) return;
      await Promise.all(timed.map(({ done }) => done));
    }
  }

  clear() {
    for (const { end } of this.#running.values()) end(false);
    this.all.clear();
  }
}
