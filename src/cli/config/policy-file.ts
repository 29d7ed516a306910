// Reads and parses a policy file. It is strict, because a field that was ignored would lift a limit.
import { FileFault } from '../../commands/lint/codes.ts';
import { documentsIn } from '../../commands/lint/documents.ts';
import { readFile } from '../../commands/lint/inputs.ts';
import { locatorFor } from '../../commands/lint/source.ts';
import { entryOf, isNull, type MapTree, type Tree } from '../../commands/lint/tree.ts';
import { matchesSelector, parseSelector } from '../../core/annotations/selector.ts';
import { nearest } from '../../core/annotations/value-types.ts';
import { DENIABLE_CODES, type PolicyRule, type TenantPolicy } from '../../core/api/policy.ts';
import type { StringMap } from '../../core/api/service.ts';
import { printable, quote } from '../../core/text.ts';
import { UsageError } from '../../runtime/usage-error.ts';
import { POLICY_FILE_FLAG } from './flags.ts';
import { type Env, type Flags, readFlag } from './setting.ts';

const MAX_KIB = 256;

const POLICY_FIELDS = ['deny', 'rules'];
const RULE_FIELDS = [
  'namespaces',
  'namespaceSelector',
  'types',
  'locations',
  'maxBalancers',
  'public',
  'adopt',
  'retain',
  'certificates',
];

/** The fields by which a file shows that it holds a policy, instead of being one. */
const WRAPPERS = {
  policy: "These seem to be the chart's values. Pass a file with only what is under policy.",
  apiVersion: 'This seems to be a Kubernetes object. Pass a file with only deny and rules.',
};

interface TextKind {
  readonly pattern: RegExp;
  readonly expects: string;
}

const NAMESPACE: TextKind = { pattern: /^[a-z0-9*-]{1,63}$/, expects: `a namespace's name, with * for any text` };
const CATALOGUE_NAME: TextKind = { pattern: /^[a-z0-9-]{1,63}$/, expects: 'one name or ID, in lower case' };
const CERTIFICATE: TextKind = { pattern: /^\S(.{0,253}\S)?$/, expects: `a certificate's name, with * for any text` };
const LABEL_KEY: TextKind = { pattern: /^[\w./-]+$/, expects: "a label's key" };
const LABEL_VALUE: TextKind = { pattern: /^[\w.-]*$/, expects: "a label's value" };
const ANY_TEXT: TextKind = { pattern: /^/, expects: 'text' };

/** The policy in the file that `--policy-file` names, if it names one. */
export async function readTenantPolicy(flags: Flags, env: Env): Promise<TenantPolicy | undefined> {
  const file = readFlag(flags, env, POLICY_FILE_FLAG)?.text;
  return file === undefined ? undefined : tenantPolicyIn(await readPolicyText(file), file);
}

/** Rejects with a UsageError. */
export function readPolicyText(file: string): Promise<string> {
  return readFile(file).catch((error: unknown) => {
    throw explained(error, `The policy in ${file}`, '');
  });
}

/** Throws a UsageError that gives the line and the cause. `source` says where the text is from. */
export function tenantPolicyIn(text: string, source: string): TenantPolicy {
  try {
    return parseTenantPolicy(text);
  } catch (error) {
    throw explained(error, `The policy in ${source}`, text);
  }
}

/** Turns a FileFault into a UsageError that gives the line and the cause. */
export function explained(error: unknown, subject: string, text: string): unknown {
  if (!(error instanceof FileFault)) return error;
  const { at, message, remedy } = error.finding;
  const line = at === undefined ? '' : `, line ${locatorFor(text)(at).line}`;
  return new UsageError(printable(`${subject}${line}: ${message} ${remedy}`));
}

/** Throws a FileFault at the first mistake. */
export function parseTenantPolicy(text: string): TenantPolicy {
  if (Buffer.byteLength(text) > MAX_KIB * 1024)
    throw new FileFault(`It is larger than the limit of ${MAX_KIB} KiB.`, 'Let one rule cover several namespaces.');
  const [root, second] = [...documentsIn(text)].filter((tree) => !isNull(tree));
  // A file is empty for a moment while it is overwritten, and that must not lift every limit.
  if (!root) throw new FileFault('It is empty.', 'For a policy with no limits, write {}.');
  if (second) throw new FileFault('This is a second document.', 'Put the whole policy in one.', second.at);
  return tenantPolicyOf(root);
}

export function tenantPolicyOf(root: Tree): TenantPolicy {
  for (const [name, remedy] of Object.entries(WRAPPERS)) {
    const wrapper = entryOf(root, name);
    if (wrapper) fail(wrapper.at, `The policy has no field ${quote(name)}.`, remedy);
  }
  // The file may be another by mistake, such as a token's. Nothing of it is quoted until it has the fields of a policy.
  const remedy = `Pass a file with only ${POLICY_FIELDS.join(' and ')}.`;
  if (root.kind !== 'map') fail(root.at, 'The policy must be a map.', remedy);
  const isPolicy = POLICY_FIELDS.some((name) => entryOf(root, name));
  for (const [name, { at }] of root.entries)
    if (!isPolicy && !nearest(name, POLICY_FIELDS, 2)) fail(at, 'The policy has no such field.', remedy);
  const field = fieldsOf(root, 'The policy', POLICY_FIELDS);
  return {
    deny: field('deny', (tree) => itemsOf(tree, 'deny').map(codeOf)) ?? [],
    rules: field('rules', (tree) => itemsOf(tree, 'rules').map(ruleOf)) ?? [],
  };
}

function ruleOf(rule: Tree): PolicyRule {
  const field = fieldsOf(rule, 'A rule', RULE_FIELDS);
  const texts = (name: string, kind: TextKind): string[] | undefined =>
    field(name, (tree) => textsOf(tree, name, kind));
  const adopt = field('adopt', (tree) => choiceOf(tree, 'adopt', ['any', 'labelled', 'never']));
  return {
    namespaces: texts('namespaces', NAMESPACE),
    namespaceSelector: field('namespaceSelector', selectorOf),
    limits: {
      types: texts('types', CATALOGUE_NAME),
      locations: texts('locations', CATALOGUE_NAME),
      maxBalancers: field('maxBalancers', countOf),
      public: field('public', (tree) => falseOf(tree, 'public')),
      adopt: adopt === 'any' ? undefined : adopt,
      retain: field('retain', (tree) => falseOf(tree, 'retain')),
      certificates: texts('certificates', CERTIFICATE),
    },
  };
}

/** Reads a label selector in the form that Kubernetes objects have it. */
function selectorOf(selector: Tree): (labels: StringMap) => boolean {
  const field = fieldsOf(selector, 'namespaceSelector', ['matchLabels', 'matchExpressions']);
  const ofLabels = field('matchLabels', (tree) =>
    [...mapOf(tree, 'matchLabels').entries].map(([key, { at, value }]) => {
      const name = textOf({ kind: 'scalar', at, value: key, text: key }, 'matchLabels', LABEL_KEY);
      return { at, text: `${name}=${textOf(value, name, LABEL_VALUE)}` };
    }),
  );
  const ofExpressions = field('matchExpressions', (tree) => itemsOf(tree, 'matchExpressions').map(expressionOf));
  const requirements = [...(ofLabels ?? []), ...(ofExpressions ?? [])].flatMap(
    ({ at, text }) =>
      parseSelector(text) ?? fail(at, `${quote(text)} is not a valid selector.`, "Correct the label's key or value."),
  );
  return (labels) => matchesSelector(requirements, labels);
}

function expressionOf(expression: Tree): { at: number; text: string } {
  const { at } = expression;
  const field = fieldsOf(expression, 'An expression', ['key', 'operator', 'values']);
  const key = field('key', (tree) => textOf(tree, 'key', LABEL_KEY));
  const operator = field('operator', (tree) => choiceOf(tree, 'operator', ['In', 'NotIn', 'Exists', 'DoesNotExist']));
  const values = field('values', (tree) => textsOf(tree, 'values', LABEL_VALUE)) ?? [];
  if (!key || !operator) fail(at, 'An expression needs a key and an operator.', 'Add the missing one.');
  const needsValues = operator === 'In' || operator === 'NotIn';
  if (needsValues && values.length === 0) fail(at, `${operator} needs values.`, 'List at least one.');
  if (!needsValues && values.length > 0) fail(at, `${operator} takes no values.`, 'Remove them.');
  if (needsValues) return { at, text: `${key} ${operator.toLowerCase()} (${values.join(',')})` };
  return { at, text: operator === 'Exists' ? key : `!${key}` };
}

/** Checks that the map has only these fields, and returns the function that reads one if it is there. */
function fieldsOf(tree: Tree, what: string, names: readonly string[]) {
  const { entries } = mapOf(tree, what);
  for (const [name, { at }] of entries) {
    if (names.includes(name)) continue;
    const meant = nearest(name, names, 3);
    fail(at, `${what} has no field ${quote(name)}.`, meant ? `Write ${meant}.` : `Its fields are ${names.join(', ')}.`);
  }
  return <T>(name: string, read: (value: Tree) => T): T | undefined => {
    const entry = entries.get(name);
    if (entry && isNull(entry.value)) fail(entry.at, `${name} has no value.`, 'Give it one, or remove the field.');
    return entry && read(entry.value);
  };
}

function mapOf(tree: Tree, what: string): MapTree {
  if (tree.kind !== 'map') fail(tree.at, `${what} must be a map, and this is ${shown(tree)}.`, 'Write "name: value".');
  for (const [name, { at, repeats }] of tree.entries)
    if (repeats) fail(at, `${quote(name)} is written twice.`, 'Remove one. A rule starts with "- ".');
  return tree;
}

function itemsOf(tree: Tree, name: string): readonly Tree[] {
  if (tree.kind === 'list') return tree.items;
  fail(tree.at, `${name} must be a list, and this is ${shown(tree)}.`, 'Write [a, b], or start each item with "- ".');
}

function textsOf(tree: Tree, name: string, kind: TextKind): string[] {
  return itemsOf(tree, name).map((item) => textOf(item, name, kind));
}

/** The text is taken as it is written, so that a namespace named `no` or an ID needs no quotes. */
function textOf(tree: Tree, name: string, { pattern, expects }: TextKind): string {
  if (tree.kind === 'scalar' && tree.value !== null && pattern.test(tree.text)) return tree.text;
  fail(tree.at, `${name} cannot have ${shown(tree)}.`, `Write ${expects}.`);
}

function codeOf(tree: Tree): string {
  const code = textOf(tree, 'deny', ANY_TEXT);
  if (DENIABLE_CODES.includes(code)) return code;
  const meant = nearest(code.toLowerCase(), DENIABLE_CODES, 3);
  const remedy = meant ? `Write ${meant}.` : 'Write the code of a warning that admission gives about a Service.';
  fail(tree.at, `${quote(code)} is not a warning that can be denied.`, remedy);
}

function choiceOf<const T extends string>(tree: Tree, name: string, choices: readonly T[]): T {
  const choice = choices.find((each) => tree.kind === 'scalar' && tree.text === each);
  return choice ?? fail(tree.at, `${name} cannot be ${shown(tree)}.`, `Write one of ${choices.join(', ')}.`);
}

function countOf(tree: Tree): number {
  if (tree.kind === 'scalar' && /^(0|[1-9]\d{0,5})$/.test(tree.text)) return Number(tree.text);
  fail(tree.at, `maxBalancers cannot be ${shown(tree)}.`, 'Write a whole number from 0 to 999999.');
}

/** Returns undefined for true, which sets no limit. */
function falseOf(tree: Tree, name: string): false | undefined {
  if (tree.kind === 'scalar' && typeof tree.value === 'boolean') return tree.value ? undefined : false;
  fail(tree.at, `${name} cannot be ${shown(tree)}.`, 'Write true or false, with no quotes.');
}

function shown(tree: Tree): string {
  return tree.kind === 'scalar' ? quote(tree.text) : `a ${tree.kind}`;
}

function fail(at: number, message: string, remedy: string): never {
  throw new FileFault(message, remedy, at);
}
