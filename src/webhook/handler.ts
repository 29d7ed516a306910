import type { Logger } from 'pino';
import { type Finding, isError } from '../core/api/findings.ts';
import { errorMessage, shorten } from '../core/text.ts';
import {
  type AdmissionRequest,
  type AdmissionResponse,
  ALLOWED,
  type Handler,
  type ObjectKind,
  parseReview,
  requestFor,
} from './admission-review.ts';
import type { HeapBudget } from './body-limits.ts';
import { HttpError } from './http-error.ts';
import { encodeFailure, encodeResponse } from './response.ts';

const LOGGED_LENGTH = 317;

/** `refused` is a request that never reached a handler, and `error` a handler that threw. */
export type ReviewOutcome = 'allowed' | 'denied' | 'refused' | 'error';

export interface HttpReply {
  readonly status: number;
  readonly body: string;
  readonly verdict: ReviewOutcome;
  readonly findings?: readonly Finding[];
}

export interface AdmissionHandlerOptions<T> {
  readonly kind: ObjectKind;
  readonly handler: Handler<T>;
  /** Whether the request is allowed when the handler throws. */
  readonly failsOpen: boolean;
  readonly budget: HeapBudget;
  readonly log: Logger;
}

export function errorReply(httpError: HttpError): HttpReply {
  return { status: httpError.status, body: encodeFailure(httpError.status, httpError.message), verdict: 'refused' };
}

/** Takes one webhook from a request's bytes to the reply's. */
export class AdmissionHandler<T> {
  readonly #options: AdmissionHandlerOptions<T>;

  constructor(options: AdmissionHandlerOptions<T>) {
    this.#options = options;
  }

  answer(body: Buffer): HttpReply | Promise<HttpReply> {
    try {
      this.#options.budget.check(body);
      const review = parseReview(body);
      const request = requestFor<T>(review, this.#options.kind);
      return request ? this.#decide(request, body) : this.#untouched(review.uid, 'allowed');
    } catch (error) {
      if (error instanceof HttpError) return errorReply(error);
      throw error;
    }
  }

  #decide(request: AdmissionRequest<T>, body: Buffer): HttpReply | Promise<HttpReply> {
    try {
      const decision = this.#options.handler(request);
      if (!(decision instanceof Promise)) return this.#decided(request, decision);
      return this.#options.budget
        .holdUntil(body, decision)
        .then((settled) => this.#decided(request, settled))
        .catch((error: unknown) => this.#failed(request, error));
    } catch (error) {
      return this.#failed(request, error);
    }
  }

  #decided(request: AdmissionRequest<T>, decision: AdmissionResponse): HttpReply {
    const { findings } = decision;
    const body = encodeResponse({ uid: request.uid, kind: this.#options.kind.name, name: request.name }, decision);
    if (!decision.allowed) {
      const codes = [...new Set(findings?.filter(isError).map((finding) => finding.code))];
      this.#options.log.info({ ...this.#logFields(request), codes }, `Denied a ${this.#options.kind.name}`);
    }
    return { status: 200, body, verdict: decision.allowed ? 'allowed' : 'denied', findings };
  }

  #failed(request: AdmissionRequest<T>, error: unknown): HttpReply {
    const { kind, log, failsOpen } = this.#options;
    const trace = shorten((error instanceof Error && error.stack) || errorMessage(error), 2000);
    log.error({ ...this.#logFields(request), error: trace }, `Could not review a ${kind.name}`);
    if (failsOpen) return this.#untouched(request.uid, 'error');
    // An HTTP error and not a denial, so that the admin's failurePolicy decides.
    const message = `hcloud-warden could not review this ${kind.name}. Its log has the cause, under uid ${request.uid}.`;
    return { status: 500, body: encodeFailure(500, message), verdict: 'error' };
  }

  #untouched(uid: string, verdict: ReviewOutcome): HttpReply {
    return { status: 200, body: encodeResponse({ uid, kind: this.#options.kind.name, name: '' }, ALLOWED), verdict };
  }

  #logFields({ uid, operation, namespace, name, dryRun, userInfo }: AdmissionRequest<T>): object {
    return {
      uid,
      operation,
      dryRun,
      [this.#options.kind.name.toLowerCase()]: shorten(namespace ? `${namespace}/${name}` : name, LOGGED_LENGTH),
      user: shorten(userInfo.username ?? '', LOGGED_LENGTH),
    };
  }
}
