import { keyOf } from '../annotations/table.ts';
import { listSome } from '../text.ts';
import { EXCLUDED, type NodeIndex, type Selection, UNSELECTED } from './node-index.ts';

export const FILTER_REMEDIES: ReadonlyMap<string, string> = new Map([
  [EXCLUDED, `To use them, write ${keyOf('include-excluded-nodes')}: "true".`],
  [UNSELECTED, "It selects Nodes' labels, not those of Hetzner servers."],
]);

const NAMES_PER_REASON = 50;

export function explainLeftOut({ leftOut, asked }: Pick<Selection, 'leftOut' | 'asked'>, nodeIndex: NodeIndex): string {
  if (nodeIndex.nodes.length === 0) return 'The cluster has no Nodes.';
  const parts = [...leftOut].map(([reason, names]) => {
    const remedy = nodeIndex.remedyFor(reason) ?? (asked === 0 ? FILTER_REMEDIES.get(reason) : undefined);
    return `Left out: ${listSome(names, NAMES_PER_REASON)} (${reason}).${remedy ? ` ${remedy}` : ''}`;
  });
  return parts.join(' ');
}
