/** `hcloud-warden/accept`, with which a Service's author silences warnings that they have considered. */

import { annotationText } from '../annotations/parse.ts';
import { keyOf } from '../annotations/table.ts';
import { CODES, nearest } from '../annotations/value-types.ts';
import { finding, SERVICE_CODES } from '../api/codes.ts';
import { DOCTOR_CODES } from '../api/doctor-codes.ts';
import { type Finding, isError } from '../api/findings.ts';
import { LINT_CODES } from '../api/lint-codes.ts';
import type { Service } from '../api/service.ts';
import { quote } from '../text.ts';
import type { RuleInput } from './input.ts';

/** One annotation serves admission, `lint` and `doctor`, so each of them knows the codes of the others. */
const KNOWN_CODES = new Set(Object.keys({ ...SERVICE_CODES, ...LINT_CODES, ...DOCTOR_CODES }));
const MAX_UNKNOWN_CODES = 8;

/**
 * Leaves out the warnings that the Service accepts. It goes by each finding's own severity and not by its code's, so
 * whatever has made a warning an error before this call cannot be undone by the Service.
 */
export function withoutAccepted<T extends Finding>(findings: readonly T[], service: Service): T[] {
  const text = annotationText(service, 'accept');
  if (!text) return [...findings];
  const accepted = new Set(CODES.parse(text));
  return findings.flatMap((found) => {
    // The administrator must see in `doctor` which Services are beyond the policy, whatever those accept.
    if (!accepted.has(found.code) || found.code === 'exceeds-policy') return found;
    return isError(found) ? { ...found, message: `${found.message} ${keyOf('accept')} does not lift an error.` } : [];
  });
}

export function checkAcceptedCodes({ values }: RuleInput): Finding[] {
  if (!values.accept) return [];
  const unknown = [...new Set(values.accept)].filter((code) => !KNOWN_CODES.has(code));
  return unknown.slice(0, MAX_UNKNOWN_CODES).map((code) => {
    const meant = nearest(code.toLowerCase(), KNOWN_CODES, 3);
    const message = `No finding has the code ${quote(code)}, so it accepts nothing.`;
    const remedy = meant
      ? `Write ${quote(meant)}.`
      : 'Remove it, or write a code that hcloud-warden lint or doctor prints.';
    return finding('unknown-code', keyOf('accept'), message, remedy);
  });
}
