import { readClusterSettings } from '../cli/config/cluster.ts';
import { mergeSettings, openVariables, type ShownSetting } from '../cli/config/installed.ts';
import { readPolicy } from '../cli/config/policy.ts';
import type { Env, Flags } from '../cli/config/setting.ts';
import { connectCluster } from '../cli/connect.ts';
import { parseAnnotations } from '../core/annotations/parse.ts';
import { isInScope, type Service, serviceKey } from '../core/api/service.ts';
import { type HccmInstall, hccmStateOf } from '../core/snapshot/hccm.ts';
import { type Snapshot, snapshotBuilder } from '../core/snapshot/snapshot.ts';
import type { KubeClient } from '../kube/client.ts';
import { policyInCluster } from './cluster-name.ts';
import { findInstall, type Install, installedVariables, sharedVariables } from './installation/deployment.ts';
import { type Variables, type Workload, workloadName } from './installation/workload.ts';
import { type Part, ReadErrors } from './read-errors.ts';
import { type Project, readProject } from './read-project.ts';
import {
  adoptionRecords,
  endpointSlicesOf,
  hccmWorkloads,
  IGNORED_NAMESPACES,
  NODES,
  type Resource,
  SERVICES,
} from './resources.ts';

export interface Hccm extends HccmInstall {
  /** As kubectl names it: `deployments` or `daemonsets`. */
  readonly resource: string;
  readonly raw: Workload;
}

/** One read-only look at a cluster, its settings and its Hetzner project. Whatever is in `gaps` looks empty. */
export interface ClusterRead extends Omit<Project, 'cloud'> {
  /** It throws on any write. */
  readonly client: KubeClient;
  readonly server: string;
  readonly install: Install;
  /** The variables that were taken from the cluster. */
  readonly inherited: Variables;
  readonly settings: readonly ShownSetting[];
  /** The one that runs balancers, if any does. */
  readonly hccm: Hccm | undefined;
  readonly services: readonly Service[];
  readonly snapshot: Snapshot;
  readonly readErrors: ReadErrors;
}

export function readOnly(client: KubeClient): KubeClient {
  return client.guarded(() => {
    throw new Error('This command is read-only, and may not write to the cluster');
  });
}

export async function withClusterRead<T>(
  flags: Flags,
  env: Env,
  use: (clusterRead: ClusterRead) => T | Promise<T>,
): Promise<T> {
  // A mistyped flag is reported before any request.
  const { namespace: fallback } = readPolicy(flags, env);
  const cluster = readClusterSettings(flags, env);
  const { client: writable, config, podNamespace } = await connectCluster(cluster);
  const client = readOnly(writable);
  try {
    const readErrors = new ReadErrors();
    const home = { namespace: cluster.namespace ?? podNamespace ?? fallback, isStated: Boolean(cluster.namespace) };
    const install = await findInstall(client, home, readErrors);
    const open = openVariables(flags, env);
    const inherited = await (typeof install === 'string'
      ? sharedVariables(client, home.namespace, open)
      : installedVariables(client, install, open));
    for (const [name, { source, unreadable }] of inherited) {
      if (!unreadable) continue;
      const part = /^(HCLOUD_TOKEN|ROBOT_USER|ROBOT_PASSWORD)$/.test(name) ? 'hetzner' : 'settings';
      readErrors.add(part, `${name} in the ${source}`, `${unreadable}. Set ${name} for this command`);
    }
    const { policy, hetzner, shown } = mergeSettings(flags, env, inherited);
    const isStated = shown.some(({ name }) => name === '--namespace');
    const namespace = isStated ? policy.namespace : (typeof install === 'string' ? home : install.metadata).namespace;
    const housed = { ...policy, namespace };
    const named = await readErrors.tryRead('records', "the cluster's name", policyInCluster(client, housed));

    const list: Lister = async (part, what, { path, transform, ...selectors }) =>
      (await readErrors.tryRead(part, what, client.list(path, transform, selectors))) ?? [];
    // In this order a new Node finds its server, and a new balancer its Service.
    const nodes = await list('nodes', 'the Nodes', NODES);
    const { cloud, ...project } = await readProject(hetzner, readErrors);
    const services = await list('services', 'the Services', SERVICES);
    const ignored = await list('scope', 'the namespaces that are opted out', IGNORED_NAMESPACES);
    const [adoptions = new Map()] = await list('records', 'the adoption records', adoptionRecords(namespace));
    const hccm = await readHccm(list, namespace);
    const endpoints = await readEndpoints(list, services);
    const snapshot = snapshotBuilder(named ?? housed)(
      {
        services,
        nodes,
        adoptions,
        ignoredNamespaces: new Set(ignored),
        hccm: hccmStateOf(hccm ? [hccm] : []),
        endpointNodes: (service) => endpoints.get(serviceKey(service)),
      },
      cloud,
    );
    const server = config.getCurrentCluster()?.server.replace(/\/\/[^/]*@/, '//') ?? '';
    return await use({
      ...project,
      client,
      server,
      install,
      inherited,
      settings: shown,
      hccm,
      services,
      snapshot,
      readErrors,
    });
  } finally {
    client.close();
  }
}

type Lister = <Raw, Item>(part: Part, what: string, resource: Resource<Raw, Item>) => Promise<Item[]>;

async function readHccm(list: Lister, namespace: string): Promise<Hccm | undefined> {
  const found: Hccm[] = [];
  for (const workloads of hccmWorkloads(namespace)) {
    const transform = (raw: Workload): Hccm | undefined => {
      const install = workloads.transform(raw);
      return install && { ...install, resource: workloads.resource, raw };
    };
    found.push(...(await list('scope', 'whether HCCM runs', { ...workloads, transform })));
  }
  return found.find(({ runsBalancers }) => runsBalancers) ?? found.find(({ mayStillRun }) => mayStillRun) ?? found[0];
}

async function readEndpoints(list: Lister, services: readonly Service[]): Promise<Map<string, Set<string>>> {
  const endpoints = new Map<string, Set<string>>();
  for (const service of services.filter(isInScope)) {
    if (parseAnnotations(service).values.targets !== 'endpoints') continue;
    const slices = await list('records', 'the EndpointSlices', endpointSlicesOf(service));
    endpoints.set(serviceKey(service), new Set(slices.flat()));
  }
  return endpoints;
}

/** What a report was made from. */
export interface ReportHeader {
  readonly server: string;
  readonly install: 'found' | 'absent' | 'unknown';
  readonly deployment: string | undefined;
  readonly settings: readonly ShownSetting[];
}

export function headerOf({ server, install, settings }: ClusterRead): ReportHeader {
  return typeof install === 'string'
    ? { server, install, deployment: undefined, settings }
    : { server, install: 'found', deployment: workloadName(install), settings };
}
