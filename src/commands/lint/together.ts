// Judges the Services of one run that name the same balancer, with the rules that admission applies in a cluster.

import { annotationText } from '../../core/annotations/parse.ts';
import { keyOf } from '../../core/annotations/table.ts';
import { CLUSTER_CODES } from '../../core/api/codes.ts';
import type { Finding } from '../../core/api/findings.ts';
import { BUILT_IN_CATALOGUE } from '../../core/api/hetzner.ts';
import type { Policy } from '../../core/api/policy.ts';
import { type Service, serviceKey, withAnnotations } from '../../core/api/service.ts';
import { groupBy } from '../../core/group-by.ts';
import { wantedName } from '../../core/snapshot/owner-index.ts';
import { EMPTY_CLUSTER, snapshotBuilder } from '../../core/snapshot/snapshot.ts';
import { validateInCluster } from '../../core/validation/validate.ts';
import type { Manifest } from './manifests.ts';

export interface Member {
  readonly file: string;
  readonly manifest: Manifest;
  /** The Service with its defaults. */
  readonly service: Service;
  /** False if the manifest leaves the namespace to `kubectl -n`, kustomize or a variable. */
  readonly hasNamespace: boolean;
  /** The annotations whose value has a variable. */
  readonly unfilledKeys: readonly string[];
}

export interface SharingResult {
  readonly isGuest: boolean;
  readonly findings: readonly Finding[];
}

/** No balancer type has this many listeners, so comparing a Service with more would only cost time. */
const MAX_COMPARED = 32;
const MAX_JUDGED_IN_FILE = 2 * MAX_COMPARED;

/** Returns a result for each member that names the same balancer as another. */
export function judgeTogether(members: readonly Member[], policy: Policy): Map<Member, SharingResult> {
  const results = new Map<Member, SharingResult>();
  for (const [name, group] of groupBy(members, ({ service }) => wantedName(service))) {
    if (name === undefined || group.length < 2) continue;
    const unfilled = new Set(group.flatMap(({ unfilledKeys }) => unfilledKeys));
    if (unfilled.has(keyOf('name'))) continue;
    // Where the files do not show which namespaces a holder admits, or which one a guest is in, the guest is admitted.
    const admitsAll = unfilled.has(keyOf('share-with')) || group.some(({ hasNamespace }) => !hasNamespace);
    const ranked = group.map((member, index) => ({ member, service: asCreated(member.service, index, admitsAll) }));
    const firstOf = (some: typeof ranked): Service[] =>
      distinct(some.map(({ service }) => service).sort((a, b) => +shares(b) - +shares(a))).slice(0, MAX_COMPARED);
    const everywhere = firstOf(ranked);
    for (const inFile of groupBy(ranked, ({ member }) => member.file).values()) {
      const local = firstOf(inFile);
      for (const { member, service } of inFile.slice(0, MAX_JUDGED_IN_FILE)) {
        const { isGuest, findings } = judge(service, local, everywhere, policy);
        results.set(member, { isGuest, findings: findings.filter(({ key }) => !unfilled.has(key)) });
      }
    }
  }
  return results;
}

/** A clash is an error only if the Service's own file has one too, since other files may be for other clusters. */
function judge(service: Service, local: Service[], everywhere: Service[], policy: Policy): SharingResult {
  const inFile = resultAmong(service, local, policy);
  const holderIsElsewhere = !local.some(shares) && everywhere.some(shares);
  if (inFile.findings.length > 0 && !holderIsElsewhere) return inFile;
  // A holder in the Service's own file is its holder, whatever other files say.
  const others = local.some(shares) && !shares(service) ? everywhere.filter((other) => !shares(other)) : everywhere;
  const inRun = resultAmong(service, [...local, ...others], policy);
  if (inFile.findings.length > 0) return inRun;
  const doubt = 'The other Service is in another file, which may be for another cluster.';
  const findings = inRun.findings.map((found) => ({ ...found, message: `${found.message} ${doubt}` }));
  return { ...inRun, findings: findings.map((found) => ({ ...found, severity: 'warning' })) };
}

/** Asks the rules about a cluster that has only these Services, no HCCM, and no balancer yet. */
function resultAmong(service: Service, others: readonly Service[], policy: Policy): SharingResult {
  const cluster = { ...EMPTY_CLUSTER, services: distinct([service, ...others]) };
  const snapshot = snapshotBuilder(policy)(cluster, { balancers: [], catalogue: BUILT_IN_CATALOGUE });
  const { ownership, findings } = validateInCluster(service, snapshot);
  const isGuest = ownership.role === 'guest';
  const own = findings.filter(({ code }) => code in CLUSTER_CODES || (code === 'open-to-all' && isGuest));
  // A Service that is refused a place on a balancer would not create one either.
  return { isGuest: isGuest || findings.some(({ code }) => code === 'sharing-not-allowed'), findings: own };
}

/** Services count as created in the order of the input, except that one with `share-with` is meant as the holder. */
function asCreated(written: Service, index: number, admitsAll: boolean): Service {
  const service = admitsAll && shares(written) ? withAnnotations(written, { [keyOf('share-with')]: '*' }) : written;
  const creationTimestamp = new Date((shares(service) ? 0 : 1e12) + index * 1000).toISOString();
  return { ...service, metadata: { ...service.metadata, uid: serviceKey(service), creationTimestamp } };
}

function shares(service: Service): boolean {
  return Boolean(annotationText(service, 'share-with'));
}

/** Keeps the first Service of each namespace and name. The others are versions of it, and never meet it in a cluster. */
function distinct(services: readonly Service[]): Service[] {
  return [...groupBy(services, serviceKey).values()].map(([first]) => first);
}
