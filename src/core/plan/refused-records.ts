/** What a plan does when the API server refuses a record, because the ConfigMap is full, over quota or forbidden. */

import { BALANCERS_CONFIG_MAP } from '../api/names.ts';
import type { Plan } from './plan.ts';
import { notReady, withShortfall } from './status/ready.ts';
import type { RetryHistory } from './steps/builder.ts';
import type { Step } from './steps/step.ts';
import { rejectionKey } from './steps/table.ts';

/** Whether a Service can be planned without this record. A release cannot: nothing else brings its balancer back. */
export function isRefusableRecord(step: Step): boolean {
  return step.kind === 'record-create' || (step.kind === 'record-balancer' && !step.record?.released);
}

/** Leaves out the refused records and reports them. The labels are enough to run a balancer that exists. */
export function withoutRefusedRecords(plan: Plan, { rejections }: RetryHistory): Plan {
  const refused = plan.steps.filter((step) => isRefusableRecord(step) && rejections.has(rejectionKey(step)));
  const [first] = refused;
  if (!first) return plan;
  const cause = `the ConfigMap ${BALANCERS_CONFIG_MAP} cannot be written: ${rejections.get(rejectionKey(first))}`;
  if (refused.some((step) => step.kind === 'record-create' && step.unanswered > 0)) {
    const message = `A balancer is recorded before it is created, and ${cause}`;
    return { balancer: undefined, steps: [], outcome: notReady('NotCreated', message) };
  }
  const { steps, outcome } = plan;
  const shortfall = `The balancer might not be known if its labels were wiped, because ${cause}`;
  return {
    ...plan,
    steps: steps.filter((step) => !refused.includes(step)),
    outcome: outcome.kind === 'status' ? withShortfall(outcome, shortfall) : outcome,
  };
}
