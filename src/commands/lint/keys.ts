// Recognises annotation keys in the forms that tools give them: alone, and at the end of a path.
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

const MAX_PATH_LENGTH = 1000;
/** Hetzner's prefix may be misspelt, and its dots escaped for Helm. A JSON pointer writes the slash as ~1. */
export const PREFIX = String.raw`(?:(?:l\w{2,4}[-_]?bal\w{3,7}|\blb)\\*\.h[\w\\.-]{4,20}|hcloud-warden\\*)(?:/|~1)`;
export const KEY = String.raw`${PREFIX}(?:[\w.-]|\\+\.){1,100}`;
const AFTER_ANNOTATIONS = /^(.*annotations)[./["']+([^\s"'[\]]+)["'\]]*$/i;
const AFTER_ANY_PATH = new RegExp(String.raw`^(\S*?)[./["']+(${KEY})["'\]]*$`);

/**
 * Text that another tool replaces before the cluster sees it: `${A}` and `$A` (Flux, envsubst, Terraform), `$(A)`
 * (kustomize), `{{ a }}` (Helm, Ansible, Argo CD), `<a>` (Argo CD's Vault plugin, examples), `__A__`, `@A@`, `%A%`, `ENC[`
 * (SOPS) and `ref+` (helmfile).
 */
const VARIABLE = /\$[{(A-Za-z_]|\{[{%]|<[^<>]{1,200}>|(__|@|%)[A-Z]\w{0,80}\1(?<!%\w\w%)|^ENC\[|^ref\+\w+:/;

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
