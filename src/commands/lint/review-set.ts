// Checks annotations whose Service is not in the file: each key and each value by itself.
import { keyOf, parsePortKey } from '../../core/annotations/table.ts';
import { finding } from '../../core/api/codes.ts';
import type { Policy } from '../../core/api/policy.ts';
import type { Service } from '../../core/api/service.ts';
import { validateOffline } from '../../core/review/review.ts';
import { quote, shorten } from '../../core/text.ts';
import { withoutAccepted } from '../../core/validation/accept.ts';
import { findingAt, type PlacedFinding } from './codes.ts';
import { duplicateKeyFinding } from './fields.ts';
import { enforced, offsetIn, withRemediesOf } from './review.ts';
import type { AnnotationSet } from './search.ts';
import type { MapEntry, Tree } from './tree.ts';
import { isVariable, standInFor, withoutUnfilled } from './variables.ts';

export interface SetReview {
  readonly isChecked: boolean;
  readonly findings: readonly PlacedFinding[];
}

/** The findings that hold whatever else the Service says. */
const CODES_OF_ONE_KEY = [
  'invalid-value',
  'unknown-annotation',
  'open-to-all',
  'unknown-code',
  'read-only-annotation',
  'not-offered',
  'unrecognised-value',
];

export function reviewSet({ entries: all, noEffect, emptyParent }: AnnotationSet, policy: Policy): SetReview {
  // In a patch and in Helm values, null removes the key.
  const entries = [...all].filter(([, { value }]) => value.kind !== 'scalar' || value.value !== null);
  const [first] = entries;
  if (!first) return { isChecked: false, findings: [] };
  const service = serviceWith(entries);
  if (noEffect) {
    const warnings = withoutAccepted([noEffectFinding(first, entries.length, noEffect, emptyParent)], service);
    // Accepting this warning says that something copies the annotations to a Service, so they are checked.
    if (warnings.length > 0) return { isChecked: false, findings: warnings };
  }
  const reviewed = withoutUnfilled(validateOffline(service, policy), service).filter(({ code }) =>
    CODES_OF_ONE_KEY.includes(code),
  );
  const mistakes = entries.flatMap(([key, entry]) => writingFindings(key, entry));
  const written = withRemediesOf(reviewed, mistakes);
  const placed = reviewed.map((found) => ({ ...found, at: offsetIn(all.get(found.key) ?? first[1], found) }));
  return { isChecked: true, findings: [...withoutAccepted(written, service), ...enforced(placed, service, policy)] };
}

/** A Service with these annotations, and with every port that they name. */
function serviceWith(entries: readonly (readonly [string, MapEntry])[]): Service {
  const annotations = Object.fromEntries(entries.map(([key, { value }]) => [key, textOf(key, value)]));
  const ports = [...new Set(entries.flatMap(([key]) => parsePortKey(key)?.port ?? []))].map((port) => ({ port }));
  return { metadata: { name: '', namespace: '', annotations }, spec: { type: 'LoadBalancer', ports } };
}

/** A chart that quotes an unquoted `yes` writes "true". A map or a list may be a tool's way to look a value up. */
function textOf(key: string, value: Tree): string {
  if (value.kind !== 'scalar') return standInFor(key, '');
  if (isVariable(value)) return standInFor(key, value.text);
  return typeof value.value === 'boolean' ? String(value.value) : value.text;
}

function writingFindings(key: string, entry: MapEntry): PlacedFinding[] {
  const { value } = entry;
  const findings = entry.repeats ? [duplicateKeyFinding(key, entry)] : [];
  if (value.kind === 'list') {
    const message =
      'This is a list. Unless the tool that reads this file joins it into text, the Service would be refused.';
    findings.push(findingAt(value.at, 'wrong-type', key, message, 'Write one quoted value, such as "a,b".'));
  } else if (value.kind === 'scalar' && typeof value.value !== 'string') {
    const message = `Without quotes, ${shorten(value.text, 64)} is a ${typeof value.value}. Unless the tool that reads this file quotes it, the Service would be refused.`;
    findings.push(findingAt(value.at, 'unquoted-value', key, message, `Write ${quote(textOf(key, value))}.`));
  }
  return findings.map((found) => ({ ...found, severity: 'warning' }));
}

function noEffectFinding(
  [key, { at }]: readonly [string, MapEntry],
  count: number,
  reason: string,
  emptyParent: string | undefined,
): PlacedFinding {
  const subject = count > 1 ? `These ${count} annotations have` : 'This annotation has';
  const remedy = emptyParent
    ? `Indent the annotations under ${quote(emptyParent)}.`
    : `Move the annotations to a Service with type: LoadBalancer. If something copies them to one, add ${keyOf('accept')}: "no-effect"`;
  return { ...finding('no-effect', key, `${subject} no effect, because ${reason}.`, remedy), at };
}
