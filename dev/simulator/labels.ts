import { ApiError, invalid } from './errors.ts';
import type { Labels } from './model.ts';

const NAME = /^[a-z0-9]([\w.-]{0,61}[a-z0-9])?$/i;
const PREFIX = /^(?=.{1,253}$)[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*$/;

function isKey(key: string) {
  const slash = key.indexOf('/');
  return NAME.test(key.slice(slash + 1)) && (slash < 0 || PREFIX.test(key.slice(0, slash)));
}

const isValue = (value: unknown) => typeof value === 'string' && (value === '' || NAME.test(value));

export function checkedLabels(labels: Labels): Labels {
  if (typeof labels !== 'object' || Array.isArray(labels)) throw invalid('labels', 'must be an object');
  for (const [key, value] of Object.entries(labels)) {
    if (!isKey(key) || !isValue(value)) throw invalid('labels', `label ${JSON.stringify(key)} is malformed`);
    if (key.startsWith('hetzner.cloud/')) throw invalid('labels', 'the prefix hetzner.cloud/ is reserved');
  }
  return { ...labels };
}

function parseTerm(term: string) {
  const set = /^(\S+)\s+(in|notin)\s*\((.*)\)$/.exec(term);
  if (set) return { key: set[1], negated: set[2] === 'notin', values: set[3].split(',').map((value) => value.trim()) };
  const comparison = /^([^\s!=]+)\s*(!=|==?)\s*(.*)$/.exec(term);
  if (comparison) return { key: comparison[1], negated: comparison[2] === '!=', values: [comparison[3]] };
  return { key: term.replace(/^!\s*/, ''), negated: term.startsWith('!'), values: undefined };
}

export function parseSelector(selector: string): (labels: Labels) => boolean {
  const terms = selector.split(/,(?![^(]*\))/).map((term) => parseTerm(term.trim()));
  if (!terms.every(({ key, values = [] }) => isKey(key) && values.every(isValue))) {
    throw new ApiError(400, 'invalid_input', 'invalid label_selector', {
      fields: [{ name: 'label_selector', messages: ['is malformed'] }],
    });
  }
  return (labels) =>
    terms.every(
      ({ key, negated, values }) => negated !== (Object.hasOwn(labels, key) && (values?.includes(labels[key]) ?? true)),
    );
}
