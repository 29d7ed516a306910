import { generateKeyPairSync, randomUUID } from 'node:crypto';
import { cpSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { type Api, createApi } from './api-client.ts';
import { AUDIT_LOG_SUFFIX, AUDIT_POLICY } from './audit.ts';
import { createAuthority } from './authority.ts';
import { eventually } from './eventually.ts';
import { freePort } from './ports.ts';
import { type Daemon, GO_SETTINGS, startDaemon } from './processes.ts';
import type { ClusterTools } from './tools.ts';

export interface ApiServerOptions {
  /** A loopback address; by default 127.0.0.1. */
  bindAddress?: string;
  port?: number;
  /** Further DNS names and IP addresses for the serving certificate. */
  extraSans?: string[];
  /** The address at which pods reach this API server. It is for a cluster with a controller manager and kubelets. */
  addressForPods?: string;
  /** Further kube-apiserver flags, which win over the sandbox's own. */
  args?: string[];
}

export interface ApiServer {
  server: string;
  address: string;
  port: number;
  api: Api;
  logs(): string;
  signal(signal: NodeJS.Signals): void;
  kill(): Promise<void>;
  /** Kills the API server if it is running, and starts it at the same address, with these changes. */
  restart(changes?: Pick<ApiServerOptions, 'extraSans' | 'args'>): Promise<void>;
}

export interface EtcdBackup {
  /**
   * Stops every API server, puts etcd's data back with no revision bump, and starts them again. It can be called more
   * than once.
   */
  restore(): Promise<void>;
  /** The same, except that the API servers keep running, which Kubernetes warns against. */
  restoreEtcdAlone(): Promise<void>;
  /** The folder with the data. */
  data: string;
}

export interface ControlPlane {
  ca: string;
  adminToken: string;
  addApiServer(options?: ApiServerOptions): Promise<ApiServer>;
  backUpEtcd(): Promise<EtcdBackup>;
  stop(): Promise<void>;
}

const WITHOUT_PODS = [
  // No controller manager runs, so no namespace gets its default ServiceAccount.
  '--disable-admission-plugins=ServiceAccount',
  // kube-apiserver's endpoint reconciler refuses to advertise a loopback address.
  '--endpoint-reconciler-type=none',
];

/** Starts etcd in `folder`, and makes the credentials that the API servers on it share. */
export async function startControlPlane(tools: ClusterTools, folder: string, etcdData?: string): Promise<ControlPlane> {
  if (etcdData) cpSync(etcdData, join(folder, 'etcd'), { recursive: true });
  const authority = await createAuthority();
  const adminToken = randomUUID();
  const { privateKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' });
  const write = (name: string, content: string | Buffer): string => {
    writeFileSync(join(folder, name), content);
    return join(folder, name);
  };
  const signingKey = write('service-accounts.key', privateKey.export({ type: 'sec1', format: 'pem' }));
  const etcd = await startEtcd(tools.etcd, folder);
  const daemons: Daemon[] = [];
  const apiServers: ApiServer[] = [];
  const sharedFlags = [
    `--etcd-servers=${etcd.url}`,
    `--tls-private-key-file=${write('serving.key', authority.key)}`,
    `--token-auth-file=${write('tokens.csv', `${adminToken},admin,admin,system:masters\n`)}`,
    `--service-account-key-file=${signingKey}`,
    `--service-account-signing-key-file=${signingKey}`,
    '--service-account-issuer=https://kubernetes.default.svc',
    '--service-cluster-ip-range=10.96.0.0/16',
    '--authorization-mode=Node,RBAC',
    '--enable-admission-plugins=NodeRestriction',
    '--enable-priority-and-fairness=false',
    '--profiling=false',
    `--audit-policy-file=${write('audit-policy.json', JSON.stringify(AUDIT_POLICY))}`,
  ];

  async function addApiServer(options: ApiServerOptions = {}): Promise<ApiServer> {
    const address = options.bindAddress ?? '127.0.0.1';
    if (!address.startsWith('127.')) throw new Error(`The sandbox listens on loopback only, not on ${address}`);
    const port = options.port ?? (await freePort(address));
    const server = `https://${address}:${port}`;
    const api = createApi(server, authority.certificate, adminToken);

    async function launch({ extraSans = [], args = [], addressForPods }: ApiServerOptions): Promise<Daemon> {
      const id = `apiserver-${randomUUID()}`;
      const flags = [
        `--bind-address=${address}`,
        `--advertise-address=${addressForPods ?? address}`,
        ...(addressForPods ? [] : WITHOUT_PODS),
        `--secure-port=${port}`,
        `--tls-cert-file=${write(`${id}.crt`, authority.issue([address, 'localhost', ...extraSans]))}`,
        `--audit-log-path=${join(folder, id + AUDIT_LOG_SUFFIX)}`,
      ];
      const launched = startDaemon(tools.apiServer, [...sharedFlags, ...flags, ...args], {
        env: GO_SETTINGS,
        cwd: folder,
      });
      daemons.push(launched);
      // The system namespaces may appear a moment after the server calls itself ready.
      for (const path of ['/readyz', '/api/v1/namespaces/kube-system', '/api/v1/namespaces/default']) {
        await launched.until(`kube-apiserver's ${path}`, async () => (await api('GET', path)).status === 200);
      }
      return launched;
    }

    let settings = options;
    let daemon = await launch(settings);
    const apiServer: ApiServer = {
      server,
      address,
      port,
      api,
      logs: () => daemon.logs(),
      signal: (signal) => daemon.signal(signal),
      kill: async () => void (await daemon.kill()),
      async restart(changes) {
        await daemon.kill();
        settings = { ...settings, ...changes };
        daemon = await launch(settings);
      },
    };
    apiServers.push(apiServer);
    return apiServer;
  }

  async function backUpEtcd(): Promise<EtcdBackup> {
    const copy = await etcd.copyData();
    return {
      data: copy,
      restoreEtcdAlone: () => etcd.restartFrom(copy),
      async restore() {
        await Promise.all(apiServers.map((apiServer) => apiServer.kill()));
        await etcd.restartFrom(copy);
        await Promise.all(apiServers.map((apiServer) => apiServer.restart()));
      },
    };
  }

  return {
    ca: authority.certificate,
    adminToken,
    addApiServer,
    backUpEtcd,
    stop: async () => void (await Promise.all([etcd, ...daemons].map((daemon) => daemon.kill()))),
  };
}

async function startEtcd(program: string, folder: string) {
  const data = join(folder, 'etcd');
  const url = `http://127.0.0.1:${await freePort()}`;
  const peerUrl = `http://127.0.0.1:${await freePort()}`;
  const flags = [
    `--data-dir=${data}`,
    `--listen-client-urls=${url}`,
    `--advertise-client-urls=${url}`,
    `--listen-peer-urls=${peerUrl}`,
    `--initial-advertise-peer-urls=${peerUrl}`,
    `--initial-cluster=default=${peerUrl}`,
    '--unsafe-no-fsync',
    // Even a single member waits for the election timeout before it serves.
    '--heartbeat-interval=50',
    '--election-timeout=250',
  ];
  // etcd 3.4 starts on arm64 only when told to.
  const env = { ...GO_SETTINGS, ETCD_UNSUPPORTED_ARCH: process.arch === 'arm64' ? 'arm64' : undefined };
  async function launch(): Promise<Daemon> {
    const launched = startDaemon(program, flags, { env, cwd: folder });
    await launched.until('etcd', async () => (await fetch(`${url}/health`, { signal: AbortSignal.timeout(5000) })).ok);
    return launched;
  }

  let daemon = await launch();
  return {
    url,
    kill: () => daemon.kill(),
    /** etcd is paused meanwhile, so that the copy is of one moment. */
    async copyData(): Promise<string> {
      const copy = `${data}-${randomUUID()}`;
      daemon.signal('SIGSTOP');
      try {
        await eventually(() => /^State:\s+T/m.test(readFileSync(`/proc/${daemon.pid}/status`, 'utf8')));
        cpSync(data, copy, { recursive: true });
      } finally {
        daemon.signal('SIGCONT');
      }
      return copy;
    },
    async restartFrom(copy: string): Promise<void> {
      await daemon.kill();
      rmSync(data, { recursive: true });
      cpSync(copy, data, { recursive: true });
      daemon = await launch();
    },
  };
}
