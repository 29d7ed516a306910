import { keyOf } from '../../annotations/table.ts';
import { adoptionsPath, servicePath } from '../../api/paths.ts';
import type { ServicePatch, StepDefinitions } from './definition.ts';
import { fieldChanges, finalizerChanges } from './field-changes.ts';

export function distributionPatch(value: string | null): ServicePatch {
  return {
    metadata: { annotations: { [keyOf('traffic-distribution')]: value } },
    spec: { trafficDistribution: value },
  };
}

type Kinds = 'take-service' | 'set-ip-mode' | 'set-traffic-distribution' | 'set-cluster-policy' | 'record-adoption';

export const KUBERNETES_STEPS: StepDefinitions<Kinds> = {
  'take-service': {
    resource: 'service',
    describe: () => "add hcloud-warden's finalizer and default annotations to the Service",
    requests: ({ annotations, finalizers }, { service }) => {
      const metadata = { ...(Object.keys(annotations).length > 0 && { annotations }), finalizers };
      return [
        { api: 'kubernetes', method: 'PATCH', path: servicePath(service), body: { metadata }, object: 'service' },
      ];
    },
    changes: (step, service) => [...fieldChanges({}, step.annotations), ...finalizerChanges(service, step.finalizers)],
  },
  'set-ip-mode': {
    resource: 'service',
    describe: () => 'set ipMode to Proxy, so that pods go through the balancer too',
    requests: ({ ingress }, { service }) => {
      const body = { status: { loadBalancer: { ingress } } };
      return [{ api: 'kubernetes', method: 'PATCH', path: `${servicePath(service)}/status`, body, object: 'service' }];
    },
    changes: () => [{ field: 'ipMode', before: 'VIP', after: 'Proxy' }],
  },
  'set-traffic-distribution': {
    resource: 'service',
    describe: ({ value }) => (value ? `set trafficDistribution to ${value}` : 'remove trafficDistribution'),
    requests: ({ value }, { service }) => {
      const body = distributionPatch(value);
      return [{ api: 'kubernetes', method: 'PATCH', path: servicePath(service), body, object: 'service' }];
    },
  },
  'set-cluster-policy': {
    resource: 'service',
    describe: () => "set externalTrafficPolicy to Cluster, so that the Nodes of the successor's pods answer too",
    requests: (_step, { service }) => {
      const body = { spec: { externalTrafficPolicy: 'Cluster' } };
      return [{ api: 'kubernetes', method: 'PATCH', path: servicePath(service), body, object: 'service' }];
    },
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
};
