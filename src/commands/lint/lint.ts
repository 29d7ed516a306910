import type { Finding } from '../../core/api/findings.ts';
import type { Policy } from '../../core/api/policy.ts';
import { shorten } from '../../core/text.ts';
import { FileFault, type PlacedFinding } from './codes.ts';
import { isTemplate } from './documents.ts';
import type { LintInput } from './inputs.ts';
import { overlaysAround } from './kustomize.ts';
import { reviewManifest, reviewSet, scopeFindings, unfilledKeys } from './review.ts';
import { type FoundInFile, type Run, runOf } from './run.ts';
import { type AnnotationSet, FileSearch, type Found } from './search.ts';
import { locatorFor, type Position } from './source.ts';
import { entriesAt } from './tree.ts';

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

interface SearchedFile extends FoundInFile {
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
