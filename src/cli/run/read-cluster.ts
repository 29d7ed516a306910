// Connects `doctor`, `plan`, `list` and `prune`, whose settings come partly from the user and partly from the cluster.

import { type ConnectedView, snapshotOfLabels } from '../../commands/inventory/view.ts';
import type { Policy, TenantPolicy } from '../../core/api/policy.ts';
import type { Service } from '../../core/api/service.ts';
import { errorMessage } from '../../core/text.ts';
import type { KubeClient } from '../../kube/client.ts';
import { createLog } from '../../runtime/log.ts';
import { NoClusterError, UsageError } from '../../runtime/usage-error.ts';
import { readInstalledPolicy, type Variables } from '../../state/container-variables.ts';
import { type GivenSettings, type Installation, readInstallation, withInherited } from '../../state/installation.ts';
import { type ReadError, ReadErrors } from '../../state/read-errors.ts';
import { type ClusterRead, readOnce, readOnly } from '../../state/read-once.ts';
import { readProject } from '../../state/read-project.ts';
import { SERVICES } from '../../state/resources.ts';
import { CLUSTER_FLAGS, type Flag, POLICY_FILE_FLAG, POLICY_FLAGS, WRITE_IDS_FLAG } from '../config/flags.ts';
import { readHetznerSettings } from '../config/hetzner.ts';
import { readClusterSettings, readPolicy } from '../config/policy.ts';
import { readTenantPolicy, tenantPolicyIn } from '../config/policy-file.ts';
import { type Env, type Flags, passedValue, SettingError, variableOf } from '../config/setting.ts';
import { connectCluster } from '../connect.ts';
import { connectHetzner, type HetznerClients } from '../connect-hetzner.ts';

const INHERITABLE_FLAGS: readonly Flag[] = [
  ...Object.values(POLICY_FLAGS.flags),
  WRITE_IDS_FLAG,
  CLUSTER_FLAGS.flags.namespace,
  POLICY_FILE_FLAG,
];
const FLAG = `--${POLICY_FILE_FLAG.name}`;

/** Connects, reads the cluster and its Hetzner project once, and disconnects after `use`. */
export async function withClusterRead<T>(
  flags: Flags,
  env: Env,
  use: (clusterRead: ClusterRead, hetzner: HetznerClients | undefined) => T | Promise<T>,
): Promise<T> {
  // The settings are all parsed here, so that a mistyped flag is reported before any request.
  readPolicy(flags, env);
  const givenPolicy = await readTenantPolicy(flags, env);
  const cluster = readClusterSettings(flags, env);
  const { client: writable, config, namespace } = await connectCluster(cluster);
  const client = readOnly(writable);
  try {
    const readErrors = new ReadErrors();
    const expected = { namespace, isExplicit: Boolean(cluster.namespace) };
    const found = await readInstallation(client, expected, givenSettings(flags, env), readErrors);
    const { installation, tenantPolicy = givenPolicy } = await withInstalledPolicy(client, found, readErrors);
    const merged = mergeSettings(flags, env, installation.inherited);
    const policy = { ...merged.policy, tenantPolicy };
    const hetzner = connectHetzner(merged.hetzner, createLog('silent'));
    // The report shows the URL, so any user name and password are taken out of it.
    const server = config.getCurrentCluster()?.server.replace(/\/\/[^/]*@/, '//') ?? '';
    return await use(await readOnce({ client, server, installation, policy, hetzner, readErrors }), hetzner);
  } finally {
    client.close();
  }
}

export function givenSettings(flags: Flags, env: Env): GivenSettings {
  return {
    env,
    flags: INHERITABLE_FLAGS.map((flag) => ({
      name: `--${flag.name}`,
      variable: variableOf(flag),
      value: passedValue(flags, flag),
      default: flag.default,
    })),
  };
}

/** Parses the user's settings together with the inherited ones. An error in an inherited value names its origin. */
export function mergeSettings(flags: Flags, env: Env, inherited: Variables) {
  const merged = withInherited(env, inherited);
  try {
    return { policy: readPolicy(flags, merged), hetzner: readHetznerSettings(merged) };
  } catch (error) {
    if (!(error instanceof SettingError)) throw error;
    const variable = inherited.get(error.source);
    throw variable?.value ? new UsageError(`${error.message} (from the ${variable.source})`) : error;
  }
}

/**
 * Reads the policy that the installation mounts, unless the user gave one. In the returned installation, the settings
 * name that policy's ConfigMap in place of its path in the pod, and nothing if the policy is empty.
 */
async function withInstalledPolicy(
  client: KubeClient,
  installation: Installation,
  readErrors: ReadErrors,
): Promise<{ installation: Installation; tenantPolicy?: TenantPolicy }> {
  const { install, inherited } = installation;
  const path = inherited.get(variableOf(POLICY_FILE_FLAG))?.value;
  if (typeof install === 'string' || !path) return { installation };
  const others = installation.settings.filter(({ name }) => name !== FLAG);
  const without = { installation: { ...installation, settings: others } };
  const { source, value = '', unreadable } = await readInstalledPolicy(client, install, path);
  try {
    if (unreadable) throw new UsageError(`${unreadable}. Pass ${FLAG} to this command`);
    const tenantPolicy = tenantPolicyIn(value, `the ${source}`);
    if (tenantPolicy.deny.length + tenantPolicy.rules.length === 0) return without;
    return { installation: { ...installation, settings: [...others, { name: FLAG, source }] }, tenantPolicy };
  } catch (error) {
    if (!(error instanceof UsageError)) throw error;
    readErrors.add('records', 'the installed policy', error.message);
    return without;
  }
}

/**
 * Reads the project for `list` or `prune`: with the cluster if that can be read, and else with the token alone. It
 * throws if the balancers cannot be read.
 */
export async function readProjectView(flags: Flags, env: Env): Promise<ConnectedView> {
  // The settings are checked first, so that a mistake in them is not taken for a cluster that no longer exists.
  const policy = readPolicy(flags, env);
  const cluster = readClusterSettings(flags, env);
  readHetznerSettings(env);
  if (cluster.kubeconfig ?? cluster.context) (await connectCluster(cluster)).client.close();
  const read = await withClusterRead(flags, env, (clusterRead, hetzner) => ({ ...clusterRead, hetzner })).catch(
    (error: unknown) => {
      if (error instanceof UsageError) return error;
      throw error;
    },
  );
  if (read instanceof UsageError) return readWithTokenAlone(policy, env, read);
  const { snapshot, services, readErrors, hetzner, client } = read;
  if (!hetzner || !snapshot.cloud.balancers) throw unreadableProject(readErrors);
  const unread = readErrors.all.find(({ category }) => category !== 'extras' && category !== 'hetzner');
  return {
    snapshot: unread ? snapshotOfLabels(policy, undefined, snapshot.cloud) : snapshot,
    services,
    noCluster: unread && cannotRead(unread),
    isPartlyRead: unread !== undefined,
    cloud: hetzner.cloud,
    readAgain: () => readProjectView(flags, env),
    readServices: () => readServices(client).finally(() => client.close()),
  };
}

async function readWithTokenAlone(policy: Policy, env: Env, clusterError: UsageError): Promise<ConnectedView> {
  const noCluster = `${errorMessage(clusterError).replace(/\.$/, '')}.`;
  const hetzner = connectHetzner(readHetznerSettings(env), createLog('silent'));
  if (!hetzner) throw new UsageError(`There is no token: set HCLOUD_TOKEN. The cluster's cannot be used: ${noCluster}`);
  const readErrors = new ReadErrors();
  const { cloud } = await readProject(hetzner, readErrors);
  if (!cloud.balancers) throw unreadableProject(readErrors);
  return {
    snapshot: snapshotOfLabels(policy, undefined, cloud),
    services: [],
    noCluster,
    isPartlyRead: !(clusterError instanceof NoClusterError),
    cloud: hetzner.cloud,
    readAgain: () => readWithTokenAlone(policy, env, clusterError),
    readServices: async () => [],
  };
}

/** Asks for no pages, so that the number of requests does not grow with the cluster. */
async function readServices(client: KubeClient): Promise<Service[]> {
  const list = await client.get<{ items: Parameters<typeof SERVICES.transform>[0][] }>(SERVICES.path);
  if (!list) throw new Error('The API server does not list the Services');
  return list.items.flatMap((raw) => SERVICES.transform(raw) ?? []);
}

function unreadableProject({ all }: ReadErrors): UsageError {
  const ofHetzner = all.filter(({ category }) => category === 'hetzner');
  return new UsageError(ofHetzner.map(cannotRead).join(' '));
}

function cannotRead({ what, why }: ReadError): string {
  return `Cannot read ${what}. ${why}`;
}
