import { byNameOrId, LOCATIONS, type Location } from './catalog.ts';
import { ApiError, checkBoolean, checkList, checkName, checkText, invalid, limitExceeded, refused } from './errors.ts';
import { checkedLabels } from './labels.ts';
import type { Balancer, Labels, PublicAddress, ServiceInput, Target } from './model.ts';
import { chooseAttachment } from './networks.ts';
import type { Project } from './project.ts';
import { checkServices, newService } from './services.ts';
import { dropUnreachableTargets, newTarget } from './targets.ts';

export interface CreateInput {
  name: string;
  load_balancer_type: string | number;
  location?: string;
  network_zone?: string;
  algorithm?: { type: string };
  labels?: Labels;
  network?: number;
  public_interface?: boolean;
  public_net?: { ipv4?: number | null; ipv6?: number | null };
  services?: ServiceInput[];
  targets?: Target[];
}

export function typeNamed(project: Project, nameOrId: unknown) {
  const type = byNameOrId(project.types, nameOrId);
  if (!type) throw invalid('load_balancer_type', 'unknown load balancer type');
  if (type.deprecation && Date.parse(type.deprecation.unavailable_after) < Date.now()) {
    throw invalid('load_balancer_type', 'the load balancer type is no longer available');
  }
  return type;
}

export function checkedAlgorithm({ type }: { type: string }) {
  checkText('algorithm.type', type, /^(round_robin|least_connections)$/);
  return { type };
}

export const defaultDnsPtr = (ip: string) => (ip.includes(':') ? null : `static.${ip}.clients.example.net`);

function locationOf({ location, network_zone }: CreateInput): Location {
  if (!location === !network_zone) throw invalid('location', 'give either location or network_zone');
  const found = location ? byNameOrId(LOCATIONS, location) : LOCATIONS.find((l) => l.network_zone === network_zone);
  if (!found) throw invalid(location ? 'location' : 'network_zone', 'is unknown');
  return found;
}

function publicAddress(project: Project, input: CreateInput, family: 'ipv4' | 'ipv6'): PublicAddress {
  const id = input.public_net?.[family];
  if (!id) {
    const ip = family === 'ipv4' ? project.nextHost() : `${project.nextIpv6Net()}1`;
    return { id: project.nextId(), ip, dns_ptr: defaultDnsPtr(ip), blocked: false };
  }
  if (input.public_interface === false) throw invalid('public_net', 'needs the public interface');
  const primary = project.primaryIps.find((candidate) => candidate.id === id);
  if (!primary) throw invalid(`public_net.${family}`, 'Primary IP not found');
  if (primary.type !== family) throw new ApiError(412, 'primary_ip_version_mismatch', `not an ${family} address`);
  if (project.balancers.some(({ public_net }) => public_net[family].id === id)) {
    throw refused('primary_ip_assigned', 'the Primary IP is already assigned');
  }
  if (primary.blocked) throw refused('primary_ip_blocked', 'the Primary IP is blocked');
  if (primary.location !== locationOf(input).name) {
    throw refused('primary_ip_location_mismatch', 'the Primary IP is in another location');
  }
  return { id, ip: primary.ip, dns_ptr: defaultDnsPtr(primary.ip), blocked: false };
}

/** Checks a create request and returns the finished balancer, not yet part of the project. */
export function newBalancer(project: Project, input: CreateInput, privateIp?: string): Balancer {
  checkName(input.name, project.balancers);
  checkBoolean('public_interface', input.public_interface ?? true);
  checkList('services', input.services ?? []);
  checkList('targets', input.targets ?? []);
  const location = locationOf(input);
  const balancer: Balancer = {
    id: project.nextId(),
    name: input.name,
    labels: checkedLabels(input.labels ?? {}),
    created: new Date().toISOString(),
    location,
    load_balancer_type: typeNamed(project, input.load_balancer_type),
    algorithm: checkedAlgorithm(input.algorithm ?? { type: 'round_robin' }),
    protection: { delete: false },
    public_net: {
      enabled: input.public_interface ?? true,
      ipv4: publicAddress(project, input, 'ipv4'),
      ipv6: publicAddress(project, input, 'ipv6'),
    },
    private_net: input.network ? [chooseAttachment(project, location, { network: input.network, ip: privateIp })] : [],
    services: (input.services ?? []).map(newService),
    targets: [],
    privateHost: project.nextHost(),
  };
  checkServices(project, balancer, balancer.services, 412);
  for (const target of input.targets ?? []) balancer.targets.push(newTarget(project, balancer, target));
  return balancer;
}

export function startAction(
  project: Project,
  balancer: Balancer,
  command: string,
  apply: () => void,
  undo?: () => void,
) {
  return project.actions.start({
    command,
    resource: { id: balancer.id, type: 'load_balancer' },
    ms: project.settings.actionMs,
    apply() {
      apply();
      balancer.pendingAttachment = undefined;
      dropUnreachableTargets(project, balancer);
    },
    undo,
  });
}

export function removeBalancer(project: Project, balancer: Balancer) {
  project.balancers = project.balancers.filter((other) => other !== balancer);
}

/** The balancer is listed at once, but gets its network, services and targets only when the action succeeds. */
export function createBalancer(project: Project, input: CreateInput) {
  if (project.settings.refuseCombinedCreate) {
    const field = input.targets?.length ? 'targets' : input.services?.length ? 'services' : input.network && 'network';
    if (field) throw invalid(field, 'cannot be set at creation');
  }
  const { private_net, services, targets, ...bare } = newBalancer(project, input);
  if (project.balancers.length >= project.settings.maxBalancers) throw limitExceeded('load_balancers');
  const balancer: Balancer = { ...bare, private_net: [], services: [], targets: [], pendingAttachment: private_net[0] };
  project.balancers.push(balancer);
  const finish = () => Object.assign(balancer, { private_net, services, targets });
  const action = startAction(project, balancer, 'create_load_balancer', finish, () =>
    removeBalancer(project, balancer),
  );
  return { balancer, action };
}

export function checkUnlocked(project: Project, balancer: Balancer) {
  if (project.actions.isLocked(balancer.id)) throw new ApiError(423, 'locked', 'an action is already running');
}

export function deleteBalancer(project: Project, balancer: Balancer) {
  checkUnlocked(project, balancer);
  if (balancer.protection.delete) throw new ApiError(423, 'protected', 'the load balancer is protected from deletion');
  const remove = () => removeBalancer(project, balancer);
  if (!project.settings.legacyDelete) return startAction(project, balancer, 'delete_load_balancer', remove);
  remove();
  project.actions.changed('delete_load_balancer', balancer.id);
  return undefined;
}
