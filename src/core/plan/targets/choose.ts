/** Chooses among the eligible Nodes when the balancer's type has no room for all of them. */

import type { TargetCandidate } from '../../nodes/node-index.ts';
import type { Placement } from './placement.ts';

interface Choice {
  readonly added: readonly TargetCandidate[];
  readonly dropped: ReadonlySet<TargetCandidate>;
}

interface Candidates {
  /** The Nodes that are targets. */
  readonly existing: readonly TargetCandidate[];
  /** Those of `existing` whose targets hcloud-warden may remove. */
  readonly removable: readonly TargetCandidate[];
  readonly missing: readonly TargetCandidate[];
}

/** `room` is how many more targets the balancer may have. It is negative before a change to a smaller type. */
export function chooseTargets(
  { existing, removable, missing }: Candidates,
  room: number,
  placement: Placement,
): Choice {
  if (room >= missing.length) return { added: missing, dropped: new Set() };
  const hasPod = ({ node }: TargetCandidate): boolean => placement.hasPod(node);
  const givesWay = ({ node }: TargetCandidate): boolean => placement.givesWay(node);
  const displaced = Math.min(missing.filter(hasPod).length - room, removable.filter(givesWay).length);
  const excess = Math.max(0, -room, displaced);
  const staying = new Set(choose(removable, removable.length - excess, [], (one) => hasPod(one) || !givesWay(one)));
  const dropped = new Set(removable.filter((one) => !staying.has(one)));
  const remaining = existing.filter((one) => !dropped.has(one));
  return { added: choose(missing, room + dropped.size, remaining, hasPod), dropped };
}

/** Chooses up to `count` candidates, the preferred ones first. */
function choose(
  candidates: readonly TargetCandidate[],
  count: number,
  existing: readonly TargetCandidate[],
  isPreferred: (candidate: TargetCandidate) => boolean,
): TargetCandidate[] {
  if (count <= 0) return [];
  const first = spreadOverLocations(candidates.filter(isPreferred), count, existing);
  const others = candidates.filter((candidate) => !isPreferred(candidate));
  return [...first, ...spreadOverLocations(others, count - first.length, [...existing, ...first])];
}

/** Chooses up to `count` candidates, each from the location that has the fewest targets so far. */
function spreadOverLocations(
  candidates: readonly TargetCandidate[],
  count: number,
  existing: readonly TargetCandidate[],
): TargetCandidate[] {
  const chosen: TargetCandidate[] = [];
  const present = groupByLocation(existing);
  const queues = [...groupByLocation(candidates)].map(([location, waiting]) => ({
    waiting: waiting.values(),
    count: present.get(location)?.length ?? 0,
  }));
  while (chosen.length < Math.min(count, candidates.length)) {
    const emptiest = queues.reduce((best, queue) => (queue.count < best.count ? queue : best));
    const next = emptiest.waiting.next().value;
    if (next) chosen.push(next);
    emptiest.count += next ? 1 : Number.POSITIVE_INFINITY;
  }
  return chosen;
}

function groupByLocation(candidates: readonly TargetCandidate[]): Map<string, TargetCandidate[]> {
  const groups = new Map<string, TargetCandidate[]>();
  for (const candidate of candidates) {
    const group = groups.get(candidate.location);
    if (group) group.push(candidate);
    else groups.set(candidate.location, [candidate]);
  }
  return groups;
}
