import type { StringMap } from '../api/service.ts';
import { isReservedLabel } from '../api/user-labels.ts';
import { quote } from '../text.ts';
import { isLabelKey, isLabelValue } from './selector.ts';
import type { ValueType } from './value-types.ts';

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
