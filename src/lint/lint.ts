import { LineCounter } from 'yaml';
import type { Finding } from '../core/api/findings.ts';
import { IGNORE_LABEL } from '../core/api/names.ts';
import type { Policy } from '../core/api/policy.ts';
import { shorten } from '../core/text.ts';
import { FileFault, type PlacedFinding } from './codes.ts';
import { documentsIn } from './documents.ts';
import { duplicateKeyFinding } from './fields.ts';
import type { LintInput } from './inputs.ts';
import { type KubeObject, type Manifest, manifestOf, objectsIn } from './manifests.ts';
import { reviewManifest } from './review.ts';
import { entryOf, textAt, valueAt } from './tree.ts';

export interface FileFinding extends Finding {
  readonly file: string;
  /** The object that the finding is about, as in `Service shop/web`. */
  readonly object: string | undefined;
  /** Undefined if the finding is about the whole file. Lines and columns count from 1. */
  readonly position: { readonly line: number; readonly column: number; readonly source: string } | undefined;
}

export interface LintReport {
  readonly findings: readonly FileFinding[];
  readonly files: number;
  readonly services: number;
  readonly gateways: number;
  /** The number of Services and Gateways that admission would not look at. */
  readonly outOfScope: number;
}

interface ObjectResult {
  readonly kind?: Manifest['kind'];
  readonly namespace?: string;
  readonly inScope?: boolean;
  readonly findings: readonly FileFinding[];
}

/** Adds the file's name to a finding, and turns its offset into a line and a column. */
type Locator = (found: PlacedFinding, object?: string) => FileFinding;

const MAX_KEY_LENGTH = 320;

export async function lintFiles(inputs: Iterable<LintInput>, policy: Policy): Promise<LintReport> {
  const ignoredNamespaces = new Set<string | undefined>();
  const results: ObjectResult[] = [];
  let files = 0;
  for (const { file, read } of inputs) {
    files++;
    let locate = locatorFor(file, '');
    try {
      const text = await read();
      locate = locatorFor(file, text);
      for (const document of documentsIn(text)) {
        for (const object of objectsIn(document)) {
          if (isIgnoredNamespace(object)) ignoredNamespaces.add(textAt(object.tree, 'metadata', 'name'));
          const result = lintObject(object, policy, locate);
          if (result) results.push(result);
        }
      }
    } catch (error) {
      if (!(error instanceof FileFault)) throw error;
      results.push({ findings: [locate(error.finding)] });
    }
  }

  // Ignored namespaces are filtered out last, because a Namespace may come after its Services or in another file.
  const kept = results.filter(({ namespace }) => !(namespace && ignoredNamespaces.has(namespace)));
  const checked = kept.filter(({ inScope }) => inScope);
  const services = checked.filter(({ kind }) => kind === 'Service').length;
  return {
    findings: kept.flatMap(({ findings }) => findings),
    files,
    services,
    gateways: checked.length - services,
    outOfScope: results.filter(({ kind }) => kind).length - checked.length,
  };
}

function isIgnoredNamespace({ kind, tree }: KubeObject): boolean {
  const label = valueAt(tree, 'metadata', 'labels', IGNORE_LABEL);
  return kind === 'Namespace' && label?.kind === 'scalar' && label.value === 'true';
}

function lintObject(object: KubeObject, policy: Policy, locate: Locator): ObjectResult | undefined {
  const manifest = manifestOf(object);
  if (!manifest) {
    // If the `---` after a Service is missing, the next object's keys replace the Service's, which would go unchecked.
    const kind = entryOf(object.tree, 'kind');
    const hidesService = kind && textAt(kind.repeats?.value) === 'Service';
    return hidesService ? { findings: [locate(duplicateKeyFinding('kind', kind))] } : undefined;
  }
  const { kind, service } = manifest;
  const { name, namespace } = service.metadata;
  const title = shorten(`${kind} ${[namespace, name].filter(Boolean).join('/')}`.trim(), MAX_KEY_LENGTH);
  const { inScope, findings } = reviewManifest(manifest, policy);
  const inOrder = [...findings].sort((a, b) => (a.at ?? 0) - (b.at ?? 0));
  return { kind, namespace, inScope, findings: inOrder.map((found) => locate(found, title)) };
}

function locatorFor(file: string, text: string): Locator {
  const lines = new LineCounter();
  lines.addNewLine(0);
  for (let end = text.indexOf('\n'); end >= 0; end = text.indexOf('\n', end + 1)) lines.addNewLine(end + 1);
  const lastVisible = text.trimEnd().length;

  return ({ at, ...found }, object) => {
    const located = { ...found, key: shorten(found.key, MAX_KEY_LENGTH), file, object };
    if (at === undefined) return { ...located, position: undefined };
    const { line, col } = lines.linePos(Math.min(at, lastVisible));
    const source = text.slice(lines.lineStarts[line - 1], (lines.lineStarts[line] ?? text.length + 1) - 1);
    return { ...located, position: { line, column: col, source } };
  };
}
