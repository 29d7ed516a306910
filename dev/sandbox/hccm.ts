import { isIPv4 } from 'node:net';
import { type Daemon, type Environment, startDaemon } from './processes.ts';
import type { Sandbox } from './sandbox.ts';

const NAME = 'hcloud-cloud-controller-manager';
const NAMESPACE = 'kube-system';
/** HCCM's ServiceAccount, as `cluster.writesBy` names it. */
export const HCCM_USER = `system:serviceaccount:${NAMESPACE}:${NAME}`;
/** How HCCM's `userAgent` starts in the simulator's request log. */
export const HCCM_AGENT = 'hcloud-cloud-controller';
export const HCCM_MISSING = `HCCM_BIN is not set: it names a build of ${NAME}`;

export interface HccmOptions {
  /** `HCLOUD_NETWORK` (by default the sandbox's) and `HCLOUD_LOAD_BALANCERS_*`. Any other name is refused. */
  env?: Environment;
}

const SETTABLE = /^HCLOUD_(NETWORK|LOAD_BALANCERS_[A-Z0-9_]+)$/;

/** Left to its defaults, HCCM calls the metadata address and listens on every interface. */
const FIXED_ENVIRONMENT = {
  HCLOUD_NETWORK_DISABLE_ATTACHED_CHECK: 'true',
  HCLOUD_NETWORK_ROUTES_ENABLED: 'false',
  HCLOUD_METRICS_ENABLED: 'false',
  ROBOT_ENABLED: 'false',
};
const FIXED_FLAGS = [
  '--cloud-provider=hcloud',
  '--allow-untagged-cloud',
  '--secure-port=0',
  '--webhook-secure-port=0',
  '--configure-cloud-routes=false',
  '--leader-elect=false',
];

export function hasHccm(): boolean {
  return Boolean(process.env.HCCM_BIN);
}

/** The whole environment of the process: nothing is inherited. */
export function hccmEnvironment({ hetzner, network }: Pick<Sandbox, 'hetzner' | 'network'>, env: Environment = {}) {
  const refused = Object.keys(env).filter((name) => !SETTABLE.test(name));
  if (refused.length > 0) {
    throw new Error(`HCCM takes only HCLOUD_NETWORK and HCLOUD_LOAD_BALANCERS_* here, not ${refused.join(', ')}`);
  }
  const { endpoint, token } = hetzner;
  const host = URL.canParse(endpoint) ? new URL(endpoint).hostname : '';
  if (!isIPv4(host) || !host.startsWith('127.')) {
    throw new Error(`HCCM runs only against a loopback address, not ${JSON.stringify(endpoint)}`);
  }
  return {
    HCLOUD_NETWORK: network?.name,
    ...env,
    ...FIXED_ENVIRONMENT,
    HCLOUD_ENDPOINT: endpoint,
    HCLOUD_TOKEN: token,
  };
}

/** Runs Hetzner's own controller, the binary in HCCM_BIN, against the sandbox. The caller stops it. */
export async function startHccm(
  sandbox: Pick<Sandbox, 'cluster' | 'hetzner' | 'network'>,
  options: HccmOptions = {},
): Promise<Daemon> {
  const binary = process.env.HCCM_BIN;
  if (!binary) throw new Error(HCCM_MISSING);
  const env = hccmEnvironment(sandbox, options.env);
  const { cluster } = sandbox;
  await grantAccess(cluster);
  const flags = [...FIXED_FLAGS, `--kubeconfig=${await cluster.kubeconfigFor(NAMESPACE, NAME)}`];
  const daemon = startDaemon(binary, flags, { env, cwd: cluster.folder });
  await daemon.until('HCCM to start', async () => /(Started|Skipping).*"service-lb-controller"/.test(daemon.logs()));
  return daemon;
}

async function grantAccess({ api }: Sandbox['cluster']): Promise<void> {
  const metadata = { name: NAME };
  const replies = [
    await api('POST', `/api/v1/namespaces/${NAMESPACE}/serviceaccounts`, { metadata }),
    await api('POST', '/apis/rbac.authorization.k8s.io/v1/clusterrolebindings', {
      metadata,
      roleRef: { apiGroup: 'rbac.authorization.k8s.io', kind: 'ClusterRole', name: 'cluster-admin' },
      subjects: [{ kind: 'ServiceAccount', name: NAME, namespace: NAMESPACE }],
    }),
  ];
  const failed = replies.find(({ status }) => status !== 201 && status !== 409);
  if (failed) throw new Error(`Cannot give HCCM its account: ${failed.body.message}`);
}

export interface HccmWorkloadOptions {
  kind?: 'Deployment' | 'DaemonSet';
  env?: Record<string, string>;
}

const workloadsPath = (kind: string): string => `/apis/apps/v1/namespaces/${NAMESPACE}/${kind.toLowerCase()}s`;

/** Creates or replaces the object by which hcloud-warden sees HCCM. It starts no process. */
export async function declareHccm(
  { cluster }: Pick<Sandbox, 'cluster'>,
  { kind = 'Deployment', env = {} }: HccmWorkloadOptions = {},
): Promise<void> {
  const labels = { app: NAME };
  const container = {
    name: NAME,
    image: `hetznercloud/${NAME}:v1.35.0`,
    env: Object.entries(env).map(([name, value]) => ({ name, value })),
  };
  const spec = {
    selector: { matchLabels: labels },
    template: { metadata: { labels }, spec: { containers: [container] } },
  };
  const { status, body } = await cluster.api(
    'PATCH',
    `${workloadsPath(kind)}/${NAME}?fieldManager=sandbox`,
    { apiVersion: 'apps/v1', kind, metadata: { name: NAME }, spec },
    { contentType: 'application/apply-patch+yaml' },
  );
  if (status >= 300) throw new Error(`Cannot declare HCCM's ${kind}: ${body.message}`);
}

export async function undeclareHccm({ cluster }: Pick<Sandbox, 'cluster'>): Promise<void> {
  for (const kind of ['Deployment', 'DaemonSet']) await cluster.api('DELETE', `${workloadsPath(kind)}/${NAME}`);
}
