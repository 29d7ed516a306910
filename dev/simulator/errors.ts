import type { Reply } from './model.ts';

export class ApiError extends Error {
  readonly status: number;
  readonly code: string;
  readonly details: object | null;

  constructor(status: number, code: string, message: string, details: object | null = null) {
    super(message);
    this.status = status;
    this.code = code;
    this.details = details;
  }

  reply(): Reply {
    return { status: this.status, body: { error: { code: this.code, message: this.message, details: this.details } } };
  }
}

export const refused = (code: string, message: string) => new ApiError(422, code, message);

export const notFound = (what: string) => new ApiError(404, 'not_found', `${what} not found`);

export const invalid = (name: string, reason: string) =>
  new ApiError(422, 'invalid_input', `invalid input in field '${name}'`, { fields: [{ name, messages: [reason] }] });

export const limitExceeded = (name: string) =>
  new ApiError(403, 'resource_limit_exceeded', `${name} limit exceeded`, { limits: [{ name }] });

export function checkRange(field: string, value: unknown, min: number, max: number) {
  if (!Number.isInteger(value) || Number(value) < min || Number(value) > max) {
    throw invalid(field, `must be an integer from ${min} to ${max}`);
  }
}

export function checkText(field: string, value: unknown, pattern: RegExp) {
  if (typeof value !== 'string' || !pattern.test(value)) throw invalid(field, `must match ${pattern.source}`);
}

export function checkBoolean(field: string, value: unknown) {
  if (typeof value !== 'boolean') throw invalid(field, 'must be a boolean');
}

export function checkList(field: string, value: unknown) {
  if (!Array.isArray(value)) throw invalid(field, 'must be an array');
}

export function checkName(name: unknown, others: { name: string }[]) {
  checkText('name', name, /^\S(.{0,126}\S)?$/u);
  if (others.some((other) => other.name === name)) {
    throw new ApiError(409, 'uniqueness_error', 'name is already used', { fields: [{ name: 'name' }] });
  }
}
