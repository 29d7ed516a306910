import type { Balancer, Certificate } from '../../core/api/hetzner.ts';
import { LABEL, labelsOf } from '../../core/api/labels.ts';
import { recordFrom } from '../../core/api/records.ts';
import { serviceKey } from '../../core/api/service.ts';
import { creatorOf, lastClusterOf, takeBackCommand } from '../../core/ownership/creator.ts';
import { type GoneCluster, goneClustersIn } from '../../core/ownership/gone-clusters.ts';
import { mayBeWrongProject } from '../../core/ownership/project.ts';
import { resolveOwnership } from '../../core/ownership/resolve.ts';
import { useOf } from '../../core/ownership/use.ts';
import type { Snapshot } from '../../core/snapshot/snapshot.ts';
import { plural, quote, shellWord } from '../../core/text.ts';
import { BUDGET_SHARES } from '../../hetzner/rate-limit.ts';
import type { ClusterRead } from '../../state/read-once.ts';
import { type DoctorFinding, problem } from './findings.ts';

export interface UnclaimedBalancer {
  readonly id: number;
  readonly name: string;
  readonly labelledBy: 'this-cluster' | 'another-cluster' | 'hccm';
  /** Its Service went without a cleanup. */
  readonly isOrphan: boolean;
}

const LABELLED_BY = {
  retained: 'this-cluster',
  orphan: 'this-cluster',
  'other-cluster': 'another-cluster',
  hccm: 'hccm',
} as const;

/** Checks the token, the network and the rate limit of the Hetzner project. */
export function checkProject({ snapshot, install, inherited, isTokenRejected, budget }: ClusterRead): DoctorFinding[] {
  const problems: DoctorFinding[] = [];
  const token = inherited.get('HCLOUD_TOKEN');
  const tokenSource = token ? `the ${token.source}` : 'HCLOUD_TOKEN';
  const tokenPage = "the Hetzner Console, under the project's Security, API tokens";
  if (isTokenRejected) {
    const message = `Hetzner refuses the token in ${tokenSource}.`;
    const remedy = `Create a token in ${tokenPage}, and put it in ${tokenSource}.`;
    problems.push(problem('token-rejected', undefined, { message, remedy }));
  }
  if (typeof install !== 'string' && token && !token.value && !token.unreadable) {
    const message = `There is no token in ${tokenSource}, so hcloud-warden sets no provider IDs and runs no balancers.`;
    const remedy = `Create a Read & Write token in ${tokenPage}, and put it there under the key of the chart's hcloud.tokenKey, by default "token".`;
    problems.push(problem('token-missing', undefined, { message, remedy }));
  }
  if (snapshot.cloud.balancers && snapshot.cloud.serverIndex?.servers && mayBeWrongProject(snapshot)) {
    const message = `The project of the token in ${tokenSource} has none of the Nodes' servers, and no balancer of this cluster.`;
    const remedy = `Use a token of the project that has the servers, from ${tokenPage}.`;
    problems.push(problem('wrong-project', undefined, { message, remedy }));
  }
  if (snapshot.cloud.network === null) {
    const message = `The project has no network ${quote(snapshot.policy.network ?? '')}, so no balancer can be created.`;
    const fix = { remedy: 'Set it to a name or an ID from:', commands: ['hcloud network list'] };
    const causes = [{ codes: ['wrong-project'] }];
    problems.push(problem('network-not-found', undefined, { key: 'HCLOUD_NETWORK', message, ...fix, causes }));
  }
  if (budget && budget.remaining < budget.limit * BUDGET_SHARES.slow) {
    const message = `Only ${budget.remaining} of the project's ${budget.limit} hourly API requests are left, so changes made at Hetzner are noticed later.`;
    const remedy =
      'Find what spends them: HCCM, the CSI driver, the autoscaler and every other token of the project share them.';
    problems.push(problem('budget-low', undefined, { message, remedy }));
  }
  return problems;
}

/**
 * Finds the balancers that hcloud-warden or HCCM has labelled and that no Service here uses. Returns undefined unless
 * all Services, all balancers and the cluster's name could be read.
 */
export function findUnclaimed({ snapshot, readErrors, services }: ClusterRead): UnclaimedBalancer[] | undefined {
  if (!readErrors.hasRead('services', 'settings', 'records')) return undefined;
  const ownerships = services.flatMap((one) => (snapshot.owners.isActive(one) ? resolveOwnership(one, snapshot) : []));
  const wanted = new Set(ownerships.map((one) => (one.role === 'holder' ? one.balancer?.id : undefined)));
  return snapshot.cloud.balancers?.flatMap((balancer) => {
    const { id, name } = balancer;
    const { createdBy, hccm } = labelsOf(balancer);
    let { kind } = useOf(balancer, snapshot);
    if (kind === 'released' && createdBy === snapshot.policy.clusterName) kind = hccm ? 'orphan' : 'retained';
    if (kind === 'released') kind = hccm ? 'hccm' : 'other-cluster';
    if (kind === 'in-use' || kind === 'unowned' || wanted.has(id)) return [];
    return { id, name, labelledBy: LABELLED_BY[kind], isOrphan: kind === 'orphan' };
  });
}

/** A balancer that is labelled for another cluster is listed in the report, but is not a problem of this cluster. */
export function unclaimedProblem({ id, labelledBy, isOrphan }: UnclaimedBalancer): DoctorFinding[] {
  if (labelledBy === 'another-cluster') return [];
  const prune = `hcloud-warden prune${isOrphan ? '' : ' --retained'}`;
  let remedy = `If nothing needs it or its addresses, "${prune}" deletes it, or says why not. To look at it first:`;
  let message = isOrphan
    ? "The balancer's Service was deleted without a cleanup. The balancer still costs money, and still forwards to that Service's NodePorts."
    : 'The balancer was kept when its Service was deleted, and still costs money.';
  if (labelledBy === 'hccm') {
    message = `The balancer has HCCM's label for a Service that is not in this cluster. It costs money, and may belong to another cluster.`;
    remedy = `hcloud-warden never deletes it. If nothing needs it or its addresses, delete it yourself. To look at it first:`;
  }
  const details = { commands: [`hcloud load-balancer describe ${id}`], causes: [{ codes: ['gone-cluster'] }] };
  return [problem('balancer-unclaimed', `Balancer/${id}`, { message, remedy, ...details })];
}

export function checkGoneClusters({ snapshot, readErrors, install }: ClusterRead): DoctorFinding[] {
  if (!readErrors.hasRead('services', 'settings', 'records', 'nodes')) return [];
  return goneClustersIn(snapshot).map((gone) => {
    const name = shellWord(gone.name);
    const message = `The cluster ${quote(gone.name)} has no server behind any of its balancers, and you still pay for ${plural(gone.balancers.size, 'balancer')}.`;
    const moves = [...gone.balancers].map(([nameHere, balancer]) => move(balancer, nameHere, snapshot));
    const isNew = install === 'absent';
    const how = isNew ? 'install under its name, as the first command prints' : 'run all but the last command';
    const relabel = [...moves.flatMap(({ command }) => command ?? []), ...moveCertificates(gone, snapshot)];
    const takeBack = isNew ? [`hcloud-warden doctor --cluster-name ${name}`] : relabel;
    const notes = moves.flatMap(({ note }) => note ?? []).join(' ');
    const remedy = `If it still runs, do nothing. If this cluster replaces it, take them back with their addresses: ${how}. ${notes && `${notes} `}The last command deletes them instead.`;
    const commands = [...takeBack, `hcloud-warden prune --gone-cluster ${name} --retained`];
    const objects = [...gone.balancers.values()].map(({ id }) => `Balancer/${id}`);
    return { ...problem('gone-cluster', undefined, { message, remedy, commands }), objects };
  });
}

/**
 * Hetzner allows one managed certificate for a set of domains, so a Service cannot order another in its place. These
 * commands follow those for the balancers, since a Service that waits for its certificate would otherwise buy a twin.
 */
function moveCertificates({ name }: GoneCluster, { cloud, policy }: Snapshot): string[] {
  // An upload that was released gets its labels back from the Service that serves it.
  const isLeft = (each: Certificate): boolean =>
    (each.type === 'managed' ? lastClusterOf(each) : labelsOf(each).cluster) === name;
  return (cloud.certificates ?? [])
    .filter(isLeft)
    .map(({ id }) => `hcloud certificate add-label --overwrite ${id} ${LABEL.cluster}=${policy.clusterName}`);
}

/**
 * A Service that is yet to come reclaims the balancer by `name`. One that has bought a twin moves over when the balancer
 * is labelled for it, since the older of the two wins, and renames the balancer once the twin is gone.
 */
function move(balancer: Balancer, name: string, { owners, policy }: Snapshot): { command?: string; note?: string } {
  const relabel = takeBackCommand(balancer, policy.clusterName);
  const twin = owners.balancerNamed(name);
  if (!twin) return { command: `hcloud load-balancer update ${balancer.id} --name ${shellWord(name)} && ${relabel}` };
  const holder = creatorOf(twin) === policy.clusterName ? owners.serviceWithUid(owners.holderUidOf(twin)) : undefined;
  const { namespace = holder?.metadata.namespace } = labelsOf(balancer);
  if (!holder || holder.metadata.namespace !== namespace) return { command: relabel };
  const placeOf = ({ location, public_net, private_net }: Balancer): string =>
    [location.name, public_net.enabled, private_net[0]?.network].join();
  const stays = `No command takes balancer ${balancer.id} back, since ${serviceKey(holder)} has one`;
  if (owners.balancers.indexOf(twin) < owners.balancers.indexOf(balancer)) return { note: `${stays} that is older.` };
  if (placeOf(twin) !== placeOf(balancer))
    return { note: `${stays} with another location, network or public interface.` };
  const commands = [
    `${relabel} ${LABEL.serviceUid}=${holder.metadata.uid}`,
    ...(twin.protection.delete ? [`hcloud load-balancer disable-protection ${twin.id} delete`] : []),
    `hcloud load-balancer delete ${twin.id}`,
  ];
  const note = `${serviceKey(holder)} then loses its twin, and ${recordFrom(twin).addresses.join(' and ')} for good.`;
  return { command: commands.join(' && '), note };
}
