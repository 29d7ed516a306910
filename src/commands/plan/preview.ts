import { parseAnnotations } from '../../core/annotations/parse.ts';
import { describeProblems } from '../../core/api/findings.ts';
import { type Price, sumOf } from '../../core/api/prices.ts';
import type { DesiredCondition } from '../../core/api/reasons.ts';
import {
  type Ingress,
  type Service,
  serviceKey,
  servicePath,
  tcpPorts,
  withAnnotations,
} from '../../core/api/service.ts';
import { changesCost, costChangeOf } from '../../core/forecast/cost.ts';
import { forecastHccm, type HccmForecast, isForHccm } from '../../core/forecast/hccm.ts';
import { providerIdToWrite } from '../../core/nodes/identify.ts';
import { leftOutProblems } from '../../core/nodes/left-out.ts';
import { scopeOf } from '../../core/ownership/scope.ts';
import { reportsSecondWriter } from '../../core/ownership/second-writer.ts';
import { NO_HISTORY, observe, type ServiceHistory } from '../../core/plan/builder/observe.ts';
import type { DesiredStatus, Finalization, Plan } from '../../core/plan/builder/types.ts';
import { planService } from '../../core/plan/plan.ts';
import { diffStatus, finalizerPatchOf } from '../../core/plan/status/diff.ts';
import { type FieldChange, finalizerChanges } from '../../core/plan/steps/field-changes.ts';
import type { Step, StepContext } from '../../core/plan/steps/step.ts';
import { definitionOf, type ExplainedChange, explainStep } from '../../core/plan/steps/table.ts';
import { competesWithHccm } from '../../core/snapshot/hccm.ts';
import type { Snapshot } from '../../core/snapshot/snapshot.ts';
import { listSome } from '../../core/text.ts';
import { readHccmSettings } from '../../state/hccm-settings.ts';
import type { ClusterRead } from '../../state/read-once.ts';
import { readPrices } from '../../state/read-project.ts';

type Plans = ReadonlyMap<Service, Plan>;

interface ServicePreview {
  readonly service: string;
  readonly balancer: { readonly id: number; readonly name: string } | undefined;
  readonly writes: readonly Write[];
  /** Sentences about the writes that depend on something which does not exist yet, and so cannot be listed. */
  readonly later: readonly string[];
  readonly notes: readonly string[];
}

export interface Preview {
  readonly warnings: readonly string[];
  readonly nodes: readonly { readonly node: string; readonly writes: readonly Write[] }[];
  readonly services: readonly ServicePreview[];
  /** What HCCM does afterwards to the balancer of each Service that the plan releases. */
  readonly hccm: readonly HccmForecast[];
  /** Undefined if the plan buys, resizes and deletes no balancer. */
  readonly cost: CostChange | undefined;
}

const AFTER_UPLOAD =
  'Once the certificate is uploaded, the HTTPS listeners are written with it, and any upload that it replaces is deleted.';
const AFTER_ISSUANCE =
  'Once Hetzner has issued the certificate, the HTTPS listeners are written with it, and the status follows.';
const HCCM_STILL_ON =
  'HCCM still runs its balancer controller, and both would write to the same balancers. Set HCLOUD_LOAD_BALANCERS_ENABLED=false on it before the hand-over.';

/** What a plan adds to the monthly cost. The fields are public, since `plan --format json` prints them. */
export interface CostChange {
  readonly currency: string | null;
  /** Negative for a saving, and null if a price is unknown. */
  readonly monthly: Price | null;
  readonly whyUnknown?: string | undefined;
  readonly services: readonly { readonly service: string; readonly monthly: Price | null }[];
}

/** Returns the writes that the controller would make. The snapshot must be complete, as `planService` requires. */
export async function previewOf(clusterRead: ClusterRead): Promise<Preview> {
  const { services, snapshot } = clusterRead;
  const history: ServiceHistory = { ...NO_HISTORY, secondWriter: reportsSecondWriter(services) ? 'found' : undefined };
  const plans = new Map(services.map((service) => [service, planService(observe(service, snapshot, history))]));
  const previews = [...plans].map(([service, plan]) => previewService(service, plan, plans, snapshot));
  const released = [...plans].flatMap(([service, { outcome }]) =>
    outcome.kind === 'finalize' && outcome.released && isForHccm(service) ? service : [],
  );
  const { forecasts, assumptions } = await forecastsFor(released, clusterRead);
  return {
    warnings: [...(competesWithHccm(snapshot.policy, snapshot.hccm) ? [HCCM_STILL_ON] : []), ...assumptions],
    nodes: snapshot.nodeIndex.resolved.flatMap(({ node, identity }) => {
      const providerId = providerIdToWrite(node, identity);
      if (providerId === undefined || !snapshot.policy.writeProviderIds) return [];
      const summary = `set the provider ID to ${providerId}`;
      return { node: node.name, writes: [patchWrite('set-provider-id', summary, `/api/v1/nodes/${node.name}`, [])] };
    }),
    services: previews.filter(({ writes, later, notes }) => writes.length + later.length + notes.length > 0),
    hccm: forecasts,
    cost: await costOf(plans, clusterRead),
  };
}

async function forecastsFor(released: readonly Service[], clusterRead: ClusterRead) {
  const { client, cloudReader, hccm, services, snapshot } = clusterRead;
  if (released.length === 0 || !cloudReader) return { forecasts: [], assumptions: [] };
  const { settings, assumptions } = await readHccmSettings(client, hccm?.raw, cloudReader);
  const { balancers = [], certificates = [], catalogue } = snapshot.cloud;
  const input = { hccm: settings, services, nodes: snapshot.nodeIndex.nodes, balancers, certificates, catalogue };
  return { forecasts: released.map((service) => forecastHccm(service, input)), assumptions };
}

function previewService(service: Service, plan: Plan, plans: Plans, snapshot: Snapshot): ServicePreview {
  const { balancer, steps, targets } = plan;
  const context = { service, balancer, namespace: snapshot.policy.namespace };
  const writes = steps.map((step) => stepWrite(step, context, targets?.nodes ?? []));
  const later = laterWrites(service, plan, plans, snapshot);
  return {
    service: serviceKey(service),
    balancer: balancer && { id: balancer.id, name: balancer.name },
    writes: [...writes, ...statusWrites(service, plan)],
    later,
    notes: notesOn(service, plan, snapshot, later.length > 0),
  };
}

function laterWrites(service: Service, plan: Plan, plans: Plans, snapshot: Snapshot): string[] {
  const { outcome } = plan;
  if (outcome.kind !== 'status') return [];
  if (plan.steps.some(({ kind }) => kind === 'upload-certificate')) return [AFTER_UPLOAD];
  if (plan.recheck?.includes('certificates')) return [AFTER_ISSUANCE];
  const [ready] = outcome.conditions;
  if (ready.reason === 'WaitingForHolder') {
    const ports = tcpPorts(service).map(({ port }) => port);
    return [
      `${ready.message} Once it does, this Service gets hcloud-warden's finalizer, its listeners there (${ports.join(', ')}) and the addresses.`,
    ];
  }
  const { owners } = snapshot;
  const balancer = owners.bindingOf(service).shared ?? owners.balancerNamed(parseAnnotations(service).values.name);
  const holder = balancer && owners.serviceWithUid(owners.holderUidOf(balancer));
  const leaving = [...new Set([holder ?? [], owners.relatedServicesOf(service)].flat())].filter(
    (other) => plans.get(other)?.outcome.kind === 'finalize',
  );
  if (leaving.length === 0) return [];
  return [`Once ${listSome(leaving.map(serviceKey), 3)} has left the balancer, this Service is planned again.`];
}

function notesOn(service: Service, plan: Plan, snapshot: Snapshot, hasLaterWrites: boolean): string[] {
  const { outcome, targets, steps } = plan;
  if (outcome.kind === 'finalize') return [];
  if (outcome.kind === 'untouched') {
    const isLeft = scopeOf(service, snapshot).kind === 'left-to-hccm';
    return isLeft ? ['Left to HCCM. To preview the hand-over, add --manage all.'] : [outcome.notice ?? []].flat();
  }
  const notes: string[] = [];
  const isNew = steps.some(({ kind }) => kind === 'create-balancer');
  if (isNew && parseAnnotations(service).values.id !== undefined) {
    notes.push('The id annotation is ignored, so this is a second balancer. "hcloud-warden doctor" gives the fix.');
  }
  if (outcome.degraded && !hasLaterWrites) notes.push(outcome.conditions[0].message);
  else if (isNew && targets?.leftOut.size) notes.push(describeProblems(leftOutProblems(targets, snapshot.nodeIndex)));
  return notes;
}

/** Reads the prices only if a plan changes the cost. */
async function costOf(plans: Plans, { cloudReader, snapshot }: ClusterRead): Promise<CostChange | undefined> {
  const priced = [...plans].filter(([, { steps }]) => steps.some(changesCost));
  if (priced.length === 0 || !cloudReader) return undefined;
  const { pricing, failure } = await readPrices(cloudReader);
  const cloud = { ...snapshot.cloud, pricing };
  const services = priced.map(([service, { steps, balancer }]) => ({
    service: serviceKey(service),
    monthly: sumIfKnown(steps.map((step) => costChangeOf(step, balancer, cloud) ?? null)),
  }));
  const monthly = sumIfKnown(services.map((each) => each.monthly));
  const whyUnknown = monthly
    ? undefined
    : (failure ?? 'Hetzner gives no one price for a type and location in this plan.');
  return { currency: pricing?.currency ?? null, monthly, whyUnknown, services };
}

function sumIfKnown(prices: readonly (Price | null)[]): Price | null {
  return prices.every((price) => price !== null) ? sumOf(prices) : null;
}

/** One write as `plan` shows it. The fields are public, since `plan --format json` prints them. */
interface Write extends ExplainedChange {
  readonly requests: readonly {
    readonly api: 'hetzner' | 'kubernetes';
    readonly method: string;
    readonly path: string;
  }[];
}

/** `nodes` are the names of the Nodes that the step's plan makes targets. */
function stepWrite(step: Step, context: StepContext, nodes: readonly string[]): Write {
  // After it has set a field of the Service, the controller gives that field up in a second patch.
  const requests = definitionOf(step)
    .requests(step, context)
    .flatMap((each) =>
      each.api === 'kubernetes' &&
      each.object === 'service' &&
      (each.body.spec || 'annotations' in (each.body.metadata ?? {}))
        ? [each, each]
        : each,
    );
  return {
    ...explainStep(step, context.service, nodes),
    requests: requests.map(({ api, method, path }) => ({ api, method, path })),
  };
}

/** A patch of a Kubernetes object that the controller makes outside a plan's steps. */
function patchWrite(kind: string, summary: string, path: string, changes: readonly FieldChange[]): Write {
  const requests = [{ api: 'kubernetes', method: 'PATCH', path }] as const;
  return { kind, summary, requests, changes, costsMoney: false, interruptsTraffic: false };
}

/** Returns the writes to the Service that follow its plan's steps: the status, and the removal of finalizers. */
function statusWrites(service: Service, { outcome, steps }: Plan): Write[] {
  if (outcome.kind === 'untouched') return [];
  return outcome.kind === 'finalize' ? finalizerWrites(service, outcome) : desiredStatusWrites(service, outcome, steps);
}

function desiredStatusWrites(service: Service, status: DesiredStatus, steps: readonly Step[]): Write[] {
  const { conditions, ingress } = status;
  // An entry with no address stands for the one that Hetzner has yet to assign.
  const expected = ingress && gainsAddress(service, steps) ? [...ingress, {}] : ingress;
  const diff = diffStatus(service, { conditions, ingress: expected });
  if (!diff) return [];
  const summary = `report ${conditions.map(formatCondition).join(' and ')} in the status`;
  return [
    patchWrite('update-status', summary, `${servicePath(service)}/status`, addressChanges(service, diff.ingress)),
  ];
}

function finalizerWrites(service: Service, finalization: Finalization): Write[] {
  const { status, finalizers } = finalizerPatchOf(service, finalization);
  const path = servicePath(service);
  const writes: Write[] = [];
  if (status) {
    const summary = `remove ${status.remove.join(' and ')} from the status`;
    writes.push(patchWrite('update-status', summary, `${path}/status`, addressChanges(service, status.ingress)));
  }
  if (finalizers) {
    const changes = finalizerChanges(service, finalizers);
    writes.push(patchWrite('remove-finalizers', 'remove the finalizer from the Service', path, changes));
  }
  return writes;
}

/** Whether the steps give the Service's status an address that is not known before Hetzner assigns it. */
function gainsAddress(service: Service, steps: readonly Step[]): boolean {
  const defaults = steps.find((step) => step.kind === 'take-service')?.annotations ?? {};
  const { values } = parseAnnotations(withAnnotations(service, defaults));
  if (values.hostname) return false;
  const joinsNetwork = steps.some((step) => step.kind === 'attach-network' && !step.ip);
  return steps.some(({ kind }) => kind === 'create-balancer') || (joinsNetwork && !values['disable-private-ingress']);
}

function formatCondition({ type, status, reason }: DesiredCondition): string {
  return status === 'True' ? `${type}=True` : `${type}=${status} (${reason})`;
}

function addressChanges(service: Service, ingress: readonly Ingress[] | undefined): FieldChange[] {
  const before = (service.status?.loadBalancer?.ingress ?? []).map(formatAddress);
  const after = ingress?.map(formatAddress) ?? before;
  if (`${before}` === `${after}`) return [];
  return [{ field: 'addresses', ...(before.length > 0 && { before }), ...(after.length > 0 && { after }) }];
}

function formatAddress({ ip, hostname, ipMode }: Ingress): string {
  return ipMode === 'Proxy' ? `${ip} (Proxy)` : (ip ?? hostname ?? '(assigned by Hetzner)');
}
