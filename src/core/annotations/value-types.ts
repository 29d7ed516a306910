import { distance } from 'fastest-levenshtein';
import ipaddr from 'ipaddr.js';
import type { StringMap } from '../api/service.ts';
import { isReservedLabel } from '../api/user-labels.ts';
import { quote } from '../text.ts';
import { formatDuration, parseDuration } from './duration.ts';
import { DNS_SUBDOMAIN, isLabelKey, isLabelValue, parseSelector, type Selector } from './selector.ts';

/**
 * The type of an annotation's value. HCCM may be the controller that reads the annotation, so each type accepts exactly
 * the spellings that HCCM accepts.
 */
export interface ValueType<T> {
  /** Completes "It must be ...". */
  readonly expects: string;
  readonly example: string;
  readonly parse: (text: string) => T | undefined;
  /** A clause that names the faulty part of an invalid text, for a type whose rules are too many for `expects`. */
  readonly explain?: (text: string) => string | undefined;
  /** Guesses what an invalid text was meant to be. The guess may be invalid too, so `correction` checks it. */
  readonly repair?: Repair;
}

type Repair = (text: string) => string | undefined;

const MAX_CORRECTION_LENGTH = 200;
const MAX_CODES = 100;
/** This leaves room to list as many Nodes by name as the largest type has targets. */
const MAX_SELECTOR_LENGTH = 16_384;

/** The valid text that an invalid `text` was probably meant to be, if there is one. */
export function correction(type: ValueType<unknown>, text: string): string | undefined {
  if (text.length > MAX_CORRECTION_LENGTH) return undefined;
  const bare = text.trim().replace(/^(["'])(.*)\1$/, '$2');
  if (bare === '') return undefined;
  return [bare, type.repair?.(bare)].find((guess) => guess !== undefined && type.parse(guess) !== undefined);
}

/** The candidate that is closest to `text`, if its edit distance is at most `maxEdits`. */
export function nearest(text: string, candidates: Iterable<string>, maxEdits: number): string | undefined {
  let best: string | undefined;
  let limit = maxEdits;
  for (const candidate of candidates) {
    if (Math.abs(candidate.length - text.length) > limit) continue;
    const apart = distance(text, candidate);
    if (apart > limit) continue;
    best = candidate;
    limit = apart - 1;
  }
  return best;
}

const BOOLEANS = new Map([
  ...['1', 't', 'T', 'TRUE', 'true', 'True'].map((text) => [text, true] as const),
  ...['0', 'f', 'F', 'FALSE', 'false', 'False'].map((text) => [text, false] as const),
]);

export const BOOLEAN: ValueType<boolean> = {
  expects: '"true" or "false"',
  example: 'true',
  parse: (text) => BOOLEANS.get(text),
  repair: (text) => {
    if (/^(y|yes|on|enabled?)$/i.test(text)) return 'true';
    if (/^(n|no|off|disabled?)$/i.test(text)) return 'false';
    return nearest(text.toLowerCase(), ['true', 'false'], 2);
  },
};

function parseInteger(text: string): number | undefined {
  return /^[+-]?\d+$/.test(text) ? Number(text) : undefined;
}

function within(number: number | undefined, min: number, max: number): number | undefined {
  return number !== undefined && number >= min && number <= max ? number : undefined;
}

export function integer(min: number, max: number, example: string): ValueType<number> {
  return {
    expects: `a whole number from ${min} to ${max}`,
    example,
    parse: (text) => within(parseInteger(text), min, max),
  };
}

export const ID: ValueType<number> = {
  ...integer(1, Number.MAX_SAFE_INTEGER, '4711'),
  expects: 'a numeric ID',
  // Helm prints large unquoted numbers in this form.
  repair: (text) => (/^\d\.\d+e\+\d+$/.test(text) ? String(Number(text)) : undefined),
};

export function duration(min: number, max: number, example: string): ValueType<number> {
  return {
    expects: `a duration with a unit, from ${formatDuration(min)} to ${formatDuration(max)}`,
    example,
    parse: (text) => within(parseDuration(text), min, max),
    repair: (text) => {
      const compact = text
        .toLowerCase()
        .replaceAll(' ', '')
        .replace(/(s)ec(?:ond)?s?|(m)in(?:ute)?s?|(h)(?:ou)?rs?/g, '$1$2$3')
        .replace(/^\d+$/, '$&s');
      const seconds = parseDuration(compact);
      if (seconds === undefined) return undefined;
      return within(seconds, min, max) ? compact : formatDuration(Math.min(Math.max(seconds, min), max));
    },
  };
}

/** Accepts each member in any letter case, except that the members in `exact` must match exactly. */
export function oneOf<const T extends string>(members: readonly [T, ...T[]], exact: readonly T[] = []): ValueType<T> {
  const quoted = members.map((member) => `"${member}"`);
  return {
    expects: `${quoted.slice(0, -1).join(', ')} or ${quoted.at(-1)}`,
    example: members[0],
    parse: (text) => {
      const lower = text.toLowerCase();
      return members.find((member) => member === (exact.includes(member) ? text : lower));
    },
    repair: (text) => nearest(text.toLowerCase(), members, text.length > 5 ? 2 : 1),
  };
}

export function text(expects: string, example: string, pattern: RegExp, repair?: Repair): ValueType<string> {
  return { expects, example, parse: (value) => (pattern.test(value) ? value : undefined), repair };
}

/** A comma-separated list. As in HCCM, the members are not trimmed. */
export function list(expects: string, example: string, member: RegExp, maxMembers: number): ValueType<string[]> {
  return {
    expects: `at most ${maxMembers} ${expects}, separated by commas with no spaces`,
    example,
    parse: (value) => {
      const members = value.split(',', maxMembers + 1);
      return members.length <= maxMembers && members.every((each) => member.test(each)) ? members : undefined;
    },
    repair: (value) =>
      value
        .replace(/[[\]"']/g, '')
        .split(/[,;\n]/)
        .map((each) => each.trim())
        .filter(Boolean)
        .join(','),
  };
}

const DNS_LABEL = '[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?';
const DNS_NAME = `(?=.{1,253}$)(?![\\d.]+$)${DNS_LABEL}(?:\\.${DNS_LABEL})*`;

function hostOf(value: string): string {
  return value.toLowerCase().replace(/^\w+:\/\/|\.?(:\d+)?\/?$/g, '');
}

/** Kubernetes accepts only a lower-case DNS name as the hostname in a Service's status. */
export const HOSTNAME = text('a lower-case DNS name', 'lb.example.com', new RegExp(`^${DNS_NAME}$`), hostOf);

export const DOMAIN = text('a DNS name', 'lb.example.com', new RegExp(`^${DNS_NAME}\\.?$`, 'i'), hostOf);

export const DOMAINS = list(
  'DNS names or wildcards',
  'example.com,*.example.com',
  new RegExp(`^(?:\\*\\.)?${DNS_NAME}$`, 'i'),
  100,
);

export const SECRET_NAMES = list("names of Secrets in the Service's own namespace", 'shop-tls', DNS_SUBDOMAIN, 50);

const STATUS_CODE_LIST = list('status codes, which may hold ? and *', '2??,3??', /^[\d?*]{1,3}$/, 20);

export const STATUS_CODES: ValueType<string[]> = {
  ...STATUS_CODE_LIST,
  repair: (value) => STATUS_CODE_LIST.repair?.(value.replace(/x/gi, '?')),
};

const NAMESPACE_LIST = list('namespaces', 'team-a,team-b', new RegExp(`^${DNS_LABEL}$`), 1000);

export const NAMESPACES: ValueType<'*' | string[]> = {
  ...NAMESPACE_LIST,
  expects: `"*" or ${NAMESPACE_LIST.expects}`,
  parse: (value) => (value === '*' ? value : NAMESPACE_LIST.parse(value)),
};

/** Every text is valid, because a slip in a list of accepted warnings must not keep a balancer from being set up. */
export const CODES: ValueType<string[]> = {
  expects: `finding codes, separated by commas; the first ${MAX_CODES} count`,
  example: 'no-effect,unknown-annotation',
  parse: (value) =>
    value
      .trim()
      .split(/[\s,]+/, MAX_CODES)
      .filter(Boolean),
};

export const PATH = text('a path of 1 to 256 characters with no spaces', '/healthz', /^\S{1,256}$/, (value) =>
  value.replaceAll(' ', '%20'),
);

export const IPV4: ValueType<string> = {
  expects: 'an IPv4 address',
  example: '10.0.1.5',
  parse: (value) => (value.length <= 15 && ipaddr.IPv4.isValidFourPartDecimal(value) ? value : undefined),
  repair: (value) => value.replace(/\/\d+$/, ''),
};

/** Clears the host bits, as Go does, so `10.0.1.5/24` parses to `10.0.1.0/24`. */
export const CIDR: ValueType<string> = {
  expects: 'an IPv4 range in CIDR form',
  example: '10.0.1.0/24',
  parse: (value) => {
    const [, address = '', bits] = /^([\d.]{7,15})\/([12]?\d|3[0-2])$/.exec(value) ?? [];
    if (IPV4.parse(address) === undefined) return undefined;
    return `${ipaddr.IPv4.networkAddressFromCIDR(value)}/${bits}`;
  },
};

export const SELECTOR: ValueType<Selector> = {
  expects: `a Kubernetes label selector of at most ${MAX_SELECTOR_LENGTH} characters`,
  example: 'pool=edge,zone in (a,b)',
  parse: (value) => (value.length <= MAX_SELECTOR_LENGTH ? parseSelector(value) : undefined),
  repair: (value) =>
    value
      .replace(/[{}"']/g, '')
      .replace(/: */g, '=')
      .replace(/\n| *&& */g, ',')
      .replace(/ not in /g, ' notin ')
      .replace(/,$/, ''),
};

const MAX_LABELS = 16;
export const LABEL_WORD_RULE = 'up to 63 letters and digits, with "-", "_" or "." between them';

/** Returns the labels of a text such as `team=shop,env=prod`, or a clause that says what is wrong with it. */
function readLabels(text: string): StringMap | string {
  const pairs = text === '' ? [] : text.split(',', MAX_LABELS + 1);
  if (pairs.length > MAX_LABELS) return `there are more than ${MAX_LABELS} labels`;
  const labels = new Map<string, string>();
  for (const pair of pairs) {
    const [, key, value] = /^([^=]*)=(.*)$/s.exec(pair) ?? [];
    if (key === undefined || value === undefined) return `${quote(pair)} is not of the form key=value`;
    if (isReservedLabel(key)) return `the key ${quote(key)} is reserved for hcloud-warden, HCCM or Hetzner`;
    if (!isLabelKey(key)) return `the key ${quote(key)} is not ${LABEL_WORD_RULE}, after an optional DNS name and "/"`;
    if (!isLabelValue(value)) return `the value ${quote(value)} is not ${LABEL_WORD_RULE}`;
    if (labels.has(key)) return `the key ${quote(key)} is there twice`;
    labels.set(key, value);
  }
  return Object.fromEntries(labels);
}

export const LABELS: ValueType<StringMap> = {
  expects: `at most ${MAX_LABELS} Hetzner labels as key=value, separated by commas with no spaces`,
  example: 'team=shop,env=prod',
  parse: (text) => {
    const labels = readLabels(text);
    return typeof labels === 'string' ? undefined : labels;
  },
  explain: (text) => {
    const labels = readLabels(text);
    return typeof labels === 'string' ? labels : undefined;
  },
  repair: (text) =>
    text
      .replace(/[{}"']/g, '')
      .replace(/ *[:=] */g, '=')
      .split(/[\s,;]+/)
      .filter(Boolean)
      .join(','),
};
