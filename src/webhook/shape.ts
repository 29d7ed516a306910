/** Checks the types of the fields in parsed JSON. */

/**
 * Returns undefined if the value has the right type. Otherwise it returns the text to append to the value's path, such
 * as `.ports[0] must be an object`.
 */
export type Shape = (value: unknown) => string | undefined;

type JsonObject = Record<string, unknown>;

const NOT_AN_OBJECT = ' must be an object';

export const text: Shape = (value) => (typeof value === 'string' ? undefined : ' must be a string');
export const integer: Shape = (value) => (Number.isInteger(value) ? undefined : ' must be an integer');
export const flag: Shape = (value) => (typeof value === 'boolean' ? undefined : ' must be true or false');
export const integerOrText: Shape = (value) => text(value) && integer(value) && ' must be an integer or a string';

export const textMap: Shape = (value) => {
  if (!isObject(value)) return NOT_AN_OBJECT;
  for (const key in value) if (typeof value[key] !== 'string') return ' must hold only strings';
  return undefined;
};

export function listOf(item: Shape): Shape {
  return (value) => {
    if (!Array.isArray(value)) return ' must be a list';
    for (let at = 0; at < value.length; at++) {
      const mismatch = item(value[at]);
      if (mismatch !== undefined) return `[${at}]${mismatch}`;
    }
    return undefined;
  };
}

/**
 * Checks only the listed fields. Go writes an unset field as null, which the check replaces with undefined in place.
 */
export function objectShape(fields: Readonly<Record<string, Shape>>, required: readonly string[] = []): Shape {
  const checks = Object.entries(fields).map(([key, shape]) => ({ key, shape, isRequired: required.includes(key) }));
  return (value) => {
    if (!isObject(value)) return NOT_AN_OBJECT;
    for (const { key, shape, isRequired } of checks) {
      const field = value[key];
      if (field === undefined || field === null) {
        if (isRequired) return `.${key} is missing`;
        if (field === null) value[key] = undefined;
        continue;
      }
      const mismatch = shape(field);
      if (mismatch !== undefined) return `.${key}${mismatch}`;
    }
    return undefined;
  };
}

function isObject(value: unknown): value is JsonObject {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}
