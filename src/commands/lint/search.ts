// Searches a file for Services and for annotations, at any depth and inside strings, whatever tool the file is for.
import type { StringMap } from '../../core/api/service.ts';
import { quote } from '../../core/text.ts';
import { FileFault, findingAt, type PlacedFinding } from './codes.ts';
import { documentsIn } from './documents.ts';
import { duplicateKeyFinding } from './fields.ts';
import { assignmentsIn, firstSettingIn, type KeyPath, keyAtEndOf, keyNamedBy } from './keys.ts';
import { type KubeObject, type Manifest, manifestOf, objectsIn, titleOf } from './manifests.ts';
import { type Source, stringSource } from './source.ts';
import {
  entriesAt,
  entryOf,
  isNull,
  type MapEntry,
  type MapTree,
  type ScalarTree,
  type Tree,
  TreeBuilder,
  textAt,
  valueAt,
} from './tree.ts';

/** Annotations that are written together, apart from a whole Service. */
export interface AnnotationSet {
  readonly entries: ReadonlyMap<string, MapEntry>;
  /** Completes "This has no effect, because ...". */
  readonly noEffect?: string;
  /** The key, such as `annotations`, that is empty because these stand beside it instead of under it. */
  readonly emptyParent?: string;
}

/** What the search found. Its offsets are into `source`, and `object` names the nearest object around it. */
export type Found = { readonly source: Source; readonly object?: string } & (
  | { readonly kind: 'manifest'; readonly manifest: Manifest; readonly isPatch: boolean }
  | { readonly kind: 'annotations'; readonly set: AnnotationSet }
  | { readonly kind: 'finding'; readonly finding: PlacedFinding }
  | { readonly kind: 'namespace'; readonly name: string; readonly labels: StringMap }
  /** A string that sets annotations in a syntax that lint cannot read. */
  | { readonly kind: 'unread'; readonly at: number }
);

interface Place {
  readonly source: Source;
  /** The object whose fields these are. Of the target of a patch, only the kind is known. */
  readonly object?: Partial<KubeObject>;
  readonly title?: string;
  /** The keys that lead here from the object, joined by dots. */
  readonly path: string;
  readonly isPatch: boolean;
  /** Whether a later key of the same name replaces this part of the file. */
  readonly isReplaced?: boolean;
}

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

  search(text: string): void {
    const place = { source: { text, depth: 0, inFile: (at: number) => at }, path: '', isPatch: false };
    for (const document of documentsIn(text, this.#builder)) this.#document(document, place);
  }

  #document(document: Tree, place: Place): void {
    const objects = [...objectsIn(document)];
    const trees = objects.map(({ tree }) => tree);
    this.#pairs(trees, place);
    for (const object of objects) {
      if (object.kind === undefined) this.#visit(object.tree, place);
      else this.#object(object, place);
    }
  }

  #object(object: KubeObject, outer: Place): void {
    const { tree } = object;
    const { source, isPatch } = outer;
    const title = titleOf(object);
    const manifest = outer.isReplaced ? undefined : manifestOf(object);
    if (manifest) this.found.push({ kind: 'manifest', source, object: title, manifest, isPatch });
    // If the `---` after a Service is missing, the next object's keys replace the Service's, which would go unchecked.
    const kind = entryOf(tree, 'kind');
    if (!manifest && kind && textAt(kind.repeats?.value) === 'Service') {
      this.found.push({ kind: 'finding', source, finding: duplicateKeyFinding('kind', kind) });
      return;
    }
    if (object.kind === 'Namespace') {
      const name = textAt(tree, 'metadata', 'name') ?? '';
      this.found.push({ kind: 'namespace', source, name, labels: labelsOf(tree) });
    }
    if (tree.kind === 'map') this.#map(tree, { ...outer, object, title, path: '' });
  }

  #visit(tree: Tree, place: Place): void {
    if (tree.kind === 'scalar') this.#string(tree, place);
    else if (tree.kind === 'list') {
      this.#pairs(tree.items, place);
      for (const item of tree.items) this.#visit(item, place);
    } else if (['apiVersion', 'kind', 'metadata'].every((key) => tree.entries.has(key))) {
      this.#object({ kind: textAt(tree, 'kind'), apiVersion: textAt(tree, 'apiVersion'), tree }, place);
    } else this.#map(tree, place);
  }

  #map(map: MapTree, place: Place): void {
    const own: (KeyPath & MapEntry)[] = [];
    const pair = pairIn(map);
    // Ansible patches an object with `state: patched`, and kustomize says which object a patch is for in `target`.
    const isPatch = place.isPatch || textAt(map, 'state') === 'patched';
    const target = map.entries.has('patch') ? textAt(map, 'target', 'kind') : undefined;
    for (const [name, entry] of map.entries) {
      const named = keyNamedBy(name, place.path);
      if (named) own.push({ ...named, ...entry });
      if (named || SKIPPED_FIELDS.includes(name) || (pair && KEY_FIELDS.includes(name))) continue;
      const pointer = name === 'value' && map.entries.has('op') ? textAt(map, 'path') : undefined;
      const inner = { ...place, path: joined(place.path, pointer ?? name), isPatch: isPatch || /patch/i.test(name) };
      const patched = target && /^\w+$/.test(target) ? { object: { kind: target }, path: '' } : {};
      this.#visit(entry.value, name === 'patch' ? { ...inner, object: undefined, ...patched } : inner);
      if (entry.repeats) this.#visit(entry.repeats.value, { ...inner, isReplaced: true });
    }
    this.#addSets(own, place, own.length > 0 ? emptyAnnotationsIn(map) : undefined);
  }

  /** Collects the items of a list that each set one annotation. */
  #pairs(items: readonly Tree[], place: Place): void {
    const pairs = items.flatMap((item) => pairIn(item) ?? []);
    for (const { key, at, pointer } of pairs) {
      if (!pointer?.endsWith(key)) continue;
      const message = 'In the path of a JSON patch, the slash of a key must be written as ~1, or the patch fails.';
      const remedy = `End the path with ${quote(key.replace('/', '~1'), 128)}.`;
      const finding = findingAt(at, 'wrong-type', key, message, remedy);
      this.found.push({ kind: 'finding', source: place.source, object: place.title, finding });
    }
    this.#addSets(pairs, place);
  }

  /** Groups annotations by the path in front of their keys. A key that comes again starts another set. */
  #addSets(written: readonly (KeyPath & MapEntry)[], place: Place, emptyKey?: string): void {
    const { source, object, title, path, isReplaced } = place;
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
        this.found.push({ kind: 'annotations', source, object: title, set: { entries, noEffect, emptyParent } });
      }
      entries.set(key, entry);
    }
  }

  #string(scalar: ScalarTree, outer: Place): void {
    const { text } = scalar;
    if (!WORTH_PARSING.test(text) || !/[:=]/.test(text) || this.#searchedStrings.has(scalar)) return;
    this.#searchedStrings.add(scalar);
    const source = stringSource(scalar, outer.source);
    // What a string holds is no field of the object around it. A JSON patch does give the fields of its target.
    const place = outer.path === '' ? { ...outer, source } : { ...outer, source, object: undefined, path: '' };
    const documents = this.#documentsIn(source);
    if (documents) {
      for (const document of documents) this.#document(document, place);
      return;
    }
    const assignments = assignmentsIn(text).map(({ value, valueAt, ...key }) => ({
      ...key,
      value: { kind: 'scalar', at: valueAt, value, text: value } as const,
    }));
    this.#addSets(assignments, { ...place, object: undefined });
    const at = assignments.length === 0 ? firstSettingIn(text) : undefined;
    if (at !== undefined) this.found.push({ kind: 'unread', source, object: place.title, at });
  }

  /** Returns undefined unless the string holds YAML or JSON maps or lists. */
  #documentsIn(source: Source): Tree[] | undefined {
    const refusal = (limit: string, at = 0): FileFault =>
      new FileFault(limit, 'Move what this string holds to a file of its own.', source.inFile(at), 'limit');
    this.#stringCharacters += source.text.length;
    if (this.#stringCharacters > MAX_STRING_MIB * 2 ** 20)
      throw refusal(`The strings to search add up to more than the limit of ${MAX_STRING_MIB} MiB.`);
    let documents: Tree[];
    try {
      documents = [...documentsIn(source.text, this.#builder)];
    } catch (error) {
      if (!(error instanceof FileFault)) throw error;
      if (error.reason === 'limit') throw refusal(error.message, error.finding.at);
      return undefined;
    }
    if (documents.some((tree) => tree.kind === 'scalar' && tree.value !== null)) return undefined;
    if (source.depth > MAX_STRING_DEPTH)
      throw refusal(`YAML lies inside strings more deeply than the limit of ${MAX_STRING_DEPTH} levels.`);
    return documents;
  }
}

/** Reads a map such as `{ op: add, path: KEY, value: VALUE }`. One that removes or tests a key sets nothing. */
function pairIn(tree: Tree): (KeyPath & MapEntry & { readonly pointer?: string }) | undefined {
  const value = valueAt(tree, 'value');
  const operation = textAt(tree, 'op');
  if (!value || operation === 'remove' || operation === 'test') return undefined;
  for (const field of KEY_FIELDS) {
    const path = valueAt(tree, field);
    if (path?.kind !== 'scalar') continue;
    const named = keyAtEndOf(path.text);
    if (named) return { ...named, at: path.at, value, pointer: operation && path.text };
  }
  return undefined;
}

/** Returns the key of an entry such as `annotations:` or `serviceAnnotations: {}` that has nothing under it. */
function emptyAnnotationsIn({ entries }: MapTree): string | undefined {
  const isEmpty = (tree: Tree): boolean => (tree.kind === 'map' ? tree.entries.size === 0 : isNull(tree));
  return [...entries].find(([name, { value }]) => /annotations$/i.test(name) && isEmpty(value))?.[0];
}

function joined(path: string, more: string): string {
  return [path, ...more.split('/')].filter(Boolean).join('.').slice(-MAX_PATH_LENGTH);
}

/** The labels of an object. One whose value is not text is left out, since the API server would refuse it. */
function labelsOf(object: Tree): StringMap {
  return Object.fromEntries(
    entriesAt(object, 'metadata', 'labels').flatMap(([key, { value }]) =>
      value.kind === 'scalar' && typeof value.value === 'string' ? [[key, value.value]] : [],
    ),
  );
}

/**
 * Says why annotations at `path` in the object have no effect. Returns undefined if they may have one, since any value
 * of a chart or field of a custom resource may end up on a Service.
 */
function whyNoEffect(path: string, object: Partial<KubeObject> | undefined): string | undefined {
  if (/(labels|selector)$/i.test(path)) return 'this is a map of labels';
  if (/podAnnotations$/i.test(path)) return 'this map is for pods';
  const { kind, apiVersion = '', tree } = object ?? {};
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
