export type Scalar = string | number | boolean | null;

const NULL = /^(~|null|Null|NULL|)$/;
const TRUE = /^(y|Y|yes|Yes|YES|true|True|TRUE|on|On|ON)$/;
const FALSE = /^(n|N|no|No|NO|false|False|FALSE|off|Off|OFF)$/;
const NOT_FINITE = /^([-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN))$/;
const PREFIXED_INTEGER = /^(0x[\da-f]+|0o[0-7]+|0b[01]+)$/i;
const DECIMAL = /^(\.\d+|\d+(\.\d*)?)(e[-+]?\d+)?$/i;

/**
 * Reads an unquoted value as kubectl does. That is YAML 1.1 without its dates and base-60 numbers, and with Go's number
 * syntax, so neither of the yaml library's schemas fits.
 */
export function plainScalar(text: string): Scalar {
  if (NULL.test(text)) return null;
  if (TRUE.test(text)) return true;
  if (FALSE.test(text)) return false;
  if (NOT_FINITE.test(text)) return Number.NaN;
  if (!/^[-+.\d]/.test(text)) return text;
  const digits = text.replaceAll('_', '').replace(/^[-+]/, '');
  const sign = text.startsWith('-') ? -1 : 1;
  if (PREFIXED_INTEGER.test(digits)) return Number(digits) <= 2 ** 64 ? sign * Number(digits) : text;
  const size = Number(/^0[0-7]+$/.test(digits) ? `0o${digits}` : digits);
  return DECIMAL.test(digits) && Number.isFinite(size) ? sign * size : text;
}
