/** Chooses among the eligible Nodes when the balancer's type has no room for all of them. */

import { digest } from '../../api/labels.ts';
import { groupBy } from '../../group-by.ts';
import type { TargetCandidate } from '../../nodes/node-index.ts';
import { TURN_SECONDS } from '../trials/trials.ts';
import type { Placement } from './placement.ts';
import type { Traffic } from './traffic.ts';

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

interface Evidence {
  readonly placement: Placement;
  readonly traffic: Traffic;
  readonly now: number | undefined;
}

/** While a port fails on every target, this many other Nodes are tried in each turn. */
const NODES_PER_TURN = 5;

/** `room` is how many more targets the balancer may have. It is negative before a change to a smaller type. */
export function chooseTargets({ existing, removable, missing }: Candidates, room: number, evidence: Evidence): Choice {
  if (room >= missing.length) return { added: missing, dropped: new Set() };
  const { placement } = evidence;
  const hasPod = ({ node }: TargetCandidate): boolean => placement.hasPod(node);
  const givesWay = ({ node }: TargetCandidate): boolean => placement.givesWay(node);
  const displaced = Math.min(missing.filter(hasPod).length - room, removable.filter(givesWay).length);
  const excess = Math.max(0, -room, displaced);
  const staying = new Set(choose(removable, removable.length - excess, [], (one) => hasPod(one) || !givesWay(one)));
  const dropped = new Set(removable.filter((one) => !staying.has(one)));
  const remaining = existing.filter((one) => !dropped.has(one));
  const isPreferred = missing.some(hasPod) ? hasPod : ({ node }: TargetCandidate): boolean => !node.notReady;
  const added = choose(missing, room + dropped.size, remaining, isPreferred);
  const swap = replaceFailing([...staying], missing, added, evidence);
  return { added: [...added, ...swap.added], dropped: new Set([...dropped, ...swap.dropped]) };
}

/**
 * A target that fails gives its slot to a Node outside: at once if its Node is not ready, and otherwise only while a port
 * is down. Nothing is remembered of the Nodes that were tried, so each turn draws others.
 */
function replaceFailing(
  targets: readonly TargetCandidate[],
  missing: readonly TargetCandidate[],
  added: readonly TargetCandidate[],
  { placement, traffic, now = 0 }: Evidence,
): Choice {
  const isDown = traffic.needsOtherNodes;
  const failing = targets.filter(
    ({ node, keys }) => (isDown || node.notReady) && keys.some((key) => traffic.fails(key)),
  );
  if (failing.length === 0) return { added: [], dropped: new Set() };
  const lot = ({ node }: TargetCandidate): string => digest(`${node.name} ${Math.floor(now / 1000 / TURN_SECONDS)}`);
  const outside = missing
    .filter((one) => placement.canServe(one.node) && !added.includes(one))
    .map((one) => ({ one, lot: digest(lot(one)) }))
    .sort((a, b) => (a.lot < b.lot ? -1 : 1))
    .map(({ one }) => one);
  const dead = failing.filter(({ node }) => node.notReady);
  const others = failing.filter(({ node }) => !node.notReady).slice(0, NODES_PER_TURN);
  const dropped = [...dead, ...others].slice(0, outside.length);
  return { added: outside.slice(0, dropped.length), dropped: new Set(dropped) };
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
  const present = groupBy(existing, ({ location }) => location);
  const queues = [...groupBy(candidates, ({ location }) => location)].map(([location, waiting]) => ({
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
