// Works out what the files of one run say about each other.
import { IGNORE_LABEL } from '../../core/api/names.ts';
import type { Policy } from '../../core/api/policy.ts';
import type { NamespaceLabels } from '../../core/api/tenant-policy.ts';
import { keepLast } from '../../core/keep-last.ts';
import { completenessOf, type PartialManifest } from './completeness.ts';
import type { LintInput } from './inputs.ts';
import type { Overlays } from './kustomize.ts';
import { memberOf } from './review.ts';
import type { Found } from './search.ts';
import { judgeTogether, type Member, type SharingResult } from './together.ts';

export interface FoundInFile {
  readonly input: LintInput;
  readonly found: readonly Found[];
}

export interface Run {
  readonly policy: Policy;
  /** Those of the Namespace objects in the run. */
  readonly namespaceLabels: NamespaceLabels;
  /** A manifest in an ignored namespace is absent. */
  readonly completeness: ReadonlyMap<Found, 'whole' | PartialManifest>;
  sharingOf(found: Found): SharingResult | undefined;
  /** The annotations that kustomize adds to the objects of this file. */
  keysPatchedInto(input: LintInput): ReadonlySet<string>;
}

export function runOf(files: readonly FoundInFile[], overlays: Overlays, policy: Policy): Run {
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
    // The API server adds the label with the name.
    namespaceLabels: new Map(
      namespaces.map(({ name, labels }) => [name, { ...labels, 'kubernetes.io/metadata.name': name }]),
    ),
    completeness,
    sharingOf: (found) => {
      const member = members.get(found);
      return member && results.get(member);
    },
    keysPatchedInto: keepLast(
      ({ path = '' }: LintInput) => new Set([...overlays.changing(path)].flatMap((each) => keysByFile.get(each) ?? [])),
    ),
  };
}
