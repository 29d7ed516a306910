import { readFile } from 'node:fs/promises';
import type { RequestOptions } from 'node:https';
// Importing the package's index would add its informers, WebSockets and tar to the bundle.
import { KubeConfig } from '@kubernetes/client-node/dist/config.js';
import type { Cluster, User } from '@kubernetes/client-node/dist/config_types.js';
import { type ClientOptions, KubeClient } from './client.ts';
import { CredentialSource, type Credentials } from './credentials.ts';
import { type KubeconfigOptions, loadKubeconfig } from './kubeconfig.ts';
import { KubeTransport } from './transport.ts';

type ConnectOptions = KubeconfigOptions & Pick<ClientOptions, 'timeoutMs' | 'pageSize'>;

/** `podNamespace` is set only when the pod's own ServiceAccount is in use. */
export type KubeConnection = Awaited<ReturnType<typeof connect>>;

/**
 * Creates a client from the kubeconfig that kubectl would use, or else from the pod's ServiceAccount. It sends no
 * request.
 */
export async function connect(options: ConnectOptions) {
  const { document, tokenFile, podNamespace } = await loadKubeconfig(options);
  const config = new KubeConfig();
  // Like kubectl, ignore broken entries that are not in use. `loadKubeconfig` has checked the entries that are.
  config.loadFromString(JSON.stringify(document), { onInvalidEntry: 'filter' });
  const cluster = config.getCurrentCluster();
  if (!cluster) throw new Error('The current context of the kubeconfig has no usable cluster');
  const credentials = new CredentialSource(credentialLoader(cluster, config.getCurrentUser(), tokenFile));
  const client = new KubeClient(new KubeTransport(cluster.server, credentials), options);
  return { client, config, podNamespace };
}

function credentialLoader(
  cluster: Cluster,
  user: User | null,
  tokenFile: string | undefined,
): (afterRejection: boolean) => Promise<Credentials> {
  // A plain HTTP server is usually `kubectl proxy`. Like kubectl, this client sends it no credentials.
  // @kubernetes/client-node accepts such a server only with skipTLSVerify.
  const plain = cluster.server.startsWith('http:');
  let session: KubeConfig | undefined;
  return async (afterRejection) => {
    // Plugins cache their token inside the KubeConfig, so a rejected token is dropped by making a new KubeConfig.
    if (!session || afterRejection) {
      session = new KubeConfig();
      session.loadFromClusterAndUser(
        { ...cluster, skipTLSVerify: cluster.skipTLSVerify || plain },
        user && !plain ? user : { name: 'anonymous' },
      );
    }
    const credentials: RequestOptions & Pick<Credentials, 'headers'> = { headers: {} };
    await session.applyToHTTPSOptions(credentials);
    if (tokenFile && !plain) credentials.headers.Authorization = `Bearer ${(await readFile(tokenFile, 'utf8')).trim()}`;
    return credentials as Credentials;
  };
}
