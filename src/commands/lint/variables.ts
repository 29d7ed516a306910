import { keyOf, namesInGroup } from '../../core/annotations/table.ts';
import type { Finding } from '../../core/api/findings.ts';
import type { Service } from '../../core/api/service.ts';
import type { Tree } from './tree.ts';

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
