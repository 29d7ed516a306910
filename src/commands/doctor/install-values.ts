// Chooses the chart's values for a cluster in which hcloud-warden is not installed yet.

import { ANNOTATIONS, DEFAULT_VARIABLES, keyOf } from '../../core/annotations/table.ts';
import { BOOLEAN } from '../../core/annotations/value-types.ts';
import type { Balancer, CloudServer } from '../../core/api/hetzner.ts';
import { labelsOf } from '../../core/api/labels.ts';
import type { Policy } from '../../core/api/policy.ts';
import type { KeySelector } from '../../core/api/workload.ts';
import type { Snapshot } from '../../core/snapshot/snapshot.ts';

export interface InstallFacts {
  /** Its policy has the settings that the user gave to `doctor`, and the network of the Secret `hcloud`. */
  readonly snapshot: Snapshot;
  /** The value of `--cluster-name`, if the user gave one. */
  readonly givenClusterName: string | undefined;
  /** The values of HCCM's variables, by name. Undefined if no HCCM was found. */
  readonly hccmVariables: ReadonlyMap<string, string> | undefined;
  /** Where HCCM reads its token from. */
  readonly hccmToken: KeySelector | undefined;
  /** The names of the other controllers that give addresses to Services with no class. */
  readonly otherControllers: readonly string[];
}

export interface ChartValue {
  /** The path in the chart's values, such as `hcloud.network`. */
  readonly name: string;
  /** Undefined if the user has to supply the value, in the shell variable that `variableFor` names. */
  readonly value: string | number | boolean | undefined;
  readonly why: string;
}

export const DEFAULT_TOKEN: KeySelector = { name: 'hcloud', key: 'token' };

/** The README's. It does not begin with a brace, which Helm's --set and YAML would take for the start of a collection. */
const NAME_TEMPLATE = 'k8s-{cluster}-{namespace}-{name}';
const GIVEN = 'as given to this command';
const AS_HCCM = 'as HCCM has it';
const LOCATION_KEYS = [keyOf('location'), keyOf('network-zone')];
const REGION_LABEL = 'topology.kubernetes.io/region';

type Choice<Value> = { readonly value: Value; readonly why: string } | undefined;

/** Returns the values, and the policy that an install with them would have. */
export function chooseInstall(facts: InstallFacts): { values: ChartValue[]; policy: Policy } {
  const { snapshot, hccmToken = DEFAULT_TOKEN, hccmVariables } = facts;
  const { policy } = snapshot;
  const nameTemplate = policy.nameTemplate
    ? { value: policy.nameTemplate, why: GIVEN }
    : { value: NAME_TEMPLATE, why: 'names the balancer of a Service that gives no name' };
  const [manage, network, defaults] = [chooseManage(facts), chooseNetwork(facts), chooseDefaults(facts)];
  const hasRobot = BOOLEAN.parse(hccmVariables?.get('ROBOT_ENABLED') ?? '');
  const choices: Record<string, Choice<ChartValue['value']>> = {
    nameTemplate,
    clusterName: chooseClusterName(facts),
    manage,
    enforcement: policy.enforcement === 'warn' ? { value: 'warn', why: GIVEN } : undefined,
    graceful: policy.graceful ? undefined : { value: false, why: GIVEN },
    writeProviderIds: policy.writeProviderIds ? undefined : { value: false, why: GIVEN },
    'hcloud.secretName': hccmToken.name === DEFAULT_TOKEN.name ? undefined : { value: hccmToken.name, why: AS_HCCM },
    'hcloud.tokenKey': hccmToken.key === DEFAULT_TOKEN.key ? undefined : { value: hccmToken.key, why: AS_HCCM },
    'hcloud.network': network,
    'robot.enabled': hasRobot ? { value: true, why: AS_HCCM } : undefined,
  };
  for (const { variable, name } of DEFAULT_VARIABLES) {
    const choice = defaults.get(keyOf(name));
    if (!choice) continue;
    // The chart takes booleans and the number of retries as such, and everything else as text.
    const parsed = ANNOTATIONS[name].type.parse(choice.value ?? '');
    const isTyped = typeof parsed === 'boolean' || (typeof parsed === 'number' && name === 'health-check-retries');
    const value = isTyped ? parsed : name === 'algorithm-type' ? `${parsed}` : choice.value;
    choices[chartNameOf(variable)] = { ...choice, value };
  }
  for (const [key, value] of Object.entries(policy.balancerLabels ?? {})) {
    choices[`balancerLabels.${key.replaceAll('.', '\\.')}`] = { value, why: GIVEN };
  }
  return {
    values: Object.entries(choices).flatMap(([name, choice]) => (choice ? { name, ...choice } : [])),
    policy: {
      ...policy,
      nameTemplate: nameTemplate.value,
      manage: manage?.value ?? 'auto',
      network: network?.value,
      // Any location will do in place of the one that the user has yet to choose.
      defaults: Object.fromEntries(
        [...defaults].map(([key, choice]) => [key, choice?.value ?? ANNOTATIONS.location.type.example]),
      ),
    },
  };
}

export function variableFor({ name }: ChartValue): string {
  return name === 'clusterName' ? 'CLUSTER_NAME' : 'LOCATION';
}

/** `HCLOUD_LOAD_BALANCERS_USE_PRIVATE_IP` is the chart's `loadBalancers.usePrivateIp`. */
function chartNameOf(variable: string): string {
  const words = variable.replace('HCLOUD_LOAD_BALANCERS_', '').toLowerCase();
  return `loadBalancers.${words.replace(/_(.)/g, (_, initial: string) => initial.toUpperCase())}`;
}

function chooseManage({ snapshot, hccmVariables, otherControllers }: InstallFacts): Choice<Policy['manage']> {
  if (snapshot.policy.manage !== 'auto') return { value: snapshot.policy.manage, why: GIVEN };
  if (snapshot.hccm === 'on') return undefined;
  const [other] = otherControllers;
  if (other) return { value: 'class', why: `leaves the Services with no class to ${other}` };
  const hasHccmBalancer = ownBalancers(snapshot).some((each) => labelsOf(each).cluster === undefined);
  if (hccmVariables || !hasHccmBalancer) return undefined;
  return { value: 'class', why: "some Services have HCCM's balancers, and HCCM may run where it cannot be seen" };
}

/** A reinstall must have the name that the balancers are labelled with, or that their records have after a release. */
function chooseClusterName({ snapshot, givenClusterName }: InstallFacts): Choice<string | undefined> {
  const { owners } = snapshot;
  const held = owners.balancers.filter(
    (each) => owners.isOwn(each) || owners.serviceWithUid(labelsOf(each).madeFor ?? labelsOf(each).createdFor),
  );
  const names = [...owners.records.balancers.values(), ...held].map(
    (each) => labelsOf(each).cluster ?? labelsOf(each).createdBy,
  );
  const earlier = owners.records.clusterName ?? commonest(names);
  const value = givenClusterName ?? earlier;
  const rule = 'It must be unique in the Hetzner project, and stay the same when the cluster is rebuilt';
  if (value === undefined) return { value, why: `labels the balancers, so keep that of any earlier install. ${rule}` };
  if (value === earlier)
    return { value, why: `as in the earlier install, so choose another only for a copy of that cluster. ${rule}` };
  const loss = earlier === undefined ? '' : `, although the balancers here stay with the name ${earlier}`;
  return { value, why: `${GIVEN}${loss}. ${rule}` };
}

function chooseNetwork({ snapshot, hccmVariables }: InstallFacts): Choice<string> {
  const hccmNetwork = hccmVariables?.get('HCLOUD_NETWORK');
  if (hccmNetwork) return { value: hccmNetwork, why: AS_HCCM };
  // A network makes new Services ask for private targets, which an HCCM with no network refuses.
  if (snapshot.hccm === 'on') return undefined;
  const { network } = snapshot.policy;
  if (network !== undefined && snapshot.cloud.network !== null) return { value: network, why: 'for private targets' };
  const [first, ...others] = serversOf(snapshot);
  const shared = first?.private_net.filter(({ network: id }) =>
    others.every(({ private_net }) => private_net.some((attachment) => attachment.network === id)),
  );
  if (shared?.length !== 1) return undefined;
  return { value: `${shared[0]?.network}`, why: "the one network that every Node's server is on, for private targets" };
}

/** Returns the defaults for new Services, by annotation key. The user's own win over HCCM's. */
function chooseDefaults({ snapshot, hccmVariables }: InstallFacts): Map<string, Choice<string | undefined>> {
  const given = snapshot.policy.defaults;
  const defaults = new Map<string, Choice<string | undefined>>();
  const hasLocation = (): boolean => LOCATION_KEYS.some((key) => key in given || defaults.has(key));
  for (const { variable, name } of DEFAULT_VARIABLES) {
    const key = keyOf(name);
    const inHccm = hccmVariables?.get(variable);
    if (key in given) defaults.set(key, { value: given[key], why: GIVEN });
    else if (inHccm && ANNOTATIONS[name].type.parse(inHccm) !== undefined) {
      if (!(LOCATION_KEYS.includes(key) && hasLocation())) defaults.set(key, { value: inHccm, why: AS_HCCM });
    }
  }
  if (!hasLocation()) defaults.set(keyOf('location'), chooseLocation(snapshot));
  return defaults;
}

function chooseLocation(snapshot: Snapshot): Choice<string | undefined> {
  const ofBalancers = commonest(ownBalancers(snapshot).map(({ location }) => location.name));
  if (ofBalancers) return { value: ofBalancers, why: "where most of the cluster's balancers are" };
  const ofNodes =
    commonest(serversOf(snapshot).map(({ location }) => location.name)) ??
    commonest(snapshot.nodeIndex.nodes.map(({ labels }) => labels[REGION_LABEL]));
  return { value: ofNodes, why: ofNodes ? 'where most Nodes are' : 'where balancers are created, such as nbg1' };
}

function ownBalancers({ cloud, owners }: Snapshot): Balancer[] {
  return (cloud.balancers ?? []).filter(({ labels }) => owners.serviceWithUid(labelsOf({ labels }).madeFor));
}

function serversOf({ nodeIndex }: Snapshot): CloudServer[] {
  return nodeIndex.resolved.flatMap(({ identity }) =>
    identity.outcome === 'found' && identity.server.kind === 'cloud' ? identity.server.details : [],
  );
}

function commonest(values: readonly (string | undefined)[]): string | undefined {
  const counts = new Map<string, number>();
  for (const value of values) if (value) counts.set(value, (counts.get(value) ?? 0) + 1);
  return [...counts].sort(([a, many], [b, more]) => more - many || a.localeCompare(b))[0]?.[0];
}
