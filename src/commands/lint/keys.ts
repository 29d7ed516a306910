// Recognises annotation keys in the forms that tools give them: alone, at the end of a path, and in text that is not YAML.
// Recognises too the variables that stand in for keys and values.
import { keyOf, nameOf, namesInGroup, parsePortKey } from '../../core/annotations/table.ts';
import { looksLikeKnownKey } from '../../core/annotations/unknown-keys.ts';
import type { Finding } from '../../core/api/findings.ts';
import { WARDEN_PREFIX } from '../../core/api/names.ts';
import type { Service } from '../../core/api/service.ts';
import type { Tree } from './tree.ts';

/** A key with the path in front of it, if any, as in `service.annotations.load-balancer\.hetzner\.cloud/name`. */
export interface KeyPath {
  readonly key: string;
  readonly parent: string;
}

/** A key and its value in text that is not YAML, each with its offset. */
interface Assignment extends KeyPath {
  readonly at: number;
  readonly value: string;
  readonly valueAt: number;
}

const MAX_PATH_LENGTH = 1000;
const PREFIX = String.raw`(?:load-balancer\\*\.hetzner\\*\.cloud|hcloud-warden)`;
const KEY = String.raw`${PREFIX}\\*/(?:[\w.-]|\\+\.){1,100}`;
const AFTER_ANNOTATIONS = /^(.*annotations)[./["']+([^\s"'[\]]+)["'\]]*$/i;
const AFTER_ANY_PATH = new RegExp(String.raw`^(\S*?)[./["']+(${KEY})["'\]]*$`);
const QUOTED = String.raw`"([^"\n]*)"|'([^'\n]*)'`;
/** A line `key: value`, as in a here document or a template. */
const LINE = new RegExp(
  String.raw`^[ \t]*["']?(${KEY})["']?:[ \t]+(?:${QUOTED}|([^\s"'#|>&*!](?:[ \t]*[^\s#])*)),?[ \t]*(?:#.*)?$`,
  'dgm',
);
/** An argument `key=value`, as for `helm --set` or `kubectl annotate`. */
const ARGUMENT = new RegExp(
  String.raw`(${KEY})\\?["']?=(?:${QUOTED}|((?:\\,|,(?![\w."'\\/-]*=)|[^\s"'\\,;&|)])+))`,
  'dg',
);
const SETS_KEY = new RegExp(String.raw`${KEY}["'\]]*\s*[:=]|${PREFIX}~1`);
const COMMENT_LINE = /^[ \t]*#.*/gm;

/**
 * Text that another tool replaces before the cluster sees it: `${A}` and `$A` (Flux, envsubst, Terraform), `$(A)`
 * (kustomize), `{{ a }}` (Helm, Ansible, Argo CD), `<a>` (Argo CD's Vault plugin, examples), `__A__`, `ENC[` (SOPS) and
 * `ref+` (helmfile).
 */
const VARIABLE = /\$[{(A-Za-z_]|\{[{%]|<[^<>]{1,200}>|__[A-Z]\w{0,80}__|^ENC\[|^ref\+\w+:/;

/** This is invalid for every key that a rule depends on, and the rules take an invalid value as set but unknown. */
const UNFILLED = 'not filled in\n';
const READ_ONLY_KEYS = namesInGroup('read-only').map(keyOf);
/** These findings are about the key, and hold whatever its value becomes. */
const KEY_CODES = ['unknown-annotation', 'unknown-port'];

/** hcloud-warden also has labels, so its unknown keys count only among annotations. */
export function isAnnotationKey(key: string, parent: string): boolean {
  if (nameOf(key) ?? parsePortKey(key)) return true;
  if (!looksLikeKnownKey(key) || hasVariable(key)) return false;
  return !key.startsWith(WARDEN_PREFIX) || /annotations$/i.test(parent);
}

/** Reads the key of a map entry. Kyverno writes `+(key)` for one that it adds if it is absent. */
export function keyNamedBy(name: string, parent: string): KeyPath | undefined {
  const key = /^\+\((.*)\)$/.exec(name)?.[1] ?? name;
  if (key.endsWith(')')) return undefined;
  return keyAtEndOf(key) ?? (isAnnotationKey(key, parent) ? { key, parent: '' } : undefined);
}

/** Reads a JSON pointer, a Helm `--set` path or a field path that ends in an annotation key. */
export function keyAtEndOf(path: string): KeyPath | undefined {
  if (path.length > MAX_PATH_LENGTH || !/hetzner|hcloud/i.test(path)) return undefined;
  const plain = path.replaceAll('~1', '/').replaceAll('\\', '');
  const [, parent = '', key = plain] = AFTER_ANNOTATIONS.exec(plain) ?? AFTER_ANY_PATH.exec(plain) ?? [];
  return /^[\w.-]+\/[\w.-]+$/.test(key) && isAnnotationKey(key, parent) ? { key, parent } : undefined;
}

/** Finds the annotations that a script or a template sets. */
export function assignmentsIn(text: string): Assignment[] {
  const code = withoutComments(text);
  const found = [...code.matchAll(LINE), ...code.matchAll(ARGUMENT)].flatMap((match) => {
    const key = (match[1] ?? '').replaceAll('\\', '');
    const group = [2, 3, 4].find((each) => match[each] !== undefined) ?? 0;
    const [at = 0] = match.indices?.[1] ?? [];
    const [valueAt = at] = match.indices?.[group] ?? [];
    const value = (match[group] ?? '').replaceAll('\\,', ',');
    return isAnnotationKey(key, '') ? { key, parent: '', at, value, valueAt } : [];
  });
  return found.sort((a, b) => a.at - b.at);
}

/** The offset of the first place where the text seems to set an annotation, in whatever syntax. */
export function firstSettingIn(text: string): number | undefined {
  return SETS_KEY.exec(withoutComments(text))?.index;
}

function withoutComments(text: string): string {
  return text.replace(COMMENT_LINE, (line) => ' '.repeat(line.length));
}

export function hasVariable(text: string | undefined): boolean {
  return text !== undefined && VARIABLE.test(text);
}

export function isVariable(tree: Tree | undefined): boolean {
  return tree?.kind === 'scalar' && hasVariable(tree.text);
}

/** What the rules get in place of a value that is not known yet. A read-only key is wrong with any value. */
export function standInFor(key: string, text: string): string {
  return READ_ONLY_KEYS.includes(key) ? text : UNFILLED;
}

/** Drops the findings about the values that `standInFor` gave. */
export function withoutUnfilled(findings: readonly Finding[], { metadata }: Service): Finding[] {
  return findings.filter(({ code, key }) => metadata.annotations?.[key] !== UNFILLED || KEY_CODES.includes(code));
}
