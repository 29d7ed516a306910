// Works out what the files of one run say about each other, and so how much of each Service can be checked.
import { IGNORE_LABEL } from '../../core/api/names.ts';
import type { Policy } from '../../core/api/policy.ts';
import { isReviewed } from '../../core/api/service.ts';
import { keepLast } from '../../core/keep-last.ts';
import type { LintInput } from './inputs.ts';
import { hasVariable, isAnnotationKey, isVariable } from './keys.ts';
import type { Overlays } from './kustomize.ts';
import type { Manifest } from './manifests.ts';
import { memberOf } from './review.ts';
import type { AnnotationSet, Found } from './search.ts';
import { judgeTogether, type Member } from './together.ts';
import { entriesAt, entryOf, type Tree, textAt, valueAt } from './tree.ts';

export interface FoundInFile {
  readonly input: LintInput;
  readonly found: readonly Found[];
}

export type Run = ReturnType<typeof runOf>;

/** A manifest that the rules cannot judge whole. It has no annotations to check if it is ignored or another controller's. */
interface PartialManifest extends AnnotationSet {
  /** Whether admission would pass over the manifest if it were applied as it stands. */
  readonly isOutOfScope: boolean;
}

export function runOf(files: readonly FoundInFile[], overlays: Overlays, policy: Policy) {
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
