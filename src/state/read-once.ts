// One read of the cluster and its Hetzner project, for `doctor` and `plan`.

import { parseAnnotations } from '../core/annotations/parse.ts';
import { type Endpoints, endpointsIn } from '../core/api/endpoints.ts';
import { BALANCERS_CONFIG_MAP, FINALIZER } from '../core/api/names.ts';
import { type Policy, readsNamespaceLabels } from '../core/api/policy.ts';
import { hasFinalizer, isInScope, type Service, serviceKey } from '../core/api/service.ts';
import { type Workload, workloadName } from '../core/api/workload.ts';
import { dependsOnEndpoints } from '../core/desired/pods.ts';
import { groupBy } from '../core/group-by.ts';
import { type HccmInstall, hccmInstallsIn } from '../core/snapshot/hccm.ts';
import type { OtherController } from '../core/snapshot/other-controllers.ts';
import { type EndpointState, type Snapshot, snapshotBuilder } from '../core/snapshot/snapshot.ts';
import type { KubeClient } from '../kube/client.ts';
import { policyInCluster } from './cluster-name.ts';
import type { Installation } from './installation.ts';
import type { ReadErrors } from './read-errors.ts';
import { type ProjectRead, type ProjectReader, readProject } from './read-project.ts';
import { type ClusterInput, clusterInputs, clusterStateBuilder, ENDPOINT_SLICES, type ListsOf } from './resources.ts';
import { readTlsSecrets } from './tls-secrets.ts';

interface ReadOnceOptions {
  /** A client from `readOnly`. */
  readonly client: KubeClient;
  /** The URL of the API server, without any credentials. */
  readonly server: string;
  readonly installation: Installation;
  readonly policy: Policy;
  readonly hetzner: ProjectReader | undefined;
  readonly readErrors: ReadErrors;
}

/** The result of the read. A list that could not be read is empty here, and is named in `readErrors`. */
export interface ClusterRead
  extends Pick<ReadOnceOptions, 'client' | 'server' | 'readErrors'>,
    Omit<Installation, 'namespace'>,
    Omit<ProjectRead, 'cloud'> {
  /** Of several installs of HCCM, this is the one that runs balancers, if any does. */
  readonly hccm: HccmWorkload | undefined;
  /** Every Deployment and DaemonSet that is a balancer controller. */
  readonly controllers: readonly OtherController[];
  readonly services: readonly Service[];
  readonly snapshot: Snapshot;
}

/** A controller's whole Deployment or DaemonSet, from which doctor reads HCCM's settings. */
interface WithWorkload extends OtherController {
  /** `deployments` or `daemonsets`. */
  readonly resource: string;
  readonly raw: Workload;
}

export type HccmWorkload = HccmInstall & WithWorkload;

/** The first part of a report: which cluster was read, and with which settings. */
export interface ReportHeader extends Pick<ClusterRead, 'server' | 'settings'> {
  readonly install: 'found' | 'absent' | 'unknown';
  readonly deployment: string | undefined;
}

/** Returns a client that throws on any write. */
export function readOnly(client: KubeClient): KubeClient {
  return client.guarded(() => {
    throw new Error('This command is read-only, and may not write to the cluster');
  });
}

export async function readOnce(options: ReadOnceOptions): Promise<ClusterRead> {
  const { client, server, hetzner, readErrors } = options;
  const { namespace, ...installation } = options.installation;
  const unnamed = { ...options.policy, namespace };
  const policy = await readErrors.tryRead('records', "the cluster's name", policyInCluster(client, unnamed));

  // A server exists before its Node, and a Service before its balancer. Reading the Nodes, then Hetzner, then the
  // Services means that a Node or a balancer created during the read never seems to lack its server or its Service.
  const { nodes, ...others } = clusterInputs(namespace, readsNamespaceLabels(unnamed.tenantPolicy));
  const before = await listEach({ nodes }, options);
  const { cloud, ...project } = await readProject(hetzner, readErrors);
  const after = await listEach({ ...others, controllers: withWorkloads(others.controllers) }, options);

  const { services, controllers } = after;
  // Under a policy, a Service that has the finalizer may stay managed despite the ignore label.
  const planned = services.filter((service) => isInScope(service) || hasFinalizer(service, FINALIZER));
  const cluster = clusterStateBuilder()({ ...before, ...after }, await readEndpoints(planned, options));
  const tlsSecretOf = await readTlsSecrets(planned, namespace, options);
  // After an uninstall, only the records know the name that the balancers are labelled with.
  const isNameless = installation.install === 'absent' && unnamed.clusterName === undefined;
  const clusterName = isNameless ? cluster.records?.clusterName : undefined;
  const source = `ConfigMap ${namespace}/${BALANCERS_CONFIG_MAP}`;
  const settings = [
    ...installation.settings,
    ...(clusterName ? [{ name: '--cluster-name', value: clusterName, source }] : []),
  ];
  const named = clusterName ? { ...unnamed, clusterName } : (policy ?? unnamed);
  const snapshot = snapshotBuilder(named)({ ...cluster, tlsSecretOf, now: Date.now() }, cloud);
  const [hccm] = hccmInstallsIn(controllers);
  return { ...installation, ...project, settings, client, server, hccm, controllers, services, snapshot, readErrors };
}

export function headerOf({ server, install, settings }: ClusterRead): ReportHeader {
  return typeof install === 'string'
    ? { server, install, deployment: undefined, settings }
    : { server, install: 'found', deployment: workloadName(install), settings };
}

/** Lists the inputs one after another, in the order of their keys. */
async function listEach<Inputs extends Record<string, ClusterInput<never, unknown>>>(
  inputs: Inputs,
  { client, readErrors }: ReadOnceOptions,
): Promise<ListsOf<Inputs>> {
  const lists: Record<string, readonly unknown[]> = {};
  for (const [name, { category, what, resources }] of Object.entries(inputs)) {
    const found: unknown[][] = [];
    for (const { path, transform, ...selectors } of resources)
      found.push((await readErrors.tryRead(category, what, client.list(path, transform, selectors))) ?? []);
    lists[name] = found.flat();
  }
  return lists as ListsOf<Inputs>;
}

export function withWorkloads(input: ClusterInput<Workload, OtherController>): ClusterInput<Workload, WithWorkload> {
  const resources = input.resources.map((workloads) => ({
    ...workloads,
    transform: (raw: Workload): WithWorkload | undefined => {
      const install = workloads.transform(raw);
      return install && { ...install, resource: workloads.resource, raw };
    },
  }));
  return { ...input, resources };
}

/** A failure to read the EndpointSlices makes a plan impossible only if some Service's targets depend on them. */
async function readEndpoints(services: readonly Service[], options: ReadOnceOptions): Promise<EndpointState> {
  const isNeeded = services.some((service) => dependsOnEndpoints({ service, parsed: parseAnnotations(service) }));
  const { path, transform, labelSelector } = ENDPOINT_SLICES;
  const read = options.client.list(path, transform, { labelSelector });
  const slices = await options.readErrors.tryRead(isNeeded ? 'records' : 'extras', 'the EndpointSlices', read);
  const byService = slices && groupBy(slices, (slice) => slice.serviceKey);
  const endpointsOf = (service: Service): Endpoints | undefined =>
    byService && endpointsIn(byService.get(serviceKey(service)) ?? []);
  return { endpointsOf, endpointNodes: (service) => endpointsOf(service)?.ready };
}
