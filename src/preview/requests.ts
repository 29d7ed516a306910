import { adoptionsPath, servicePath } from '../core/api/paths.ts';
import type { Service } from '../core/api/service.ts';
import type { Step } from '../core/plan/steps.ts';
import type { ActionVerb } from '../hetzner/writer.ts';

export interface PlannedRequest {
  readonly api: 'hetzner' | 'kubernetes';
  readonly method: string;
  /** `{id}` stands for the ID of a balancer that an earlier write creates. */
  readonly path: string;
}

export interface Place {
  readonly service: Service;
  readonly balancerId: number | undefined;
  /** Our own. */
  readonly namespace: string;
}

export function patch(path: string): PlannedRequest[] {
  return [{ api: 'kubernetes', method: 'PATCH', path }];
}

export function requestsOf(step: Step, { service, balancerId, namespace }: Place): PlannedRequest[] {
  const balancer = `/load_balancers/${balancerId ?? '{id}'}`;
  const send = (method: string, path: string): PlannedRequest[] => [{ api: 'hetzner', method, path }];
  const act = (...verbs: ActionVerb[]): PlannedRequest[] =>
    verbs.flatMap((verb) => send('POST', `${balancer}/actions/${verb}`));
  switch (step.kind) {
    case 'take-service':
      return patch(servicePath(service));
    case 'record-adoption':
      return patch(adoptionsPath(namespace));
    case 'create-balancer':
      return send('POST', '/load_balancers');
    case 'delete-balancer':
      return send('DELETE', balancer);
    case 'update-balancer':
      return send('PUT', balancer);
    case 'change-public-interface':
      return act(step.enabled ? 'enable_public_interface' : 'disable_public_interface');
    case 'convert-target':
      return act('remove_target', 'add_target');
    case 'create-certificate':
      return send('POST', '/certificates');
    case 'update-certificate':
      return send('PUT', `/certificates/${step.id}`);
    case 'retry-certificate':
      return send('POST', `/certificates/${step.id}/actions/retry`);
    case 'delete-certificate':
      return send('DELETE', `/certificates/${step.id}`);
    default:
      return act(ACTIONS[step.kind]);
  }
}

const ACTIONS = {
  'change-type': 'change_type',
  'change-algorithm': 'change_algorithm',
  'change-protection': 'change_protection',
  'change-rdns': 'change_dns_ptr',
  'attach-network': 'attach_to_network',
  'detach-network': 'detach_from_network',
  'add-listener': 'add_service',
  'update-listener': 'update_service',
  'delete-listener': 'delete_service',
  'add-target': 'add_target',
  'remove-target': 'remove_target',
} as const;
