import { randomUUID } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { stringify } from 'yaml';
import { type Api, groupsOf } from './api-client.ts';
import { type AuditedRequest, readAuditLogs, WRITE_VERBS } from './audit.ts';
import { type ApiServer, type ApiServerOptions, type EtcdBackup, startControlPlane } from './control-plane.ts';
import { GO_SETTINGS, type RunResult, run } from './processes.ts';
import { temporaryFolder } from './reaper.ts';
import { type ClusterTools, findClusterTools, type ToolOptions } from './tools.ts';

export type ClusterOptions = ApiServerOptions &
  Pick<ToolOptions, 'onProgress'> & {
    /** The data of another cluster's etcd, from `backUpEtcd`. */
    etcdData?: string;
  };

export interface KubectlOptions {
  input?: string;
  /** The user to act as. `system:node:NAME` is that Node's kubelet. */
  as?: string;
  kubeconfig?: string;
  timeoutMs?: number;
}

/** A real etcd and kube-apiserver. No controller or kubelet runs: no pod starts, and no namespace finishes deleting. */
export interface Cluster {
  /** The path of an administrator's kubeconfig. */
  kubeconfig: string;
  server: string;
  /** The CA of every API server, as PEM. */
  ca: string;
  /** A folder for a test's own files, removed by `stop`. */
  folder: string;
  tools: ClusterTools;
  apiServer: ApiServer;
  api: Api;
  kubectl(args: string[], options?: KubectlOptions): Promise<RunResult>;
  helm(args: string[], options?: { input?: string }): Promise<RunResult>;
  /** `api` and `kubectl` as the kubelet of this Node. */
  kubelet(nodeName: string): Pick<Cluster, 'api' | 'kubectl'>;
  tokenFor(namespace: string, serviceAccount: string): Promise<string>;
  /** The path of a kubeconfig for an existing ServiceAccount. `server` may name a proxy or another API server. */
  kubeconfigFor(namespace: string, serviceAccount: string, options?: { server?: string }): Promise<string>;
  /** The path of a kubeconfig that acts as this user, and reaches the API server at `server`. */
  kubeconfigAs(user: string, server: string): string;
  restartApiServer: ApiServer['restart'];
  /** A further API server on the same etcd and CA. */
  addApiServer(options?: ApiServerOptions): Promise<ApiServer>;
  /** Copies etcd's data while it runs. */
  backUpEtcd(): Promise<EtcdBackup>;
  /** A ServiceAccount's requests, or another user's writes, oldest first. */
  requestsBy(user: string): AuditedRequest[];
  /** A user's attempts to write. Writes to Leases are left out, since a leader never stops renewing. */
  writesBy(user: string): AuditedRequest[];
  stop(): Promise<void>;
}

const TOKEN_LIFETIME_SECONDS = 7 * 86_400;

export async function startCluster(options: ClusterOptions = {}): Promise<Cluster> {
  const tools = await findClusterTools({ onProgress: options.onProgress });
  options.onProgress?.('Starting etcd and kube-apiserver');
  const folder = temporaryFolder('cluster');
  const controlPlane = await startControlPlane(tools, folder, options.etcdData);
  const stop = async (): Promise<void> => {
    await controlPlane.stop();
    await rm(folder, { recursive: true, force: true });
  };
  const apiServer = await controlPlane.addApiServer(options).catch(async (error) => {
    await stop();
    throw error;
  });
  const { api, server } = apiServer;
  const { ca, adminToken, addApiServer } = controlPlane;

  function writeKubeconfig(user: string, token: string, address: string = server, as?: string): string {
    const path = join(folder, `${user}-${randomUUID().slice(0, 8)}.kubeconfig`);
    const cluster = { server: address, 'certificate-authority-data': Buffer.from(ca).toString('base64') };
    const config = {
      apiVersion: 'v1',
      kind: 'Config',
      clusters: [{ name: 'sandbox', cluster }],
      users: [{ name: user, user: { token, ...(as && { as, 'as-groups': groupsOf(as) }) } }],
      contexts: [{ name: 'sandbox', context: { cluster: 'sandbox', user } }],
      'current-context': 'sandbox',
    };
    writeFileSync(path, stringify(config), { mode: 0o600 });
    return path;
  }

  const kubeconfig = writeKubeconfig('admin', adminToken);
  // With a home of their own, the tools neither read the user's settings nor fill their caches. PATH is for `diff`.
  const env = { ...GO_SETTINGS, PATH: process.env.PATH, HOME: folder, KUBECONFIG: kubeconfig };

  const kubectl: Cluster['kubectl'] = (args, { input, as, timeoutMs, kubeconfig: config = kubeconfig } = {}) => {
    const identity = as ? [`--as=${as}`, ...groupsOf(as).map((group) => `--as-group=${group}`)] : [];
    return run(tools.kubectl, [...identity, ...args], { input, timeoutMs, env: { ...env, KUBECONFIG: config } });
  };

  const tokenFor: Cluster['tokenFor'] = async (namespace, name) => {
    const request = { spec: { expirationSeconds: TOKEN_LIFETIME_SECONDS } };
    const { status, body } = await api(
      'POST',
      `/api/v1/namespaces/${namespace}/serviceaccounts/${name}/token`,
      request,
    );
    if (status !== 201) throw new Error(`No token for ${namespace}/${name}: ${body.message}`);
    return body.status.token;
  };

  const requestsBy: Cluster['requestsBy'] = (user) => readAuditLogs(folder).filter((request) => request.user === user);

  return {
    kubeconfig,
    server,
    ca,
    folder,
    tools,
    apiServer,
    api,
    kubectl,
    helm: (args, { input } = {}) => run(tools.helm, args, { input, env }),
    kubelet(nodeName) {
      const as = `system:node:${nodeName}`;
      return {
        api: (method, path, body, rest) => api(method, path, body, { ...rest, as }),
        kubectl: (args, rest) => kubectl(args, { ...rest, as }),
      };
    },
    tokenFor,
    kubeconfigFor: async (namespace, name, via) => writeKubeconfig(name, await tokenFor(namespace, name), via?.server),
    kubeconfigAs: (user, via) => writeKubeconfig('admin', adminToken, via, user),
    restartApiServer: apiServer.restart,
    addApiServer,
    backUpEtcd: controlPlane.backUpEtcd,
    requestsBy,
    writesBy: (user) =>
      requestsBy(user).filter(({ verb, resource }) => WRITE_VERBS.includes(verb) && resource !== 'leases'),
    stop,
  };
}
