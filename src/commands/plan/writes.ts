import { parseAnnotations } from '../../core/annotations/parse.ts';
import type { DesiredCondition } from '../../core/api/reasons.ts';
import { type Ingress, type Service, servicePath, withAnnotations } from '../../core/api/service.ts';
import type { DesiredStatus, Finalization, Plan } from '../../core/plan/builder/types.ts';
import { diffStatus, finalizerPatchOf } from '../../core/plan/status/diff.ts';
import { type FieldChange, finalizerChanges } from '../../core/plan/steps/field-changes.ts';
import type { Step, StepContext } from '../../core/plan/steps/step.ts';
import { definitionOf, type ExplainedChange, explainStep } from '../../core/plan/steps/table.ts';

/** One write as `plan` shows it. The fields are public, since `plan --format json` prints them. */
export interface Write extends ExplainedChange {
  readonly requests: readonly {
    readonly api: 'hetzner' | 'kubernetes';
    readonly method: string;
    readonly path: string;
  }[];
}

/** `nodes` are the names of the Nodes that the step's plan makes targets. */
export function stepWrite(step: Step, context: StepContext, nodes: readonly string[]): Write {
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
export function patchWrite(kind: string, summary: string, path: string, changes: readonly FieldChange[]): Write {
  const requests = [{ api: 'kubernetes', method: 'PATCH', path }] as const;
  return { kind, summary, requests, changes, costsMoney: false, interruptsTraffic: false };
}

/** Returns the writes to the Service that follow its plan's steps: the status, and the removal of finalizers. */
export function statusWrites(service: Service, { outcome, steps }: Plan): Write[] {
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
