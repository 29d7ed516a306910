// Predicts what Hetzner's controller (HCCM) does to a balancer once hcloud-warden has let its Service go. The steps are
// in HCCM's order, and test/e2e/hccm.test.ts compares them with what the real HCCM does.

import { isPrivateAddress } from '../address.ts';
import { isSameListener } from '../annotations/listener.ts';
import { parseAnnotations } from '../annotations/parse.ts';
import { keyOf, type Values } from '../annotations/table.ts';
import type { Balancer, Catalogue, Certificate, NodeTarget } from '../api/hetzner.ts';
import { guestPortsOf, labelsOf } from '../api/labels.ts';
import type { ClusterNode } from '../api/node.ts';
import { parseProviderId } from '../api/provider-id.ts';
import { hasIngress, type Service, serviceKey, tcpPorts } from '../api/service.ts';
import { allTargets, bareTarget, directTargets, isPrivateTarget, targetKey } from '../api/targets.ts';
import { isFromSecret } from '../api/tls-secret.ts';
import { hccmTargetSettings } from '../desired/balancer.ts';
import { hccmListener, refusalOf } from '../desired/hccm-listener.ts';
import { hccmName } from '../desired/name-template.ts';
import { exclusionOf } from '../nodes/node-index.ts';
import { servedOn } from '../ownership/certificates.ts';
import { PlanBuilder } from '../plan/builder/builder.ts';
import { NO_HISTORY } from '../plan/builder/observe.ts';
import { type ExplainedChange, explainStep } from '../plan/steps/table.ts';
import { wantedName } from '../snapshot/owner-index.ts';
import { findType } from '../snapshot/snapshot.ts';
import { listSome, quote } from '../text.ts';

/** The settings of HCCM that decide what it does to a balancer. */
export interface HccmSettings {
  /** The ID of HCCM's network: null if it has none, and undefined if that is unknown. */
  readonly networkId: number | null | undefined;
  /** Whether HCCM may target dedicated servers. */
  readonly robotEnabled: boolean;
  /** Its `HCLOUD_LOAD_BALANCERS_*` variables, as the annotations that they stand in for. */
  readonly defaults: Values;
}

interface ForecastInput {
  readonly hccm: HccmSettings;
  readonly services: readonly Service[];
  readonly nodes: readonly ClusterNode[];
  readonly balancers: readonly Balancer[];
  readonly certificates: readonly Certificate[];
  readonly catalogue: Catalogue | undefined;
}

/** What HCCM reads when it syncs one Service. */
type Sync = ForecastInput & { readonly service: Service; readonly values: Values };

/** The fields are public, since `plan --format json` prints them. */
export interface HccmForecast {
  readonly service: string;
  /** The balancer that HCCM will find. Undefined if it finds none. */
  readonly balancer: { readonly id: number; readonly name: string } | undefined;
  /** What HCCM changes, apart from its own label. Last, with the kind `consequence`, comes what no step shows. */
  readonly changes: readonly ExplainedChange[];
}

/** Whether HCCM takes the Service when it runs balancers. It does not know hcloud-warden's ignore label. */
export function isForHccm({ metadata, spec }: Service): boolean {
  return spec.type === 'LoadBalancer' && !spec.loadBalancerClass && metadata.deletionTimestamp === undefined;
}

export function forecastHccm(service: Service, input: ForecastInput): HccmForecast {
  const balancer = balancerFoundFor(service, input.balancers);
  if (!balancer) return { service: serviceKey(service), balancer, changes: [creation(service)] };
  const builder = new PlanBuilder(balancer, NO_HISTORY);
  const sync = { ...input, service, values: { ...input.hccm.defaults, ...parseAnnotations(service).values } };
  forecastSettings(builder, sync);
  const failure = forecastListeners(builder, sync) ?? forecastTargets(builder, sync);
  const changes = [
    ...builder.steps.map((step) => explainStep(step, service)),
    ...(failure ? [consequence(`HCCM fails to sync this Service, and keeps retrying: ${failure}.`)] : []),
    ...targetLoss(builder, balancer),
    ...fromSecrets(builder, balancer, input),
    ...sharing(service, balancer, input),
    ...importation(service, balancer),
  ];
  return { service: serviceKey(service), balancer: { id: balancer.id, name: balancer.name }, changes };
}

function consequence(summary: string, marks: Partial<ExplainedChange> = {}): ExplainedChange {
  return { kind: 'consequence', summary, changes: [], costsMoney: false, interruptsTraffic: false, ...marks };
}

/** HCCM looks for its own label first, and then for the name. */
function balancerFoundFor(service: Service, balancers: readonly Balancer[]): Balancer | undefined {
  const labelled = balancers.find((each) => labelsOf(each).hccm === service.metadata.uid);
  return labelled ?? balancers.find(({ name }) => name === nameFor(service));
}

function nameFor(service: Service): string {
  return wantedName(service) ?? hccmName(service.metadata.uid ?? '');
}

function creation(service: Service): ExplainedChange {
  const text = `HCCM finds no balancer named ${quote(nameFor(service), 128)}, and creates one`;
  const interruptsTraffic = hasIngress(service);
  const effect = interruptsTraffic ? " The Service's addresses change." : '';
  return consequence(`${text}.${effect}`, { costsMoney: true, interruptsTraffic });
}

function importation(service: Service, { labels, protection }: Balancer): ExplainedChange[] {
  if (labelsOf({ labels }).hccm === service.metadata.uid || protection.delete) return [];
  return [
    consequence('HCCM deletes this balancer when the Service is deleted. To keep it, turn on its delete protection.'),
  ];
}

function sharing(service: Service, balancer: Balancer, { services }: ForecastInput): ExplainedChange[] {
  const uids = [labelsOf(balancer).serviceUid, ...guestPortsOf(balancer).map(({ serviceUid }) => serviceUid)];
  const others = services.filter((other) => other !== service && uids.includes(other.metadata.uid));
  if (others.length === 0) return [];
  const text = `HCCM cannot share a balancer, and removes the listeners of ${listSome(others.map(serviceKey), 5)} whenever it syncs this Service. Give each Service a balancer of its own first.`;
  return [consequence(text, { interruptsTraffic: true })];
}

function targetLoss({ balancer, steps }: PlanBuilder, before: Balancer): ExplainedChange[] {
  if (allTargets(before).length === 0) return [];
  if (allTargets(balancer).length === 0) {
    const text =
      'The balancer is left with no target. HCCM targets only the Nodes that have a Hetzner provider ID and are not excluded from balancers.';
    return [consequence(text, { interruptsTraffic: true })];
  }
  const removed = new Set(steps.flatMap((step) => (step.kind === 'remove-target' ? targetKey(step.target) : [])));
  if (!allTargets(before).every((target) => removed.has(targetKey(target)))) return [];
  return [consequence('HCCM removes every target before it adds the first one.', { interruptsTraffic: true })];
}

function fromSecrets({ balancer }: PlanBuilder, before: Balancer, { certificates }: ForecastInput): ExplainedChange[] {
  const uploads = new Set(certificates.filter(isFromSecret).map(({ id }) => id));
  const served = before.services.flatMap(({ listen_port: port }) =>
    (servedOn(before, port) ?? []).filter((id) => uploads.has(id)).map((id) => ({ port, id })),
  );
  if (served.length === 0) return [];
  const isDropped = served.some(({ port, id }) => !servedOn(balancer, port)?.includes(id));
  const effect = isDropped ? 'is no longer served' : 'is no longer renewed';
  const text = `HCCM does not read ${keyOf('tls-secret')}, so the certificate from a Secret ${effect}. Name one for its domains in ${keyOf('http-certificates')}.`;
  return [consequence(text, { interruptsTraffic: isDropped })];
}

function forecastSettings(builder: PlanBuilder, { values, hccm, catalogue }: Sync): void {
  const { labels, algorithm, load_balancer_type, public_net } = builder.balancer;
  builder.relabel(labels, values.name);
  const wantedAlgorithm = values['algorithm-type'] ?? algorithm.type;
  if (wantedAlgorithm !== algorithm.type) {
    builder.add({ kind: 'change-algorithm', before: algorithm.type, after: wantedAlgorithm });
  }
  const type = findType(catalogue, values.type);
  if (type && type.id !== load_balancer_type.id) {
    builder.add({ kind: 'change-type', before: load_balancer_type, after: type });
  }
  if (hccm.networkId !== undefined) forecastNetwork(builder, values, hccm.networkId);
  if (values['disable-public-network'] === public_net.enabled) {
    builder.add({ kind: 'change-public-interface', enabled: !public_net.enabled });
  }
}

function forecastNetwork(builder: PlanBuilder, values: Values, networkId: number | null): void {
  const { private_net, targets } = builder.balancer;
  const ip = values['private-ipv4'];
  for (const attached of private_net) {
    if (attached.network === networkId && (ip === undefined || ip === attached.ip)) return;
    builder.add({ kind: 'detach-network', ...attached, dropsTargets: targets.some(isPrivateTarget) });
  }
  if (networkId === null) return;
  builder.add({ kind: 'attach-network', network: networkId, ip, ipRange: values['private-subnet-ip-range'] });
}

/** Returns why HCCM fails, if it does. It then stops, and leaves the later listeners and the targets as they are. */
function forecastListeners(builder: PlanBuilder, { service, values, certificates }: Sync): string | undefined {
  const ports = tcpPorts(service);
  const live = builder.balancer.services;
  for (const port of ports) {
    const before = live.find(({ listen_port }) => listen_port === port.port);
    const after = hccmListener(values, port, before, certificates);
    const refusal = refusalOf(values, after);
    if (refusal)
      return `Hetzner refuses its listener on port ${port.port}, because ${refusal.cause}. ${refusal.remedy}`;
    if (!before) builder.add({ kind: 'add-listener', listener: after });
    else if (!isSameListener(before, after)) builder.add({ kind: 'update-listener', before, after });
  }
  for (const listener of live) {
    if (!ports.some(({ port }) => port === listener.listen_port)) builder.add({ kind: 'delete-listener', listener });
  }
  return undefined;
}

/** Returns why HCCM fails, if it does. It leaves label selectors alone. */
function forecastTargets(builder: PlanBuilder, { service, values, hccm, nodes }: Sync): string | undefined {
  const usesPrivate = values['use-private-ip'] ?? false;
  if (usesPrivate && hccm.networkId === null) {
    return `it has no network, and ${keyOf('use-private-ip')} asks for private targets. Set HCLOUD_NETWORK on HCCM`;
  }
  const { nodeFilter } = hccmTargetSettings(parseAnnotations(service));
  const wanted = nodes
    .filter((node) => exclusionOf(node, nodeFilter) === undefined)
    .flatMap((node) => {
      const target = hccmTarget(node, usesPrivate, hccm);
      return target ? { node: node.name, target } : [];
    });
  const identityOf = (target: NodeTarget): string => `${targetKey(target)} ${isPrivateTarget(target)}`;
  const wantedTargets = new Set(wanted.map(({ target }) => identityOf(target)));
  const live = directTargets(builder.balancer);
  for (const target of live) {
    if (!wantedTargets.has(identityOf(target))) builder.add({ kind: 'remove-target', target: bareTarget(target) });
  }
  const liveTargets = new Set(live.map(identityOf));
  const room = builder.balancer.load_balancer_type.max_targets - builder.balancer.targets.length;
  const missing = wanted.filter(({ target }) => !liveTargets.has(identityOf(target)));
  for (const addition of missing.slice(0, room)) builder.add({ kind: 'add-target', ...addition });
  return undefined;
}

/** HCCM knows a Node's server only by its provider ID. */
function hccmTarget(node: ClusterNode, usesPrivate: boolean, { robotEnabled }: HccmSettings): NodeTarget | undefined {
  const providerId = parseProviderId(node.providerId);
  if (providerId.kind === 'cloud')
    return { type: 'server', server: { id: providerId.id }, use_private_ip: usesPrivate };
  if (providerId.kind !== 'robot' || !robotEnabled) return undefined;
  const publicIp = node.addresses.find((address) => !address.includes(':') && !isPrivateAddress(address));
  const ip = (usesPrivate ? node.internalIps[0] : undefined) ?? publicIp;
  return ip === undefined ? undefined : { type: 'ip', ip: { ip } };
}
