export type ToolName =
  | 'etcd'
  | 'kube-apiserver'
  | 'kube-controller-manager'
  | 'kube-scheduler'
  | 'kubelet'
  | 'kube-proxy'
  | 'kubectl'
  | 'helm'
  | 'traefik'
  | 'actionlint';

export interface Platform {
  os: string;
  arch: string;
}

export interface Release {
  baseUrl: string;
  /** The download and the list of SHA-256 sums that covers it, both relative to `baseUrl`. */
  file: string;
  checksums: string;
  /** The program's path inside `file`, when that is an archive. */
  member?: string;
}

export interface Tool {
  /** The oldest major and minor version that the sandbox works with. */
  oldest: [number, number];
  versionArgs: string[];
  condaSpec: string;
  release(platform: Platform): Release;
}

export const KUBERNETES_MINOR = '1.34';
const KUBERNETES = `${KUBERNETES_MINOR}.3`;
const ETCD = '3.6.5';
const HELM = '4.2.0';
const TRAEFIK = '3.7.1';
const ACTIONLINT = '1.7.7';

function kubernetesRelease(program: string): Tool['release'] {
  return ({ os, arch }) => {
    const file = `v${KUBERNETES}/bin/${os}/${arch}/${program}`;
    return { baseUrl: 'https://dl.k8s.io/release', file, checksums: `${file}.sha256` };
  };
}

function kubernetesTool(program: string, condaPackage: string, oldestMinor: number): Tool {
  return {
    oldest: [1, oldestMinor],
    versionArgs: ['--version'],
    condaSpec: `${condaPackage}=${KUBERNETES_MINOR}`,
    release: kubernetesRelease(program),
  };
}

export const TOOLS: Record<ToolName, Tool> = {
  etcd: {
    oldest: [3, 4],
    versionArgs: ['--version'],
    condaSpec: 'etcd>=3.4.16',
    release: ({ os, arch }) => ({
      baseUrl: 'https://github.com/etcd-io/etcd/releases/download',
      file: `v${ETCD}/etcd-v${ETCD}-${os}-${arch}.${os === 'linux' ? 'tar.gz' : 'zip'}`,
      checksums: `v${ETCD}/SHA256SUMS`,
      member: `etcd-v${ETCD}-${os}-${arch}/etcd`,
    }),
  },
  'kube-apiserver': kubernetesTool('kube-apiserver', 'kubernetes-server', 30),
  'kube-controller-manager': kubernetesTool('kube-controller-manager', 'kubernetes-server', 30),
  'kube-scheduler': kubernetesTool('kube-scheduler', 'kubernetes-server', 30),
  kubelet: kubernetesTool('kubelet', 'kubernetes-node', 30),
  // From 1.32 on it needs no conntrack program.
  'kube-proxy': kubernetesTool('kube-proxy', 'kubernetes-node', 32),
  kubectl: {
    oldest: [1, 30],
    versionArgs: ['version', '--client'],
    condaSpec: `kubernetes-client=${KUBERNETES_MINOR}`,
    release: kubernetesRelease('kubectl'),
  },
  helm: {
    // Helm 3 neither applies on the server's side nor reads the conditions `Reconciling` and `Stalled`.
    oldest: [4, 0],
    versionArgs: ['version', '--short'],
    condaSpec: 'kubernetes-helm>=4',
    release: ({ os, arch }) => {
      const file = `helm-v${HELM}-${os}-${arch}.tar.gz`;
      return { baseUrl: 'https://get.helm.sh', file, checksums: `${file}.sha256sum`, member: `${os}-${arch}/helm` };
    },
  },
  traefik: {
    // The upstream chart refuses an older one.
    oldest: [3, 6],
    versionArgs: ['version'],
    condaSpec: 'traefik>=3.6',
    release: ({ os, arch }) => ({
      baseUrl: 'https://github.com/traefik/traefik/releases/download',
      file: `v${TRAEFIK}/traefik_v${TRAEFIK}_${os}_${arch}.tar.gz`,
      checksums: `v${TRAEFIK}/traefik_v${TRAEFIK}_checksums.txt`,
      member: 'traefik',
    }),
  },
  actionlint: {
    oldest: [1, 7],
    versionArgs: ['-version'],
    condaSpec: 'actionlint>=1.7',
    release: ({ os, arch }) => ({
      baseUrl: 'https://github.com/rhysd/actionlint/releases/download',
      file: `v${ACTIONLINT}/actionlint_${ACTIONLINT}_${os}_${arch}.tar.gz`,
      checksums: `v${ACTIONLINT}/actionlint_${ACTIONLINT}_checksums.txt`,
      member: 'actionlint',
    }),
  },
};

/** The host's operating system and architecture, as Go names them. */
export function currentPlatform(): Platform {
  return { os: process.platform, arch: process.arch === 'x64' ? 'amd64' : process.arch };
}
