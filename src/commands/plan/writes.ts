import type { StepContext } from '../../core/plan/steps/definition.ts';
import { type ExplainedChange, explainStep } from '../../core/plan/steps/explain.ts';
import type { FieldChange } from '../../core/plan/steps/field-changes.ts';
import type { Step } from '../../core/plan/steps/step.ts';
import { definitionOf } from '../../core/plan/steps/table.ts';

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
  const requests = definitionOf(step).requests(step, context);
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
