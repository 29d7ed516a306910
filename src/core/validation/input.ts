import type { ParsedAnnotations } from '../annotations/parse.ts';
import { type AnnotationName, keyOf, parsePortKey, portKeyOf, type Values } from '../annotations/table.ts';
import type { Balancer, Catalogue, Certificate, Network } from '../api/hetzner.ts';
import type { Policy } from '../api/policy.ts';
import type { Service, ServicePort } from '../api/service.ts';
import type { DesiredBalancer } from '../desired/balancer.ts';
import { parseUnderHccm } from '../desired/under-hccm.ts';
import type { HolderRights } from '../ownership/rights.ts';
import type { HccmDefaults } from '../snapshot/hccm.ts';
import type { CloudState } from '../snapshot/snapshot.ts';
import { quote } from '../text.ts';

/** What the rules know besides the Service. A list that is undefined is unknown, which is not the same as empty. */
export interface RuleContext {
  readonly policy: Policy;
  /** Whether hcloud-warden, and not HCCM, runs the Service's balancer. Undefined when only the cluster could tell. */
  readonly managed: boolean | undefined;
  readonly catalogue?: Catalogue;
  readonly certificates?: readonly Certificate[];
  readonly network?: Network;
  /** The balancer that the Service has, or would adopt or share. */
  readonly balancer?: Balancer;
  /** Every balancer of the project, in which an `id` annotation is looked up. */
  readonly balancers?: readonly Balancer[];
  /** Whether the Service is a guest, so that the balancer-wide settings are its holder's. */
  readonly guest?: boolean;
  /** Whether the Service is known to be HCCM's. */
  readonly leftToHccm?: boolean;
  /** Whether it is a third controller's, which none of the rules applies to. */
  readonly leftToOther?: boolean;
  /** HCCM's own defaults, if HCCM is seen and runs the Service. */
  readonly hccmDefaults?: HccmDefaults;
  /** Works out the rights of a managed holder, which only the rules for an update need. */
  readonly rights?: () => HolderRights;
}

/** Everything that a rule reads. */
export interface RuleInput {
  readonly service: Service;
  readonly parsed: ParsedAnnotations;
  readonly values: Values;
  /** The TCP ports. */
  readonly ports: readonly ServicePort[];
  readonly context: RuleContext;
  /** The balancer-wide settings in effect if this Service is the holder. */
  readonly desired: DesiredBalancer;
}

export function ruleContext(
  policy: Policy,
  cloud: CloudState,
  managed: boolean | undefined,
  balancer: Balancer | undefined,
  guest: boolean,
): RuleContext {
  const { balancers, catalogue, certificates } = cloud;
  const network = cloud.network ?? undefined;
  const leftToHccm = managed === false;
  return { policy, managed, leftToHccm, balancer, guest, balancers, catalogue, certificates, network };
}

/** Parses the annotations as the controller that runs the Service will see them. */
export function parseInContext(
  service: Service,
  { hccmDefaults, balancer }: RuleContext,
  asWritten: ParsedAnnotations,
): ParsedAnnotations {
  return hccmDefaults ? parseUnderHccm(service, hccmDefaults, balancer !== undefined) : asWritten;
}

/** Returns the key that sets `name` on this port: the port's override if there is one, or the Service-wide key. */
export function sourceKey({ parsed }: Pick<RuleInput, 'parsed'>, port: number, name: AnnotationName): string {
  return parsed.overrides.get(port)?.[name] === undefined ? keyOf(name) : portKeyOf(port, name);
}

/**
 * Whether any of these annotations has an invalid value for the port. Such a value has its own finding and is missing
 * from the parsed values, so a rule must not conclude that the key is unset.
 */
export function hasInvalidValue({ parsed }: RuleInput, port: number, ...names: AnnotationName[]): boolean {
  const { invalid } = parsed;
  return invalid.size > 0 && names.some((name) => invalid.has(keyOf(name)) || invalid.has(portKeyOf(port, name)));
}

/** An annotation as a line of YAML, ready to paste. */
export function yamlLine(key: string, value: string): string {
  return `${key}: ${quote(value, 256)}`;
}

/** Returns the key for `name` in the same form as the key `beside`: an override for the port, or Service-wide. */
export function siblingKey(beside: string, port: number, name: AnnotationName): string {
  return parsePortKey(beside) ? portKeyOf(port, name) : keyOf(name);
}
