// Finds the hcloud-warden Deployment, and reads the settings that `doctor` and `plan` inherit from the cluster.
import { PRODUCT } from '../core/api/names.ts';
import { containersOf, type Workload, workloadName } from '../core/api/workload.ts';
import { listSome } from '../core/text.ts';
import type { KubeClient } from '../kube/client.ts';
import { UsageError } from '../runtime/usage-error.ts';
import {
  ConfigReader,
  keyMountedAt,
  literalVariable,
  readVariables,
  type Variable,
  type Variables,
} from './container-variables.ts';
import {
  type GivenSettings,
  inheritableVariables,
  listSettings,
  SECRET_VARIABLES,
  type ShownSetting,
} from './inherited-settings.ts';
import { explainApiError, type ReadErrors } from './read-errors.ts';

export interface Installation {
  /** The hcloud-warden Deployment. It is `unknown` if the user may not list every namespace that could hold it. */
  readonly install: Workload | 'absent' | 'unknown';
  /** The namespace in which hcloud-warden runs, or would run. */
  readonly namespace: string;
  /** The variables that were taken from the cluster. */
  readonly inherited: Variables;
  readonly settings: readonly ShownSetting[];
}

/** Where hcloud-warden is expected to run. */
interface ExpectedNamespace {
  readonly namespace: string;
  /** Whether the user named the namespace. */
  readonly isExplicit: boolean;
}

/** The Secret that the install guides of HCCM and of the CSI driver create. */
const HCLOUD_SECRET = 'hcloud';

export async function readInstallation(
  client: KubeClient,
  expected: ExpectedNamespace,
  given: GivenSettings,
  readErrors: ReadErrors,
): Promise<Installation> {
  const install = await findDeployment(client, expected, readErrors);
  const inherited = await (typeof install === 'string'
    ? hcloudSecretVariables(client, expected.namespace, given)
    : deploymentVariables(client, install, given));
  for (const [name, { source, unreadable }] of inherited) {
    if (!unreadable) continue;
    const category = SECRET_VARIABLES.includes(name) ? 'hetzner' : 'settings';
    readErrors.add(category, `${name} in the ${source}`, `${unreadable}. Set ${name} for this command`);
  }
  const settings = listSettings(given, inherited);
  const configured = settings.find(({ name }) => name === '--namespace')?.value;
  const namespace = configured ?? (typeof install === 'string' ? expected : install.metadata).namespace;
  return { install, namespace, inherited, settings };
}

/** The inheritable variables of the Deployment. A flag in its arguments is returned as the variable it overrides. */
export async function deploymentVariables(
  client: KubeClient,
  workload: Workload,
  given: GivenSettings,
): Promise<Variables> {
  const wanted = inheritableVariables(given);
  const containers = containersOf(workload);
  const container = containers.find(({ name }) => name === PRODUCT) ?? containers[0] ?? {};
  const source = `Deployment ${workloadName(workload)}`;
  const variables = await readVariables(client, { workload, container, source }, wanted);
  const args = [...(container.command ?? []), ...(container.args ?? [])];
  for (const { name, variable } of given.flags.filter((flag) => wanted.includes(flag.variable))) {
    const at = args.findLastIndex((arg) => arg.split('=')[0] === name);
    const arg = args[at];
    if (arg === undefined) continue;
    variables.set(variable, literalVariable(source, arg.includes('=') ? arg.replace(/^.*?=/, '') : args[at + 1]));
  }
  return variables;
}

/** Looks in all namespaces. If that is forbidden, looks in the expected namespace alone. */
async function findDeployment(
  client: KubeClient,
  { namespace, isExplicit }: ExpectedNamespace,
  readErrors: ReadErrors,
): Promise<Installation['install']> {
  const search = async (path: string): Promise<Workload[]> => {
    const named = await client.list(path, (raw: Workload) => raw, { fieldSelector: `metadata.name=${PRODUCT}` });
    if (named.length > 0) return named;
    return client.list(path, (raw: Workload) => raw, { labelSelector: `app.kubernetes.io/name=${PRODUCT}` });
  };
  const isExpected = ({ metadata }: Workload): boolean => metadata.namespace === namespace;
  try {
    const found = await search('/apis/apps/v1/deployments');
    const choice = isExplicit && found.some(isExpected) ? found.filter(isExpected) : found;
    if (choice.length <= 1) return choice[0] ?? 'absent';
    throw new UsageError(`Found several installs: ${listSome(choice.map(workloadName), 3)}. Choose with --namespace`);
  } catch (error) {
    if (error instanceof UsageError) throw error;
    const why = explainApiError(error);
    const what = 'the installed settings';
    const inExpected = search(`/apis/apps/v1/namespaces/${namespace}/deployments`);
    const found = await readErrors.tryRead('settings', what, inExpected);
    if (found && (found[0] || isExplicit)) return found[0] ?? 'absent';
    const remedy = 'Pass --namespace with the namespace that hcloud-warden is or will be installed in';
    readErrors.add('settings', what, `${why}. ${remedy}`);
    return 'unknown';
  }
}

/**
 * The token and the network in the Secret `hcloud`, for when no Deployment was found. The network is inherited only
 * together with the token, because the user's own token may belong to another project.
 */
async function hcloudSecretVariables(client: KubeClient, expected: string, given: GivenSettings): Promise<Variables> {
  const wanted = inheritableVariables(given);
  const variables = new Map<string, Variable>();
  if (!wanted.includes('HCLOUD_TOKEN')) return variables;
  for (const namespace of new Set([expected, 'kube-system'])) {
    const { source, data, unreadable } = await new ConfigReader(client, namespace).read('Secret', HCLOUD_SECRET);
    if (!data.token && !unreadable) continue;
    variables.set('HCLOUD_TOKEN', { source, value: data.token, unreadable });
    if (data.network && wanted.includes('HCLOUD_NETWORK'))
      variables.set('HCLOUD_NETWORK', { source, value: data.network });
    if (data.token) break;
  }
  return variables;
}

/** Reads the policy at `path` in the pod. It is traced to its ConfigMap or Secret, and never opened as a local file. */
export async function readInstalledPolicy(client: KubeClient, install: Workload, path: string): Promise<Variable> {
  const reader = new ConfigReader(client, install.metadata.namespace);
  for (const container of containersOf(install)) {
    for (const kind of ['ConfigMap', 'Secret'] as const) {
      const selector = keyMountedAt(kind, install, container, path);
      if (!selector) continue;
      const found = await reader.variable(kind, selector);
      const isMissing = found.value === undefined && !found.unreadable;
      return isMissing ? { ...found, unreadable: `The ${found.source} is missing, or lacks its key` } : found;
    }
  }
  return { source: 'pod', unreadable: 'It is in a file of the pod that comes from no ConfigMap' };
}
