// Which controller runs a Service's balancer, and the problems of a Service that none runs or cleans up.

import { endpointsIn, SERVICE_NAME_LABEL, transformEndpointSlice } from '../../core/api/endpoints.ts';
import type { Balancer } from '../../core/api/hetzner.ts';
import { CLOUD_PROVIDER_FINALIZER, FINALIZER, PRODUCT } from '../../core/api/names.ts';
import type { ClusterNode } from '../../core/api/node.ts';
import { hasFinalizer, hasIngress, readyCondition, type Service } from '../../core/api/service.ts';
import { type Scope, TAKE_OVER_REMEDY } from '../../core/ownership/scope.ts';
import type { TargetReport } from '../../core/plan/builder/types.ts';
import type { ParsedService } from '../../core/snapshot/parsed-service.ts';
import { listSome, quote } from '../../core/text.ts';
import { leaseHolder } from '../../kube/leader-election.ts';
import type { ClusterRead } from '../../state/read-once.ts';
import { type DoctorFinding, type Fix, kubectl, type ProblemDetails, problem } from './findings.ts';

/** What doctor's checks of one Service read. */
export interface ServiceContext {
  readonly input: ParsedService;
  readonly balancer: Balancer | undefined;
  readonly scope: Scope;
  readonly owner: ServiceController;
  /** Whether the Service is for hcloud-warden to manage, even if it is not running. */
  readonly isManaged: boolean;
  /** The holder's `namespace/name`, if the Service is a guest. */
  readonly holder: string | undefined;
  /** What the planner would do with the targets, if there is a plan for them. */
  readonly planned: TargetReport | undefined;
}

/** Which controller runs a Service's balancer. */
export type ServiceController = 'hcloud-warden' | 'hccm' | 'other' | 'nobody' | 'out-of-scope' | 'unknown';

export interface ControllerRead extends ClusterRead {
  /** Whether a replica of hcloud-warden is the leader, which is the one that runs the balancers. */
  readonly hasLeader: boolean;
}

/** The problems that stop hcloud-warden from working on any Service. */
const NOT_WORKING = ['token-missing', 'token-rejected', 'webhook-down', 'wrong-project'];

/** If the Lease cannot be read, an available replica counts as a leader. */
export async function withLeader(clusterRead: ClusterRead): Promise<ControllerRead> {
  const { client, install, readErrors, snapshot } = clusterRead;
  const read = leaseHolder({ client, namespace: snapshot.policy.namespace, name: PRODUCT }).then(Boolean);
  const isHeld = await readErrors.tryRead('extras', "hcloud-warden's Lease", read);
  const isAvailable = typeof install === 'string' ? install === 'unknown' : Boolean(install.status?.availableReplicas);
  return { ...clusterRead, hasLeader: isHeld ?? isAvailable };
}

/** `errors` are the codes of the Service's own mistakes, which explain why it gets no address. */
export function checkController(context: ServiceContext, read: ControllerRead, errors: string[]): DoctorFinding[] {
  const { hccm, install } = read;
  const { owner, scope } = context;
  const { service } = context.input;
  if (owner === 'other' && scope.kind === 'skipped') {
    const isWaiting = scope.message === scope.cause && hccm;
    const fix: Fix = isWaiting
      ? { remedy: 'Wait for the rollout:', commands: [kubectl('rollout status', hccm.resource, hccm.raw)] }
      : { remedy: `If that controller should not run it: ${TAKE_OVER_REMEDY}` };
    return [problem('service-skipped', service, { message: scope.cause, ...fix })];
  }
  const hasAddress = hasIngress(service);
  if (owner === 'nobody') {
    if (scope.kind === 'managed') return checkNotRunning(service, install);
    // A Service that has an address may be MetalLB's, or belong to an HCCM that runs where doctor does not look.
    if (hasAddress && !(hccm && context.balancer)) return [];
    const message = `No controller runs the balancer: --manage class leaves it to HCCM, which runs no balancers here. ${NOBODY_EFFECT}`;
    return [problem('no-controller', service, { message, ...byTakeover() })];
  }
  if (hasAddress) return [];
  const isWardens = owner === 'hcloud-warden' && typeof install !== 'string' && !readyCondition(service);
  const ofHccm = owner === 'hccm' && hccm && kubectl('logs', hccm.resource, hccm.raw);
  const logs = isWardens ? kubectl('logs', 'deployment', install) : ofHccm;
  if (!logs) return [];
  const message = `${isWardens ? PRODUCT : 'HCCM'} has not given the Service an address.`;
  const remedy = "A new balancer takes a few seconds. After that, the Service's Events and the log have the error:";
  const commands = [kubectl('describe', 'service', service), logs];
  const causes = [{ codes: isWardens ? [...NOT_WORKING, 'network-not-found', ...errors] : errors }];
  return [problem('no-address-yet', service, { message, remedy, commands, causes })];
}

const NOBODY_EFFECT = 'A new Service stays pending, and an existing balancer no longer follows the Nodes.';

function checkNotRunning(service: Service, install: ClusterRead['install']): DoctorFinding[] {
  // `checkFinalizers` reports this Service, and the fix is the same.
  if (install === 'absent' && hasFinalizer(service, FINALIZER)) return [];
  const [why, fix] = notRunning(install);
  const message = `No controller runs the balancer: ${why}. ${NOBODY_EFFECT}`;
  const causes = install === 'absent' ? [] : [{ codes: NOT_WORKING }];
  return [problem('no-controller', service, { message, ...fix, causes })];
}

/** Says why hcloud-warden is not running, and how to start it. */
export function notRunning(install: ClusterRead['install']): [why: string, fix: Fix] {
  if (typeof install === 'string') {
    const remedy = 'Install hcloud-warden. To see what it would then do:';
    return ['hcloud-warden is not installed', { remedy, commands: ['hcloud-warden plan'] }];
  }
  if (install.spec?.replicas === 0) {
    const commands = [kubectl('scale', 'deployment', install, '--replicas=2')];
    return ['hcloud-warden is scaled to zero', { remedy: 'Start it again:', commands }];
  }
  const describe = `kubectl -n ${install.metadata.namespace} describe pods -l app.kubernetes.io/name=${PRODUCT}`;
  const fix = { remedy: 'See why its pods do not work:', commands: [describe, kubectl('logs', 'deployment', install)] };
  return ['no replica of hcloud-warden is running as the leader', fix];
}

/** Finds replicas that share a Node although there is another. Kubernetes never moves a running pod to spread them. */
export async function checkSpread({ client, install, readErrors, snapshot }: ClusterRead): Promise<DoctorFinding[]> {
  if (typeof install === 'string' || (install.status?.availableReplicas ?? 0) < 2) return [];
  const path = `/apis/discovery.k8s.io/v1/namespaces/${install.metadata.namespace}/endpointslices`;
  const labelSelector = `${SERVICE_NAME_LABEL}=${install.metadata.name}`;
  const read = client.list(path, transformEndpointSlice, { labelSelector });
  const [node, other] = endpointsIn((await readErrors.tryRead('extras', "the replicas' Nodes", read)) ?? []).ready;
  const isFree = ({ name, cordoned, notReady }: ClusterNode): boolean => name !== node && !cordoned && !notReady;
  if (!node || other || !snapshot.nodeIndex.nodes.some(isFree)) return [];
  const message = 'Every replica of hcloud-warden runs on this Node, so admission stops for a minute if it fails.';
  const remedy = "Spread them. If that moves none, let the chart's tolerations and nodeSelector allow another Node:";
  const commands = [kubectl('rollout restart', 'deployment', install)];
  return [problem('replicas-share-node', `Node/${node}`, { message, remedy, commands })];
}

/** Finds the Services that an uninstall left with hcloud-warden's finalizer. */
export function checkFinalizers({ install, hasLeader, services }: ControllerRead): DoctorFinding[] {
  if (install !== 'absent' || hasLeader) return [];
  const message = `hcloud-warden is not installed, so nothing runs the balancer, and the finalizer ${FINALIZER} will make a deletion of the Service hang.`;
  const remedy = 'Install hcloud-warden again. Or remove its finalizers and labels, and leave the balancers running:';
  return services
    .filter((service) => hasFinalizer(service, FINALIZER) && !service.metadata.deletionTimestamp)
    .map((service) => problem('finalizer-left', service, { message, remedy, commands: ['hcloud-warden release'] }));
}

/** A cleanup takes seconds. A deletion with no known obstacle counts as stuck only after this long. */
const PATIENCE_MINUTES = 2;

/** Finds the Services that have been deleted, and that a finalizer keeps. */
export function checkDeletions(clusterRead: ControllerRead, now: number): DoctorFinding[] {
  return clusterRead.services.flatMap((service) => {
    const { deletionTimestamp, finalizers = [] } = service.metadata;
    const isBalanced = [FINALIZER, CLOUD_PROVIDER_FINALIZER].some((name) => hasFinalizer(service, name));
    if (!deletionTimestamp || finalizers.length === 0 || !(isBalanced || service.spec.type === 'LoadBalancer'))
      return [];
    const isOverdue = now - Date.parse(deletionTimestamp) > PATIENCE_MINUTES * 60_000;
    const details = obstacleOf(service, clusterRead) ?? (isOverdue ? overdue(service, clusterRead) : undefined);
    return details ? problem('deletion-stuck', service, details) : [];
  });
}

function obstacleOf(service: Service, clusterRead: ControllerRead): ProblemDetails | undefined {
  if (!hasFinalizer(service, FINALIZER)) return hccmObstacleOf(service, clusterRead);
  const waits = `The deletion waits for the finalizer ${FINALIZER}`;
  if (!clusterRead.hasLeader) {
    const [why, fix] = notRunning(clusterRead.install);
    const message = `${waits}, and ${why}.`;
    if (clusterRead.install !== 'absent') return { message, ...fix, causes: [{ codes: NOT_WORKING }] };
    const remedy =
      'Install hcloud-warden again, and it cleans up at Hetzner. Or let the deletion finish and keep the balancer, which goes on costing money:';
    return { message, remedy, commands: ['hcloud-warden release'] };
  }
  const condition = readyCondition(service);
  if (!['CleanupFailed', 'WrongProject', 'TokenRejected', 'SecondWriter'].includes(condition?.reason ?? ''))
    return undefined;
  return {
    message: `${waits}, because the cleanup at Hetzner cannot finish. ${condition?.message}`,
    remedy: 'Remove that obstacle. The cleanup is retried by itself, and the deletion then finishes.',
    causes: [{ codes: NOT_WORKING }],
  };
}

/** Only an HCCM that was found and is switched off proves that nothing will remove its finalizer. */
function hccmObstacleOf(service: Service, clusterRead: ControllerRead): ProblemDetails | undefined {
  const { hccm, hasLeader, snapshot } = clusterRead;
  const isTakenOver = hasLeader && snapshot.policy.manage === 'all';
  if (!hasFinalizer(service, CLOUD_PROVIDER_FINALIZER) || !hccm || snapshot.hccm !== 'off' || isTakenOver)
    return undefined;
  const message = `The deletion waits for the finalizer ${CLOUD_PROVIDER_FINALIZER}, and HCCM's balancer controller is off.`;
  return { message, ...withoutHccm(service, clusterRead) };
}

/** The command that removes the finalizer is given only when it leaves no balancer behind. */
function withoutHccm(service: Service, { snapshot }: ControllerRead): Fix {
  if (snapshot.cloud.balancers && !snapshot.owners.bindingOf(service).hccm) {
    const patch = { metadata: { '$deleteFromPrimitiveList/finalizers': [CLOUD_PROVIDER_FINALIZER] } };
    const commands = [kubectl('patch', 'service', service, '-p', JSON.stringify(patch))];
    return { remedy: 'The project has no balancer for the Service, so remove the finalizer:', commands };
  }
  return byTakeover('Either one deletes the balancer. ');
}

function byTakeover(consequence = ''): Fix {
  const remedy = `Turn HCCM's balancer controller on, or run hcloud-warden with --manage all. ${consequence}To preview that:`;
  return { remedy, commands: ['hcloud-warden plan --manage all'] };
}

function overdue(service: Service, clusterRead: ControllerRead): ProblemDetails {
  const { hccm, install } = clusterRead;
  const names = (service.metadata.finalizers ?? []).map((name) => quote(name, 128));
  const message = `The deletion has waited more than ${PATIENCE_MINUTES} minutes for the finalizer ${listSome(names, 3)}.`;
  const describe = kubectl('describe', 'service', service);
  const remedy = "The Service's Events and the controller's log say why the cleanup fails:";
  if (hasFinalizer(service, FINALIZER)) {
    const logs = typeof install === 'string' ? [] : [kubectl('logs', 'deployment', install)];
    return { message, remedy, commands: [describe, ...logs], causes: [{ codes: NOT_WORKING }] };
  }
  if (hasFinalizer(service, CLOUD_PROVIDER_FINALIZER)) {
    if (!hccm) return { message: `${message} No HCCM was found.`, ...withoutHccm(service, clusterRead) };
    return { message, remedy, commands: [describe, kubectl('logs', hccm.resource, hccm.raw)] };
  }
  const foreign = 'The finalizer belongs to another controller. Start or repair that controller.';
  return { message, remedy: foreign, commands: [describe] };
}
