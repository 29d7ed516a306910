import type { StringMap } from '../api/service.ts';

/** A bound is text, since a selector must survive `JSON.stringify`, and a number cannot hold every 64-bit integer. */
type Requirement =
  | { readonly key: string; readonly operator: 'exists' | 'absent' }
  | { readonly key: string; readonly operator: 'in' | 'notin'; readonly values: readonly string[] }
  | { readonly key: string; readonly operator: '>' | '<'; readonly bound: string };

/** A Kubernetes label selector. With no requirement it matches everything. */
export type Selector = readonly Requirement[];

const TOKEN = /[=!]=|[=!(),<>]|[^=!(),<> \t\r\n]+/g;
const SYMBOL = /^[=!(),<>]/;
/** The rule for a label's value, and for its key after any prefix. Hetzner's is the same as that of Kubernetes. */
export const LABEL_WORD = /^[A-Za-z0-9](?:[\w.-]{0,61}[A-Za-z0-9])?$/;
export const DNS_SUBDOMAIN = /^(?=.{1,253}$)[a-z0-9](?:[a-z0-9-]*[a-z0-9])?(?:\.[a-z0-9](?:[a-z0-9-]*[a-z0-9])?)*$/;
const INT64_MAX = 2n ** 63n - 1n;

/** Returns undefined if Kubernetes would reject the text. */
export function parseSelector(text: string): Selector | undefined {
  // The tokens are reversed so that `pop`, which is cheaper than `shift`, takes the next one.
  const tokens: string[] = (text.match(TOKEN) ?? []).reverse();
  const requirements: Requirement[] = [];
  while (tokens.length > 0) {
    if (requirements.length > 0 && tokens.pop() !== ',') return undefined;
    const requirement = takeRequirement(tokens);
    if (!requirement) return undefined;
    requirements.push(requirement);
  }
  return requirements;
}

export function matchesSelector(selector: Selector, labels: StringMap | undefined): boolean {
  return selector.every((requirement) =>
    satisfies(requirement, labels && Object.hasOwn(labels, requirement.key) ? labels[requirement.key] : undefined),
  );
}

function satisfies(requirement: Requirement, value: string | undefined): boolean {
  if (value === undefined) return requirement.operator === 'absent' || requirement.operator === 'notin';
  if ('values' in requirement) return requirement.values.includes(value) === (requirement.operator === 'in');
  if (!('bound' in requirement)) return requirement.operator === 'exists';
  const number = parseInt64(value);
  if (number === undefined) return false;
  const bound = BigInt(requirement.bound);
  return requirement.operator === '>' ? number > bound : number < bound;
}

function takeRequirement(tokens: string[]): Requirement | undefined {
  const negated = tokens.at(-1) === '!';
  if (negated) tokens.pop();
  const key = tokens.pop();
  if (key === undefined || !isLabelKey(key)) return undefined;
  if (negated) return { key, operator: 'absent' };
  if (atRequirementEnd(tokens)) return { key, operator: 'exists' };

  const operator = tokens.pop();
  if (operator === 'in' || operator === 'notin') {
    const values = takeSet(tokens);
    return values?.every(isLabelValue) ? { key, operator, values } : undefined;
  }
  const value = atRequirementEnd(tokens) ? '' : tokens.pop();
  if (value === undefined || !isLabelValue(value)) return undefined;
  if (operator === '=' || operator === '==') return { key, operator: 'in', values: [value] };
  if (operator === '!=') return { key, operator: 'notin', values: [value] };
  if (operator !== '>' && operator !== '<') return undefined;
  const bound = parseInt64(value);
  return bound === undefined ? undefined : { key, operator, bound: String(bound) };
}

/**
 * Parses `(a,b)`. This follows Kubernetes' parser step by step, because no simpler rule matches it on empty members.
 */
function takeSet(tokens: string[]): string[] | undefined {
  if (tokens.pop() !== '(') return undefined;
  const values: string[] = tokens.at(-1) === ')' ? [''] : [];
  let closed = values.length > 0;
  while (!closed) {
    const token = tokens.pop();
    const next = tokens.at(-1);
    closed = next === ')';
    if (token === ',') {
      if (values.length === 0 || closed || next === ',') values.push('');
      if (next === ',') tokens.pop();
    } else if (token !== undefined && !SYMBOL.test(token) && (closed || next === ',')) {
      values.push(token);
    } else {
      return undefined;
    }
  }
  tokens.pop();
  return values;
}

function atRequirementEnd(tokens: readonly string[]): boolean {
  return tokens.length === 0 || tokens.at(-1) === ',';
}

export function isLabelKey(key: string): boolean {
  const slash = key.indexOf('/');
  return LABEL_WORD.test(key.slice(slash + 1)) && (slash < 0 || DNS_SUBDOMAIN.test(key.slice(0, slash)));
}

export function isLabelValue(value: string): boolean {
  return value === '' || LABEL_WORD.test(value);
}

function parseInt64(text: string): bigint | undefined {
  if (!/^\d{1,63}$/.test(text)) return undefined;
  const number = BigInt(text);
  return number <= INT64_MAX ? number : undefined;
}
