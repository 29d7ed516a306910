import { INSTALLED_FLAGS } from '../../cli/config/installed.ts';
import { variableOf } from '../../cli/config/setting.ts';
import { PRODUCT } from '../../core/api/names.ts';
import { listSome } from '../../core/text.ts';
import type { KubeClient } from '../../kube/client.ts';
import { UsageError } from '../../runtime/usage-error.ts';
import { explainApiError, type ReadErrors } from '../read-errors.ts';
import {
  containersOf,
  literal,
  readVariables,
  Stores,
  type Variable,
  type Variables,
  type Workload,
  workloadName,
} from './workload.ts';

/** Our Deployment, or `unknown` when we may not look everywhere that it could be. */
export type Install = Workload | 'absent' | 'unknown';

/** The Secret that the install guides of HCCM and of the CSI driver create. */
const HCLOUD_SECRET = 'hcloud';

export async function findInstall(
  client: KubeClient,
  home: { readonly namespace: string; readonly isStated: boolean },
  readErrors: ReadErrors,
): Promise<Install> {
  const search = async (path: string): Promise<Workload[]> => {
    const named = await client.list(path, (raw: Workload) => raw, { fieldSelector: `metadata.name=${PRODUCT}` });
    if (named.length > 0) return named;
    return client.list(path, (raw: Workload) => raw, { labelSelector: `app.kubernetes.io/name=${PRODUCT}` });
  };
  const atHome = ({ metadata }: Workload): boolean => metadata.namespace === home.namespace;
  try {
    const found = await search('/apis/apps/v1/deployments');
    const choice = home.isStated && found.some(atHome) ? found.filter(atHome) : found;
    if (choice.length <= 1) return choice[0] ?? 'absent';
    throw new UsageError(`Found several installs: ${listSome(choice.map(workloadName), 3)}. Choose with --namespace`);
  } catch (error) {
    if (error instanceof UsageError) throw error;
    const why = explainApiError(error);
    const what = 'the installed settings';
    const found = await readErrors.tryRead(
      'settings',
      what,
      search(`/apis/apps/v1/namespaces/${home.namespace}/deployments`),
    );
    if (found && (found[0] || home.isStated)) return found[0] ?? 'absent';
    readErrors.add('settings', what, `${why}. Say with --namespace where hcloud-warden runs, or will`);
    return 'unknown';
  }
}

/** The Deployment's variables, with its flags written as the variables that they override. */
export async function installedVariables(
  client: KubeClient,
  workload: Workload,
  wanted: readonly string[],
): Promise<Variables> {
  const containers = containersOf(workload);
  const container = containers.find(({ name }) => name === PRODUCT) ?? containers[0] ?? {};
  const source = `Deployment ${workloadName(workload)}`;
  const variables = await readVariables(client, { workload, container, source }, wanted);
  const words = [...(container.command ?? []), ...(container.args ?? [])];
  for (const flag of INSTALLED_FLAGS.filter((one) => wanted.includes(variableOf(one)))) {
    const at = words.findLastIndex((word) => word.split('=')[0] === `--${flag.name}`);
    const word = words[at];
    if (word === undefined) continue;
    variables.set(variableOf(flag), literal(source, word.includes('=') ? word.replace(/^.*?=/, '') : words[at + 1]));
  }
  return variables;
}

/** Before an install. The network comes only with the token, since another token may be another project's. */
export async function sharedVariables(
  client: KubeClient,
  namespace: string,
  wanted: readonly string[],
): Promise<Variables> {
  const variables = new Map<string, Variable>();
  if (!wanted.includes('HCLOUD_TOKEN')) return variables;
  for (const place of new Set([namespace, 'kube-system'])) {
    const { source, data, unreadable } = await new Stores(client, place).read('Secret', HCLOUD_SECRET);
    if (!data.token && !unreadable) continue;
    variables.set('HCLOUD_TOKEN', { source, value: data.token, unreadable });
    if (data.network && wanted.includes('HCLOUD_NETWORK'))
      variables.set('HCLOUD_NETWORK', { source, value: data.network });
    if (data.token) break;
  }
  return variables;
}
