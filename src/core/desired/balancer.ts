import { isPrivateAddress } from '../address.ts';
import { isControlPlane, type ParsedAnnotations } from '../annotations/parse.ts';
import { API_DEFAULTS, keyOf, type Values } from '../annotations/table.ts';
import { namesNodes } from '../api/endpoints.ts';
import type { Balancer, BalancerType, Catalogue } from '../api/hetzner.ts';
import { INHERITED_PRIVATE, labelsOf } from '../api/labels.ts';
import { tcpPorts } from '../api/service.ts';
import { allTargets, directTargets, isPrivateTarget, targetKey } from '../api/targets.ts';
import type { NodeFilter } from '../nodes/node-index.ts';
import type { HolderRights } from '../ownership/rights.ts';
import type { ParsedService } from '../snapshot/parsed-service.ts';
import { findType } from '../snapshot/snapshot.ts';
import { hasGracefulTargets, localGuestEndpoints, stayingNodes } from './pods.ts';

/** Which Nodes a balancer should target, and how it should reach them. */
export interface TargetSettings {
  readonly privateTargets: boolean;
  /** The filter without what depends on the Service's endpoints, which `nodeFilterWithEndpoints` adds. */
  readonly nodeFilter: NodeFilter;
  /** Whether only the Nodes that have a ready endpoint are targets. */
  readonly followsEndpoints: boolean;
}

/** The balancer-wide settings in effect for a Service, whether or not its annotations state them. */
export interface DesiredBalancer extends TargetSettings {
  readonly typeName: string;
  /** The type with its limits. It is undefined when neither the balancer nor the catalogue has that type. */
  readonly type: BalancerType | undefined;
  readonly algorithm: string;
  readonly publicInterface: boolean;
  /** Whether Hetzner's delete protection should be on. */
  readonly protection: boolean;
}

/**
 * Works out the settings of `balancer`, which is undefined before its creation. A setting that the Service states wins.
 *
 * For a setting that is not stated, the holder's `rights` decide. An adopted balancer goes back to the value in its
 * adoption record. A balancer that someone else set up keeps its live value. Any other balancer gets Hetzner's default,
 * except that it keeps its type. A private balancer stays private in every case.
 *
 * The validation rules pass no rights, because they also run without a cluster, and every setting that is not stated
 * then keeps its live value.
 */
export function desiredBalancer(
  parsed: ParsedAnnotations,
  balancer: Balancer | undefined,
  catalogue: Catalogue | undefined,
  rights?: HolderRights,
): DesiredBalancer {
  const { values } = parsed;
  const original = rights?.record?.original;
  const kept = (rights?.keepsLiveSettings ?? true) ? balancer : undefined;
  const liveType = balancer?.load_balancer_type;
  const typeName = values.type ?? originalType(balancer, catalogue, rights) ?? liveType?.name ?? API_DEFAULTS.type;
  const publicInterface = !isPrivateOnly(values, !wasPrivate(balancer, rights));
  const inheritsPrivate = balancer !== undefined && rights !== undefined && inheritsPrivateTargets(balancer, rights);
  return {
    typeName,
    type: liveType?.name === typeName ? liveType : findType(catalogue, typeName),
    algorithm: values['algorithm-type'] ?? original?.algorithm ?? kept?.algorithm.type ?? API_DEFAULTS.algorithm,
    publicInterface,
    protection: wantsProtection(parsed, balancer, kept !== undefined && rights?.origin !== 'adopted'),
    privateTargets: !publicInterface || (values['use-private-ip'] ?? inheritsPrivate),
    ...nodeSettings(values, isControlPlane(parsed)),
  };
}

/**
 * The target settings while a Service is invalid. Its targets still follow the Nodes, but the live balancer decides
 * whether they are private and whether they are the control plane.
 */
export function targetSettingsWhileInvalid(balancer: Balancer, rights: HolderRights): TargetSettings {
  const { values } = rights.parsed;
  const hasTargets = directTargets(balancer).some((target) => rights.ownsTarget(targetKey(target)));
  const wantsPrivate =
    balancer.private_net.length > 0 && (values['use-private-ip'] ?? inheritsPrivateTargets(balancer, rights));
  return {
    privateTargets: hasTargets ? hasPrivateTargets(balancer, rights) : wantsPrivate || !balancer.public_net.enabled,
    ...nodeSettings(values, labelsOf(balancer).apiPort !== undefined),
  };
}

/** The target settings as HCCM reads them. HCCM knows none of the annotations under the prefix `hcloud-warden/`. */
export function hccmTargetSettings({ values }: ParsedAnnotations): TargetSettings {
  return {
    privateTargets: values['use-private-ip'] ?? false,
    ...nodeSettings({ 'node-selector': values['node-selector'] }, false),
  };
}

/** Returns the whole Node filter, or undefined if it depends on EndpointSlices that have not been read yet. */
export function nodeFilterWithEndpoints(
  { nodeFilter, followsEndpoints }: TargetSettings,
  input: ParsedService,
): NodeFilter | undefined {
  const isGraceful = hasGracefulTargets(input) && !nodeFilter.controlPlane;
  const filter = isGraceful ? { ...nodeFilter, excludesCordoned: true, staying: stayingNodes(input) } : nodeFilter;
  if (!followsEndpoints || !namesNodes(input.snapshot.endpointsOf(input.service))) return filter;
  const own = input.snapshot.endpointNodes(input.service);
  const ofGuests = isGraceful ? localGuestEndpoints(input).flatMap(({ serving }) => [...serving]) : [];
  return own && { ...filter, endpointNodes: new Set([...own, ...ofGuests]) };
}

/**
 * Whether the balancer should outlive its Service. An invalid `retain` value counts as true, so that a typing error
 * cannot get the balancer deleted and its addresses lost.
 */
export function wantsRetained({ parsed }: Pick<ParsedService, 'parsed'>): boolean {
  return parsed.values.retain ?? (isControlPlane(parsed) || parsed.invalid.has(keyOf('retain')));
}

/** Whether the public interface is off. `isPublicIfUnstated` applies when the annotations do not say. */
export function isPrivateOnly(values: Values, isPublicIfUnstated: boolean = true): boolean {
  return values['disable-public-network'] ?? !isPublicIfUnstated;
}

/** The record of a balancer that was deleted at Hetzner has its addresses, so its replacement is private too. */
function wasPrivate(balancer: Balancer | undefined, rights: HolderRights | undefined): boolean {
  if (balancer) return !balancer.public_net.enabled || rights?.record?.original.publicInterface === false;
  return rights?.snapshot.owners.bindingOf(rights.service).missing?.record.addresses.some(isPrivateAddress) ?? false;
}

/** The type that an adopted balancer had, unless it has no room for what the balancer carries or is about to. */
function originalType(
  balancer: Balancer | undefined,
  catalogue: Catalogue | undefined,
  rights: HolderRights | undefined,
): string | undefined {
  const type = findType(catalogue, rights?.record?.original.type);
  if (!type || !balancer || !rights) return undefined;
  const { services } = balancer;
  const ports = [...services.map((each) => each.listen_port), ...tcpPorts(rights.service).map(({ port }) => port)];
  const hasRoom =
    new Set(ports).size <= type.max_services &&
    allTargets(balancer).length <= type.max_targets &&
    new Set(services.flatMap(({ http }) => http?.certificates ?? [])).size <= type.max_assigned_certificates;
  return hasRoom ? type.name : undefined;
}

/** Protection that lacks hcloud-warden's label was turned on by someone else, and is never lifted. */
function wantsProtection(parsed: ParsedAnnotations, balancer: Balancer | undefined, keepsLabelled: boolean): boolean {
  const isLabelled = labelsOf(balancer).protected !== undefined;
  if (balancer?.protection.delete && !isLabelled) return true;
  return parsed.values.protect ?? (isControlPlane(parsed) || (keepsLabelled && isLabelled));
}

/** The label keeps the answer through a time with no target, as when every Node is replaced. */
export function inheritsPrivateTargets(balancer: Balancer, rights: HolderRights): boolean {
  return (
    rights.inherited && (labelsOf(balancer).inherited === INHERITED_PRIVATE || hasPrivateTargets(balancer, rights))
  );
}

function hasPrivateTargets(balancer: Balancer, rights: HolderRights): boolean {
  return directTargets(balancer).some((target) => rights.ownsTarget(targetKey(target)) && isPrivateTarget(target));
}

function nodeSettings(values: Values, controlPlane: boolean): Omit<TargetSettings, 'privateTargets'> {
  return {
    nodeFilter: {
      controlPlane,
      includeExcluded: values['include-excluded-nodes'] ?? false,
      selector: values['node-selector'],
      endpointNodes: undefined,
    },
    followsEndpoints: !controlPlane && values.targets === 'endpoints',
  };
}
