// Decides how much of a Service a manifest shows, and so how it can be checked.
import { isReviewed } from '../../core/api/service.ts';
import { isAnnotationKey } from './keys.ts';
import type { Manifest } from './manifests.ts';
import type { AnnotationSet } from './search.ts';
import { entriesAt, entryOf, type Tree, textAt, valueAt } from './tree.ts';
import { hasVariable, isVariable } from './variables.ts';

/** A manifest that the rules cannot judge whole. It has no annotations to check if it is ignored or another controller's. */
export interface PartialManifest extends AnnotationSet {
  /** Whether admission would pass over the manifest if it were applied as it stands. */
  readonly isOutOfScope: boolean;
}

/** Returns `whole` for a Service that admission would review, and otherwise the annotations to check by themselves. */
export function completenessOf(manifest: Manifest, isKnownPatch: boolean): 'whole' | PartialManifest {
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
