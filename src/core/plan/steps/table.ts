import type { Balancer } from '../../api/hetzner.ts';
import type { Service } from '../../api/service.ts';
import { listSome, quote } from '../../text.ts';
import type { FieldChange } from './field-changes.ts';
import { HETZNER_STEPS } from './hetzner.ts';
import { KUBERNETES_STEPS } from './kubernetes.ts';
import { DEFAULTS, type Step, type StepDefinition, type StepDefinitions } from './step.ts';

/** The table of steps: the one place that says what each kind of step sends, changes, records and costs. */
export const STEPS: StepDefinitions<Step['kind']> = { ...KUBERNETES_STEPS, ...HETZNER_STEPS };

/** Hetzner's answer to each step that it recently rejected, by `rejectionKey`. The planner leaves those steps out. */
export type RejectedSteps = ReadonlyMap<string, string>;

const MAX_FIELDS = 12;

/** The rejection key of every target conversion: when one conversion fails, the others would fail in the same way. */
export const CONVERSIONS = 'convert-target';

export function definitionOf(step: Step): StepDefinition<Step> {
  return { ...DEFAULTS, ...STEPS[step.kind] } as StepDefinition<Step>;
}

export function describeStep(step: Step): string {
  return definitionOf(step).describe(step);
}

export function isKubernetesStep(step: Step): boolean {
  const { resource } = STEPS[step.kind];
  return resource === 'service' || resource === 'record';
}

/**
 * Returns the key under which a rejection of this step is remembered. Except for a conversion, the key is the step's
 * whole content, so the step of a corrected Service is not mistaken for the rejected one.
 */
export function rejectionKey(step: Step): string {
  return step.kind === 'convert-target' ? CONVERSIONS : JSON.stringify(step);
}

export function balancerAfter(balancer: Balancer, steps: readonly Step[]): Balancer {
  return steps.reduce((sofar, step) => definitionOf(step).after(step, sofar), balancer);
}

/** A change as `plan` and `release` show it. The fields are public, since `plan --format json` prints them. */
export interface ExplainedChange {
  readonly kind: string;
  readonly summary: string;
  readonly changes: readonly FieldChange[];
  readonly costsMoney: boolean;
  readonly interruptsTraffic: boolean;
}

/** `nodes` are the names of the Nodes that the step's plan makes targets. */
export function explainStep(step: Step, service: Service, nodes: readonly string[] = []): ExplainedChange {
  const definition = definitionOf(step);
  return {
    kind: step.kind,
    summary: definition.describe(step),
    changes: definition.changes(step, service, nodes),
    costsMoney: definition.costsMoney(step),
    interruptsTraffic: definition.interruptsTraffic(step),
  };
}

/** Describes a step for an Event or the log, with each field that it changes and that field's two values. */
export function describeWithChanges(step: Step, service: Service): string {
  const { summary, changes } = explainStep(step, service);
  // A new balancer has no earlier values.
  if (changes.length === 0 || step.kind === 'create-balancer') return summary;
  const fields = changes.map(({ field, before, after }) => `${field} from ${valueText(before)} to ${valueText(after)}`);
  return `${summary} (${listSome(fields, MAX_FIELDS)})`;
}

function valueText(value: unknown): string {
  if (Array.isArray(value)) return `[${listSome(value.map(valueText), MAX_FIELDS)}]`;
  return typeof value === 'string' ? quote(value) : String(value ?? 'unset');
}
