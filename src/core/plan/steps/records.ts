import { recordsPath } from '../../api/paths.ts';
import { createKey, trialsKey } from '../../api/records.ts';
import type { KubeWrite, StepContext, StepDefinitions } from './definition.ts';
import type { StepOf } from './step.ts';

export type RecordKind = 'record-balancer' | 'record-create' | 'record-rollback';

/** The key of the ConfigMap that the step changes, and its new value. Null removes the key. */
export function recordChange(step: StepOf<RecordKind>): [key: string, value: string | null] {
  if (step.kind === 'record-balancer') return [`${step.balancerId}`, step.record ? JSON.stringify(step.record) : null];
  if (step.kind === 'record-rollback') return [trialsKey(step.serviceUid), step.record ?? null];
  const { serviceUid, unanswered, name } = step;
  return [createKey(serviceUid), unanswered > 0 ? JSON.stringify({ version: 1, unanswered, name }) : null];
}

const RECORD_STEP = {
  resource: 'record',
  requests: (step: StepOf<RecordKind>, { namespace }: StepContext): [KubeWrite] => {
    const body = { data: Object.fromEntries([recordChange(step)]) };
    return [{ api: 'kubernetes', method: 'PATCH', path: recordsPath(namespace), body, object: 'records' }];
  },
} as const;

export const RECORD_STEPS: StepDefinitions<RecordKind> = {
  'record-balancer': {
    ...RECORD_STEP,
    describe: ({ record, balancerId }) => `${record ? 'write' : 'remove'} the record of balancer ${balancerId}`,
  },
  'record-rollback': {
    ...RECORD_STEP,
    describe: ({ record }) =>
      record ? 'save the old settings, to restore them if no target turns healthy' : 'remove the saved settings',
  },
  'record-create': {
    ...RECORD_STEP,
    describe: ({ unanswered }) =>
      `record that ${unanswered > 0 ? 'a' : 'no'} request to create the balancer awaits an answer`,
  },
};
