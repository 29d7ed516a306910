/** Reads the `needs` column of the code tables, which tells admission and `doctor` what to do about unread lists. */

import { parseAnnotations } from '../annotations/parse.ts';
import { CLUSTER_CODES, SERVICE_CODES } from '../api/codes.ts';
import { type CloudList, type Finding, type IfUnknown, isError } from '../api/findings.ts';
import type { Service } from '../api/service.ts';
import type { CloudState } from '../snapshot/snapshot.ts';

/** The lists whose content could remove or change any of these findings. */
export function listsNeededBy(findings: readonly Finding[]): CloudList[] {
  if (findings.length === 0) return [];
  return [...new Set(findings.flatMap(({ code }) => Object.keys(SERVICE_CODES[code]?.needs ?? {}) as CloudList[]))];
}

/**
 * Whether `doctor` leaves out a finding about a stored Service, because an unknown list might show that it is wrong.
 */
export function isUnconfirmed(finding: Finding, service: Service, cloud: CloudState): boolean {
  return treatmentsOf(finding, service, cloud).some((treatment) => treatment !== 'keep');
}

/** Turns an error that an unknown list might cure into a warning, because a failed lookup must not deny a Service. */
export function downgradeIfUnknown(finding: Finding, service: Service, cloud: CloudState): Finding {
  if (!isError(finding) || !treatmentsOf(finding, service, cloud).includes('downgrade')) return finding;
  // A finding about a shared balancer already speaks of the balancer as existing.
  const caveat = finding.code in CLUSTER_CODES ? 'Not confirmed' : 'Only if its balancer is new';
  return { ...finding, severity: 'warning', message: `${caveat} (Hetzner did not answer): ${finding.message}` };
}

/** A copy of `cloud` in which these lists are unknown, or `cloud` itself if they are unknown already. */
export function withoutLists(cloud: CloudState, lists: readonly CloudList[]): CloudState {
  if (lists.every((list) => cloud[fieldOf(list)] === undefined)) return cloud;
  return { ...cloud, ...Object.fromEntries(lists.map((list) => [fieldOf(list), undefined])) };
}

/** What the code table says to do with the finding, for each list that it needs and that is unknown in `cloud`. */
function treatmentsOf({ code }: Finding, service: Service, cloud: CloudState): Extract<IfUnknown, string>[] {
  const needs = Object.entries(SERVICE_CODES[code]?.needs ?? {}) as [CloudList, IfUnknown][];
  return needs
    .filter(([list]) => cloud[fieldOf(list)] === undefined)
    .map(([, ifUnknown]) => {
      if (typeof ifUnknown === 'string') return ifUnknown;
      return parseAnnotations(service).values[ifUnknown.keepIfSet] === undefined ? 'downgrade' : 'keep';
    });
}

function fieldOf(list: CloudList): keyof CloudState {
  return list === 'servers' ? 'serverIndex' : list;
}
