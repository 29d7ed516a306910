import { type Hetzner, type Options as HetznerOptions, startHetzner } from '../simulator/simulator.ts';
import { type Cluster, type ClusterOptions, startCluster } from './cluster.ts';
import { startFront } from './front.ts';
import { type Environment, type RunResult, run } from './processes.ts';
import { PRODUCT } from './product.ts';
import { type ChartValues, installChart, uninstallChart } from './release.ts';
import { startReplica, type Warden, type WardenOptions } from './warden.ts';

export { WARDEN_USER, type Warden, type WardenOptions } from './warden.ts';

export interface SandboxOptions extends ClusterOptions {
  /** `false` leaves the project without the private network "k8s". */
  network?: boolean;
  hetzner?: HetznerOptions;
}

/** A real control plane, a simulated Hetzner project, and the built product between them. */
export interface Sandbox {
  cluster: Cluster;
  hetzner: Hetzner;
  network: ReturnType<Hetzner['addNetwork']> | undefined;
  /** Where the API server calls the webhooks. */
  webhookUrl: string;
  /** Installs or upgrades the chart. No pod runs, so the product's own settings go to `startWarden`. */
  install(values?: ChartValues): Promise<string>;
  uninstall(): Promise<void>;
  /** Starts a replica under the chart's ServiceAccount, installing the chart first if need be. */
  startWarden(options?: WardenOptions): Promise<Warden>;
  /** Runs the product once, as the administrator. */
  cli(args: string[], options?: { env?: Environment; input?: string }): Promise<RunResult>;
  /** Runs commands in bash until one fails, with `kubectl`, `helm` and `hcloud-warden` set up for this sandbox. */
  shell(commands: string, options?: { env?: Environment; cwd?: string }): Promise<RunResult>;
  /** A second cluster on a copy of this one's etcd, with the same Hetzner project. No replica runs in it yet. */
  copy(): Promise<Sandbox>;
  stop(): Promise<void>;
}

export async function startSandbox(options: SandboxOptions = {}): Promise<Sandbox> {
  const cluster = await startCluster(options);
  const hetzner = await startHetzner(options.hetzner).catch(async (error) => {
    await cluster.stop();
    throw error;
  });
  const network = options.network === false ? undefined : hetzner.addNetwork({ name: 'k8s' });
  return sandboxOf(cluster, hetzner, network, () => hetzner.stop());
}

async function sandboxOf(
  cluster: Cluster,
  hetzner: Hetzner,
  network: Sandbox['network'],
  stopHetzner: () => unknown,
): Promise<Sandbox> {
  const front = await startFront();
  const wardens: Warden[] = [];
  let installed: Promise<string> | undefined;

  const environment = (extra?: Environment): Environment => ({
    HOME: cluster.folder,
    ...hetzner.env,
    HCLOUD_NETWORK: network?.name,
    ...extra,
  });

  function install(values?: ChartValues): Promise<string> {
    installed = installChart(cluster, front.url, values).catch((error) => {
      installed = undefined;
      throw error;
    });
    return installed;
  }

  return {
    cluster,
    hetzner,
    network,
    webhookUrl: front.url,
    install,
    async uninstall() {
      installed = undefined;
      await uninstallChart(cluster);
    },
    async startWarden(settings = {}) {
      if (!settings.namespace) await (installed ?? install());
      const warden = await startReplica(cluster, front, { ...settings, env: environment(settings.env) });
      wardens.push(warden);
      return warden;
    },
    cli: (args, { env, input } = {}) =>
      run(process.execPath, [PRODUCT, ...args], {
        input,
        env: environment({ KUBECONFIG: cluster.kubeconfig, ...env }),
      }),
    shell(commands, { env, cwd = cluster.folder } = {}) {
      const programs = 'kubectl() { "$KUBECTL" "$@"; }; helm() { "$HELM" "$@"; }';
      const product = 'hcloud-warden() { "$NODE" "$PRODUCT" "$@"; }';
      const paths = { KUBECTL: cluster.tools.kubectl, HELM: cluster.tools.helm, NODE: process.execPath, PRODUCT };
      return run('bash', ['-ec', [programs, product, commands].join('\n')], {
        cwd,
        env: environment({ ...paths, PATH: process.env.PATH, KUBECONFIG: cluster.kubeconfig, ...env }),
      });
    },
    async copy() {
      const { data } = await cluster.backUpEtcd();
      return sandboxOf(await startCluster({ etcdData: data }), hetzner, network, () => undefined);
    },
    async stop() {
      await Promise.all(wardens.map((warden) => warden.kill()));
      await Promise.all([front.stop(), cluster.stop()]);
      await stopHetzner();
    },
  };
}
