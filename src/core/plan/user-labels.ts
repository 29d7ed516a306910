import { isDeepStrictEqual } from 'node:util';
import type { StringMap } from '../api/service.ts';
import { withoutUserLabels, withUserLabels } from '../api/user-labels.ts';
import type { HolderRights } from '../ownership/rights.ts';
import { listSome, quote } from '../text.ts';
import type { PlanBuilder } from './builder/builder.ts';

/** The user's labels are a write of their own, so that Hetzner's refusal of one holds up no other step. */
export function planUserLabels(builder: PlanBuilder, rights: HolderRights): void {
  const { name, labels } = builder.balancer;
  const wanted = withWantedLabels(labels, rights);
  if (!isDeepStrictEqual(labels, wanted))
    builder.add({ kind: 'update-balancer', before: { name, labels }, after: { name, labels: wanted } });
  const kept = Object.entries(rights.parsed.values.labels ?? {})
    .filter(([key, value]) => wanted[key] !== value)
    .map(([key]) => quote(`${key}=${wanted[key]}`));
  if (kept.length > 0) builder.report('LabelKept', `The adopted balancer keeps its owner's ${listSome(kept, 3)}`);
}

/**
 * Returns the labels with those that the holder and the cluster's default ask for. An adopted balancer is someone
 * else's, so it gets no default, and each label of its owner's stays as it is.
 */
export function withWantedLabels(labels: StringMap, { parsed, origin, snapshot }: HolderRights): StringMap {
  const others = withoutUserLabels(labels);
  const stated = parsed.values.labels ?? {};
  if (origin !== 'adopted') return withUserLabels(others, { ...snapshot.policy.balancerLabels, ...stated });
  const added = Object.entries(stated).filter(([key]) => !Object.hasOwn(others, key));
  return withUserLabels(others, Object.fromEntries(added));
}
