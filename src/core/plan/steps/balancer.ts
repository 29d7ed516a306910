import { createBalancer, deleteBalancer, updateBalancer } from '../../api/hetzner-writes.ts';
import { plural, quote } from '../../text.ts';
import { always, balancerIdIn, type StepDefinitions } from './definition.ts';
import { fieldChanges, namingChanges } from './field-changes.ts';

export const BALANCER_STEPS: StepDefinitions<'create-balancer' | 'update-balancer' | 'delete-balancer'> = {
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
    requests: ({ before, after }, context) => [
      updateBalancer(balancerIdIn(context), before.name === after.name ? { labels: after.labels } : after),
    ],
    after: (step, balancer) => ({ ...balancer, ...step.after }),
    changes: namingChanges,
    locks: ({ after }) => [after.name],
  },
  'delete-balancer': {
    resource: 'balancer',
    describe: () => 'delete the balancer',
    requests: (_step, context) => [deleteBalancer(balancerIdIn(context))],
    after: (_step, balancer) => ({ ...balancer, services: [], targets: [] }),
    interruptsTraffic: always,
  },
};
