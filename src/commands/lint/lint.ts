import type { Finding } from '../../core/api/findings.ts';
import { IGNORE_LABEL } from '../../core/api/names.ts';
import type { Policy } from '../../core/api/policy.ts';
import { isReviewed } from '../../core/api/service.ts';
import { keepLast } from '../../core/keep-last.ts';
import { shorten } from '../../core/text.ts';
import { FileFault, type PlacedFinding } from './codes.ts';
import { isTemplate } from './documents.ts';
import type { LintInput } from './inputs.ts';
import { hasVariable, isAnnotationKey, isVariable } from './keys.ts';
import { type Overlays, overlaysAround } from './kustomize.ts';
import type { Manifest } from './manifests.ts';
import { memberOf, reviewManifest, reviewSet, scopeFindings, unfilledKeys } from './review.ts';
import { type AnnotationSet, FileSearch, type Found } from './search.ts';
import { locatorFor, type Position } from './source.ts';
import { judgeTogether, type Member } from './together.ts';
import { entriesAt, entryOf, type Tree, textAt, valueAt } from './tree.ts';

export interface FilePlace {
  readonly file: string;
  /** The object at that place, as in `Service shop/web`. */
  readonly object: string | undefined;
  /** Undefined if the whole file is meant. */
  readonly position: Position | undefined;
}

export interface FileFinding extends Finding, FilePlace {}

export interface Unchecked extends FilePlace {
  readonly reason: 'template' | 'unreadable-string' | 'no-effect';
}

export interface LintReport {
  readonly findings: FileFinding[];
  readonly files: number;
  /** The numbers of Services and Gateways that were checked whole. */
  services: number;
  gateways: number;
  /** The annotations that were checked without all of their Service. */
  readonly inPart: FilePlace[];
  readonly unchecked: Unchecked[];
  /** The number of Services and Gateways that admission would not look at. */
  outOfScope: number;
}

interface SearchedFile {
  readonly input: LintInput;
  readonly found: readonly Found[];
  readonly fault?: FileFault;
  readonly isTemplate: boolean;
  readonly locate: (at: number) => Position;
}

type FoundManifest = Extract<Found, { kind: 'manifest' }>;

const MAX_KEY_LENGTH = 320;

/** Searches every file first, because a Service's holder, its patches and its Namespace may be in any of them. */
export async function lintFiles(inputs: Iterable<LintInput>, policy: Policy): Promise<LintReport> {
  const files: SearchedFile[] = [];
  for (const input of inputs) files.push(await searchFile(input));
  const run = runOf(files, await overlaysAround(files.flatMap(({ input }) => input.path ?? [])), policy);
  const counts = { files: files.length, services: 0, gateways: 0, outOfScope: 0 };
  const tally: LintReport = { ...counts, findings: [], inPart: [], unchecked: [] };
  for (const file of files) reviewFile(file, run, tally);
  return tally;
}

export function isEmpty({ services, gateways, inPart }: LintReport): boolean {
  return services + gateways + inPart.length === 0;
}

async function searchFile(input: LintInput): Promise<SearchedFile> {
  const search = new FileSearch();
  let text = '';
  let fault: FileFault | undefined;
  try {
    text = await input.read();
    search.search(text);
  } catch (error) {
    if (!(error instanceof FileFault)) throw error;
    fault = error;
  }
  const { found } = search;
  // Most files of a repository hold nothing of interest, and their text is not kept.
  const locate = locatorFor(found.length > 0 || fault ? text : '');
  return { input, found, fault, locate, isTemplate: fault !== undefined && isTemplate(text, fault) };
}

function reviewFile(searched: SearchedFile, run: Run, tally: LintReport): void {
  const { input, fault, locate } = searched;
  const { file } = input;
  // The search also meets a manifest's own annotations, and an anchored set once for each alias. Each is checked once.
  const seen = new Set(
    searched.found.flatMap((found) => (found.kind === 'manifest' ? offsetsOfAnnotations(found) : [])),
  );
  const findings: FileFinding[] = [];
  for (const found of searched.found) {
    const placeOf = (at: number | undefined): FilePlace => ({
      file,
      object: found.object && shorten(found.object, MAX_KEY_LENGTH),
      position: locate(found.source.inFile(at ?? 0)),
    });
    const report = (placed: readonly PlacedFinding[]): void => {
      for (const { at, ...rest } of placed)
        findings.push({ ...rest, key: shorten(rest.key, MAX_KEY_LENGTH), ...placeOf(at) });
    };
    const checkSet = (set: AnnotationSet): boolean => {
      const review = reviewSet(set, run.policy);
      const [first] = set.entries.values();
      report(review.findings);
      if (review.isChecked) tally.inPart.push(placeOf(first?.at));
      else if (review.findings.length > 0) tally.unchecked.push({ ...placeOf(first?.at), reason: 'no-effect' });
      return review.isChecked;
    };

    if (found.kind === 'finding') report([found.finding]);
    else if (found.kind === 'unread') tally.unchecked.push({ ...placeOf(found.at), reason: 'unreadable-string' });
    else if (found.kind === 'annotations') {
      const offsets = [...found.set.entries.values()].map(({ at }) => found.source.inFile(at));
      if (offsets.every((at) => seen.has(at))) continue;
      if (!found.set.noEffect) for (const at of offsets) seen.add(at);
      checkSet(found.set);
    } else if (found.kind === 'manifest') {
      const { manifest } = found;
      const shown = run.completeness.get(found);
      if (shown === 'whole') {
        report(
          reviewManifest(manifest, run.policy, run.sharingOf(found), run.keysPatchedInto(input), run.namespaceLabels),
        );
        if (unfilledKeys(manifest).length > 0) tally.inPart.push(placeOf(manifest.tree.at));
        else tally[manifest.kind === 'Service' ? 'services' : 'gateways']++;
      } else {
        if (shown) report(scopeFindings(manifest));
        if (!shown || !checkSet(shown) || shown.isOutOfScope) tally.outOfScope++;
      }
    }
  }
  for (const found of inOrder(findings)) tally.findings.push(found);

  if (!fault) return;
  const { at, ...finding } = fault.finding;
  const place = { file, object: undefined, position: at === undefined ? undefined : locate(at) };
  if (searched.isTemplate && input.maySkipTemplate) tally.unchecked.push({ ...place, reason: 'template' });
  else tally.findings.push({ ...finding, ...place });
}

function offsetsOfAnnotations({ manifest, source }: FoundManifest): number[] {
  return entriesAt(manifest.tree, ...manifest.annotationsPath).map(([, { at }]) => source.inFile(at));
}

/** Sorts by position. A mistake in an anchored value is reported once, for the last object that has it. */
function inOrder(findings: readonly FileFinding[]): FileFinding[] {
  const identityOf = ({ severity, code, key, message, position }: FileFinding): string =>
    JSON.stringify([severity, code, key, message, position?.line, position?.column]);
  const distinct = [...new Map(findings.map((found) => [identityOf(found), found])).values()];
  return distinct.sort(
    ({ position: a }, { position: b }) => (a?.line ?? 0) - (b?.line ?? 0) || (a?.column ?? 0) - (b?.column ?? 0),
  );
}

type Run = ReturnType<typeof runOf>;

/** A manifest that the rules cannot judge whole. It has no annotations to check if it is ignored or another controller's. */
interface PartialManifest extends AnnotationSet {
  /** Whether admission would pass over the manifest if it were applied as it stands. */
  readonly isOutOfScope: boolean;
}

/** Works out what the files of one run say about each other, and so how much of each Service can be checked. */
function runOf(files: readonly SearchedFile[], overlays: Overlays, policy: Policy) {
  const namespaces = files.flatMap(({ found }) =>
    found.flatMap((each) => (each.kind === 'namespace' && each.name ? each : [])),
  );
  const ignored = new Set(namespaces.flatMap(({ name, labels }) => (labels[IGNORE_LABEL] === 'true' ? name : [])));
  const completeness = new Map<Found, 'whole' | PartialManifest>();
  const members = new Map<Found, Member>();
  const keysByFile = new Map<string, string[]>();
  for (const { input, found } of files) {
    const { file, path = '' } = input;
    for (const each of found) {
      if (each.kind !== 'manifest' || ignored.has(each.manifest.service.metadata.namespace)) continue;
      const shown = completenessOf(each.manifest, each.isPatch || overlays.isPatch(path));
      completeness.set(each, shown);
      if (shown === 'whole') members.set(each, memberOf(each.manifest, file, policy));
    }
    const sets = found.map((each) => (each.kind === 'annotations' ? each.set : completeness.get(each)));
    const keys = sets.flatMap((set) => (!set || set === 'whole' || set.noEffect ? [] : [...set.entries.keys()]));
    keysByFile.set(path, keys);
  }
  const results = judgeTogether([...members.values()], policy);
  return {
    policy,
    /** Those of the Namespace objects in the run. The API server adds the label with the name. */
    namespaceLabels: new Map(
      namespaces.map(({ name, labels }) => [name, { ...labels, 'kubernetes.io/metadata.name': name }]),
    ),
    /** A manifest in an ignored namespace is absent. */
    completeness,
    sharingOf: (found: Found) => {
      const member = members.get(found);
      return member && results.get(member);
    },
    /** The annotations that kustomize adds to the objects of this file. */
    keysPatchedInto: keepLast(
      ({ path = '' }: LintInput) => new Set([...overlays.changing(path)].flatMap((each) => keysByFile.get(each) ?? [])),
    ),
  };
}

/** Returns `whole` for a Service that admission would review, and otherwise the annotations to check by themselves. */
function completenessOf(manifest: Manifest, isKnownPatch: boolean): 'whole' | PartialManifest {
  const { tree, service, annotationsPath } = manifest;
  const { type, loadBalancerClass } = service.spec;
  const spec = { type: 'LoadBalancer', loadBalancerClass: hasVariable(loadBalancerClass) ? '' : loadBalancerClass };
  if (!isReviewed({ ...service, spec })) return { entries: new Map(), isOutOfScope: true };

  const isPartial = isKnownPatch || looksLikePatch(manifest) || hasUnfilledField(manifest);
  if (type === 'LoadBalancer' && !isPartial) return 'whole';
  const entries = new Map(entriesAt(tree, ...annotationsPath).filter(([key]) => isAnnotationKey(key, 'annotations')));
  if (type === 'LoadBalancer' || (!type && isPartial)) return { entries, isOutOfScope: false };
  // With ports but neither a type nor a selector, this is valid as it stands, and yet more likely a patch.
  const mayBePatch = !type && !valueAt(tree, 'spec', 'selector');
  const hasInvalidType = !type && Boolean(textAt(tree, 'spec', 'type'));
  return {
    entries,
    isOutOfScope: true,
    noEffect: mayBePatch || hasInvalidType ? undefined : `the Service has the type ${type || 'ClusterIP'}`,
  };
}

/** The API server refuses a Service with no ports, and a Gateway with no listeners. */
function looksLikePatch({ tree, portsPath }: Manifest): boolean {
  const ports = valueAt(tree, ...portsPath);
  if (!ports) return true;
  const parts = [tree, valueAt(tree, 'spec'), ...(ports.kind === 'list' ? ports.items : [])];
  return parts.some((part) => entryOf(part, '$patch'));
}

/** Whether a variable, or the parameters of a Gateway, may change what the rules read apart from an annotation's value. */
function hasUnfilledField({ tree, service, annotationsPath, portsPath }: Manifest): boolean {
  const ports = valueAt(tree, ...portsPath);
  const portFields = (port: Tree): (Tree | undefined)[] => [port, valueAt(port, 'port'), valueAt(port, 'protocol')];
  const fields = [
    valueAt(tree, ...annotationsPath),
    valueAt(tree, 'spec', 'type'),
    valueAt(tree, 'spec', 'loadBalancerClass'),
    ...(ports?.kind === 'list' ? ports.items.flatMap(portFields) : [ports]),
  ];
  return (
    fields.some(isVariable) ||
    Object.keys(service.metadata.annotations ?? {}).some(hasVariable) ||
    valueAt(tree, 'spec', 'infrastructure', 'parametersRef') !== undefined
  );
}
