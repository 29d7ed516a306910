import { checkSettings, isNodeHealthCheck, isSameCheck, whatIsChecked } from '../../annotations/health-check.ts';
import type { Listener } from '../../api/hetzner.ts';
import { balancerAction } from '../../api/hetzner-writes.ts';
import { always, balancerIdIn, type StepDefinitions } from './definition.ts';
import { fieldChanges, flatten } from './field-changes.ts';
import type { Step, StepOf } from './step.ts';

export const LISTENER_STEPS: StepDefinitions<'add-listener' | 'update-listener' | 'delete-listener'> = {
  'add-listener': {
    resource: 'listener',
    describe: ({ listener }) =>
      `add the ${listener.protocol} listener ${listener.listen_port} -> ${listener.destination_port}`,
    requests: ({ listener }, context) => [balancerAction(balancerIdIn(context), 'add_service', listener)],
    after: ({ listener }, balancer) => ({ ...balancer, services: [...balancer.services, listener] }),
    record: ({ listener }, record) => ({
      ...record,
      listeners: [...new Set([...record.listeners, listener.listen_port])],
    }),
    resetsHealth: always,
  },
  'update-listener': {
    resource: 'listener',
    describe: ({ after }) => `update the listener on port ${after.listen_port}`,
    requests: ({ after }, context) => [balancerAction(balancerIdIn(context), 'update_service', after)],
    after: ({ after }, balancer) => ({
      ...balancer,
      services: balancer.services.map((listener) => (listener.listen_port === after.listen_port ? after : listener)),
    }),
    // Only the first update of a listener that the balancer's owner made has anything to record.
    record: ({ before }, record, ports) => {
      const port = before.listen_port;
      if (record.listeners.includes(port) || !ports.has(port)) return record;
      return { ...record, listeners: [...record.listeners, port], replaced: [...record.replaced, before] };
    },
    // Hetzner keeps the HTTP settings of a listener whose protocol no longer uses them, so only the fields that are
    // sent count as changes. An HTTP check's `response` is always sent, to clear it if need be.
    changes: ({ before, after }) => {
      const sent = { ...(after.health_check.http && { 'health_check.http.response': undefined }), ...flatten(after) };
      return fieldChanges(flatten(before), sent).filter(({ field }) => field in sent);
    },
    interruptsTraffic: forwardsDifferently,
    resetsHealth: ({ before, after }) => whatIsChecked(before) !== whatIsChecked(after),
    // Kubernetes closes the `healthCheckNodePort` when a Service leaves `Local`.
    mayWait: (step, isServed) => {
      const [before, after] = [step.before.health_check, step.after.health_check];
      const keepsCheck = isSameCheck(before, after);
      return !forwardsDifferently(step) && (keepsCheck || (isServed && !isNodeHealthCheck(before)));
    },
  },
  'delete-listener': {
    resource: 'listener',
    describe: ({ listener }) => `delete the listener on port ${listener.listen_port}`,
    requests: ({ listener: { listen_port } }, context) => [
      balancerAction(balancerIdIn(context), 'delete_service', { listen_port }),
    ],
    after: ({ listener }, balancer) => ({
      ...balancer,
      services: balancer.services.filter(({ listen_port }) => listen_port !== listener.listen_port),
    }),
    changes: ({ listener: { protocol, destination_port } }) => fieldChanges({ protocol, destination_port }, {}),
    interruptsTraffic: always,
  },
};

function forwardsDifferently({ before, after }: StepOf<'update-listener'>): boolean {
  return (['protocol', 'proxyprotocol', 'destination_port'] as const).some((field) => before[field] !== after[field]);
}

export function isSameListener(a: Listener, b: Listener): boolean {
  return JSON.stringify(effectiveSettings(a)) === JSON.stringify(effectiveSettings(b));
}

/** The settings that apply under the listener's protocols. Hetzner keeps old HTTP settings after a change to TCP. */
function effectiveSettings({
  protocol,
  destination_port,
  proxyprotocol,
  health_check: check,
  http,
}: Listener): unknown[] {
  return [
    [protocol, destination_port, proxyprotocol],
    checkSettings(check),
    protocol !== 'tcp' && [http?.sticky_sessions, http?.cookie_name, http?.cookie_lifetime, http?.timeout_idle],
    protocol === 'https' && [http?.certificates?.toSorted(), http?.redirect_http ?? false],
  ];
}

/** The port of the listener that the step adds or updates. */
export function listenPortOf(step: Step): number | undefined {
  if (step.kind === 'add-listener') return step.listener.listen_port;
  return step.kind === 'update-listener' ? step.after.listen_port : undefined;
}
