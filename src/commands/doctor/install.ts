// What `doctor` says before the install: which new Services admission would deny, and the command that fits the cluster.
import { type Finding, isError } from '../../core/api/findings.ts';
import { PRODUCT } from '../../core/api/names.ts';
import type { Policy } from '../../core/api/policy.ts';
import { type Service, serviceKey, withAnnotations } from '../../core/api/service.ts';
import { clusterValidator } from '../../core/review/review.ts';
import { hccmContainerOf } from '../../core/snapshot/hccm.ts';
import type { OtherController } from '../../core/snapshot/other-controllers.ts';
import { OwnerIndex } from '../../core/snapshot/owner-index.ts';
import type { Snapshot } from '../../core/snapshot/snapshot.ts';
import { shellWord } from '../../core/text.ts';
import { isUnconfirmed } from '../../core/validation/unknown-lists.ts';
import { ConfigReader } from '../../state/container-variables.ts';
import { readHccmVariables } from '../../state/hccm-settings.ts';
import { SHARED_VARIABLES } from '../../state/installation.ts';
import type { ClusterRead } from '../../state/read-once.ts';
import { type ChartValue, chooseInstall, DEFAULT_TOKEN, type InstallFacts, variableFor } from './install-values.ts';

export interface InstallAdvice {
  /** The new Services that an install with none of the chart's values set would deny. */
  readonly deniedByDefault: readonly Denial[];
  /** The new Services that break a rule even with `values`. */
  readonly deniedWithValues: readonly Denial[];
  readonly values: readonly ChartValue[];
  /** Shell commands. They take the image, and any value that doctor cannot know, from variables. */
  readonly commands: readonly string[];
}

export interface Denial {
  /** The existing Service that the new one is a copy of. Null stands for a Service with no annotations. */
  readonly service: string | null;
  readonly findings: readonly Finding[];
}

/** What the charts of ingress controllers and gateways create. */
const STOCK_SERVICE: Service = {
  metadata: { name: 'new-service', namespace: 'default' },
  spec: { type: 'LoadBalancer', ports: [{ port: 80, nodePort: 30_080 }] },
};

const CHART_DEFAULTS = { manage: 'auto', nameTemplate: undefined, network: undefined, defaults: {} } as const;

const WARN_ONLY: ChartValue = {
  name: 'enforcement',
  value: 'warn',
  why: 'denies nothing. Remove it once the Services above are corrected',
};

/** Returns undefined unless hcloud-warden is known not to be installed, and the cluster could be read. */
export async function adviseInstall(read: ClusterRead, others: OtherController[]): Promise<InstallAdvice | undefined> {
  const { client, install, readErrors, services, settings, snapshot, hccm } = read;
  if (install !== 'absent' || !readErrors.hasRead('services', 'scope', 'nodes')) return undefined;
  const variables = hccm && (await readHccmVariables(client, hccm.raw, SHARED_VARIABLES));
  const tokenVariable = hccm && hccmContainerOf(hccm.raw)?.env?.findLast(({ name }) => name === 'HCLOUD_TOKEN');
  const facts: InstallFacts = {
    snapshot,
    givenClusterName: settings.find(({ name }) => name === '--cluster-name')?.value,
    hccmVariables: variables && new Map([...variables].map(([name, { value }]) => [name, value?.trim() ?? ''])),
    hccmToken: tokenVariable?.valueFrom?.secretKeyRef,
    otherControllers: others.map(({ name }) => name),
  };
  const choice = chooseInstall(facts);
  const active = services.filter((service) => snapshot.owners.isActive(service));
  const deniedWithValues = denialsUnder(choice.policy, active, snapshot);
  const needsWarn = deniedWithValues.length > 0 && choice.policy.enforcement === 'deny';
  const values = [...choice.values, ...(needsWarn ? [WARN_ONLY] : [])];

  // A pod can mount only the Secrets of its own namespace. A workload elsewhere may be a tenant's.
  const namespace = hccm?.isTrusted ? hccm.raw.metadata.namespace : snapshot.policy.namespace;
  const token = facts.hccmToken ?? DEFAULT_TOKEN;
  const secret = await new ConfigReader(client, namespace).read('Secret', token.name);
  const isMissing = !secret.unreadable && Object.keys(secret.data).length === 0;
  const createSecret = `kubectl -n ${shellWord(namespace)} create secret generic ${shellWord(token.name)} --from-literal=${shellWord(token.key)}=${required('HCLOUD_TOKEN')}`;
  return {
    deniedByDefault: denialsUnder({ ...snapshot.policy, ...CHART_DEFAULTS }, active, snapshot),
    deniedWithValues,
    values,
    commands: [...(isMissing ? [createSecret] : []), helmCommand(namespace, values)],
  };
}

/**
 * Reviews the stock Service, and a copy of each existing one, as admission reviews a creation. Each is reviewed alone and
 * without its balancer, which would have been deleted with the original.
 */
function denialsUnder(policy: Policy, services: readonly Service[], live: Snapshot): Denial[] {
  const { owners } = live;
  const ownIds = new Set(services.map((one) => (owners.bindingOf(one).held ?? owners.bindingOf(one).hccm)?.id));
  const balancers = live.cloud.balancers?.filter(({ id }) => !ownIds.has(id));
  const cloud = { ...live.cloud, balancers };
  const noOwners = new OwnerIndex([], balancers ?? [], new Map(), new Set());
  const validator = clusterValidator({ ...live, policy, cloud, owners: noOwners });
  return [STOCK_SERVICE, ...services].flatMap((service) => {
    const { name, namespace, annotations } = service.metadata;
    const created = { metadata: { name, namespace, annotations }, spec: service.spec };
    const defaulted = withAnnotations(created, validator.defaults(created));
    const errors = validator.review(defaulted).findings.filter(isError);
    // The stock Service names no balancer, so an unread list of balancers could not have supplied its location.
    const findings = errors.filter((found) => service === STOCK_SERVICE || !isUnconfirmed(found, defaulted, cloud));
    return findings.length > 0 ? { service: service === STOCK_SERVICE ? null : serviceKey(service), findings } : [];
  });
}

function helmCommand(namespace: string, values: readonly ChartValue[]): string {
  const flags = values.map((chartValue) => {
    const { name, value } = chartValue;
    if (value === undefined) return `--set-string ${name}=${required(variableFor(chartValue))}`;
    // --set reads commas and a leading brace as a list, and digits or "true" as something other than text.
    const isPlain = typeof value !== 'string' || /^(?!(true|false|null)$)[a-z][\w.{}-]*$/i.test(value);
    // --set-literal knows no escaped dot, which the key of a label may have.
    const asText = name.includes('\\') ? '--set-string' : '--set-literal';
    return `${isPlain ? '--set' : asText} ${shellWord(`${name}=${value}`)}`;
  });
  const install = `helm install ${PRODUCT} manifests/chart -n ${shellWord(namespace)}`;
  return [install, `--set image.repository=${required('IMAGE')}`, ...flags].join(' \\\n  ');
}

/** The shell refuses to run the command while the variable is unset. */
function required(variable: string): string {
  return `"\${${variable}:?}"`;
}
