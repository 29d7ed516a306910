// Searches a file for Services and for annotations, at any depth and inside strings, whatever tool the file is for.
import { quote } from '../../core/text.ts';
import { FileFault, findingAt, type PlacedFinding } from './codes.ts';
import { documentsIn, isTemplate, templateFault, tryDocumentsIn } from './documents.ts';
import { duplicateKeyFinding } from './fields.ts';
import { HOLDS_BALANCER, type LintInput, MANIFEST_NAME } from './inputs.ts';
import { type KeyPath, keyAtEndOf, keyNamedBy } from './keys.ts';
import { type Manifest, manifestOf, objectsIn, type SpecField, sourceRangesIn, titleOf } from './manifests.ts';
import { scan, withoutComments } from './scanner.ts';
import { type Source, stringSource } from './source.ts';
import { entriesAt, entryOf, isNull, type MapEntry, type Tree, TreeBuilder, textAt, valueAt } from './tree.ts';

/** Annotations that are written together, apart from a whole Service. */
export interface AnnotationSet {
  readonly entries: ReadonlyMap<string, MapEntry>;
  /** Completes "This has no effect, because ...". */
  readonly noEffect?: string;
  /** The key, such as `annotations`, that is empty because these stand beside it instead of under it. */
  readonly emptyParent?: string;
}

/** What the search found. Its offsets are into `source`, and `title` names the nearest object around it. */
export type Found = { readonly source: Source; readonly title?: string } & (
  | { readonly kind: 'manifest'; readonly manifest: Manifest; readonly isPatch: boolean }
  | { readonly kind: 'annotations'; readonly set: AnnotationSet }
  | { readonly kind: 'field'; readonly field: SpecField }
  | { readonly kind: 'finding'; readonly finding: PlacedFinding }
  | { readonly kind: 'Namespace' | 'GatewayClass'; readonly tree: Tree }
  | { readonly kind: 'unchecked'; readonly at: number; readonly reason: 'template' | 'unreadable-string' }
);

interface Place {
  readonly source: Source;
  /** The object whose fields these are. Of the target of a patch, only the kind is known. */
  readonly object?: { readonly kind: string; readonly tree?: Tree };
  readonly title?: string;
  /** The keys that lead here from the object, joined by dots. */
  readonly path: string;
  readonly isPatch: boolean;
  /** Whether a later key of the same name replaces this part of the file. */
  readonly isReplaced?: boolean;
}

/** A file with another name may still be YAML, as `service.yaml.j2` is, or one that starts as a manifest does. */
const YAML_IN_NAME = /\.(ya?ml|json)\b[^/\\]*$/i;
const MANIFEST_START = /^(?:(?:#.*|---)?\n){0,100}(?:(?:apiVersion|kind): \w|\{\s*"(?:apiVersion|kind)")/;
const MAX_STRING_DEPTH = 5;
const MAX_STRING_MIB = 32;
const MAX_PATH_LENGTH = 200;
const WORTH_PARSING = /hetzner|hcloud|LoadBalancer/i;
/** These set nothing. The first two are copies of what the object says itself, and the others are patterns to match. */
const SKIPPED_FIELDS = ['managedFields', 'kubectl.kubernetes.io/last-applied-configuration', 'pattern', 'anyPattern'];
/** The fields that name the key in a JSON patch, a Helm parameter and the like. Each has a `value` beside it. */
const KEY_FIELDS = ['path', 'name', 'key'];

/** The kinds of these API groups pass no annotations on to a Service. */
const BUILT_IN_API = /^(v1|(apps|batch|networking\.k8s\.io)\/\w+)$/;
const OWN_ANNOTATIONS = 'metadata.annotations';

/** Collects into `found`, so that what precedes a FileFault is kept. */
export class FileSearch {
  readonly found: Found[] = [];
  /** One builder serves the file and its strings, so that they share the limit on aliases. */
  readonly #builder = new TreeBuilder();
  readonly #searchedStrings = new Set<Tree>();
  #stringCharacters = 0;

  /** Parses what it can as YAML or JSON, and scans the rest: another language, or a template from its first directive. */
  search(text: string, { file, path, isOptional }: LintInput): void {
    const source = { text, depth: 0, inFile: (at: number) => at };
    const place = { source, path: '', isPatch: false };
    const mustParse = !path || MANIFEST_NAME.test(file);
    try {
      if (!mustParse && !YAML_IN_NAME.test(file) && !MANIFEST_START.test(text)) this.#scan(place, text, false);
      else for (const document of documentsIn(text, this.#builder)) this.#document(document, place);
    } catch (error) {
      if (!(error instanceof FileFault)) throw error;
      if (isOptional && !HOLDS_BALANCER.test(withoutComments(text))) return;
      if (error.reason === 'limit' || (mustParse && !isTemplate(text, error))) throw error;
      const { at = 0 } = error.finding;
      const start = Math.max(text.lastIndexOf('\n---', at), 0);
      const isChecked = this.#scan(place, text.slice(start).padStart(text.length), true);
      // What is piped in should have been rendered, so a template there is a mistake.
      if (isChecked && path) return;
      if (mustParse && !isOptional) throw templateFault(at);
      this.found.push({ kind: 'unchecked', source, at, reason: 'template' });
    }
  }

  /** Returns whether the text has any key. */
  #scan(place: Place, text: string, isYaml: boolean): boolean {
    const { assignments, unread: at } = scan(text, isYaml);
    this.#addSets(assignments, { ...place, object: undefined });
    if (at !== undefined) this.found.push({ ...place, kind: 'unchecked', at, reason: 'unreadable-string' });
    return assignments.length > 0 || at !== undefined;
  }

  #document(document: Tree, place: Place): void {
    const objects = [...objectsIn(document)];
    const trees = objects.map(([tree]) => tree);
    this.#pairs(trees, place);
    for (const [tree, kind] of objects) {
      if (kind === undefined) this.#visit(tree, place);
      else this.#object(tree, kind, place);
    }
  }

  #object(tree: Tree, kind: string, outer: Place): void {
    const place = { ...outer, object: { kind, tree }, title: titleOf(tree, kind), path: '' };
    const manifest = outer.isReplaced ? undefined : manifestOf(tree, kind);
    if (manifest) this.found.push({ ...place, kind: 'manifest', manifest });
    // If the `---` after a Service is missing, the next object's keys replace the Service's, which would go unchecked.
    const kindEntry = entryOf(tree, 'kind');
    if (!manifest && kindEntry && textAt(kindEntry.repeats?.value) === 'Service') {
      this.found.push({ kind: 'finding', source: place.source, finding: duplicateKeyFinding('kind', kindEntry) });
      return;
    }
    if (kind === 'Namespace' || kind === 'GatewayClass') this.found.push({ ...place, kind, tree });
    this.#map(tree, place);
  }

  #visit(tree: Tree, place: Place): void {
    if (tree.kind === 'scalar') this.#string(tree, place);
    else if (tree.kind === 'list') {
      this.#pairs(tree.items, place);
      for (const item of tree.items) this.#visit(item, place);
    } else if (['apiVersion', 'kind', 'metadata'].every((key) => tree.entries.has(key))) {
      this.#object(tree, textAt(tree, 'kind') ?? '', place);
    } else this.#map(tree, place);
  }

  #map(map: Tree, place: Place): void {
    const own: (KeyPath & MapEntry)[] = [];
    const pair = pairIn(map);
    // Ansible patches an object with `state: patched`, and kustomize says which object a patch is for in `target`.
    const isPatch = place.isPatch || textAt(map, 'state') === 'patched';
    const target = textAt(map, 'target', 'kind');
    for (const [name, entry] of entriesAt(map)) {
      const named = keyNamedBy(name, place.path);
      if (named) own.push({ ...named, ...entry });
      if (named || SKIPPED_FIELDS.includes(name) || (pair && KEY_FIELDS.includes(name))) continue;
      const pointer = name === 'value' && entryOf(map, 'op') ? textAt(map, 'path') : undefined;
      const inner = { ...place, path: joined(place.path, pointer ?? name), isPatch: isPatch || /patch/i.test(name) };
      const patched = target && /^\w+$/.test(target) ? { object: { kind: target }, path: '' } : {};
      this.#pairs([entry.value], inner);
      this.#visit(entry.value, name === 'patch' ? { ...inner, object: undefined, ...patched } : inner);
      if (entry.repeats) this.#visit(entry.repeats.value, { ...inner, isReplaced: true });
    }
    this.#addSets(own, place, own.length > 0 ? emptyAnnotationsIn(map) : undefined);
    const field = place.isReplaced || place.object?.kind === 'Service' ? undefined : sourceRangesIn(map, place.path);
    if (field) this.found.push({ ...place, kind: 'field', field });
  }

  /** Collects the maps that each set one annotation. */
  #pairs(items: readonly Tree[], place: Place): void {
    const pairs = items.flatMap((item) => pairIn(item) ?? []);
    for (const { key, at, pointer } of pairs) {
      if (!pointer?.endsWith(key)) continue;
      const message = 'In the path of a JSON patch, the slash of a key must be written as ~1, or the patch fails.';
      const remedy = `End the path with ${quote(key.replace('/', '~1'), 128)}.`;
      this.found.push({ ...place, kind: 'finding', finding: findingAt(at, 'wrong-type', key, message, remedy) });
    }
    this.#addSets(pairs, place);
  }

  /** Groups annotations by the path in front of their keys. A key that comes again starts another set. */
  #addSets(written: readonly (KeyPath & MapEntry)[], place: Place, emptyKey?: string): void {
    const { object, path, isReplaced } = place;
    const sets = new Map<string, Map<string, MapEntry>>();
    for (const { key, parent, ...entry } of written) {
      let entries = sets.get(parent);
      if (!entries || entries.has(key)) {
        entries = new Map();
        sets.set(parent, entries);
        const emptyParent = parent === '' && !isReplaced ? emptyKey : undefined;
        const ofIndentation = emptyParent && `the indentation leaves ${quote(emptyParent)} empty`;
        const noEffect = isReplaced
          ? 'a parent key appears again further down, and replaces this map'
          : (ofIndentation ?? whyNoEffect(joined(path, parent), object));
        this.found.push({ ...place, kind: 'annotations', set: { entries, noEffect, emptyParent } });
      }
      entries.set(key, entry);
    }
  }

  #string(scalar: Extract<Tree, { kind: 'scalar' }>, outer: Place): void {
    const { text } = scalar;
    if (!WORTH_PARSING.test(text) || !/[:=]/.test(text) || this.#searchedStrings.has(scalar)) return;
    this.#searchedStrings.add(scalar);
    const source = stringSource(scalar, outer.source);
    // What a string holds is no field of the object around it. A JSON patch does give the fields of its target.
    const place = outer.path === '' ? { ...outer, source } : { ...outer, source, object: undefined, path: '' };
    const documents = this.#documentsIn(source);
    if (!documents) this.#scan(place, text, true);
    for (const document of documents ?? []) this.#document(document, place);
  }

  /** Returns undefined unless the string holds YAML or JSON maps or lists. */
  #documentsIn(source: Source): Tree[] | undefined {
    const refusal = (limit: string, at = 0): FileFault =>
      new FileFault(limit, 'Move what this string holds to a file of its own.', source.inFile(at), 'limit');
    this.#stringCharacters += source.text.length;
    if (this.#stringCharacters > MAX_STRING_MIB * 2 ** 20)
      throw refusal(`The strings to search add up to more than the limit of ${MAX_STRING_MIB} MiB.`);
    const trees = tryDocumentsIn(source.text, this.#builder);
    if (trees instanceof FileFault && trees.reason === 'limit') throw refusal(trees.message, trees.finding.at);
    if (trees instanceof FileFault || trees.some((tree) => tree.kind === 'scalar' && !isNull(tree))) return undefined;
    if (source.depth > MAX_STRING_DEPTH)
      throw refusal(`YAML lies inside strings more deeply than the limit of ${MAX_STRING_DEPTH} levels.`);
    return trees;
  }
}

/** Reads a map such as `{ op: add, path: KEY, value: VALUE }`. One that removes or tests a key sets nothing. */
function pairIn(tree: Tree): (KeyPath & MapEntry & { readonly pointer?: string }) | undefined {
  const value = valueAt(tree, 'value');
  const operation = textAt(tree, 'op');
  if (!value || operation === 'remove' || operation === 'test') return undefined;
  return KEY_FIELDS.flatMap((field) => {
    const path = valueAt(tree, field);
    const named = path?.kind === 'scalar' && keyAtEndOf(path.text);
    return named ? { ...named, at: path.at, value, pointer: operation && path.text } : [];
  })[0];
}

/** Returns the key of an entry such as `annotations:` or `serviceAnnotations: {}` that has nothing under it. */
function emptyAnnotationsIn(map: Tree): string | undefined {
  const isEmpty = (tree: Tree): boolean => (tree.kind === 'map' ? tree.entries.size === 0 : isNull(tree));
  return entriesAt(map).find(([name, { value }]) => /annotations$/i.test(name) && isEmpty(value))?.[0];
}

function joined(path: string, more: string): string {
  return [path, ...more.split('/')].filter(Boolean).join('.').slice(-MAX_PATH_LENGTH);
}

/**
 * Says why annotations at `path` in the object have no effect. Returns undefined if they may have one, since any value
 * of a chart or field of a custom resource may end up on a Service.
 */
function whyNoEffect(path: string, object: Place['object']): string | undefined {
  if (/(labels|selector)$/i.test(path)) return 'this is a map of labels';
  if (/podAnnotations$/i.test(path)) return 'this map is for pods';
  const { kind, tree } = object ?? {};
  const apiVersion = textAt(tree, 'apiVersion') ?? '';
  if (!kind) return undefined;
  if (kind === 'Service' && !apiVersion.includes('/'))
    return path === OWN_ANNOTATIONS ? undefined : `this map is not ${OWN_ANNOTATIONS}`;
  if (BUILT_IN_API.test(apiVersion) && path.endsWith(`template.${OWN_ANNOTATIONS}`)) return 'this map is for pods';
  if (path !== OWN_ANNOTATIONS) return undefined;
  if (kind !== 'Gateway') return `the ${kind} is not a Service`;
  // Istio copies a Gateway's own annotations to its Service. A patch does not say which class the Gateway has.
  const gatewayClass = textAt(tree, 'spec', 'gatewayClassName') ?? 'istio';
  return gatewayClass.includes('istio') ? undefined : 'a Gateway passes on only spec.infrastructure.annotations';
}
