// A Gateway's Service may get its annotations from another object, such as an EnvoyProxy, which it or its class names.
import { keyOf } from '../../core/annotations/table.ts';
import { groupBy } from '../../core/group-by.ts';
import type { Manifest, SpecField } from './manifests.ts';
import type { Found } from './search.ts';
import { entriesAt, entryOf, textAt, valueAt } from './tree.ts';

export interface GatewayFacts {
  readonly hasParameters: boolean;
  /** Undefined unless the files show that the Gateway has a balancer, and of which type. */
  readonly listeners?: SpecField;
}

/** Objects are matched by kind and name, because manifests often leave the namespace to kustomize. */
export function gatewaysAmong(found: readonly Found[]) {
  const sets = found.flatMap((each) => (each.kind === 'annotations' && !each.set.noEffect ? each : []));
  const setsOf = groupBy(sets, ({ title }) => title?.replace(/ .*\//, ' '));
  const classes = new Map(found.flatMap((each) => (each.kind === 'GatewayClass' ? [[each.title, each.tree]] : [])));
  return ({ tree, service, annotationsPath }: Manifest): GatewayFacts => {
    const spec = valueAt(tree, 'spec');
    const gatewayClass = classes.get(`GatewayClass ${textAt(spec, 'gatewayClassName')}`);
    const [own, ofClass] = [valueAt(spec, 'infrastructure'), valueAt(gatewayClass, 'spec')].map((parent) => {
      const reference = valueAt(parent, 'parametersRef');
      return reference && (setsOf.get(`${textAt(reference, 'kind')} ${textAt(reference, 'name')}`) ?? []);
    });
    const related = [ofClass, own, setsOf.get(`Gateway ${service.metadata.name}`)].flatMap((each) => each ?? []);
    const stated = entriesAt(tree, ...annotationsPath).filter(([key]) => key === keyOf('type'));
    const annotations = stated.length > 0 ? stated : related.flatMap(({ set }) => [...set.entries]);
    const types = new Set(annotations.flatMap(([key, { value }]) => (key === keyOf('type') ? textAt(value) : [])));
    const isKnown = types.size === 1 || (types.size === 0 && annotations.length > 0 && own?.length !== 0);
    const at = entryOf(spec, 'listeners')?.at;
    const listeners = isKnown && at ? { at, spec: service.spec, annotations } : undefined;
    return { hasParameters: own !== undefined || Boolean(ofClass?.length), listeners };
  };
}
