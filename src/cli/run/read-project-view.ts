import { type ConnectedView, snapshotOfLabels } from '../../commands/inventory/view.ts';
import type { Policy } from '../../core/api/policy.ts';
import type { Service } from '../../core/api/service.ts';
import { errorMessage } from '../../core/text.ts';
import type { KubeClient } from '../../kube/client.ts';
import { createLog } from '../../runtime/log.ts';
import { NoClusterError, UsageError } from '../../runtime/usage-error.ts';
import { type ReadError, ReadErrors } from '../../state/read-errors.ts';
import { readProject } from '../../state/read-project.ts';
import { SERVICES } from '../../state/resources.ts';
import { readClusterSettings } from '../config/cluster.ts';
import { readHetznerSettings } from '../config/hetzner.ts';
import { readPolicy } from '../config/policy.ts';
import type { Env, Flags } from '../config/setting.ts';
import { connectCluster } from '../connect.ts';
import { connectHetzner } from '../connect-hetzner.ts';
import { withClusterRead } from './read-cluster.ts';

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
