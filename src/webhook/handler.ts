import type { Logger } from 'pino';
import { type Finding, isError } from '../core/api/findings.ts';
import { errorMessage, shorten } from '../core/text.ts';
import { type AdmissionRequest, HttpError, type ObjectKind, parseReview, requestFor } from './admission-review.ts';
import type { HeapBudget } from './body-limits.ts';
import { type AdmissionResponse, ALLOWED, encodeFailure, encodeResponse } from './response.ts';

/** The length of the longest valid `namespace/name`. */
const MAX_LOGGED_LENGTH = 317;

/**
 * Decides one request. A handler returns a promise only when it must wait for Hetzner. An immediate answer stays in its
 * `Batch`, and the two together save about 40% of the CPU time of a review in `npm run bench`.
 */
export type Handler<T> = (request: AdmissionRequest<T>) => AdmissionResponse | Promise<AdmissionResponse>;

/**
 * The `verdict` label of the review metric. A `refused` request got an HTTP error, and `error` means the handler threw.
 */
type ReviewOutcome = 'allowed' | 'denied' | 'refused' | 'error';

export interface AdmissionReply {
  readonly status: number;
  readonly body: string;
  readonly verdict: ReviewOutcome;
  readonly findings?: readonly Finding[];
}

export type Answerer = (body: Buffer) => AdmissionReply | Promise<AdmissionReply>;

interface AdmissionHandlerOptions<T> {
  readonly kind: ObjectKind;
  readonly handler: Handler<T>;
  /** Whether the request is allowed when the handler throws. */
  readonly failsOpen: boolean;
  readonly budget: HeapBudget;
  readonly log: Logger;
}

/** Serves one webhook: parses the body, runs the handler, and encodes its response or its failure. */
export function admissionHandler<T>({ kind, handler, failsOpen, budget, log }: AdmissionHandlerOptions<T>): Answerer {
  function runHandler(request: AdmissionRequest<T>, body: Buffer): ReturnType<Answerer> {
    try {
      const response = handler(request);
      if (!(response instanceof Promise)) return reply(request, response);
      return budget
        .holdUntil(body, response)
        .then((settled) => reply(request, settled))
        .catch((error: unknown) => replyToFailure(request, error));
    } catch (error) {
      return replyToFailure(request, error);
    }
  }

  function reply(request: AdmissionRequest<T>, response: AdmissionResponse): AdmissionReply {
    const { findings } = response;
    const body = encodeResponse({ uid: request.uid, kind: kind.name, name: request.name }, response);
    if (!response.allowed) {
      const codes = [...new Set(findings?.filter(isError).map((finding) => finding.code))];
      log.info({ ...logFields(request), codes }, `Denied a ${kind.name}`);
    }
    return { status: 200, body, verdict: response.allowed ? 'allowed' : 'denied', findings };
  }

  function replyToFailure(request: AdmissionRequest<T>, error: unknown): AdmissionReply {
    const trace = shorten((error instanceof Error && error.stack) || errorMessage(error), 2000);
    log.error({ ...logFields(request), error: trace }, `Could not review a ${kind.name}`);
    if (failsOpen) return allowUnchanged(request.uid, 'error');
    // This is an HTTP error and not a denial, so that the webhook's failurePolicy decides what happens.
    const message = `hcloud-warden could not review this ${kind.name}. Its log has the cause, under uid ${request.uid}.`;
    return { status: 500, body: encodeFailure(500, message), verdict: 'error' };
  }

  function allowUnchanged(uid: string, verdict: ReviewOutcome): AdmissionReply {
    return { status: 200, body: encodeResponse({ uid, kind: kind.name, name: '' }, ALLOWED), verdict };
  }

  function logFields({ uid, operation, namespace, name, dryRun, userInfo }: AdmissionRequest<T>): object {
    return {
      uid,
      operation,
      dryRun,
      [kind.name.toLowerCase()]: shorten(namespace ? `${namespace}/${name}` : name, MAX_LOGGED_LENGTH),
      user: shorten(userInfo.username ?? '', MAX_LOGGED_LENGTH),
    };
  }

  return (body) => {
    try {
      budget.check(body);
      const review = parseReview(body);
      const request = requestFor<T>(review, kind);
      return request ? runHandler(request, body) : allowUnchanged(review.uid, 'allowed');
    } catch (error) {
      if (error instanceof HttpError) return errorReply(error);
      throw error;
    }
  };
}

export function errorReply(httpError: HttpError): AdmissionReply {
  return { status: httpError.status, body: encodeFailure(httpError.status, httpError.message), verdict: 'refused' };
}
