import type { Balancer, NodeTarget, Target } from '../../api/hetzner.ts';
import { balancerAction } from '../../api/hetzner-writes.ts';
import { describeTarget, targetKey } from '../../api/targets.ts';
import { always, balancerIdIn, type StepDefinitions } from './definition.ts';

export const TARGET_STEPS: StepDefinitions<'add-target' | 'remove-target' | 'convert-target'> = {
  'add-target': {
    resource: 'target',
    describe: ({ node, target }) => `add the target ${node}, ${describeTarget(target)}`,
    requests: ({ target }, context) => [balancerAction(balancerIdIn(context), 'add_target', target)],
    after: ({ target }, balancer) => ({ ...balancer, targets: [...balancer.targets, target] }),
    record: ({ target }, record) => ({ ...record, targets: [...new Set([...record.targets, targetKey(target)])] }),
    mayWait: (_step, isServed) => isServed,
  },
  'remove-target': {
    resource: 'target',
    describe: ({ target }) => `remove the target ${describeTarget(target)}`,
    requests: ({ target }, context) => [balancerAction(balancerIdIn(context), 'remove_target', target)],
    after: ({ target }, balancer) => ({ ...balancer, targets: targetsWithout(balancer, target) }),
  },
  // A conversion changes a target from public to private, or back. Hetzner cannot update a target, so it is replaced.
  'convert-target': {
    resource: 'target',
    describe: ({ node, after }) => `convert the target ${node} to ${describeTarget(after)}`,
    requests: ({ before, after }, context) => [
      balancerAction(balancerIdIn(context), 'remove_target', before),
      balancerAction(balancerIdIn(context), 'add_target', after),
    ],
    after: ({ before, after }, balancer) => ({ ...balancer, targets: [...targetsWithout(balancer, before), after] }),
    changes: ({ before, after }) => [{ field: 'target', before: describeTarget(before), after: describeTarget(after) }],
    interruptsTraffic: ({ isOnlyTarget }) => isOnlyTarget,
    opensGap: always,
    resetsHealth: ({ isOnlyTarget }) => isOnlyTarget,
  },
};

function targetsWithout({ targets }: Balancer, removed: NodeTarget): Target[] {
  return targets.filter((target) => target.type === 'label_selector' || targetKey(target) !== targetKey(removed));
}
