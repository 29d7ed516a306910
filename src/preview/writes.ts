import type { Listener } from '../core/api/hetzner.ts';
import type { Service } from '../core/api/service.ts';
import type { Step } from '../core/plan/steps.ts';
import { type PlannedRequest, patch } from './requests.ts';

export interface Write {
  readonly kind: string;
  readonly summary: string;
  readonly requests: readonly PlannedRequest[];
  readonly changes: readonly FieldChange[];
  readonly costsMoney: boolean;
  readonly interruptsTraffic: boolean;
}

/** A field that a write changes. A side is missing where the field is. */
export interface FieldChange {
  readonly field: string;
  readonly before?: unknown;
  readonly after?: unknown;
}

/** A patch of a Kubernetes object. */
export function harmless(kind: string, summary: string, path: string, changes: readonly FieldChange[]): Write {
  return { kind, summary, requests: patch(path), changes, costsMoney: false, interruptsTraffic: false };
}

export function costsMoney(step: Step): boolean {
  return step.kind === 'change-type'
    ? step.after.max_targets > step.before.max_targets
    : step.kind === 'create-balancer';
}

export function interruptsTraffic(step: Step): boolean {
  switch (step.kind) {
    case 'delete-balancer':
    case 'delete-listener':
      return true;
    case 'detach-network':
      return step.dropsTargets;
    case 'convert-target':
      return step.isOnlyTarget;
    case 'change-public-interface':
      return !step.enabled;
    case 'update-listener':
      return (['protocol', 'proxyprotocol', 'destination_port'] as const).some(
        (field) => step.before[field] !== step.after[field],
      );
    default:
      return false;
  }
}

/** What the step's own line leaves unsaid. `targetNames` are the Nodes that the plan makes targets. */
export function changesOf(step: Step, service: Service, targetNames: readonly string[]): FieldChange[] {
  switch (step.kind) {
    case 'take-service':
      return [...diff({}, step.annotations), ...finalizerChanges(service, step.finalizers)];
    case 'create-balancer': {
      const { services = [], targets = [], network, public_interface } = step.balancer;
      const isPrivate = targets.some((target) => target.type === 'server' && target.use_private_ip);
      return [
        ...services.map(({ listen_port, protocol, destination_port }) => ({
          field: `listener ${listen_port}`,
          after: `${protocol} to port ${destination_port}`,
        })),
        ...(targets.length > 0 ? [{ field: isPrivate ? 'private targets' : 'targets', after: targetNames }] : []),
        ...diff({}, { network, ...(public_interface === false && { public_interface }) }),
      ];
    }
    case 'update-balancer':
    case 'update-certificate':
      return diff({ name: step.before.name, ...step.before.labels }, { name: step.after.name, ...step.after.labels });
    case 'update-listener':
      return listenerChanges(step.before, step.after);
    default:
      return [];
  }
}

export function finalizerChanges({ metadata }: Service, after: readonly string[]): FieldChange[] {
  const before = metadata.finalizers ?? [];
  return [
    ...before.filter((one) => !after.includes(one)).map((one) => ({ field: 'finalizer', before: one })),
    ...after.filter((one) => !before.includes(one)).map((one) => ({ field: 'finalizer', after: one })),
  ];
}

/** Hetzner keeps blocks that the protocol no longer uses, so only the fields that are sent count. */
function listenerChanges(before: Listener, after: Listener): FieldChange[] {
  const sent = flatten(after);
  return diff(flatten(before), sent).filter(({ field }) => field in sent);
}

type Fields = Readonly<Record<string, unknown>>;

function flatten(value: object, prefix: string = ''): Fields {
  return Object.fromEntries(
    Object.entries(value).flatMap(([key, inner]) =>
      inner && typeof inner === 'object' && !Array.isArray(inner)
        ? Object.entries(flatten(inner, `${prefix}${key}.`))
        : [[prefix + key, inner ?? undefined]],
    ),
  );
}

function diff(before: Fields, after: Fields): FieldChange[] {
  return Object.keys({ ...before, ...after })
    .map((field) => ({ field, before: before[field], after: after[field] }))
    .filter((change) => JSON.stringify(change.before) !== JSON.stringify(change.after));
}
