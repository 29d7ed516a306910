/** Returns undefined if `parse` throws. The error is dropped, since a parser's message may quote a secret. */
export function orUndefined<T>(parse: () => T): T | undefined {
  try {
    return parse();
  } catch {
    return undefined;
  }
}

export function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

/** Text that is not JSON gives an object with no fields. */
export function parseObject(text: string): Readonly<Record<string, unknown>> {
  return Object(orUndefined(() => JSON.parse(text)));
}
