import { readFile } from 'node:fs/promises';
import type { RequestOptions } from 'node:https';
// The package's index would add its informers, WebSockets and tar to the bundle.
import { KubeConfig } from '@kubernetes/client-node/dist/config.js';
import type { Cluster, User } from '@kubernetes/client-node/dist/config_types.js';
import { type ClientOptions, KubeClient } from './client.ts';
import { RefreshingCredentials } from './credentials.ts';
import { type KubeconfigOptions, loadKubeconfig } from './kubeconfig.ts';
import { type Access, KubeTransport } from './transport.ts';

export type ConnectOptions = KubeconfigOptions & Pick<ClientOptions, 'timeoutMs' | 'pageSize'>;

export interface Connection {
  client: KubeClient;
  config: KubeConfig;
  /** Set only when we use the pod's own ServiceAccount. */
  podNamespace: string | undefined;
}

/** Reads the configuration by kubectl's rules, or else the pod's. It sends no request. */
export async function connect(options: ConnectOptions): Promise<Connection> {
  const { document, tokenFile, podNamespace } = await loadKubeconfig(options);
  const config = new KubeConfig();
  // As for kubectl, a broken entry matters only when it is the one in use, and that one has been checked.
  config.loadFromString(JSON.stringify(document), { onInvalidEntry: 'filter' });
  const cluster = config.getCurrentCluster();
  if (!cluster) throw new Error('The current context of the kubeconfig has no usable cluster');
  const credentials = new RefreshingCredentials(accessLoader(cluster, config.getCurrentUser(), tokenFile));
  const client = new KubeClient(new KubeTransport(cluster.server, credentials), options);
  return { client, config, podNamespace };
}

function accessLoader(
  cluster: Cluster,
  user: User | null,
  tokenFile: string | undefined,
): (afterRefusal: boolean) => Promise<Access> {
  // Plain HTTP is `kubectl proxy`. Like kubectl we send it no credentials; the library accepts it only as "insecure".
  const plain = cluster.server.startsWith('http:');
  let session: KubeConfig | undefined;
  return async (afterRefusal) => {
    // Plugins cache their token inside the KubeConfig, so a refused one is dropped by starting anew.
    if (!session || afterRefusal) {
      session = new KubeConfig();
      session.loadFromClusterAndUser(
        { ...cluster, skipTLSVerify: cluster.skipTLSVerify || plain },
        user && !plain ? user : { name: 'anonymous' },
      );
    }
    const access: RequestOptions & Pick<Access, 'headers'> = { headers: {} };
    await session.applyToHTTPSOptions(access);
    if (tokenFile && !plain) access.headers.Authorization = `Bearer ${(await readFile(tokenFile, 'utf8')).trim()}`;
    return access as Access;
  };
}
