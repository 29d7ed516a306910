import { checkedAlgorithm, checkUnlocked, defaultDnsPtr, startAction, typeNamed } from './balancers.ts';
import { ApiError, checkBoolean, checkRange, checkText, invalid, notFound, refused } from './errors.ts';
import type { Balancer, ServiceInput, Target } from './model.ts';
import { type AttachInput, chooseAttachment } from './networks.ts';
import type { Project } from './project.ts';
import { certificatesOf, checkServices, mergeService, newService } from './services.ts';
import { allDestinations, identityOf, isPrivateTarget, newTarget, notAttached, targetedServer } from './targets.ts';

/** Checks a request and returns the fields that change when its action succeeds. */
type Verb = (project: Project, balancer: Balancer, body: never) => Partial<Balancer>;

function serviceAt(balancer: Balancer, { listen_port }: ServiceInput) {
  checkRange('listen_port', listen_port, 1, 65_535);
  const service = balancer.services.find((candidate) => candidate.listen_port === listen_port);
  if (!service) throw notFound('service');
  return service;
}

const VERBS: Record<string, Verb> = {
  add_service(project, balancer, body: ServiceInput) {
    const services = [...balancer.services, newService(body)];
    checkServices(project, balancer, services, 412);
    return { services };
  },
  update_service(project, balancer, body: ServiceInput) {
    const old = serviceAt(balancer, body);
    const services = balancer.services.map((service) => (service === old ? mergeService(old, body) : service));
    checkServices(project, balancer, services, 422);
    return { services };
  },
  delete_service(_, balancer, body: ServiceInput) {
    const old = serviceAt(balancer, body);
    return { services: balancer.services.filter((service) => service !== old) };
  },
  add_target: (project, balancer, body: Target) => ({
    targets: [...balancer.targets, newTarget(project, balancer, body)],
  }),
  remove_target(project, balancer, body: Target) {
    const identity = identityOf(body);
    if (body.type === 'server') targetedServer(project, body.server.id);
    const targets = balancer.targets.filter((target) => identityOf(target) !== identity);
    if (targets.length === balancer.targets.length) throw refused('load_balancer_target_not_found', 'target not found');
    return { targets };
  },
  attach_to_network(project, balancer, body: AttachInput) {
    if (balancer.private_net.length > 0) {
      throw refused('load_balancer_already_attached', 'the load balancer is already attached to a network');
    }
    balancer.pendingAttachment = chooseAttachment(project, balancer.location, body);
    return { private_net: [balancer.pendingAttachment] };
  },
  detach_from_network(_, balancer, body: AttachInput) {
    if (!balancer.private_net.some(({ network }) => network === body.network)) throw notAttached();
    return { private_net: [], targets: balancer.targets.filter((target) => !isPrivateTarget(target)) };
  },
  enable_public_interface: (_, balancer) => ({ public_net: { ...balancer.public_net, enabled: true } }),
  disable_public_interface(_, balancer) {
    if (balancer.private_net.length === 0) throw notAttached();
    if (!balancer.targets.every(isPrivateTarget)) {
      throw refused('targets_without_use_private_ip', 'the load balancer has targets that use public addresses');
    }
    return { public_net: { ...balancer.public_net, enabled: false } };
  },
  change_algorithm: (_, __, body: { type: string }) => ({ algorithm: checkedAlgorithm(body) }),
  change_protection(_, balancer, body: { delete?: boolean }) {
    const protection = { delete: body.delete ?? balancer.protection.delete };
    checkBoolean('delete', protection.delete);
    return { protection };
  },
  change_type(project, balancer, body: { load_balancer_type: string }) {
    const type = typeNamed(project, body.load_balancer_type);
    if (
      balancer.services.length > type.max_services ||
      allDestinations(project, balancer).length > type.max_targets ||
      certificatesOf(balancer.services).size > type.max_assigned_certificates
    ) {
      throw refused('invalid_load_balancer_type', 'the load balancer does not fit this type');
    }
    return { load_balancer_type: type };
  },
  change_dns_ptr(_, { public_net }, { ip, dns_ptr }: { ip: string; dns_ptr: string | null }) {
    const family = (['ipv4', 'ipv6'] as const).find((candidate) => public_net[candidate].ip === ip);
    if (!family) throw invalid('ip', 'is not an address of the load balancer');
    if (dns_ptr !== null) checkText('dns_ptr', dns_ptr, /^(?=.{1,253}$)([a-z\d-]{1,63}\.)+[a-z\d-]{1,63}$/i);
    return {
      public_net: { ...public_net, [family]: { ...public_net[family], dns_ptr: dns_ptr ?? defaultDnsPtr(ip) } },
    };
  },
};

export function runBalancerAction(project: Project, balancer: Balancer, verb: string, body: unknown) {
  if (!Object.hasOwn(VERBS, verb)) throw new ApiError(404, 'not_found', 'no such action');
  checkUnlocked(project, balancer);
  balancer.pendingAttachment = undefined;
  const fields = VERBS[verb](project, balancer, body as never);
  const command = verb === 'change_type' ? 'change_load_balancer_type' : verb;
  return startAction(project, balancer, command, () => Object.assign(balancer, fields));
}
