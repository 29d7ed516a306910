import type { Balancer } from '../../api/hetzner.ts';
import { BALANCER_STEPS } from './balancer.ts';
import { CERTIFICATE_STEPS } from './certificates.ts';
import type { StepDefinition, StepDefinitions } from './definition.ts';
import { DEFAULTS } from './definition.ts';
import { KUBERNETES_STEPS } from './kubernetes.ts';
import { LISTENER_STEPS } from './listeners.ts';
import { RECORD_STEPS } from './records.ts';
import { NETWORK_STEPS, SETTING_STEPS } from './settings.ts';
import type { Step } from './step.ts';
import { TARGET_STEPS } from './targets.ts';

/** The table of steps: the one place that says what each kind of step sends, changes, records and costs. */
export const STEPS: StepDefinitions<Step['kind']> = {
  ...KUBERNETES_STEPS,
  ...RECORD_STEPS,
  ...BALANCER_STEPS,
  ...SETTING_STEPS,
  ...NETWORK_STEPS,
  ...LISTENER_STEPS,
  ...TARGET_STEPS,
  ...CERTIFICATE_STEPS,
};

/** Hetzner's answer to each step that it recently rejected, by `rejectionKey`. The planner leaves those steps out. */
export type RejectedSteps = ReadonlyMap<string, string>;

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
