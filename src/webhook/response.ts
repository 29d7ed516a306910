/**
 * Turns findings into an admission response of bounded size, and a response into the JSON that the API server reads.
 */

import type { Operation } from 'fast-json-patch';
import { type Finding, isError } from '../core/api/findings.ts';
import { PRODUCT } from '../core/api/names.ts';
import type { Enforcement } from '../core/api/policy.ts';
import { type Service, serviceKey } from '../core/api/service.ts';
import { plural, printable, shorten } from '../core/text.ts';
import { API_VERSION } from './admission-review.ts';

interface StatusCause {
  readonly field: string;
  readonly message: string;
}

/** kubectl prints only the causes and other clients print only the message, so each of the two is complete. */
interface Denial {
  readonly message: string;
  readonly causes: readonly StatusCause[];
}

/** A handler's answer. Its texts are sent as they are, so they must come from `responseFor` or `allowWithWarnings`. */
export interface AdmissionResponse extends Partial<Denial> {
  readonly allowed: boolean;
  readonly warnings?: readonly string[];
  readonly patch?: readonly Operation[];
  /** The findings are used for metrics and the log, and are not sent. */
  readonly findings?: readonly Finding[];
}

export const ALLOWED: AdmissionResponse = { allowed: true };

const MAX_WARNING_LENGTH = 256;
const MAX_KEY_LENGTH = 100;
const MAX_NAME_LENGTH = 253;
const MAX_CAUSES = 64;
/** Once the warnings of a request exceed 4096 characters in all, the API server truncates them and then drops them. */
const MAX_WARNINGS_BYTES = 4000;
const MAX_DENIAL_BYTES = 10_500;
/** The limit for a denial and its warnings together. With the JSON around them, the body stays under 16 kB. */
const MAX_TEXT_BYTES = 11_000;
const MAX_PATCH_RESPONSE_BYTES = 15_000;
/** A denial that is too large first has its explanations cut to each of these lengths, and only then omits findings. */
const EXPLANATION_LENGTHS = [512, 120, 60];

/** Denies the Service if any finding is an error and errors are enforced. Every other finding becomes a warning. */
export function responseFor(
  findings: readonly Finding[],
  enforcement: Enforcement,
  service: Service,
): AdmissionResponse {
  const errors = findings.filter(isError);
  const warnings = findings.filter((found) => !isError(found));
  if (errors.length === 0 || enforcement === 'warn') {
    return { allowed: true, warnings: warningsWithin([...errors, ...warnings], MAX_WARNINGS_BYTES) };
  }
  const denial = fittingDenial(errors, service);
  const bytesLeft = Math.min(MAX_WARNINGS_BYTES, MAX_TEXT_BYTES - bytesOf(denial));
  return { allowed: false, ...denial, warnings: warningsWithin(warnings, bytesLeft) };
}

/** Allows a request with a few warnings that do not come from findings. */
export function allowWithWarnings(warnings: readonly string[]): AdmissionResponse {
  // The API server silently drops a warning that contains a control character.
  return { allowed: true, warnings: warnings.map((warning) => shorten(printable(warning), MAX_WARNING_LENGTH)) };
}

/**
 * Returns the AdmissionReview that answers a request. It throws if the patch is too large, since a patch cannot be cut.
 */
export function encodeResponse(
  request: { readonly uid: string; readonly kind: string; readonly name: string },
  { allowed, message = '', causes = [], warnings = [], patch = [] }: AdmissionResponse,
): string {
  const response: Record<string, unknown> = { uid: request.uid, allowed };
  if (!allowed) {
    const details = {
      kind: request.kind,
      name: shorten(printable(request.name), MAX_NAME_LENGTH),
      causes: causes.map((cause) => ({ reason: 'FieldValueInvalid', ...cause })),
    };
    response.status = { status: 'Failure', code: 422, reason: 'Invalid', message, details };
  } else if (patch.length > 0) {
    response.patchType = 'JSONPatch';
    response.patch = Buffer.from(JSON.stringify(patch)).toString('base64');
  }
  if (warnings.length > 0) response.warnings = warnings;
  const body = JSON.stringify({ apiVersion: API_VERSION, kind: 'AdmissionReview', response });
  if (response.patch && Buffer.byteLength(body) > MAX_PATCH_RESPONSE_BYTES) {
    throw new Error(`the patch does not fit in a reply of ${MAX_PATCH_RESPONSE_BYTES} bytes`);
  }
  return body;
}

/** Returns a Kubernetes Status, whose message the API server shows as the reason why the webhook call failed. */
export function encodeFailure(code: number, message: string): string {
  return JSON.stringify({ apiVersion: 'v1', kind: 'Status', status: 'Failure', code, message });
}

function fittingDenial(errors: readonly Finding[], service: Service): Denial {
  let shown = Math.min(errors.length, MAX_CAUSES);
  for (let attempt = 0; ; attempt++) {
    if (attempt >= EXPLANATION_LENGTHS.length) shown -= Math.ceil(shown / 10);
    const length = EXPLANATION_LENGTHS[attempt] ?? Math.min(...EXPLANATION_LENGTHS);
    const denial = denialOf(errors.slice(0, shown), errors.length, length, service);
    if (bytesOf(denial) <= MAX_DENIAL_BYTES) return denial;
  }
}

function denialOf(shown: readonly Finding[], total: number, explanationLength: number, service: Service): Denial {
  const name = printable(shorten(serviceKey(service), 130));
  const lines = [`${PRODUCT} found ${plural(total, 'problem')} with the Hetzner load balancer of the Service ${name}:`];
  const causes: StatusCause[] = [];
  for (const { code, key, message, remedy } of shown) {
    const explanation = cut(message, explanationLength);
    lines.push(`- ${keyText(key)}: ${explanation} [${code}]`, `  Fix: ${printable(remedy)}`);
    causes.push({ field: fieldOf(key), message: `[${PRODUCT} ${code}] ${explanation} ${printable(remedy)}` });
  }
  if (shown.length < total) {
    const rest = notShown(total - shown.length, 'more problem');
    lines.push(rest);
    causes.push({ field: 'metadata.annotations', message: rest });
  }
  return { message: lines.join('\n'), causes };
}

function warningsWithin(findings: readonly Finding[], maxBytes: number): string[] {
  const warnings: string[] = [];
  let room = maxBytes - bytesOf(notShown(findings.length, 'more warning'));
  for (const found of findings) {
    const warning = warningOf(found);
    room -= bytesOf(warning) + 1;
    if (room < 0) return [...warnings, notShown(findings.length - warnings.length, 'more warning')];
    warnings.push(warning);
  }
  return warnings;
}

/** A warning that is too long loses its code and then its explanation, because the reader acts on the key and the remedy. */
function warningOf(found: Finding): string {
  const head = `${PRODUCT}${isError(found) ? ' would deny' : ''}:${found.key && ` ${keyText(found.key)}:`}`;
  const remedy = printable(found.remedy);
  const room = MAX_WARNING_LENGTH - head.length - remedy.length - 2;
  const parts = room >= 20 ? [head, cut(found.message, room), remedy] : [head, remedy];
  const text = shorten(parts.join(' '), MAX_WARNING_LENGTH);
  const withCode = `${text} [${found.code}]`;
  return withCode.length <= MAX_WARNING_LENGTH ? withCode : text;
}

function notShown(count: number, noun: string): string {
  return `${PRODUCT}: ${plural(count, noun)} not shown. To list all, run: ${PRODUCT} lint FILE`;
}

/** Shortens a sentence to a whole clause if one fits, and otherwise to a whole word. */
function cut(sentence: string, limit: number): string {
  const text = printable(sentence);
  if (text.length <= limit) return text;
  const clause = Math.max(text.lastIndexOf(', so ', limit - 1), text.lastIndexOf('. ', limit - 1));
  return clause > 0 ? `${text.slice(0, clause)}.` : shorten(text, limit).replace(/ \S*$/, '...');
}

function keyText(key: string): string {
  return shorten(printable(shorten(key, MAX_KEY_LENGTH)), MAX_KEY_LENGTH);
}

function fieldOf(key: string): string {
  return key.includes('/') ? `metadata.annotations[${keyText(key)}]` : keyText(key);
}

function bytesOf(value: unknown): number {
  return Buffer.byteLength(JSON.stringify(value));
}
