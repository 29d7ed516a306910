import type { AdoptionRecord } from '../../api/adoption-record.ts';
import { balancerAction } from '../../api/hetzner-writes.ts';
import { isPrivateTarget } from '../../api/targets.ts';
import { quote } from '../../text.ts';
import { always, balancerIdIn, type StepDefinitions } from './definition.ts';

export const SETTING_STEPS: StepDefinitions<
  'change-type' | 'change-algorithm' | 'change-protection' | 'change-public-interface' | 'change-rdns'
> = {
  'change-type': {
    resource: 'setting',
    describe: ({ before, after }) => `change the type from ${before.name} to ${after.name}`,
    requests: ({ after }, context) => [
      balancerAction(balancerIdIn(context), 'change_type', { load_balancer_type: after.name }),
    ],
    after: (step, balancer) => ({ ...balancer, load_balancer_type: step.after }),
    record: ({ before }, record) => withOriginal(record, { type: before.name }),
    costsMoney: ({ before, after }) => after.max_targets > before.max_targets,
  },
  'change-algorithm': {
    resource: 'setting',
    describe: ({ after }) => `change the algorithm to ${after}`,
    requests: ({ after }, context) => [balancerAction(balancerIdIn(context), 'change_algorithm', { type: after })],
    after: (step, balancer) => ({ ...balancer, algorithm: { type: step.after } }),
    record: ({ before }, record) => withOriginal(record, { algorithm: before }),
    changes: ({ before, after }) => [{ field: 'algorithm.type', before, after }],
    mayWait: always,
  },
  'change-protection': {
    resource: 'setting',
    describe: ({ enabled }) => `turn delete protection ${enabled ? 'on' : 'off'}`,
    requests: ({ enabled }, context) => [
      balancerAction(balancerIdIn(context), 'change_protection', { delete: enabled }),
    ],
    after: ({ enabled }, balancer) => ({ ...balancer, protection: { delete: enabled } }),
    changes: ({ enabled }) => [{ field: 'protection.delete', before: !enabled, after: enabled }],
  },
  'change-public-interface': {
    resource: 'setting',
    describe: ({ enabled }) => `turn the public interface ${enabled ? 'on' : 'off'}`,
    requests: ({ enabled }, context) => [
      balancerAction(
        balancerIdIn(context),
        enabled ? 'enable_public_interface' : 'disable_public_interface',
        undefined,
      ),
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
    requests: ({ family, after }, context) => {
      const ip = context.balancer?.public_net[family].ip ?? null;
      return [balancerAction(balancerIdIn(context), 'change_dns_ptr', { ip, dns_ptr: after })];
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
};

export const NETWORK_STEPS: StepDefinitions<'attach-network' | 'detach-network'> = {
  'attach-network': {
    resource: 'network',
    describe: ({ network, ip, ipRange }) =>
      `attach to network ${network}${ip ? ` as ${ip}` : ''}${ipRange ? ` in ${ipRange}` : ''}`,
    requests: ({ network, ip, ipRange }, context) => [
      balancerAction(balancerIdIn(context), 'attach_to_network', { network, ip, ip_range: ipRange }),
    ],
    after: ({ network, ip = '' }, balancer) => ({ ...balancer, private_net: [{ network, ip }] }),
    record: ({ network }, record) => ({ ...record, network }),
  },
  'detach-network': {
    resource: 'network',
    describe: ({ network }) => `detach from network ${network}`,
    requests: ({ network }, context) => [balancerAction(balancerIdIn(context), 'detach_from_network', { network })],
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
};

/** Notes the value that a setting had before its first change. A value that the record already has is kept. */
function withOriginal(record: AdoptionRecord, original: AdoptionRecord['original']): AdoptionRecord {
  return { ...record, original: { ...original, ...record.original } };
}
