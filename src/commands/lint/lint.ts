import { dirname } from 'node:path';
import { keyOf } from '../../core/annotations/table.ts';
import type { Finding } from '../../core/api/findings.ts';
import { IGNORE_LABEL } from '../../core/api/names.ts';
import type { Policy } from '../../core/api/policy.ts';
import { isReviewed, type StringMap } from '../../core/api/service.ts';
import { shorten } from '../../core/text.ts';
import { FileFault, type PlacedFinding } from './codes.ts';
import { type GatewayFacts, gatewaysAmong } from './gateways.ts';
import type { LintInput } from './inputs.ts';
import { hasVariable, isAnnotationKey, isVariable } from './keys.ts';
import { type Overlays, overlaysAround } from './kustomize.ts';
import type { Manifest } from './manifests.ts';
import { memberOf, reviewField, reviewManifest, reviewSet } from './review.ts';
import { type AnnotationSet, FileSearch, type Found } from './search.ts';
import { locatorFor, type Position } from './source.ts';
import { judgeTogether, type Member } from './together.ts';
import { entriesAt, entryOf, itemsAt, type Tree, textAt, valueAt } from './tree.ts';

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

type SearchedFile = Awaited<ReturnType<typeof searchFile>>;

const MAX_KEY_LENGTH = 320;
/** A mistake in one of these keys may be the only reason why a Service seems out of scope, so it is still reported. */
const SCOPE_KEYS = ['kind', 'spec', 'spec.type', 'spec.loadBalancerClass', IGNORE_LABEL];
/** Documentation, records and tests are applied to no cluster, and may be wrong on purpose. They get only warnings. */
const NOT_APPLIED = /(\.(mdx?|rst|adoc|html?|log|diff|patch|tfstate.*)|[._](test|spec)\.(?!ya?ml)\w+|\btest_\w+\.py)$/i;

/** Searches every file first, because a Service's holder, its patches and its Namespace may be in any of them. */
export async function lintFiles(inputs: Iterable<LintInput>, policy: Policy): Promise<LintReport> {
  const files: SearchedFile[] = [];
  for (const input of inputs) files.push(await searchFile(input));
  const run = runOf(files, await overlaysAround(files.flatMap(({ path }) => path ?? [])), policy);
  const counts = { files: files.length, services: 0, gateways: 0, outOfScope: 0 };
  const tally: LintReport = { ...counts, findings: [], inPart: [], unchecked: [] };
  for (const file of files) reviewFile(file, run, policy, tally);
  return tally;
}

export function isEmpty({ services, gateways, inPart }: LintReport): boolean {
  return services + gateways + inPart.length === 0;
}

async function searchFile(input: LintInput) {
  const search = new FileSearch();
  let text = '';
  let fault: PlacedFinding | undefined;
  try {
    text = await input.read();
    search.search(text, input);
  } catch (error) {
    if (!(error instanceof FileFault)) throw error;
    if (!input.isOptional || !NOT_APPLIED.test(input.file)) fault = error.finding;
  }
  // The text of a file that holds nothing of interest is not kept.
  return { ...input, found: search.found, fault, text: search.found.length > 0 || fault ? text : '' };
}

function reviewFile(searched: SearchedFile, run: ReturnType<typeof runOf>, policy: Policy, tally: LintReport): void {
  const { file, path = '', fault } = searched;
  const locate = locatorFor(searched.text);
  const patchedKeys = run.keysPatchedInto(path);
  const lenient: Policy = { ...policy, enforcement: 'warn' };
  // The search also meets a manifest's own annotations, and an anchored set once for each alias. Each is checked once.
  const seen = new Set(searched.found.flatMap(offsetsOfOwnAnnotations));
  const findings: FileFinding[] = [];
  for (const found of searched.found) {
    const object = found.title && shorten(found.title, MAX_KEY_LENGTH);
    const placeOf = (at = 0): FilePlace => ({ file, object, position: locate(found.source.inFile(at)) });
    const report = (placed: readonly PlacedFinding[]): void => {
      for (const { at, ...rest } of placed)
        findings.push({ ...rest, key: shorten(rest.key, MAX_KEY_LENGTH), ...placeOf(at) });
    };
    const checkSet = (set: AnnotationSet): boolean => {
      const review = reviewSet(set, NOT_APPLIED.test(file) ? lenient : policy);
      const [first] = set.entries.values();
      report(review.findings);
      if (review.isChecked) tally.inPart.push(placeOf(first?.at));
      else if (review.findings.length > 0) tally.unchecked.push({ ...placeOf(first?.at), reason: 'no-effect' });
      return review.isChecked;
    };

    if (found.kind === 'finding') report([found.finding]);
    else if (found.kind === 'unchecked') tally.unchecked.push({ ...placeOf(found.at), reason: found.reason });
    else if (found.kind === 'field') {
      // Helm merges several files of values, and another may make the balancer private.
      const isCertain = found.field.annotations.length > 0 && !run.hasPrivateNeighbour(path);
      report(reviewField(found.field, isCertain ? policy : lenient));
    } else if (found.kind === 'annotations') {
      const offsets = [...found.set.entries.values()].map(({ at }) => found.source.inFile(at));
      if (offsets.every((at) => seen.has(at))) continue;
      if (!found.set.noEffect) for (const at of offsets) seen.add(at);
      checkSet(found.set);
    } else if (found.kind === 'manifest') {
      const { manifest } = found;
      const shown = run.completeness.get(found);
      if (shown && 'service' in shown) {
        report(reviewManifest(shown, policy, { ...run, sharing: run.sharing.get(shown), patchedKeys }));
        if (shown.unfilledKeys.length > 0) tally.inPart.push(placeOf(manifest.tree.at));
        else tally[manifest.kind === 'Service' ? 'services' : 'gateways']++;
      } else {
        if (shown) report(manifest.findings.filter(({ key }) => SCOPE_KEYS.includes(key)));
        if (shown?.listeners) report(reviewField(shown.listeners, policy));
        if (!shown || !(checkSet(shown) || manifest.kind === 'Gateway') || shown.isOutOfScope) tally.outOfScope++;
      }
    }
  }
  for (const found of inOrder(findings)) tally.findings.push(found);
  const position = fault?.at === undefined ? undefined : locate(fault.at);
  if (fault) tally.findings.push({ ...fault, file, object: undefined, position });
}

function offsetsOfOwnAnnotations(found: Found): number[] {
  if (found.kind !== 'manifest') return [];
  return entriesAt(found.manifest.tree, ...found.manifest.annotationsPath).map(([, { at }]) => found.source.inFile(at));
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

/** A manifest that the rules cannot judge whole. It has no annotations to check if it is ignored or another controller's. */
interface PartialManifest extends AnnotationSet, Partial<GatewayFacts> {
  /** Whether admission would pass over the manifest if it were applied as it stands. */
  readonly isOutOfScope: boolean;
}

/** Works out what the files of one run say about each other, and so how much of each Service can be checked. */
function runOf(files: readonly SearchedFile[], overlays: Overlays, policy: Policy) {
  const everything = files.flatMap(({ found }) => found);
  const namespaceLabels = new Map(everything.flatMap((each) => (each.kind === 'Namespace' ? labelsOf(each.tree) : [])));
  const gatewayOf = gatewaysAmong(everything);
  /** A manifest in an ignored namespace is absent. */
  const completeness = new Map<Found, Member | PartialManifest>();
  for (const { file, path = '', found } of files) {
    for (const each of found) {
      if (each.kind !== 'manifest') continue;
      const { manifest } = each;
      if (namespaceLabels.get(manifest.service.metadata.namespace)?.[IGNORE_LABEL] === 'true') continue;
      const gateway = manifest.kind === 'Gateway' ? gatewayOf(manifest) : undefined;
      const partial = partOf(manifest, each.isPatch || overlays.isPatch(path), gateway);
      completeness.set(each, partial ?? memberOf(manifest, file, policy));
    }
  }
  const members = [...completeness.values()].filter((each) => 'service' in each);
  const keysOf = (by: Found) => (by.kind === 'annotations' && !by.set.noEffect ? [...by.set.entries.keys()] : []);
  const keysByFile = new Map(files.map(({ path, found }) => [path, found.flatMap(keysOf)]));
  const keysPatchedInto = (path: string) => new Set(overlays.changing(path).flatMap((by) => keysByFile.get(by) ?? []));
  const closing = [...keysByFile].filter(([, keys]) => keys.includes(keyOf('disable-public-network')));
  const hasPrivateNeighbour = (path: string) =>
    closing.some(([by]) => by && by !== path && dirname(by) === dirname(path));
  const sharing = judgeTogether(members, policy);
  return { completeness, namespaceLabels, keysPatchedInto, hasPrivateNeighbour, sharing };
}

/** The API server adds the label with the name, and would refuse one whose value is not text. */
function labelsOf(namespace: Tree): [name: string, labels: StringMap][] {
  const name = textAt(namespace, 'metadata', 'name');
  const labels = entriesAt(namespace, 'metadata', 'labels').flatMap(([key, { value }]) =>
    value.kind === 'scalar' && typeof value.value === 'string' ? [[key, value.value]] : [],
  );
  return name ? [[name, { ...Object.fromEntries(labels), 'kubernetes.io/metadata.name': name }]] : [];
}

/** Returns the annotations to check by themselves, or undefined for a Service that admission would review whole. */
function partOf(manifest: Manifest, isPatch: boolean, gateway?: GatewayFacts): PartialManifest | undefined {
  const { tree, service, annotationsPath } = manifest;
  const { type, loadBalancerClass } = service.spec;
  const spec = { type: 'LoadBalancer', loadBalancerClass: hasVariable(loadBalancerClass) ? '' : loadBalancerClass };
  if (!isReviewed({ ...service, spec })) return { entries: new Map(), isOutOfScope: true };

  const entries = new Map(entriesAt(tree, ...annotationsPath).filter(([key]) => isAnnotationKey(key, 'annotations')));
  // A Gateway with no annotations may get them from its class, or have no balancer at all.
  const mayInherit = gateway && (gateway.hasParameters || entries.size === 0);
  const isPartial = isPatch || mayInherit || isIncomplete(manifest);
  if (type === 'LoadBalancer' && !isPartial) return undefined;
  if (type === 'LoadBalancer' || (!type && isPartial)) return { entries, isOutOfScope: false, ...gateway };
  // With ports but neither a type nor a selector, this is valid as it stands, and yet more likely a patch.
  const mayBePatch = !type && !valueAt(tree, 'spec', 'selector');
  const hasInvalidType = !type && Boolean(textAt(tree, 'spec', 'type'));
  const noEffect = mayBePatch || hasInvalidType ? undefined : `the Service has the type ${type || 'ClusterIP'}`;
  return { entries, isOutOfScope: true, noEffect };
}

/** Whether it has no ports or a directive, as a patch has, or a variable in something other than an annotation's value. */
function isIncomplete({ tree, service, annotationsPath, portsPath }: Manifest): boolean {
  const [spec, ports] = [valueAt(tree, 'spec'), valueAt(tree, ...portsPath)];
  const items = itemsAt(ports);
  if (!ports || [tree, spec, ...items].some((part) => entryOf(part, '$patch'))) return true;
  const fields = [valueAt(tree, ...annotationsPath), valueAt(spec, 'type'), valueAt(spec, 'loadBalancerClass'), ports];
  const portFields = items.flatMap((port) => [port, valueAt(port, 'port'), valueAt(port, 'protocol')]);
  const keys = Object.keys(service.metadata.annotations ?? {});
  return [...fields, ...portFields].some(isVariable) || keys.some(hasVariable);
}
