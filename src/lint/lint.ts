import { LineCounter } from 'yaml';
import type { Finding } from '../core/api/findings.ts';
import { IGNORE_LABEL } from '../core/api/names.ts';
import type { Policy } from '../core/api/policy.ts';
import { shorten } from '../core/text.ts';
import { FileFault, type PlacedFinding } from './codes.ts';
import { documentsIn } from './documents.ts';
import { duplicate } from './fields.ts';
import type { Input } from './inputs.ts';
import { type KubeObject, type Manifest, manifestOf, objectsIn } from './manifests.ts';
import { reviewManifest } from './review.ts';
import { entryOf, textAt, valueAt } from './tree.ts';

export interface FileFinding extends Finding {
  readonly file: string;
  /** As in `Service shop/web`. */
  readonly object: string | undefined;
  /** Absent when the file as a whole is meant. Lines and columns count from 1. */
  readonly position: { readonly line: number; readonly column: number; readonly source: string } | undefined;
}

export interface LintReport {
  readonly findings: readonly FileFinding[];
  readonly files: number;
  readonly services: number;
  readonly gateways: number;
  /** The Services and Gateways that admission would not look at. */
  readonly outOfScope: number;
}

interface Outcome {
  readonly kind?: Manifest['kind'];
  readonly namespace?: string;
  readonly inScope?: boolean;
  readonly findings: readonly FileFinding[];
}

const LONGEST_KEY = 320;

export async function lintFiles(inputs: Iterable<Input>, policy: Policy): Promise<LintReport> {
  const ignoredNamespaces = new Set<string | undefined>();
  const outcomes: Outcome[] = [];
  let files = 0;
  for (const { file, read } of inputs) {
    files++;
    let place = placer(file, '');
    try {
      const text = await read();
      place = placer(file, text);
      for (const document of documentsIn(text)) {
        for (const object of objectsIn(document)) {
          if (isIgnoredNamespace(object)) ignoredNamespaces.add(textAt(object.tree, 'metadata', 'name'));
          const outcome = outcomeOf(object, policy, place);
          if (outcome) outcomes.push(outcome);
        }
      }
    } catch (error) {
      if (!(error instanceof FileFault)) throw error;
      outcomes.push({ findings: [place(error.finding)] });
    }
  }

  // Only now, since a Namespace may come after its Services, or in another file.
  const kept = outcomes.filter(({ namespace }) => !(namespace && ignoredNamespaces.has(namespace)));
  const checked = kept.filter(({ inScope }) => inScope);
  const services = checked.filter(({ kind }) => kind === 'Service').length;
  return {
    findings: kept.flatMap(({ findings }) => findings),
    files,
    services,
    gateways: checked.length - services,
    outOfScope: outcomes.filter(({ kind }) => kind).length - checked.length,
  };
}

function isIgnoredNamespace({ kind, tree }: KubeObject): boolean {
  const label = valueAt(tree, 'metadata', 'labels', IGNORE_LABEL);
  return kind === 'Namespace' && label?.kind === 'scalar' && label.value === 'true';
}

type Placer = (found: PlacedFinding, object?: string) => FileFinding;

function outcomeOf(object: KubeObject, policy: Policy, place: Placer): Outcome | undefined {
  const manifest = manifestOf(object);
  if (!manifest) {
    // With its `---` missing, a Service vanishes into the object after it.
    const kind = entryOf(object.tree, 'kind');
    const hidesService = kind && textAt(kind.repeats?.value) === 'Service';
    return hidesService ? { findings: [place(duplicate('kind', kind))] } : undefined;
  }
  const { kind, service } = manifest;
  const { name, namespace } = service.metadata;
  const title = shorten(`${kind} ${[namespace, name].filter(Boolean).join('/')}`.trim(), LONGEST_KEY);
  const { inScope, findings } = reviewManifest(manifest, policy);
  const inOrder = [...findings].sort((a, b) => (a.at ?? 0) - (b.at ?? 0));
  return { kind, namespace, inScope, findings: inOrder.map((found) => place(found, title)) };
}

function placer(file: string, text: string): Placer {
  const lines = new LineCounter();
  lines.addNewLine(0);
  for (let end = text.indexOf('\n'); end >= 0; end = text.indexOf('\n', end + 1)) lines.addNewLine(end + 1);
  const lastVisible = text.trimEnd().length;

  return ({ at, ...found }, object) => {
    const placed = { ...found, key: shorten(found.key, LONGEST_KEY), file, object };
    if (at === undefined) return { ...placed, position: undefined };
    const { line, col } = lines.linePos(Math.min(at, lastVisible));
    const source = text.slice(lines.lineStarts[line - 1], (lines.lineStarts[line] ?? text.length + 1) - 1);
    return { ...placed, position: { line, column: col, source } };
  };
}
