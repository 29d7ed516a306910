import { printable, shorten } from '../core/text.ts';

/**
 * What the caller should do. `transient`: read again and retry. `credentials`: a person must fix the token or password.
 * `refused`: Hetzner rejected the request, and would reject it again.
 */
type ErrorKind = 'transient' | 'credentials' | 'refused';

interface ErrorFields {
  /**
   * Hetzner's error code, or one that the client gives: timeout, network_error, invalid_response, budget_reserved,
   * no_token.
   */
  readonly code: string;
  readonly kind: ErrorKind;
  readonly status?: number;
  readonly correlationId?: string;
}

const MESSAGE_LIMIT = 600;
const ECHO_LIMIT = 300;

/** Eight characters of a key's base64 are too many to turn up in a sentence by chance. */
const WINDOW = 8;
const BASE64_RUN = new RegExp(`[A-Za-z0-9+/=]{${WINDOW},}`, 'g');

export class HetznerError extends Error {
  override readonly name = 'HetznerError';
  readonly code: string;
  readonly kind: ErrorKind;
  /** The HTTP status, or 0 when the error does not come from a reply's status. */
  readonly status: number;
  readonly correlationId: string | undefined;

  constructor(message: string, fields: ErrorFields) {
    super(shorten(printable(message), MESSAGE_LIMIT));
    this.code = fields.code;
    this.kind = fields.kind;
    this.status = fields.status ?? 0;
    this.correlationId = fields.correlationId;
  }
}

export function invalidResponse(what: string, problem: string): HetznerError {
  return new HetznerError(`${what}: ${problem}`, { code: 'invalid_response', kind: 'transient' });
}

export function hasCode(error: unknown, ...codes: string[]): error is HetznerError {
  return error instanceof HetznerError && codes.includes(error.code);
}

/** Whether a write that failed with this error may have been carried out, or may yet be. */
export function isUnanswered(error: unknown): boolean {
  if (!(error instanceof HetznerError)) return true;
  return error.status >= 500 || hasCode(error, 'timeout', 'network_error', 'invalid_response');
}

interface ErrorBody {
  readonly error?: {
    readonly code?: unknown;
    readonly message?: unknown;
    readonly details?: { readonly fields?: unknown; readonly limits?: unknown } | null;
  } | null;
}

const TRANSIENT_CODES = ['locked', 'conflict', 'maintenance', 'robot_unavailable', 'RATE_LIMIT_EXCEEDED'];
const WRITE_REMEDY = 'Check that the token has Read & Write permission.';
const CREDENTIAL_REMEDIES: ReadonlyMap<string, string> = new Map([
  ['unauthorized', 'Set HCLOUD_TOKEN or HCLOUD_TOKEN_FILE to a valid API token of the project.'],
  ['token_readonly', WRITE_REMEDY],
  ['forbidden', WRITE_REMEDY],
]);

/**
 * Builds the error for a failed reply from the Cloud API or Robot, which use the same error body. A reply without that
 * body came from a proxy and says nothing about the resource, so it is transient unless it is a 401.
 */
export function errorFromReply(
  what: string,
  reply: { readonly status: number; readonly json: unknown; readonly correlationId: string | undefined },
): HetznerError {
  const { status, correlationId } = reply;
  const { code, message, details } = (reply.json as ErrorBody | null | undefined)?.error ?? {};
  if (typeof code !== 'string' && status !== 401) {
    const problem = status >= 300 && status < 400 ? 'a redirect, which is not followed' : 'not a reply of the API';
    const fields: ErrorFields = { code: 'invalid_response', kind: 'transient', status, correlationId };
    return new HetznerError(`${what}: HTTP ${status}, ${problem}`, fields);
  }
  const errorCode = typeof code === 'string' ? shorten(code, 64) : 'unauthorized';
  const remedy = CREDENTIAL_REMEDIES.get(status === 401 && errorCode !== 'token_readonly' ? 'unauthorized' : errorCode);
  const transient = status === 429 || status >= 500 || TRANSIENT_CODES.includes(errorCode);
  const explanation = [
    typeof message === 'string' && message !== '' ? message : `HTTP ${status}`,
    ...describeDetails(details?.fields ?? details?.limits),
  ].join('; ');
  return new HetznerError(`${what}: ${shorten(explanation, ECHO_LIMIT)} (${errorCode})${remedy ? `. ${remedy}` : ''}`, {
    code: errorCode,
    kind: remedy ? 'credentials' : transient ? 'transient' : 'refused',
    status,
    correlationId,
  });
}

function describeDetails(entries: unknown): string[] {
  if (!Array.isArray(entries)) return [];
  return entries.flatMap((entry: { name?: unknown; messages?: unknown } | null) => {
    if (typeof entry?.name !== 'string') return [];
    const messages = Array.isArray(entry.messages) ? entry.messages.filter((text) => typeof text === 'string') : [];
    return messages.length > 0 ? `${entry.name}: ${messages.join(', ')}` : entry.name;
  });
}

/** Whether Hetzner turned a write away for the moment, without applying it. */
export function wasNotApplied(error: unknown): boolean {
  return (
    error instanceof HetznerError &&
    (error.status === 429 || (error.status < 500 && hasCode(error, 'locked', 'conflict')))
  );
}

/**
 * Removes from the reply to an upload whatever it repeats of the private key. An error may quote only a part of the
 * key, or wrap its lines differently, so the reply is searched for any piece of it.
 */
export function withoutPrivateKey(reply: unknown, request: object | undefined): unknown {
  if (reply === undefined || !request || !('private_key' in request)) return reply;
  const key = String(request.private_key).replace(/-----[^-]+-----|\s/g, '');
  const quotesKey = (run: string): boolean => {
    for (let at = 0; at + WINDOW <= run.length; at++) if (key.includes(run.slice(at, at + WINDOW))) return true;
    return false;
  };
  return JSON.parse(JSON.stringify(reply), (_name, value: unknown) =>
    typeof value === 'string' ? value.replace(BASE64_RUN, (run) => (quotesKey(run) ? '[redacted]' : run)) : value,
  );
}
