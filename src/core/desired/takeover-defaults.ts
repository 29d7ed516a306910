import { desiredListener } from '../annotations/listener.ts';
import { parseAnnotations } from '../annotations/parse.ts';
import { type AnnotationName, API_DEFAULTS, keyOf, portKeyOf } from '../annotations/table.ts';
import { type Balancer, type Listener, listenerOn } from '../api/hetzner.ts';
import type { Policy } from '../api/policy.ts';
import { addressesOf, type Service, type StringMap, tcpPorts, withAnnotations } from '../api/service.ts';
import { directTargets, isPrivateTarget } from '../api/targets.ts';
import { resolveOwnership } from '../ownership/resolve.ts';
import { replacedKeyOf } from '../snapshot/owner-index.ts';
import type { Snapshot } from '../snapshot/snapshot.ts';
import { defaultsInCluster, markDefaulted } from './defaults.ts';
import { hccmName } from './name-template.ts';
import { privateDefaults } from './update-defaults.ts';

type AnnotationTexts = Partial<Record<AnnotationName, string | undefined>>;
type ListenerReader = (listener: Listener) => string | number | boolean | null | undefined;

const seconds = (value: number | undefined): string | undefined => (value === undefined ? undefined : `${value}s`);

/**
 * The listener annotations that can be read from a live listener. The order matters: stating an interval, timeout or
 * retry count changes the health check's implied protocol, which decides whether the later keys are needed.
 */
const LISTENER_READERS: readonly (readonly [AnnotationName, ListenerReader])[] = [
  ['uses-proxyprotocol', (listener) => listener.proxyprotocol],
  ['health-check-interval', (listener) => seconds(listener.health_check.interval)],
  ['health-check-timeout', (listener) => seconds(listener.health_check.timeout)],
  ['health-check-retries', (listener) => listener.health_check.retries],
  [
    'health-check-protocol',
    ({ health_check: check }) => (check.http?.tls && check.protocol !== 'tcp' ? 'https' : check.protocol),
  ],
  ['health-check-http-domain', (listener) => listener.health_check.http?.domain],
  ['health-check-http-path', (listener) => listener.health_check.http?.path],
  ['http-status-codes', (listener) => listener.health_check.http?.status_codes.join(',')],
  ['http-sticky-sessions', (listener) => listener.http?.sticky_sessions],
  ['http-cookie-name', (listener) => listener.http?.cookie_name],
  ['http-cookie-lifetime', (listener) => seconds(listener.http?.cookie_lifetime)],
  ['http-timeout-idle', (listener) => seconds(listener.http?.timeout_idle)],
  ['http-redirect-http', (listener) => listener.http?.redirect_http],
];

/**
 * Returns the default annotations that the reconciler writes when it starts to manage a Service. The Service may be
 * older than the installation of hcloud-warden, and so may never have passed admission.
 */
export function takeoverDefaults(service: Service, snapshot: Snapshot): StringMap {
  const hccmBalancer = snapshot.owners.bindingOf(service).hccm;
  if (hccmBalancer) return liveDefaults(service, hccmBalancer, snapshot.policy);
  const defaults = defaultsWithName(service, snapshot);
  const filled = withAnnotations(service, defaults);
  const ownership = resolveOwnership(filled, snapshot);
  // A Service that comes back to its balancer has got its defaults with that balancer in view.
  const isBack = ownership.role === 'holder' && ownership.replaced && !replacedKeyOf(service);
  const { balancer } = ownership;
  return balancer && !isBack ? { ...defaults, ...correctedDefaults(filled, balancer, snapshot.policy) } : defaults;
}

/** A guest that leaves a private balancer for another stays private, also if admission has not seen the change. */
export function defaultsOfLeavingGuest(service: Service, snapshot: Snapshot): StringMap {
  const { shared } = snapshot.owners.bindingOf(service);
  if (!shared || shared.public_net.enabled || resolveOwnership(service, snapshot).balancer === shared) return {};
  const kept = privateDefaults(withAnnotations(service, { [keyOf('name')]: shared.name }), service, snapshot);
  const texts = Object.entries(kept).map(([name, text]) => [keyOf(name as AnnotationName), text]);
  return markDefaulted(service, Object.fromEntries(texts.filter(([key = '']) => !service.metadata.annotations?.[key])));
}

/** The usual defaults, and the name that HCCM would choose if neither the Service nor a template gives one. */
function defaultsWithName(service: Service, snapshot: Snapshot): StringMap {
  const nameKey = keyOf('name');
  const defaults = defaultsInCluster(service, snapshot);
  if (service.metadata.annotations?.[nameKey] !== undefined || defaults[nameKey] !== undefined) return defaults;
  const named = markDefaulted(service, { [nameKey]: hccmName(service.metadata.uid ?? '') });
  return { ...named, ...defaultsInCluster(withAnnotations(service, named), snapshot) };
}

/**
 * Admission may have filled in the configured defaults without seeing this balancer. This replaces each such default
 * with the balancer's own setting.
 */
function correctedDefaults(service: Service, balancer: Balancer, { defaults }: Policy): StringMap {
  const { defaulted } = parseAnnotations(service);
  const isPublic = balancer.public_net.enabled;
  const live = {
    [keyOf('location')]: balancer.location.name,
    [keyOf('network-zone')]: balancer.location.network_zone,
    [keyOf('type')]: balancer.load_balancer_type.name,
    [keyOf('algorithm-type')]: balancer.algorithm.type,
    // Unless it is configured, this key is listed only because admission has put the user's value back.
    ...(defaults[keyOf('disable-public-network')] && { [keyOf('disable-public-network')]: `${!isPublic}` }),
    ...(!isPublic && { [keyOf('disable-private-ingress')]: 'false' }),
  };
  return Object.fromEntries(
    Object.entries(live).filter(([key, text]) => defaulted.has(key) && service.metadata.annotations?.[key] !== text),
  );
}

/**
 * The defaults of a Service whose balancer HCCM has run. HCCM's environment variables may have set things that no
 * annotation shows. Writing the live values down keeps the hand-over from changing them.
 */
function liveDefaults(service: Service, balancer: Balancer, policy: Policy): Record<string, string> {
  const filled: Record<string, string> = {};
  const isAbsent = (key: string): boolean => service.metadata.annotations?.[key] === undefined;
  const texts = { ...balancerAnnotations(service, balancer, policy), ...statusAnnotations(service, balancer) };
  for (const [name, text] of Object.entries(texts) as [AnnotationName, string | undefined][]) {
    if (text !== undefined && isAbsent(keyOf(name))) filled[keyOf(name)] = text;
  }
  for (const [name, read] of LISTENER_READERS) {
    if (!isAbsent(keyOf(name))) continue;
    const ports = liveValues(withAnnotations(service, filled), balancer, read).filter(({ port }) =>
      isAbsent(portKeyOf(port, name)),
    );
    const isUniform = ports.every(({ live }) => live === ports[0]?.live);
    for (const { port, live, wanted } of ports) {
      if (live !== wanted) filled[isUniform ? keyOf(name) : portKeyOf(port, name)] = live;
    }
  }
  return markDefaulted(service, filled);
}

function balancerAnnotations(service: Service, balancer: Balancer, policy: Policy): AnnotationTexts {
  const targets = directTargets(balancer);
  const isConfigured = (name: AnnotationName): boolean => policy.defaults[keyOf(name)] !== undefined;
  const unlessDefault = (name: AnnotationName, text: string, apiDefault: string): string | undefined =>
    text !== apiDefault || isConfigured(name) ? text : undefined;
  const isPublic = balancer.public_net.enabled;
  const usesPrivate = targets.length > 0 ? targets.some(isPrivateTarget) : balancer.private_net.length > 0;
  return {
    name: balancer.name,
    location: parseAnnotations(service).values['network-zone'] ? undefined : balancer.location.name,
    type: isConfigured('type') ? balancer.load_balancer_type.name : undefined,
    'algorithm-type': unlessDefault('algorithm-type', balancer.algorithm.type, API_DEFAULTS.algorithm),
    'disable-public-network': unlessDefault('disable-public-network', `${!isPublic}`, 'false'),
    'use-private-ip': `${usesPrivate || !isPublic}`,
  };
}

/** The annotations that keep the Service's status showing the addresses that it shows today. */
function statusAnnotations(service: Service, { public_net, private_net }: Balancer): AnnotationTexts {
  if (!public_net.enabled) return {};
  const published = addressesOf(service);
  return {
    'ipv6-disabled': published.length > 0 && !published.some((ip) => ip.includes(':')) ? 'true' : undefined,
    'disable-private-ingress': `${!private_net.some(({ ip }) => published.includes(ip))}`,
  };
}

/** Reads one setting on each port, from the live listener and from the listener that the annotations ask for. */
function liveValues(service: Service, balancer: Balancer, read: ListenerReader) {
  const parsed = parseAnnotations(service);
  return tcpPorts(service).flatMap((port) => {
    const listener = listenerOn(balancer, port.port);
    const live = listener && read(listener);
    const wanted = read(desiredListener(service, parsed, port, []));
    return live === undefined || live === null || wanted === undefined
      ? []
      : { port: port.port, live: `${live}`, wanted: `${wanted}` };
  });
}
