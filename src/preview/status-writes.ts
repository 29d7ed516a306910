import { parseAnnotations } from '../core/annotations/parse.ts';
import { READY_CONDITION } from '../core/api/names.ts';
import { servicePath } from '../core/api/paths.ts';
import { type Ingress, type Service, withAnnotations } from '../core/api/service.ts';
import type { Plan } from '../core/plan/plan.ts';
import { finalizerPatchOf, isReported, type PlanOutcome } from '../core/plan/status.ts';
import { type FieldChange, finalizerChanges, harmless, type Write } from './writes.ts';

const ASSIGNED = '(assigned by Hetzner)';

/** The writes to the Service that follow a plan's steps: its status, and on parting its finalizers. */
export function closingWrites(service: Service, { outcome, steps }: Plan): Write[] {
  if (outcome.kind === 'untouched') return [];
  if (outcome.kind === 'finalize') return finalizerWrites(service, outcome);
  const defaults = steps.find((step) => step.kind === 'take-service')?.annotations ?? {};
  const { values } = parseAnnotations(withAnnotations(service, defaults));
  const isNew = steps.some(({ kind }) => kind === 'create-balancer');
  const joins = steps.some((step) => step.kind === 'attach-network' && !step.ip) && !values['disable-private-ingress'];
  const awaitsAddress = (isNew || joins) && outcome.ingress !== undefined && !values.hostname;
  if (isReported(service, outcome) && !awaitsAddress) return [];
  const summary = `report ${READY_CONDITION}=${outcome.ready ? 'True' : `False (${outcome.reason})`} in the status`;
  const changes = addressChanges(service, outcome.ingress && [...outcome.ingress, ...(awaitsAddress ? [{}] : [])]);
  return [harmless('update-status', summary, `${servicePath(service)}/status`, changes)];
}

function finalizerWrites(service: Service, outcome: Extract<PlanOutcome, { kind: 'finalize' }>): Write[] {
  const { status, finalizers } = finalizerPatchOf(service, outcome);
  const path = servicePath(service);
  const writes: Write[] = [];
  if (status) {
    const changes = addressChanges(service, status.ingress);
    writes.push(harmless('update-status', `remove ${READY_CONDITION} from the status`, `${path}/status`, changes));
  }
  if (finalizers) {
    writes.push(harmless('remove-finalizers', 'stop holding the Service', path, finalizerChanges(service, finalizers)));
  }
  return writes;
}

function addressChanges(service: Service, ingress: readonly Ingress[] | undefined): FieldChange[] {
  const format = (entries: readonly Ingress[]): string[] =>
    entries.map(({ ip, hostname, ipMode }) => (ipMode === 'Proxy' ? `${ip} (Proxy)` : (ip ?? hostname ?? ASSIGNED)));
  const before = format(service.status?.loadBalancer?.ingress ?? []);
  const after = ingress ? format(ingress) : before;
  if (`${before}` === `${after}`) return [];
  return [{ field: 'addresses', ...(before.length > 0 && { before }), ...(after.length > 0 && { after }) }];
}
