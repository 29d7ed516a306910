import { errorMessage } from '../core/text.ts';
import { hasStatus, KubeError } from '../kube/error.ts';
import { UsageError } from '../runtime/usage-error.ts';

/** `extras` bear on no plan: the webhooks, HCCM's settings and other controllers. */
export type Part = 'settings' | 'scope' | 'services' | 'nodes' | 'records' | 'hetzner' | 'extras';

/** Something that could not be read, and so is neither present nor absent. */
export interface ReadError {
  readonly part: Part;
  readonly what: string;
  readonly why: string;
}

export class ReadErrors {
  readonly all: ReadError[] = [];

  add(part: Part, what: string, why: string): void {
    if (!this.all.some((gap) => gap.what === what)) this.all.push({ part, what, why: why.replace(/\.?$/, '.') });
  }

  sees(...parts: readonly Part[]): boolean {
    return !this.all.some(({ part }) => parts.includes(part));
  }

  /** The first gap that makes a plan impossible, since a plan takes what it does not find as absent. */
  get blocker(): ReadError | undefined {
    return this.all.find(({ part }) => part !== 'extras');
  }

  /** A read of Kubernetes. Undefined when it was refused. */
  async tryRead<T>(part: Part, what: string, read: Promise<T>): Promise<T | undefined> {
    try {
      return await read;
    } catch (error) {
      this.add(part, what, explainApiError(error));
      return undefined;
    }
  }
}

/** Throws when the cluster as a whole is out of reach, since nothing could then be reported. */
export function explainApiError(error: unknown): string {
  if (!(error instanceof KubeError) || hasStatus(error, 0, 401)) {
    throw new UsageError(`Cannot read the cluster: ${errorMessage(error)}`);
  }
  return (hasStatus(error, 403) && /User ".*/.exec(error.message)?.[0]) || error.message;
}
