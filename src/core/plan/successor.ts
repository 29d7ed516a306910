/**
 * Passes a balancer from a holder that leaves to its successor. The holder prepares the targets and labels the balancer
 * for the successor, which then updates the listeners as any holder does. The holder's finalizer keeps its NodePorts open
 * until no listener forwards to them.
 */

import { KUBE_PROXY_HEALTH_PORT } from '../annotations/health-check.ts';
import { GRACEFUL_CHECK } from '../annotations/table.ts';
import { type Endpoints, namesNodes } from '../api/endpoints.ts';
import type { Problem } from '../api/findings.ts';
import type { Balancer, NodeTarget } from '../api/hetzner.ts';
import { changeLabels, labelsOf } from '../api/labels.ts';
import { FINALIZER, MOVING_GUIDE } from '../api/names.ts';
import type { ConditionReason } from '../api/reasons.ts';
import { hasFinalizer, hasLocalPolicy, readyCondition, type Service, serviceKey } from '../api/service.ts';
import { distinctTargets, healthOn } from '../api/targets.ts';
import { isLocal } from '../desired/pods.ts';
import { managedCertificatesOf, ownerLabelsOf } from '../ownership/certificates.ts';
import { balancerAskedFor, forwardedPorts, portsLeftBy } from '../ownership/lookup.ts';
import { type HolderOwnership, heldOrigin, mayReplace, resolveOwnership } from '../ownership/resolve.ts';
import { type HolderRights, holderRightsOf } from '../ownership/rights.ts';
import { scopeOf } from '../ownership/scope.ts';
import { predecessorLabel, replacedKeyOf } from '../snapshot/owner-index.ts';
import { type ParsedService, parseService } from '../snapshot/parsed-service.ts';
import type { Snapshot } from '../snapshot/snapshot.ts';
import { quote } from '../text.ts';
import { planTargetsOnly } from './balancer.ts';
import { PlanBuilder } from './builder/builder.ts';
import type { Observed } from './builder/observe.ts';
import type { DesiredStatus, Draft } from './builder/types.ts';
import { updateStep } from './certificates/uploaded.ts';
import { ownerLabels } from './labels.ts';
import { planListeners } from './listeners.ts';
import { notReady, withoutSteps } from './status/ready.ts';
import type { Step } from './steps/step.ts';

/** The time that kube-proxy gets to open a NodePort after its endpoints have changed. It syncs at most once a second. */
const KUBE_PROXY_SECONDS = 2;
/** An uninstall, or the deletion of a namespace, deletes its Services within this time. */
const DELETED_TOGETHER_SECONDS = 10;

/** The plan of a successor. It publishes no address yet, since pods would then reach it in place of the holder. */
export function planWaiting(input: ParsedService, ownership: HolderOwnership, holder: Service): Draft {
  const message = `This Service has bought nothing, and gets the balancer ${quote(input.parsed.values.name ?? '', 128)} when the Service ${serviceKey(holder)} is deleted or stops being a LoadBalancer.`;
  const isLeaving = !input.snapshot.owners.isActive(holder);
  const outcome = waiting(isLeaving ? 'MovingLoadBalancer' : 'WaitingToReplace', message);
  return { ...withoutSteps(outcome), rights: holderRightsOf(input, ownership) };
}

/** The plan of a Service that leaves, or undefined if no move concerns it. `planOf` plans another Service. */
export function planMove(observed: Observed, planOf: (successor: Service) => Draft): Draft | undefined {
  const { service, snapshot } = observed;
  const { owners } = snapshot;
  const { hccm, held = hccm } = owners.bindingOf(service);
  if (!held) return planAfterMove(observed);
  const successor = successorFor(service, snapshot);
  const builder = new PlanBuilder(held, observed);
  const origin = held === hccm ? 'created' : heldOrigin(held, snapshot);
  const ownership = { role: 'holder', balancer: held, origin, acquisition: 'held' } as const;
  const rightsOf = (each: Service): HolderRights => holderRightsOf(parseService(each, snapshot), ownership);
  const rights = rightsOf(service);
  // From this label on, the balancer is not deleted with the holder, even if the successor goes.
  const predecessor = predecessorLabel(service, held.name);
  if (!successor) {
    // A successor that goes before it has updated every listener gives the balancer back.
    const isServed = (each: Service): boolean => portsLeftBy(held, each).length > 0;
    const served = owners.partnersOf(service).filter(isServed);
    const old = served.find((each) => owners.balancerLeftBy(each) === held && hasFinalizer(each, FINALIZER));
    if (old) return pass(builder, rights, rightsOf(old), predecessorLabel(old, held.name));
    const serves = forwardedPorts(held, service).length > 0 && snapshot.endpointsOf(service)?.ready.size;
    if (!serves || !isMoveCancelled(held, rights)) return undefined;
    if (served.length > 0) planListeners(builder, rights, { ...rights, replaced: rights.record?.replaced ?? [] });
    const message = `The balancer ${quote(held.name, 128)} has lost its successor, and goes on serving this Service while that has ready pods.`;
    const remedy = `Create the successor again, or see ${MOVING_GUIDE} for the way back.`;
    return stay(builder, rights, predecessor, 'MoveCancelled', { message, remedy });
  }
  const next = planOf(successor).rights;
  const obstacle =
    next?.inherited && hasFinalizer(successor, FINALIZER)
      ? prepareMove(builder, rights, next)
      : 'that Service can take it. Its condition LoadBalancerReady says more';
  if (next && !obstacle) return pass(builder, rights, next, predecessor);
  const message = `${passesTo(successor, held)}, and serves this one until ${obstacle}`;
  return stay(builder, rights, predecessor, 'MovingLoadBalancer', message);
}

/** Labels the balancer for the next holder. The certificates go first, so that this one's cleanup finds none of them. */
function pass(builder: PlanBuilder, holder: HolderRights, next: HolderRights, predecessor: string): Draft {
  const { live: balancer, steps, problems } = builder;
  const owner = { ...ownerLabelsOf(next), hccm: undefined };
  if (managedCertificatesOf(holder).every((each) => builder.add(updateStep(each, changeLabels(each.labels, owner)))))
    builder.relabel(changeLabels(ownerLabels(builder.balancer, next), { predecessor }));
  return { balancer, steps, outcome: waiting('MovingLoadBalancer', passesTo(next.service, balancer), ...problems) };
}

function passesTo(service: Service, { name }: Balancer): string {
  return `The balancer ${quote(name, 128)} passes to the Service ${serviceKey(service)}`;
}

/** A Service that names the holder and has no balancer counts even under another `name`, which it has yet to correct. */
function successorFor(holder: Service, snapshot: Snapshot): Service | undefined {
  return snapshot.owners.partnersOf(holder).find((each) => {
    const ownership = snapshot.owners.isActive(each) ? resolveOwnership(each, snapshot) : undefined;
    if (ownership?.role !== 'holder') return false;
    if (ownership.acquisition !== 'create') return ownership.replaced?.metadata.uid === holder.metadata.uid;
    const isManaged = scopeOf(each, snapshot).kind === 'managed';
    return isManaged && replacedKeyOf(each) === serviceKey(holder) && mayReplace(each, holder, snapshot);
  });
}

/** A holder that waits still has its targets follow the Nodes, unless the move is choosing them. */
function stay(
  builder: PlanBuilder,
  rights: HolderRights,
  predecessor: string,
  reason: ConditionReason,
  cause: Problem | string,
): Draft {
  const { live, steps, recheck, problems } = builder;
  if (steps.length === 0 && recheck.size === 0) planTargetsOnly(builder, rights);
  builder.relabel(changeLabels(builder.balancer.labels, { predecessor }));
  return { balancer: live, steps, outcome: waiting(reason, cause, ...problems), recheck: [...recheck], rights };
}

/**
 * Whether the holder's successor went after the holder had begun to leave, as when Helm rolls a failed rename back.
 * While Hetzner is down no label is written, and the times of the two deletions show it.
 */
export function isMoveCancelled(held: Balancer, { service, snapshot }: ParsedService): boolean {
  const deletedAt = ({ metadata }: Service): number => Date.parse(metadata.deletionTimestamp ?? '') / 1000;
  const wentLater = (each: Service): boolean =>
    deletedAt(each) - deletedAt(service) > DELETED_TOGETHER_SECONDS &&
    mayReplace(each, service, snapshot) &&
    !snapshot.owners.bindingOf(each).held;
  return (
    labelsOf(held).predecessor === predecessorLabel(service, held.name) ||
    snapshot.owners.partnersOf(service).some(wentLater)
  );
}

/** A Service stays while a listener forwards to it, and while a holder that leaves too may be passing the balancer to it. */
function planAfterMove({ service, snapshot }: Observed): Draft | undefined {
  const { owners } = snapshot;
  const holder = owners.partnersOf(service).find((each) => {
    const { held } = owners.bindingOf(each);
    const mayPass = !owners.isActive(each) && readyCondition(each)?.reason !== 'MoveCancelled';
    const mayArrive = mayPass && !owners.bindingOf(service).shared && held === balancerAskedFor(service, snapshot);
    return held && (mayArrive || portsLeftBy(held, service).length > 0);
  });
  if (!holder) return undefined;
  const message = `This Service stays until ${serviceKey(holder)} has updated the balancer. Its condition LoadBalancerReady says more.`;
  return { ...withoutSteps(waiting('MovingLoadBalancer', message)), recheck: ['balancers'] };
}

function waiting(reason: ConditionReason, ...causes: (Problem | string)[]): DesiredStatus {
  return { ...notReady(reason, causes), degraded: false };
}

/** Returns what the move waits for. A holder that no longer serves has nothing to lose, and waits for nothing. */
function prepareMove(builder: PlanBuilder, holder: HolderRights, successor: HolderRights): string | undefined {
  const { live, history } = builder;
  const [old, next] = [holder, successor].map(({ service, snapshot }) => snapshot.endpointsOf(service));
  const ports = forwardedPorts(live, holder.service);
  const mayServe = (target: NodeTarget): boolean => ports.some((port) => healthOn(target, port).status !== 'unhealthy');
  if (!distinctTargets(live).some(mayServe) || old?.serving.size === 0) return undefined;
  if (!old || !next?.ready.size) return 'that Service has a ready pod';
  if (old.ready.size === 0) return undefined;
  const isQuiet = (history.podsQuietSeconds ?? KUBE_PROXY_SECONDS) >= KUBE_PROXY_SECONDS;
  if (isQuiet && (!isLocal(successor) || !namesNodes(next) || narrowTargets(builder, holder, successor, old, next)))
    return undefined;
  builder.recheck.add('balancers');
  return "the Nodes of that Service's pods are ready for the traffic";
}

/**
 * Under `Local` only the Nodes with the successor's pods will answer, and a target keeps its health status for some
 * checks after its listener has changed. So those Nodes must be the only targets, and healthy, while the holder still
 * serves. Returns whether they are.
 */
function narrowTargets(
  builder: PlanBuilder,
  holder: HolderRights,
  { service, parsed }: HolderRights,
  old: Endpoints,
  next: Endpoints,
): boolean {
  const common = [...next.ready].filter((name) => old.ready.has(name));
  const usesCommon = isLocal(holder) && 2 * common.length >= next.ready.size;
  if (!usesCommon && !answerOnEveryNode(builder, holder)) return false;
  const { snapshot } = holder;
  const nodes = usesCommon ? new Set(common) : next.ready;
  const targets = planTargetsOnly(builder, {
    ...holder,
    // The holder's UID finds the guests, and the successor's name finds the pods.
    service: { ...service, metadata: { ...service.metadata, uid: holder.uid } },
    parsed: { ...parsed, values: { ...parsed.values, targets: 'endpoints', graceful: true } },
    snapshot: { ...snapshot, endpointNodes: () => nodes },
  });
  return Boolean(targets?.nodes.length) && builder.steps.length === 0 && builder.recheck.size === 0;
}

/** Makes the holder answer, and pass its check, on Nodes that lack its pods. Returns whether it does already. */
function answerOnEveryNode(builder: PlanBuilder, { service }: HolderRights): boolean {
  const ports = forwardedPorts(builder.live, service);
  // The checks change first, because Kubernetes closes the `healthCheckNodePort` with the policy.
  const updates = builder.live.services.flatMap((before): Step[] => {
    const { listen_port, destination_port: port, health_check: check } = before;
    if (!ports.includes(listen_port) || [port, KUBE_PROXY_HEALTH_PORT].includes(check.port)) return [];
    return [
      {
        kind: 'update-listener',
        before,
        after: { ...before, health_check: { protocol: 'tcp', port, ...GRACEFUL_CHECK } },
      },
    ];
  });
  if (updates.length === 0 && !hasLocalPolicy(service)) return true;
  if (updates.length === 0) builder.add({ kind: 'set-cluster-policy' });
  for (const step of updates) builder.add(step);
  return false;
}
