/** The rows of the table of steps that write to Hetzner. */

import { isNodeHealthCheck, isSameCheck, whatIsChecked } from '../../annotations/health-check.ts';
import type { Balancer, NodeTarget, Target } from '../../api/hetzner.ts';
import {
  balancerAction,
  createBalancer,
  createManagedCertificate,
  deleteBalancer,
  deleteCertificate,
  retryCertificate,
  updateBalancer,
  updateCertificate,
  uploadCertificate,
} from '../../api/hetzner-writes.ts';
import type { AdoptionRecord } from '../../api/records.ts';
import { describeTarget, isPrivateTarget, targetKey } from '../../api/targets.ts';
import { plural, quote } from '../../text.ts';
import { fieldChanges, flatten, namingChanges } from './field-changes.ts';
import { always, type KubeKind, type Step, type StepDefinitions, type StepOf } from './step.ts';

export const HETZNER_STEPS: StepDefinitions<Exclude<Step['kind'], KubeKind>> = {
  'create-balancer': {
    resource: 'balancer',
    describe: ({ balancer }) => {
      const { name, load_balancer_type, location, network_zone, services = [], targets = [] } = balancer;
      const content = `${plural(services.length, 'listener')} and ${plural(targets.length, 'target')}`;
      return `create the balancer ${quote(name)} (${load_balancer_type} in ${location ?? network_zone}) with ${content}`;
    },
    requests: ({ balancer }) => [createBalancer(balancer)],
    changes: ({ balancer }, _service, nodes) => {
      const { services = [], targets = [], network, public_interface } = balancer;
      const isPrivate = targets.some((target) => target.type === 'server' && target.use_private_ip);
      return [
        ...services.map(({ listen_port, protocol, destination_port }) => ({
          field: `listener ${listen_port}`,
          after: `${protocol} to port ${destination_port}`,
        })),
        ...(targets.length > 0 ? [{ field: isPrivate ? 'private targets' : 'targets', after: nodes }] : []),
        ...fieldChanges({}, { network, ...(public_interface === false && { public_interface }) }),
      ];
    },
    costsMoney: always,
    resetsHealth: always,
    locks: ({ balancer }) => [balancer.name],
  },
  'update-balancer': {
    resource: 'balancer',
    describe: ({ before, after }) =>
      before.name === after.name ? "change the balancer's labels" : `rename the balancer to ${quote(after.name)}`,
    requests: ({ before, after }, { balancer }) => [
      updateBalancer(balancer?.id, before.name === after.name ? { labels: after.labels } : after),
    ],
    after: (step, balancer) => ({ ...balancer, ...step.after }),
    changes: namingChanges,
    locks: ({ after }) => [after.name],
  },
  'delete-balancer': {
    resource: 'balancer',
    describe: () => 'delete the balancer',
    requests: (_step, { balancer }) => [deleteBalancer(balancer?.id)],
    after: (_step, balancer) => ({ ...balancer, services: [], targets: [] }),
    interruptsTraffic: always,
  },

  'change-type': {
    resource: 'setting',
    describe: ({ before, after }) => `change the type from ${before.name} to ${after.name}`,
    requests: ({ after }, { balancer }) => [
      balancerAction(balancer?.id, 'change_type', { load_balancer_type: after.name }),
    ],
    after: (step, balancer) => ({ ...balancer, load_balancer_type: step.after }),
    record: ({ before }, record) => withOriginal(record, { type: before.name }),
    costsMoney: ({ before, after }) => after.max_targets > before.max_targets,
  },
  'change-algorithm': {
    resource: 'setting',
    describe: ({ after }) => `change the algorithm to ${after}`,
    requests: ({ after }, { balancer }) => [balancerAction(balancer?.id, 'change_algorithm', { type: after })],
    after: (step, balancer) => ({ ...balancer, algorithm: { type: step.after } }),
    record: ({ before }, record) => withOriginal(record, { algorithm: before }),
    changes: ({ before, after }) => [{ field: 'algorithm.type', before, after }],
    mayWait: always,
  },
  'change-protection': {
    resource: 'setting',
    describe: ({ enabled }) => `turn delete protection ${enabled ? 'on' : 'off'}`,
    requests: ({ enabled }, { balancer }) => [balancerAction(balancer?.id, 'change_protection', { delete: enabled })],
    after: ({ enabled }, balancer) => ({ ...balancer, protection: { delete: enabled } }),
    changes: ({ enabled }) => [{ field: 'protection.delete', before: !enabled, after: enabled }],
  },
  'change-public-interface': {
    resource: 'setting',
    describe: ({ enabled }) => `turn the public interface ${enabled ? 'on' : 'off'}`,
    requests: ({ enabled }, { balancer }) => [
      balancerAction(balancer?.id, enabled ? 'enable_public_interface' : 'disable_public_interface', undefined),
    ],
    after: ({ enabled }, balancer) => ({ ...balancer, public_net: { ...balancer.public_net, enabled } }),
    record: ({ enabled }, record) => withOriginal(record, { publicInterface: !enabled }),
    changes: ({ enabled }) => [{ field: 'public_net.enabled', before: !enabled, after: enabled }],
    interruptsTraffic: ({ enabled }) => !enabled,
  },
  'change-rdns': {
    resource: 'setting',
    describe: ({ family, after }) =>
      `set the ${family} reverse DNS record to ${after === null ? 'its default' : quote(after)}`,
    requests: ({ family, after }, { balancer }) => {
      const ip = balancer?.public_net[family].ip ?? null;
      return [balancerAction(balancer?.id, 'change_dns_ptr', { ip, dns_ptr: after })];
    },
    after: ({ family, after }, balancer) => {
      const { public_net } = balancer;
      return { ...balancer, public_net: { ...public_net, [family]: { ...public_net[family], dns_ptr: after } } };
    },
    record: ({ family, before }, record) => withOriginal(record, { [`${family}Rdns`]: before }),
    changes: ({ family, before, after }) => [
      { field: `public_net.${family}.dns_ptr`, before: before ?? undefined, after: after ?? undefined },
    ],
    mayWait: always,
  },

  'attach-network': {
    resource: 'network',
    describe: ({ network, ip, ipRange }) =>
      `attach to network ${network}${ip ? ` as ${ip}` : ''}${ipRange ? ` in ${ipRange}` : ''}`,
    requests: ({ network, ip, ipRange }, { balancer }) => [
      balancerAction(balancer?.id, 'attach_to_network', { network, ip, ip_range: ipRange }),
    ],
    after: ({ network, ip = '' }, balancer) => ({ ...balancer, private_net: [{ network, ip }] }),
    record: ({ network }, record) => ({ ...record, network }),
  },
  'detach-network': {
    resource: 'network',
    describe: ({ network }) => `detach from network ${network}`,
    requests: ({ network }, { balancer }) => [balancerAction(balancer?.id, 'detach_from_network', { network })],
    after: (_step, balancer) => ({
      ...balancer,
      private_net: [],
      targets: balancer.targets.filter((target) => !isPrivateTarget(target)),
    }),
    changes: ({ ip }) => [{ field: 'private_net.ip', before: ip }],
    interruptsTraffic: ({ dropsTargets }) => dropsTargets,
    opensGap: always,
    resetsHealth: ({ dropsTargets }) => dropsTargets,
  },

  'add-listener': {
    resource: 'listener',
    describe: ({ listener }) =>
      `add the ${listener.protocol} listener ${listener.listen_port} -> ${listener.destination_port}`,
    requests: ({ listener }, { balancer }) => [balancerAction(balancer?.id, 'add_service', listener)],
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
    requests: ({ after }, { balancer }) => [balancerAction(balancer?.id, 'update_service', after)],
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
    requests: ({ listener: { listen_port } }, { balancer }) => [
      balancerAction(balancer?.id, 'delete_service', { listen_port }),
    ],
    after: ({ listener }, balancer) => ({
      ...balancer,
      services: balancer.services.filter(({ listen_port }) => listen_port !== listener.listen_port),
    }),
    changes: ({ listener: { protocol, destination_port } }) => fieldChanges({ protocol, destination_port }, {}),
    interruptsTraffic: always,
  },

  'add-target': {
    resource: 'target',
    describe: ({ node, target }) => `add the target ${node}, ${describeTarget(target)}`,
    requests: ({ target }, { balancer }) => [balancerAction(balancer?.id, 'add_target', target)],
    after: ({ target }, balancer) => ({ ...balancer, targets: [...balancer.targets, target] }),
    record: ({ target }, record) => ({ ...record, targets: [...new Set([...record.targets, targetKey(target)])] }),
    mayWait: (_step, isServed) => isServed,
  },
  'remove-target': {
    resource: 'target',
    describe: ({ target }) => `remove the target ${describeTarget(target)}`,
    requests: ({ target }, { balancer }) => [balancerAction(balancer?.id, 'remove_target', target)],
    after: ({ target }, balancer) => ({ ...balancer, targets: targetsWithout(balancer, target) }),
  },
  // A conversion changes a target from public to private, or back. Hetzner cannot update a target, so it is replaced.
  'convert-target': {
    resource: 'target',
    describe: ({ node, after }) => `convert the target ${node} to ${describeTarget(after)}`,
    requests: ({ before, after }, { balancer }) => [
      balancerAction(balancer?.id, 'remove_target', before),
      balancerAction(balancer?.id, 'add_target', after),
    ],
    after: ({ before, after }, balancer) => ({ ...balancer, targets: [...targetsWithout(balancer, before), after] }),
    changes: ({ before, after }) => [{ field: 'target', before: describeTarget(before), after: describeTarget(after) }],
    interruptsTraffic: ({ isOnlyTarget }) => isOnlyTarget,
    opensGap: always,
    resetsHealth: ({ isOnlyTarget }) => isOnlyTarget,
  },

  'create-certificate': {
    resource: 'certificate',
    describe: ({ certificate }) => `request the managed certificate ${quote(certificate.name, 128)}`,
    requests: ({ certificate }) => [createManagedCertificate(certificate)],
  },
  'upload-certificate': {
    resource: 'certificate',
    describe: ({ secret }) => `upload the certificate in the Secret ${quote(secret, 253)}`,
    requests: ({ certificate }) => [uploadCertificate(certificate)],
    mayWait: always,
    locks: ({ certificate }) => [certificate.name],
  },
  'update-certificate': {
    resource: 'certificate',
    describe: ({ after }) => `update the name and labels of the certificate ${quote(after.name, 128)}`,
    requests: ({ id, after }) => [updateCertificate(id, after)],
    changes: namingChanges,
  },
  'retry-certificate': {
    resource: 'certificate',
    describe: ({ name }) => `retry issuing the certificate ${quote(name, 128)}`,
    requests: ({ id }) => [retryCertificate(id)],
  },
  'delete-certificate': {
    resource: 'certificate',
    describe: ({ name }) => `delete the certificate ${quote(name, 128)}`,
    requests: ({ id }) => [deleteCertificate(id)],
  },
};

/** Notes the value that a setting had before its first change. A value that the record already has is kept. */
function withOriginal(record: AdoptionRecord, original: AdoptionRecord['original']): AdoptionRecord {
  return { ...record, original: { ...original, ...record.original } };
}

function forwardsDifferently({ before, after }: StepOf<'update-listener'>): boolean {
  return (['protocol', 'proxyprotocol', 'destination_port'] as const).some((field) => before[field] !== after[field]);
}

/** The port of the listener that the step adds or updates. */
export function listenPortOf(step: Step): number | undefined {
  if (step.kind === 'add-listener') return step.listener.listen_port;
  return step.kind === 'update-listener' ? step.after.listen_port : undefined;
}

function targetsWithout({ targets }: Balancer, removed: NodeTarget): Target[] {
  return targets.filter((target) => target.type === 'label_selector' || targetKey(target) !== targetKey(removed));
}
