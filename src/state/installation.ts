// Finds the hcloud-warden Deployment. `doctor` and `plan` take each setting that the user did not give them from the
// cluster. This file decides which variables may be inherited in that way, and lists the settings that end up in effect.

import { DEFAULT_VARIABLES, LOCATION_VARIABLES } from '../core/annotations/table.ts';
import { PRODUCT } from '../core/api/names.ts';
import { containersOf, type Workload, workloadName } from '../core/api/workload.ts';
import { listSome } from '../core/text.ts';
import type { KubeClient } from '../kube/client.ts';
import { UsageError } from '../runtime/usage-error.ts';
import { ConfigReader, literalVariable, readVariables, type Variable, type Variables } from './container-variables.ts';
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

/** What the user gave to the command. */
export interface GivenSettings {
  /** Every flag that can be inherited, whether or not it was passed. */
  readonly flags: readonly InheritableFlag[];
  readonly env: Readonly<Record<string, string | undefined>>;
}

interface InheritableFlag {
  /** With its dashes, as in `--manage`. */
  readonly name: string;
  /** The variable that sets the same thing, as in `WARDEN_MANAGE`. */
  readonly variable: string;
  /** Undefined if the flag was not passed. */
  readonly value: string | undefined;
  readonly default: string | undefined;
}

/** A setting in effect, as a report shows it. A secret has a source and no value. */
interface ShownSetting {
  readonly name: string;
  readonly value?: string | undefined;
  /** One of `LOCAL_SOURCES`, or an object in the cluster, as in `Secret kube-system/hcloud`. */
  readonly source: string;
}

export const LOCAL_SOURCES = { flag: 'the command line', env: 'the environment', default: 'assumed' } as const;

/** Each endpoint, with the credentials that are sent to it. */
const CREDENTIALS = { HCLOUD_ENDPOINT: ['HCLOUD_TOKEN'], ROBOT_ENDPOINT: ['ROBOT_USER', 'ROBOT_PASSWORD'] } as const;
const SECRET_VARIABLES: readonly string[] = Object.values(CREDENTIALS).flat();
/** The variables that mean the same to HCCM and to hcloud-warden. */
export const SHARED_VARIABLES = ['HCLOUD_NETWORK', 'ROBOT_ENABLED', ...DEFAULT_VARIABLES.map((one) => one.variable)];
const VARIABLES = [...SECRET_VARIABLES, ...Object.keys(CREDENTIALS), ...SHARED_VARIABLES];

/** The variables that the user did not give, and that may therefore be taken from the cluster. */
function inheritableVariables({ flags, env }: GivenSettings): string[] {
  const hasSecret = (name: string): boolean => Boolean(env[name]?.trim() || env[`${name}_FILE`]);
  // A user who gives either the location or the zone inherits neither.
  const excluded = new Set<string>(LOCATION_VARIABLES.some((name) => env[name]) ? LOCATION_VARIABLES : []);
  for (const [endpoint, secrets] of Object.entries(CREDENTIALS)) {
    // Someone who can edit the Deployment must not be able to choose where the user's own credentials are sent.
    if (secrets.some(hasSecret)) for (const name of [endpoint, ...secrets]) excluded.add(name);
  }
  // An empty flag or variable counts as given, and so cancels the installed value. An empty secret does not.
  return [
    ...flags.filter(({ value, variable }) => value === undefined && !(variable in env)).map(({ variable }) => variable),
    ...VARIABLES.filter((name) => !excluded.has(name) && (SECRET_VARIABLES.includes(name) || env[name] === undefined)),
  ];
}

/** `inherited` holds only inheritable variables, so it never overrides a value that the user gave. */
export function withInherited(env: GivenSettings['env'], inherited: Variables): GivenSettings['env'] {
  const values = [...inherited].flatMap(([name, { value }]) => (value ? [[name, value]] : []));
  return { ...env, ...Object.fromEntries(values) };
}

function listSettings({ flags, env }: GivenSettings, inherited: Variables): ShownSetting[] {
  const merged = withInherited(env, inherited);
  const sourceOf = (variable: string): string => inherited.get(variable)?.source ?? LOCAL_SOURCES.env;
  const shownFlags = flags.flatMap((flag): ShownSetting[] => {
    const { name, variable } = flag;
    const value = flag.value ?? merged[variable];
    if (value) return [{ name, value, source: flag.value ? LOCAL_SOURCES.flag : sourceOf(variable) }];
    return flag.default ? [{ name, value: flag.default, source: LOCAL_SOURCES.default }] : [];
  });
  const shownVariables = VARIABLES.flatMap((variable): ShownSetting[] => {
    const isSecret = SECRET_VARIABLES.includes(variable);
    const name = [variable, ...(isSecret ? [`${variable}_FILE`] : [])].find((one) => merged[one]?.trim());
    return name ? [{ name, value: isSecret ? undefined : merged[name]?.trim(), source: sourceOf(name) }] : [];
  });
  return [...shownFlags, ...shownVariables];
}
