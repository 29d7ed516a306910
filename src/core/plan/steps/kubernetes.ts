/** The rows of the table of steps that write to the Service or to a record. */

import { keyOf } from '../../annotations/table.ts';
import { adoptionsPath, createKey, recordsPath, trialsKey } from '../../api/records.ts';
import { type Service, servicePath } from '../../api/service.ts';
import { fieldChanges, finalizerChanges } from './field-changes.ts';
import type { KubeKind, KubeWrite, ServicePatch, StepContext, StepDefinitions, StepOf } from './step.ts';

export function distributionPatch(value: string | null): ServicePatch {
  return {
    metadata: { annotations: { [keyOf('traffic-distribution')]: value } },
    spec: { trafficDistribution: value },
  };
}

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

export const KUBERNETES_STEPS: StepDefinitions<KubeKind> = {
  'take-service': {
    resource: 'service',
    describe: () => "add hcloud-warden's finalizer and default annotations to the Service",
    requests: ({ annotations, finalizers }, { service }) =>
      patchService(service, { metadata: { ...(Object.keys(annotations).length > 0 && { annotations }), finalizers } }),
    changes: (step, service) => [...fieldChanges({}, step.annotations), ...finalizerChanges(service, step.finalizers)],
  },
  'set-ip-mode': {
    resource: 'service',
    describe: () => 'set ipMode to Proxy, so that pods go through the balancer too',
    requests: ({ ingress }, { service }) => patchService(service, { status: { loadBalancer: { ingress } } }, '/status'),
    changes: () => [{ field: 'ipMode', before: 'VIP', after: 'Proxy' }],
  },
  'set-traffic-distribution': {
    resource: 'service',
    describe: ({ value }) => (value ? `set trafficDistribution to ${value}` : 'remove trafficDistribution'),
    requests: ({ value }, { service }) => patchService(service, distributionPatch(value)),
  },
  'set-cluster-policy': {
    resource: 'service',
    describe: () => "set externalTrafficPolicy to Cluster, so that the Nodes of the successor's pods answer too",
    requests: (_step, { service }) => patchService(service, { spec: { externalTrafficPolicy: 'Cluster' } }),
  },
  'record-adoption': {
    resource: 'record',
    describe: (step) => `${step.record ? 'write' : 'remove'} the adoption record of balancer ${step.balancerId}`,
    requests: ({ balancerId, record }, { namespace }) => {
      const data = { [balancerId]: record ? JSON.stringify(record) : null };
      return [
        { api: 'kubernetes', method: 'PATCH', path: adoptionsPath(namespace), body: { data }, object: 'adoptions' },
      ];
    },
  },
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

function patchService(service: Service, body: ServicePatch, subresource: string = ''): [KubeWrite] {
  return [{ api: 'kubernetes', method: 'PATCH', path: servicePath(service) + subresource, body, object: 'service' }];
}
