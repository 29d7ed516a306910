/**
 * Passes a balancer from a holder that leaves to its successor. The holder prepares the targets and labels the balancer
 * for the successor, which then updates the listeners as any holder does. The holder's finalizer keeps its NodePorts open
 * until no listener forwards to them.
 */

import { KUBE_PROXY_HEALTH_PORT } from '../annotations/health-check.ts';
import { GRACEFUL_CHECK } from '../annotations/table.ts';
import { type Endpoints, namesNodes } from '../api/endpoints.ts';
import type { Problem } from '../api/findings.ts';
import type { NodeTarget } from '../api/hetzner.ts';
import { changeLabels } from '../api/labels.ts';
import { FINALIZER } from '../api/names.ts';
import type { ConditionReason } from '../api/reasons.ts';
import { hasFinalizer, hasLocalPolicy, type Service, serviceKey } from '../api/service.ts';
import { distinctTargets, healthOn } from '../api/targets.ts';
import { isLocal } from '../desired/pods.ts';
import { managedCertificatesOf, ownerLabelsOf } from '../ownership/certificates.ts';
import { forwardedPorts } from '../ownership/lookup.ts';
import { type HolderOwnership, heldOrigin, resolveOwnership } from '../ownership/resolve.ts';
import { type HolderRights, holderRightsOf } from '../ownership/rights.ts';
import { wantedName } from '../snapshot/owner-index.ts';
import { type ParsedService, parseService } from '../snapshot/parsed-service.ts';
import { quote } from '../text.ts';
import { planOwnerLabels, planTargetsOnly } from './balancer.ts';
import { PlanBuilder } from './builder/builder.ts';
import type { Observed } from './builder/observe.ts';
import type { DesiredStatus, Draft } from './builder/types.ts';
import { updateStep } from './certificates/uploaded.ts';
import { notReady, withoutSteps } from './status/ready.ts';
import type { Step } from './steps/step.ts';

/** The time that kube-proxy gets to open a NodePort after its endpoints have changed. It syncs at most once a second. */
const KUBE_PROXY_SECONDS = 2;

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
  const successor = owners.partnersOf(service).find((each) => {
    const ownership = owners.isActive(each) ? resolveOwnership(each, snapshot) : undefined;
    return ownership?.role === 'holder' && ownership.replaced?.metadata.uid === service.metadata.uid;
  });
  if (!successor) return undefined;

  const builder = new PlanBuilder(held, observed);
  const origin = held === hccm ? 'created' : heldOrigin(held, snapshot);
  const ownership = { role: 'holder', balancer: held, origin, acquisition: 'held' } as const;
  const rights = holderRightsOf(parseService(service, snapshot), ownership);
  const next = planOf(successor).rights;
  const obstacle =
    next && hasFinalizer(successor, FINALIZER)
      ? prepareMove(builder, rights, next)
      : 'that Service can take it. Its condition LoadBalancerReady says more';
  if (next && !obstacle) relabel(builder, rights, next);
  const message = `The balancer ${quote(held.name, 128)} passes to the Service ${serviceKey(successor)}${obstacle ? `, and serves this one until ${obstacle}` : ''}`;
  const outcome = waiting('MovingLoadBalancer', message, ...builder.problems);
  return { balancer: held, steps: builder.steps, outcome, recheck: [...builder.recheck], ...(obstacle && { rights }) };
}

/** A Service stays while a listener forwards to it, and while a holder that leaves too may be passing the balancer to it. */
function planAfterMove({ service, snapshot: { owners } }: Observed): Draft | undefined {
  const holder = owners.partnersOf(service).find((each) => {
    const { held } = owners.bindingOf(each);
    const mayArrive = held?.name === wantedName(service) && !owners.isActive(each);
    return held && (mayArrive || forwardedPorts(held, service).length > 0);
  });
  if (!holder) return undefined;
  const message = `This Service stays until ${serviceKey(holder)} has updated the balancer. Its condition LoadBalancerReady says more.`;
  return { ...withoutSteps(waiting('MovingLoadBalancer', message)), recheck: ['balancers'] };
}

function waiting(reason: ConditionReason, ...causes: (Problem | string)[]): DesiredStatus {
  return { ...notReady(reason, causes), degraded: false };
}

/** The certificates go first, so that the holder's cleanup finds none of them. */
function relabel(builder: PlanBuilder, holder: HolderRights, successor: HolderRights): void {
  const owner = { ...ownerLabelsOf(successor), hccm: undefined };
  const steps = managedCertificatesOf(holder).map((each) => updateStep(each, changeLabels(each.labels, owner)));
  if (steps.every((step) => builder.add(step))) planOwnerLabels(builder, successor);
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
