import { type Finding, isError } from '../core/api/findings.ts';
import { PRODUCT } from '../core/api/names.ts';
import type { Enforcement } from '../core/api/policy.ts';
import { type Service, serviceKey } from '../core/api/service.ts';
import { plural, printable, shorten } from '../core/text.ts';
import { type AdmissionResponse, API_VERSION } from './admission-review.ts';

export interface DenialCause {
  readonly field: string;
  readonly message: string;
}

/** kubectl prints only the causes and other clients only the message, so each stands alone. */
export interface FindingsResponse {
  readonly allowed: boolean;
  readonly message?: string;
  readonly causes?: DenialCause[];
  readonly warnings: string[];
}

const LONGEST_WARNING = 256;
const LONGEST_KEY = 100;
/** Past 4096 in all, the API server cuts warnings and then drops them. */
const WARNING_BYTES = 4000;
const REPLY_BYTES = 11_000;
const DENIAL_BYTES = 10_500;
/** A long list of problems first gets shorter explanations, and only then loses members. */
const EXPLANATION_LENGTHS = [512, 120, 60];

export function responseFor(
  findings: readonly Finding[],
  enforcement: Enforcement,
  service: Service,
): FindingsResponse {
  const errors = findings.filter(isError);
  const notes = findings.filter((found) => !isError(found));
  if (errors.length === 0 || enforcement === 'warn') {
    return { allowed: true, warnings: warningsWithin([...errors, ...notes], WARNING_BYTES) };
  }
  const denial = fittingDenial(errors, service);
  return {
    allowed: false,
    ...denial,
    warnings: warningsWithin(notes, Math.min(WARNING_BYTES, REPLY_BYTES - bytesOf(denial))),
  };
}

type Denial = Required<Pick<FindingsResponse, 'message' | 'causes'>>;

function fittingDenial(errors: readonly Finding[], service: Service): Denial {
  let shown = Math.min(errors.length, 64);
  for (let attempt = 0; ; attempt++) {
    if (attempt >= EXPLANATION_LENGTHS.length) shown -= Math.ceil(shown / 10);
    const length = EXPLANATION_LENGTHS[attempt] ?? Math.min(...EXPLANATION_LENGTHS);
    const denial = denialOf(errors.slice(0, shown), errors.length, length, service);
    if (bytesOf(denial) <= DENIAL_BYTES) return denial;
  }
}

function denialOf(shown: readonly Finding[], total: number, explanationLength: number, service: Service): Denial {
  const name = printable(shorten(serviceKey(service), 130));
  const lines = [`${PRODUCT} found ${plural(total, 'problem')} with the Hetzner load balancer of the Service ${name}:`];
  const causes: DenialCause[] = [];
  for (const { code, key, message, remedy } of shown) {
    const explanation = cut(message, explanationLength);
    lines.push(`- ${keyText(key)}: ${explanation}`, `  Fix: ${printable(remedy)}`);
    causes.push({ field: fieldOf(key), message: `[${PRODUCT} ${code}] ${explanation} ${printable(remedy)}` });
  }
  if (shown.length < total) {
    const rest = notShown(total - shown.length, 'more problem');
    lines.push(rest);
    causes.push({ field: 'metadata.annotations', message: rest });
  }
  return { message: lines.join('\n'), causes };
}

function warningsWithin(findings: readonly Finding[], budget: number): string[] {
  const warnings: string[] = [];
  let room = budget - bytesOf(notShown(findings.length, 'more warning'));
  for (const found of findings) {
    const warning = warningOf(found);
    room -= bytesOf(warning) + 1;
    if (room < 0) return [...warnings, notShown(findings.length - warnings.length, 'more warning')];
    warnings.push(warning);
  }
  return warnings;
}

/** The explanation gives way first: the key and the remedy are what the reader acts on. */
function warningOf(found: Finding): string {
  const head = `${PRODUCT}${isError(found) ? ' would deny' : ''}: ${keyText(found.key)}:`;
  const remedy = printable(found.remedy);
  const room = LONGEST_WARNING - head.length - remedy.length - 2;
  const parts = room >= 20 ? [head, cut(found.message, room), remedy] : [head, remedy];
  return shorten(parts.join(' '), LONGEST_WARNING);
}

function notShown(count: number, noun: string): string {
  return `${PRODUCT}: ${plural(count, noun)} not shown. To list all, run: ${PRODUCT} lint FILE`;
}

/** Shortens to a whole clause if one fits, else to a whole word. */
function cut(sentence: string, limit: number): string {
  const text = printable(sentence);
  if (text.length <= limit) return text;
  const clause = Math.max(text.lastIndexOf(', so ', limit - 1), text.lastIndexOf('. ', limit - 1));
  return clause > 0 ? `${text.slice(0, clause)}.` : shorten(text, limit).replace(/ \S*$/, '...');
}

function keyText(key: string): string {
  return shorten(printable(shorten(key, LONGEST_KEY)), LONGEST_KEY);
}

function fieldOf(key: string): string {
  return key.includes('/') ? `metadata.annotations[${keyText(key)}]` : keyText(key);
}

function bytesOf(value: unknown): number {
  return Buffer.byteLength(JSON.stringify(value));
}

const MAX_RESPONSE_BYTES = 15_000;
const MAX_WARNING_LENGTH = 256;
const MAX_NAME_LENGTH = 253;
const SHORTEST_TEXT = 64;

export interface ObjectRef {
  readonly uid: string;
  readonly kind: string;
  readonly name: string;
}

/** The first items that fit in `room` characters, and at least one. */
function leading<T>(items: readonly T[], room: number, length: (item: T) => number): readonly T[] {
  let left = room;
  return items.filter((item, at) => {
    left -= length(item) + SHORTEST_TEXT;
    return at === 0 || left >= 0;
  });
}

function denialStatus(subject: ObjectRef, decision: AdmissionResponse, room: number): object {
  const causes = leading(decision.causes ?? [], room, (cause) => cause.field.length + cause.message.length);
  return {
    status: 'Failure',
    code: 422,
    reason: 'Invalid',
    message: shorten(decision.message ?? '', room),
    details: {
      kind: subject.kind,
      name: shorten(printable(subject.name), MAX_NAME_LENGTH),
      causes: causes.map((cause) => ({
        reason: 'FieldValueInvalid',
        field: shorten(cause.field, room),
        message: shorten(cause.message, room),
      })),
    },
  };
}

function inEnvelope(response: string): string {
  return `{"apiVersion":"${API_VERSION}","kind":"AdmissionReview","response":${response}}`;
}

function encodeWithin(subject: ObjectRef, decision: AdmissionResponse, room: number): string {
  const { allowed, warnings = [], patch = [] } = decision;
  const response: Record<string, unknown> = { uid: subject.uid, allowed };
  if (!allowed) response.status = denialStatus(subject, decision, room);
  if (allowed && patch.length > 0) {
    response.patchType = 'JSONPatch';
    response.patch = Buffer.from(JSON.stringify(patch)).toString('base64');
  }
  if (warnings.length > 0) {
    // The API server silently drops a warning that holds a control character.
    const lines = warnings.map((warning) => shorten(printable(warning), MAX_WARNING_LENGTH));
    response.warnings = leading(lines, room, (line) => line.length);
  }
  return inEnvelope(JSON.stringify(response));
}

/** Cuts the texts until the reply is under 16 kB. A patch cannot be cut, so one that is too large throws. */
export function encodeResponse(subject: ObjectRef, decision: AdmissionResponse): string {
  if (decision.allowed && !decision.warnings?.length && !decision.patch?.length) {
    return inEnvelope(`{"uid":${JSON.stringify(subject.uid)},"allowed":true}`);
  }
  for (let room = MAX_RESPONSE_BYTES; room >= SHORTEST_TEXT; room = Math.floor(room * 0.75)) {
    const reply = encodeWithin(subject, decision, room);
    if (Buffer.byteLength(reply) <= MAX_RESPONSE_BYTES) return reply;
  }
  throw new Error(`the patch does not fit in a reply of ${MAX_RESPONSE_BYTES} bytes`);
}

/** A Status, which the API server shows as the reason that the call failed. */
export function encodeFailure(code: number, message: string): string {
  return JSON.stringify({ apiVersion: 'v1', kind: 'Status', status: 'Failure', code, message });
}
