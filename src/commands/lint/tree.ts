import { type Alias, isAlias, isMap, isScalar, type ParsedNode, type YAMLMap, type Scalar as YamlScalar } from 'yaml';
import { FileFault } from './codes.ts';

/** A YAML value as kubectl sees it. `at` is its offset in the file or, for an alias, the anchored value's offset. */
export type Tree =
  ScalarTree | MapTree | { readonly kind: 'list'; readonly at: number; readonly items: readonly Tree[] };

export interface ScalarTree {
  readonly kind: 'scalar';
  readonly at: number;
  readonly value: Scalar;
  readonly text: string;
}

export interface MapTree {
  readonly kind: 'map';
  readonly at: number;
  readonly entries: ReadonlyMap<string, MapEntry>;
}

export interface MapEntry {
  /** The offset of the key. */
  readonly at: number;
  readonly value: Tree;
  /** The earlier entry with the same key in the same map, if this entry is a duplicate. */
  readonly repeats?: MapEntry;
}

export const MAX_DEPTH = 200;
const MAX_ALIASED_VALUES = 1_000_000;
/** Towards the limit on aliases, a long string counts as one more value for each run of this many characters. */
const CHARACTERS_PER_VALUE = 32;
const CORE_TAG = 'tag:yaml.org,2002:';

type Scalar = string | number | boolean | null;

const NULL = /^(~|null|Null|NULL|)$/;
const TRUE = /^(y|Y|yes|Yes|YES|true|True|TRUE|on|On|ON)$/;
const FALSE = /^(n|N|no|No|NO|false|False|FALSE|off|Off|OFF)$/;
const NOT_FINITE = /^([-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN))$/;
const PREFIXED_INTEGER = /^(0x[\da-f]+|0o[0-7]+|0b[01]+)$/i;
const DECIMAL = /^(\.\d+|\d+(\.\d*)?)(e[-+]?\d+)?$/i;

/** As for the API server, a value that is absent is null. */
export function isNull(tree: Tree | undefined): boolean {
  return !tree || (tree.kind === 'scalar' && tree.value === null);
}

export function entryOf(tree: Tree | undefined, key: string): MapEntry | undefined {
  return tree?.kind === 'map' ? tree.entries.get(key) : undefined;
}

export function valueAt(tree: Tree | undefined, ...path: readonly string[]): Tree | undefined {
  return path.reduce((parent, key) => entryOf(parent, key)?.value, tree);
}

/** The entries of the map at the path, or none if something else is there. */
export function entriesAt(tree: Tree | undefined, ...path: readonly string[]): [string, MapEntry][] {
  const found = valueAt(tree, ...path);
  return found?.kind === 'map' ? [...found.entries] : [];
}

export function itemsAt(tree: Tree | undefined, ...path: readonly string[]): readonly Tree[] {
  const found = valueAt(tree, ...path);
  return found?.kind === 'list' ? found.items : [];
}

export function textAt(tree: Tree | undefined, ...path: readonly string[]): string | undefined {
  const found = valueAt(tree, ...path);
  return found?.kind === 'scalar' && found.value !== null ? found.text : undefined;
}

/**
 * Builds the Tree of each document in one file. The yaml library's own conversion is not used, because it drops
 * positions and searches the document again for each alias.
 */
export class TreeBuilder {
  readonly #anchors = new Map<string, { readonly tree: Tree; readonly size: number; readonly height: number }>();
  /** The level of the value that is being built, and the deepest level that it reaches with its aliases. */
  #depth = 0;
  #deepest = 0;
  #values = 0;
  #aliasedValues = 0;

  document(contents: ParsedNode | null): Tree {
    this.#anchors.clear();
    this.#depth = 0;
    return this.#build(contents, 0);
  }

  #build(node: ParsedNode | null, parentAt: number): Tree {
    if (node === null) return { kind: 'scalar', at: parentAt, value: null, text: '' };
    if (isAlias(node)) return this.#follow(node);
    const [at] = node.range;
    const before = this.#values++;
    const deepestBefore = this.#deepest;
    this.#deepest = ++this.#depth;
    let tree: Tree;
    if (isScalar(node)) {
      tree = { kind: 'scalar', at, value: scalarOf(node), text: node.source };
      this.#values += Math.floor(node.source.length / CHARACTERS_PER_VALUE);
    } else if (isMap(node)) tree = { kind: 'map', at, entries: this.#entries(node) };
    else tree = { kind: 'list', at, items: node.items.map((item) => this.#build(item, at)) };
    const height = this.#deepest - --this.#depth;
    this.#deepest = Math.max(this.#deepest, deepestBefore);
    if (node.anchor) this.#anchors.set(node.anchor, { tree, size: this.#values - before, height });
    return tree;
  }

  #follow({ source, range: [at] }: Alias.Parsed): Tree {
    const anchored = this.#anchors.get(source);
    if (!anchored) {
      const message = 'This alias has no complete anchor before it in this document.';
      throw new FileFault(message, 'Define the anchor first. If this is text, quote it.', at);
    }
    const depth = this.#depth + anchored.height;
    if (depth > MAX_DEPTH) {
      const message = `With this alias, the nesting is deeper than the limit of ${MAX_DEPTH} levels.`;
      throw new FileFault(message, 'Use fewer aliases inside anchored values.', at, 'limit');
    }
    this.#deepest = Math.max(this.#deepest, depth);
    this.#values += anchored.size;
    this.#aliasedValues += anchored.size;
    if (this.#aliasedValues > MAX_ALIASED_VALUES) {
      const message = `The aliases expand to more than the limit of ${MAX_ALIASED_VALUES} values.`;
      throw new FileFault(message, 'Use fewer aliases inside anchored values.', at, 'limit');
    }
    return anchored.tree;
  }

  /** Contrary to the YAML specification, kubectl lets a merge replace the keys written above it. */
  #entries(map: YAMLMap.Parsed): Map<string, MapEntry> {
    const entries = new Map<string, MapEntry>();
    const written = new Map<string, MapEntry>();
    for (const pair of map.items) {
      const key = this.#build(pair.key, map.range[0]);
      if (key.kind !== 'scalar') throw new FileFault('A key must be text.', 'If this is text, quote it.', key.at);
      const value = this.#build(pair.value, key.at);
      if (key.text === '<<' && isScalar(pair.key) && pair.key.type === 'PLAIN') {
        for (const merged of value.kind === 'list' ? [...value.items].reverse() : [value]) {
          if (merged.kind !== 'map') throw new FileFault('Only maps can be merged.', 'Give << a map.', key.at);
          for (const [name, entry] of merged.entries) entries.set(name, entry);
        }
        continue;
      }
      const name = String(key.value);
      const entry = { at: key.at, value, repeats: written.get(name) };
      written.set(name, entry);
      entries.set(name, entry);
    }
    return entries;
  }
}

function scalarOf({ source, tag, type }: YamlScalar.Parsed): Scalar {
  if (tag === `${CORE_TAG}binary`) return Buffer.from(source, 'base64').toString();
  const isResolved = tag ? tag.startsWith(CORE_TAG) && tag !== `${CORE_TAG}str` : type === 'PLAIN';
  return isResolved ? plainScalar(source) : source;
}

/**
 * Reads an unquoted value as kubectl does. That is YAML 1.1 without its dates and base-60 numbers, and with Go's number
 * syntax, so neither of the yaml library's schemas fits.
 */
export function plainScalar(text: string): Scalar {
  if (NULL.test(text)) return null;
  if (TRUE.test(text)) return true;
  if (FALSE.test(text)) return false;
  if (NOT_FINITE.test(text)) return Number.NaN;
  if (!/^[-+.\d]/.test(text)) return text;
  const digits = text.replaceAll('_', '').replace(/^[-+]/, '');
  const sign = text.startsWith('-') ? -1 : 1;
  if (PREFIXED_INTEGER.test(digits)) return Number(digits) <= 2 ** 64 ? sign * Number(digits) : text;
  const size = Number(/^0[0-7]+$/.test(digits) ? `0o${digits}` : digits);
  return DECIMAL.test(digits) && Number.isFinite(size) ? sign * size : text;
}
