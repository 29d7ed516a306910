// Which controller runs a Service's balancer, and the problems of a Service that none runs.

import { endpointsIn, SERVICE_NAME_LABEL, transformEndpointSlice } from '../../core/api/endpoints.ts';
import type { Balancer } from '../../core/api/hetzner.ts';
import { FINALIZER, PRODUCT } from '../../core/api/names.ts';
import type { ClusterNode } from '../../core/api/node.ts';
import { hasFinalizer, hasIngress, readyCondition, type Service } from '../../core/api/service.ts';
import { type Scope, TAKE_OVER_REMEDY } from '../../core/ownership/scope.ts';
import type { TargetReport } from '../../core/plan/builder/types.ts';
import type { ParsedService } from '../../core/snapshot/parsed-service.ts';
import { leaseHolder } from '../../kube/leader-election.ts';
import type { ClusterRead } from '../../state/read-once.ts';
import { NOT_WORKING } from './causes.ts';
import { type DoctorFinding, type Fix, objectOf, problem } from './codes.ts';
import { describePods, kubectl } from './kubectl.ts';

/** What doctor's checks of one Service read. */
export interface ServiceContext {
  readonly input: ParsedService;
  readonly balancer: Balancer | undefined;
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

/** If the Lease cannot be read, an available replica counts as a leader. */
export async function withLeader(clusterRead: ClusterRead): Promise<ControllerRead> {
  const { client, install, readErrors, snapshot } = clusterRead;
  const read = leaseHolder({ client, namespace: snapshot.policy.namespace, name: PRODUCT }).then(Boolean);
  const isHeld = await readErrors.tryRead('extras', "hcloud-warden's Lease", read);
  const isAvailable = typeof install === 'string' ? install === 'unknown' : Boolean(install.status?.availableReplicas);
  return { ...clusterRead, hasLeader: isHeld ?? isAvailable };
}

export function controllerOf(scope: Scope, { readErrors, hasLeader, snapshot }: ControllerRead): ServiceController {
  if (scope.kind === 'out-of-scope') return scope.kind;
  if (!readErrors.hasRead('scope', 'settings')) return 'unknown';
  if (scope.kind === 'skipped') return 'other';
  if (scope.kind === 'left-to-hccm') return snapshot.hccm === 'on' ? 'hccm' : 'nobody';
  return hasLeader ? 'hcloud-warden' : 'nobody';
}

export function checkController(context: ServiceContext, scope: Scope, clusterRead: ControllerRead): DoctorFinding[] {
  const { hccm, install } = clusterRead;
  const { service } = context.input;
  const object = objectOf(service);
  if (context.owner === 'other' && scope.kind === 'skipped') {
    const isWaiting = scope.message === scope.cause && hccm;
    const fix: Fix = isWaiting
      ? { remedy: 'Wait for the rollout:', commands: [kubectl('rollout status', hccm.resource, hccm.raw)] }
      : { remedy: `If that controller should not run it: ${TAKE_OVER_REMEDY}` };
    return [problem('service-skipped', object, { message: scope.cause, ...fix })];
  }
  const hasAddress = hasIngress(service);
  if (context.owner === 'nobody') {
    if (scope.kind === 'managed') return checkNotRunning(service, clusterRead);
    // A Service that has an address may be MetalLB's, or belong to an HCCM that runs where doctor does not look.
    if (hasAddress && !(hccm && context.balancer)) return [];
    const message = `No controller runs the balancer: --manage class leaves it to HCCM, which runs no balancers here. ${NOBODY_EFFECT}`;
    const remedy = "Turn HCCM's balancer controller on, or run hcloud-warden with --manage all. To preview that:";
    return [problem('no-controller', object, { message, remedy, commands: ['hcloud-warden plan --manage all'] })];
  }
  if (hasAddress) return [];
  const waitsFor = (controller: string, logs: string, codes: readonly string[]): DoctorFinding[] => [
    problem('no-address-yet', object, {
      message: `${controller} has not given the Service an address.`,
      remedy: "A new balancer takes a few seconds. After that, the Service's Events and the log have the error:",
      commands: [kubectl('describe', 'service', service), logs],
      causes: [{ codes }],
    }),
  ];
  if (context.owner === 'hccm' && hccm) return waitsFor('HCCM', kubectl('logs', hccm.resource, hccm.raw), []);
  if (context.owner !== 'hcloud-warden' || typeof install === 'string' || readyCondition(service)) return [];
  return waitsFor(PRODUCT, kubectl('logs', 'deployment', install), NOT_WORKING);
}

const NOBODY_EFFECT = 'A new Service stays pending, and an existing balancer no longer follows the Nodes.';

function checkNotRunning(service: Service, clusterRead: ControllerRead): DoctorFinding[] {
  // `checkFinalizers` reports this Service, and the fix is the same.
  if (clusterRead.install === 'absent' && hasFinalizer(service, FINALIZER)) return [];
  const message = `No controller runs the balancer: ${whyNotRunning(clusterRead)}. ${NOBODY_EFFECT}`;
  const causes = clusterRead.install === 'absent' ? [] : [{ codes: NOT_WORKING }];
  return [problem('no-controller', objectOf(service), { message, ...howToStart(clusterRead), causes })];
}

export function whyNotRunning({ install }: ControllerRead): string {
  if (typeof install === 'string') return 'hcloud-warden is not installed';
  return install.spec?.replicas === 0
    ? 'hcloud-warden is scaled to zero'
    : 'no replica of hcloud-warden is running as the leader';
}

export function howToStart({ install }: Pick<ClusterRead, 'install'>): Fix {
  if (typeof install === 'string') {
    return { remedy: 'Install hcloud-warden. To see what it would then do:', commands: ['hcloud-warden plan'] };
  }
  if (install.spec?.replicas === 0) {
    return { remedy: 'Start it again:', commands: [kubectl('scale', 'deployment', install, '--replicas=2')] };
  }
  const commands = [describePods(install), kubectl('logs', 'deployment', install)];
  return { remedy: 'See why its pods do not work:', commands };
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
    .map((service) =>
      problem('finalizer-left', objectOf(service), { message, remedy, commands: ['hcloud-warden release'] }),
    );
}
