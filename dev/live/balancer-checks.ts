import { balancerAction, deleteBalancer } from '../../src/core/api/hetzner-writes.ts';
import { isPrivateTarget } from '../../src/core/api/targets.ts';
import { hasCode } from '../../src/hetzner/errors.ts';
import { type Check, type Observation, rejectedWith, rejectionOf, unless } from './check.ts';
import { HTTP, LISTENER_CHECKS, TCP, withHealthCheck } from './listener-checks.ts';
import { hasTestLabel } from './project.ts';
import type { Rig } from './rig.ts';
import { TRAFFIC_CHECKS } from './traffic-checks.ts';

async function createCombined(rig: Rig): Promise<Observation> {
  const { writer, bare, network, target } = rig;
  const rejection = await rejectionOf(() =>
    writer.createBalancer({ ...bare, network, services: [TCP, HTTP], targets: [target] }),
  );
  if (rejection) {
    if (!(await rig.findBalancer())) await writer.createBalancer(bare);
    return { holds: false, happened: `${rejection.message}. The other checks use a balancer built step by step` };
  }
  const balancer = await rig.balancer();
  const problems = [
    !hasTestLabel(balancer) && 'the label is missing',
    balancer.private_net[0]?.network !== network && 'it is not on the network',
    !balancer.targets.some(isPrivateTarget) && 'the private target is missing',
    await rig.differenceFrom(TCP),
    await rig.differenceFrom(HTTP),
  ];
  return unless(problems, 'all were there when the action ended');
}

async function writeDuringAction(rig: Rig): Promise<Observation> {
  await rig.put(TCP);
  await rig.put(HTTP);
  const { id } = await rig.balancer();
  const [first, second] = [withHealthCheck(TCP, { retries: 2 }), withHealthCheck(HTTP, { retries: 4 })];
  const started = await rig.startAction(id, 'update_service', first);
  if ((started.action as { status: string }).status !== 'running') {
    return { holds: undefined, happened: 'the first action had ended before its reply came' };
  }
  const answer = await rig
    .startAction(id, 'update_service', second)
    .then(rig.finish)
    .catch((error) => {
      if (!hasCode(error, 'locked', 'conflict')) throw error;
      return error.code;
    });
  await rig.finish(started);
  const wasRefused = typeof answer === 'string';
  const problems = [wasRefused ? await rig.put(second) : await rig.differenceFrom(second)];
  problems.push(await rig.differenceFrom(first));
  const fate = wasRefused ? `refused with ${answer}, and accepted afterwards` : 'accepted';
  return unless(problems, `the second write was ${fate}; both took effect`);
}

async function removeAbsentTarget(rig: Rig): Promise<Observation> {
  const { id } = await rig.balancer();
  const reference = { type: 'server', server: rig.target.server };
  const reply = await rejectionOf(() => rig.startAction(id, 'remove_target', reference).then(rig.finish));
  const rejection = await rejectionOf(() => rig.writer.send(balancerAction(id, 'remove_target', rig.target)));
  return unless([rejection?.message], `Hetzner's answer was ${reply?.code ?? 'success'}, which we took for done`);
}

/** The checks must run in this order, because the later ones delete the server and the balancer. */
export const CHECKS: Check[] = [
  {
    name: 'combined create',
    assumption: 'one call creates a balancer with its labels, listeners, network and private target',
    observe: createCombined,
  },
  ...LISTENER_CHECKS,
  {
    name: 'locking',
    assumption: 'a write during an action is refused with locked or conflict, or else applied; neither is lost',
    observe: writeDuringAction,
  },
  {
    name: 'duplicate name',
    assumption: 'a second balancer of the same name is refused, so a repeated create cannot make two',
    observe: async ({ writer, bare }) =>
      rejectedWith('uniqueness_error', await rejectionOf(() => writer.createBalancer(bare))),
  },
  ...TRAFFIC_CHECKS,
  {
    name: 'detaching',
    assumption: 'leaving the network is allowed with private targets, and drops them',
    async observe(rig) {
      await rig.writer.send(balancerAction(await rig.connectTarget(), 'detach_from_network', { network: rig.network }));
      const { private_net, targets } = await rig.balancer();
      const problems = [private_net.length > 0 && 'it is still attached', targets.length > 0 && 'the target stayed'];
      return unless(problems, 'the network and the target were gone');
    },
  },
  {
    name: 'absent target',
    assumption: 'we recognise the answer to removing a target that is not there',
    async observe(rig) {
      await rig.writer.send(balancerAction(await rig.connectTarget(), 'remove_target', rig.target));
      return removeAbsentTarget(rig);
    },
  },
  {
    name: 'target of a deleted server',
    assumption: 'we recognise the answer to removing the target of a deleted server',
    async observe(rig) {
      await rig.connectTarget();
      await rig.remove('server', rig.server);
      return removeAbsentTarget(rig);
    },
  },
  {
    name: 'protection',
    assumption: 'deleting a protected balancer is refused with protected',
    async observe({ balancer, writer }) {
      const { id } = await balancer();
      await writer.send(balancerAction(id, 'change_protection', { delete: true }));
      const rejection = await rejectionOf(() => writer.send(deleteBalancer(id)));
      if (rejection) await writer.send(balancerAction(id, 'change_protection', { delete: false }));
      return rejectedWith('protected', rejection);
    },
  },
  {
    name: 'deletion',
    assumption: 'once the reply or its action has ended the balancer is gone, and deleting it again counts as done',
    async observe({ balancer, cloud, writer, replies }) {
      const { id } = await balancer();
      const lastStatus = () => replies.findLast(({ method }) => method === 'DELETE')?.status;
      await writer.send(deleteBalancer(id));
      const first = lastStatus();
      const isListed = (await cloud.listBalancers()).some((listed) => listed.id === id);
      await writer.send(deleteBalancer(id));
      return unless([isListed && 'it was still listed'], `HTTP ${first}, then gone, then HTTP ${lastStatus()}`);
    },
  },
  {
    name: 'name after deletion',
    assumption: 'the name is free as soon as the deletion has ended',
    observe: async ({ writer, bare }) =>
      unless([(await rejectionOf(() => writer.createBalancer(bare)))?.message], 'a new balancer took it at once'),
  },
];
