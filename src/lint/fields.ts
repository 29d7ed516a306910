import type { StringMap } from '../core/api/service.ts';
import { quote, shorten } from '../core/text.ts';
import { lintFinding, type PlacedFinding } from './codes.ts';
import { type Entry, entryOf, type Tree } from './tree.ts';

/** A place in a manifest, read as the API server would decode it. What it would refuse is added to `findings`. */
export class Field {
  readonly #tree: Tree | undefined;
  readonly #key: string;
  readonly #findings: PlacedFinding[];

  constructor(tree: Tree | undefined, key: string, findings: PlacedFinding[]) {
    this.#tree = tree?.kind === 'scalar' && tree.value === null ? undefined : tree;
    this.#key = key;
    this.#findings = findings;
  }

  /** Checks that this is a map, and gives access to its fields. */
  fields(): (name: string) => Field {
    const keyOf = (name: string): string => (this.#key ? `${this.#key}.${name}` : name);
    this.#entries(keyOf);
    return (name) => new Field(entryOf(this.#tree, name)?.value, keyOf(name), this.#findings);
  }

  items(): Field[] {
    if (this.#tree?.kind !== 'list') return this.#refuse('a list', 'Start each item with "- ".') ?? [];
    return this.#tree.items.map((item, index) => new Field(item, `${this.#key}[${index}]`, this.#findings));
  }

  /** A null value is the empty text. Findings carry the map's own keys, as admission's do for annotations. */
  textMap(): StringMap {
    const entries = [...this.#entries((name) => name)];
    return Object.fromEntries(
      entries.map(([key, { value }]) => [key, new Field(value, key, this.#findings).text() ?? '']),
    );
  }

  /** An unquoted value is returned as written, so that one run also shows what quoting it would bring up. */
  text(): string | undefined {
    if (this.#tree?.kind !== 'scalar') return this.#refuse('text', 'Write one quoted value, such as "a,b".');
    const { at, value, text } = this.#tree;
    if (typeof value === 'string') return value;
    const message = `Without quotes, ${shorten(text, 64)} is a ${typeof value} to kubectl, so the manifest would be refused.`;
    this.#findings.push({ ...lintFinding('unquoted-value', this.#key, message, `Write ${quote(text)}.`), at });
    return text;
  }

  /** A near miss is returned as it was meant, so that the rest is still checked. */
  choice(...choices: readonly string[]): string | undefined {
    const text = this.text();
    if (!text || choices.includes(text)) return text;
    const meant = choices.find((choice) => resembles(text, choice));
    this.#refuse(choices.join(' or '), `Write ${meant ?? 'one of them'}.`);
    return meant;
  }

  integer(): number | undefined {
    const value = this.#scalar();
    if (typeof value === 'number' && Number.isInteger(value)) return value;
    return this.#refuse('a whole number', 'Write the number without quotes.');
  }

  integerOrText(): number | string | undefined {
    return typeof this.#scalar() === 'string' ? this.text() : this.integer();
  }

  flag(): boolean | undefined {
    const value = this.#scalar();
    return typeof value === 'boolean' ? value : this.#refuse('a boolean', 'Write true or false, without quotes.');
  }

  /** Reports a map that lacks `name`. */
  require(name: string, example: string): void {
    if (this.#tree?.kind !== 'map') return;
    const value = entryOf(this.#tree, name)?.value;
    if (!value || (value.kind === 'scalar' && value.value === null)) {
      this.#refuse(`a map with the key ${name}`, `Add a line such as ${name}: ${example}`);
    }
  }

  #scalar(): unknown {
    return this.#tree?.kind === 'scalar' ? this.#tree.value : undefined;
  }

  #entries(keyOf: (name: string) => string): ReadonlyMap<string, Entry> {
    if (this.#tree?.kind !== 'map') {
      return this.#refuse('a map', 'Write indented lines of key: value, with a space after the colon.') ?? new Map();
    }
    for (const [name, entry] of this.#tree.entries)
      if (entry.repeats) this.#findings.push(duplicate(keyOf(name), entry));
    return this.#tree.entries;
  }

  /** An absent or null field is never wrong. */
  #refuse(expected: string, remedy: string): undefined {
    if (!this.#tree) return;
    const message = `This must be ${expected}, or the manifest is refused.`;
    this.#findings.push({ ...lintFinding('wrong-type', this.#key, message, remedy), at: this.#tree.at });
  }
}

/** Whether they differ only in case, width, spaces or punctuation. */
export function resembles(text: string, word: string): boolean {
  return text.normalize('NFKC').replace(/\P{L}/gu, '').toLowerCase() === word.toLowerCase();
}

export function duplicate(key: string, { at, repeats }: Entry): PlacedFinding {
  const lost =
    repeats?.value.kind === 'scalar' ? `the earlier value ${quote(repeats.value.text)}` : 'the earlier value';
  const message = `This key appears twice. kubectl drops ${lost} without a word, and Kustomize refuses the file.`;
  const remedy = key === 'kind' ? 'Put a line of --- between the two objects.' : 'Keep only one of them.';
  return { ...lintFinding('duplicate-key', key, message, remedy), at };
}
