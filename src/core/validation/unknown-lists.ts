/** Reads the `needs` column of the code tables, so that admission and `doctor` treat an unread Hetzner list alike. */

import { parseAnnotations } from '../annotations/parse.ts';
import { ADMISSION_CODES, CLUSTER_CODES } from '../api/codes.ts';
import { type CloudList, type CodeInfo, type Finding, isError } from '../api/findings.ts';
import type { Service } from '../api/service.ts';
import type { CloudState } from '../snapshot/snapshot.ts';

const CODES: Readonly<Record<string, CodeInfo>> = { ...ADMISSION_CODES, ...CLUSTER_CODES };

/** The lists whose content could remove or change any of these findings. */
export function listsNeededBy(findings: readonly Finding[]): CloudList[] {
  return [...new Set(findings.flatMap(({ code }) => Object.keys(CODES[code]?.needs ?? {}) as CloudList[]))];
}

/** Whether a list that is unknown in `cloud` might have shown that the finding about `service` is wrong. */
export function isUnconfirmed(finding: Finding, service: Service, cloud: CloudState): boolean {
  return listsNeededBy([finding]).some((list) => {
    if (cloud[fieldOf(list)] !== undefined) return false;
    const ifUnknown = CODES[finding.code]?.needs?.[list];
    if (typeof ifUnknown === 'object') return parseAnnotations(service).values[ifUnknown.keepIfSet] === undefined;
    return ifUnknown === 'downgrade';
  });
}

/** Turns an unconfirmed error into a warning that says why, since a failed lookup must not deny a Service. */
export function downgradeIfUnknown(finding: Finding, service: Service, cloud: CloudState): Finding {
  if (!isError(finding) || !isUnconfirmed(finding, service, cloud)) return finding;
  // A finding about sharing or ownership already speaks of an existing balancer.
  const caveat = finding.code in CLUSTER_CODES ? 'Not confirmed' : 'Unless its balancer exists';
  return { ...finding, severity: 'warning', message: `${caveat} (Hetzner did not answer): ${finding.message}` };
}

/** A copy of `cloud` in which these lists are unknown. */
export function withoutLists(cloud: CloudState, lists: readonly CloudList[]): CloudState {
  return { ...cloud, ...Object.fromEntries(lists.map((list) => [fieldOf(list), undefined])) };
}

function fieldOf(list: CloudList): keyof CloudState {
  return list === 'servers' ? 'serverIndex' : list;
}
