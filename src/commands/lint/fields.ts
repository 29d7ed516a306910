import type { StringMap } from '../../core/api/service.ts';
import { quote, shorten } from '../../core/text.ts';
import { findingAt, type PlacedFinding } from './codes.ts';
import { isVariable } from './keys.ts';
import { entriesAt, isNull, type MapEntry, type Tree, valueAt } from './tree.ts';

/** One field of a manifest, decoded as the API server would. A value that it would reject is added to `findings`. */
export class Field {
  readonly #tree: Tree | undefined;
  readonly #key: string;
  readonly #findings: PlacedFinding[];

  constructor(tree: Tree | undefined, key: string, findings: PlacedFinding[]) {
    this.#tree = isNull(tree) ? undefined : tree;
    this.#key = key;
    this.#findings = findings;
  }

  /** Checks that this is a map, with a port if that is `required`, and gives access to its fields. */
  fields(required?: 'port'): (name: string) => Field {
    const keyOf = (name: string): string => (this.#key ? `${this.#key}.${name}` : name);
    this.#entries(keyOf);
    if (required && this.#tree?.kind === 'map' && isNull(valueAt(this.#tree, required)))
      this.#reportWrongType('a map with the key port', 'Add a line such as port: 80');
    return (name) => new Field(valueAt(this.#tree, name), keyOf(name), this.#findings);
  }

  items<Item>(read: (item: Field, index: number) => Item[]): Item[] {
    if (this.#tree?.kind !== 'list') return this.#reportWrongType('a list', 'Start each item with "- ".') ?? [];
    return this.#tree.items.flatMap((item, at) => read(new Field(item, `${this.#key}[${at}]`, this.#findings), at));
  }

  /** A null value becomes an empty string. A finding has the entry's key with no path, as admission's findings do. */
  textMap(): StringMap {
    const textOf = (key: string, value: Tree): string => new Field(value, key, this.#findings).text() ?? '';
    return Object.fromEntries(this.#entries((name) => name).map(([key, { value }]) => [key, textOf(key, value)]));
  }

  /** An unquoted value is returned as written, so that the same run also reports what is wrong once it is quoted. */
  text(): string | undefined {
    if (this.#tree?.kind !== 'scalar') return this.#reportWrongType('text', 'Write one quoted value, such as "a,b".');
    const { at, value, text } = this.#tree;
    if (typeof value === 'string') return value;
    const message = `Without quotes, ${shorten(text, 64)} is a ${typeof value} to kubectl, so the manifest would be refused.`;
    this.#findings.push(findingAt(at, 'unquoted-value', this.#key, message, `Write ${quote(text)}.`));
    return text;
  }

  /** A misspelt choice is reported, and the intended one is returned, so that the rest of the manifest is checked. */
  choice(...choices: readonly string[]): string | undefined {
    const text = this.text();
    if (!text || choices.includes(text)) return text;
    const meant = choices.find((choice) => resembles(text, choice));
    this.#reportWrongType(choices.join(' or '), `Write ${meant ?? 'one of them'}.`);
    return meant;
  }

  integer(): number | undefined {
    const value = this.#scalar();
    if (typeof value === 'number' && Number.isInteger(value)) return value;
    return this.#reportWrongType('a whole number', 'Write the number without quotes.');
  }

  integerOrText(): number | string | undefined {
    return typeof this.#scalar() === 'string' ? this.text() : this.integer();
  }

  boolean(): boolean | undefined {
    const value = this.#scalar();
    if (typeof value === 'boolean') return value;
    return this.#reportWrongType('a boolean', 'Write true or false, without quotes.');
  }

  #scalar(): unknown {
    return this.#tree?.kind === 'scalar' ? this.#tree.value : undefined;
  }

  #entries(keyOf: (name: string) => string): [string, MapEntry][] {
    if (this.#tree?.kind !== 'map')
      this.#reportWrongType('a map', 'Write indented lines of key: value, with a space after the colon.');
    const entries = entriesAt(this.#tree);
    for (const [name, entry] of entries)
      if (entry.repeats) this.#findings.push(duplicateKeyFinding(keyOf(name), entry));
    return entries;
  }

  /** Reports a value of the wrong type, unless the field is absent, null or an unfilled variable. */
  #reportWrongType(expected: string, remedy: string): undefined {
    if (!this.#tree || isVariable(this.#tree)) return;
    const message = `This must be ${expected}, or the manifest is refused.`;
    this.#findings.push(findingAt(this.#tree.at, 'wrong-type', this.#key, message, remedy));
  }
}

/** Whether `text` and `word` differ only in case, width, spaces or punctuation. */
export function resembles(text: string, word: string): boolean {
  return text.normalize('NFKC').replace(/\P{L}/gu, '').toLowerCase() === word.toLowerCase();
}

export function duplicateKeyFinding(key: string, { at, repeats }: MapEntry): PlacedFinding {
  const lost =
    repeats?.value.kind === 'scalar' ? `the earlier value ${quote(repeats.value.text)}` : 'the earlier value';
  const message = `This key appears twice. kubectl drops ${lost} without a word, and Kustomize refuses the file.`;
  const remedy = key === 'kind' ? 'Put a line of --- between the two objects.' : 'Keep only one of them.';
  return findingAt(at, 'duplicate-key', key, message, remedy);
}
