import type { ParsedAnnotations } from '../annotations/parse.ts';
import { type AnnotationName, keyOf, parsePortKey, portKeyOf, type Values } from '../annotations/table.ts';
import type { Balancer, Catalogue, Certificate, Network } from '../api/hetzner.ts';
import type { Policy } from '../api/policy.ts';
import type { Service, ServicePort } from '../api/service.ts';
import type { DesiredBalancer } from '../desired/balancer.ts';
import type { CloudState } from '../snapshot/snapshot.ts';
import { quote } from '../text.ts';

/** What is known around a Service. Anything absent is unknown, and never leads to a denial. */
export interface RuleContext {
  readonly policy: Policy;
  /** Whether we, and not HCCM, run its balancer. Undefined when only the cluster could tell. */
  readonly managed: boolean | undefined;
  readonly catalogue?: Catalogue;
  readonly certificates?: readonly Certificate[];
  readonly network?: Network;
  /** The one that it has, or would adopt or share. */
  readonly balancer?: Balancer;
  /** For looking up an `id`. */
  readonly balancers?: readonly Balancer[];
  /** Whether the balancer-wide settings are another Service's. */
  readonly guest?: boolean;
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

/** The key that decides `name` on this port: its override if it has one. */
export function sourceKey({ parsed }: RuleInput, port: number, name: AnnotationName): string {
  return parsed.overrides.get(port)?.[name] === undefined ? keyOf(name) : portKeyOf(port, name);
}

/** A bad value has its own finding, and nothing is concluded from its absence. */
export function isUnreadable({ parsed }: RuleInput, port: number, ...names: AnnotationName[]): boolean {
  const { invalid } = parsed;
  return invalid.size > 0 && names.some((name) => invalid.has(keyOf(name)) || invalid.has(portKeyOf(port, name)));
}

/** An annotation as a line of YAML, ready to paste. */
export function yamlLine(key: string, value: string): string {
  return `${key}: ${quote(value, 256)}`;
}

/** `name`'s key in the same form as `beside`: for the same port if that is an override. */
export function siblingKey(beside: string, port: number, name: AnnotationName): string {
  return parsePortKey(beside) ? portKeyOf(port, name) : keyOf(name);
}

export function ruleContext(
  policy: Policy,
  cloud: CloudState,
  managed: boolean | undefined,
  balancer: Balancer | undefined,
  guest: boolean,
): RuleContext {
  const { balancers, catalogue, certificates, network } = cloud;
  return { policy, managed, balancer, guest, balancers, catalogue, certificates, network: network ?? undefined };
}
