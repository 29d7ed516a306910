import type { LoggedRequest } from './model.ts';

export interface Fault {
  api?: 'cloud' | 'robot';
  method?: string;
  path?: RegExp;
  match?: (request: LoggedRequest) => boolean;
  skip?: number;
  times?: number;
  status?: number;
  code?: string;
  message?: string;
  details?: object;
  body?: string;
  hang?: boolean;
  delayMs?: number;
  cutFirst?: boolean;
  loseReply?: boolean;
  failAction?: boolean | string;
  after?: (request: LoggedRequest) => unknown;
}

const EFFECTS = ['status', 'body', 'hang', 'delayMs', 'loseReply', 'failAction', 'after'];
const KEYS = [...EFFECTS, 'cutFirst', 'code', 'message', 'details', 'api', 'method', 'path', 'match', 'skip', 'times'];

/** A fault counts a request when it arrives, when it starts an action, or once it has been accepted. */
type Moment = 'arrival' | 'action' | 'accepted';

function momentOf(fault: Fault): Moment {
  if (fault.failAction) return 'action';
  return fault.after || fault.loseReply ? 'accepted' : 'arrival';
}

function matches(fault: Fault, request: LoggedRequest) {
  const methodFits = fault.method ? fault.method === request.method : momentOf(fault) === 'arrival' || isWrite(request);
  return (
    methodFits &&
    (fault.api ?? request.api) === request.api &&
    (!fault.path || request.path.search(fault.path) >= 0) &&
    (fault.match?.(request) ?? true)
  );
}

export const isWrite = (request: LoggedRequest) => request.method !== 'GET';

export class Faults {
  readonly #armed = new Set<{ fault: Fault; skip: number; times: number }>();

  add(fault: Fault): () => void {
    // Tests are not type-checked, and a misspelt fault would let one pass without testing anything.
    const keys = Object.keys(fault);
    const unknown = keys.find((key) => !KEYS.includes(key));
    if (unknown) throw new Error(`A fault has no field "${unknown}"; it has ${KEYS.join(', ')}`);
    if (!keys.some((key) => EFFECTS.includes(key))) throw new Error(`A fault needs one of ${EFFECTS.join(', ')}`);
    const entry = { fault, skip: fault.skip ?? 0, times: fault.times ?? 1 };
    this.#armed.add(entry);
    return () => void this.#armed.delete(entry);
  }

  take(moment: Moment, request: LoggedRequest): Fault | undefined {
    for (const entry of this.#armed) {
      if (entry.times <= 0 || momentOf(entry.fault) !== moment || !matches(entry.fault, request)) continue;
      if (entry.skip-- > 0) continue;
      entry.times--;
      return entry.fault;
    }
    return undefined;
  }

  clear() {
    this.#armed.clear();
  }
}
