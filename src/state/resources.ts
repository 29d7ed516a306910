// What hcloud-warden reads from Kubernetes. cluster-cache.ts watches these resources, and read-once.ts lists them once.

import { nameOf } from '../core/annotations/table.ts';
import { foreignRequestOf, looksLikeKnownKey } from '../core/annotations/unknown-keys.ts';
import {
  type EndpointSlice,
  type RawEndpointSlice,
  SERVICE_NAME_LABEL,
  transformEndpointSlice,
} from '../core/api/endpoints.ts';
import {
  ADOPTIONS_CONFIG_MAP,
  BALANCERS_CONFIG_MAP,
  IGNORE_LABEL,
  LAST_APPLIED_ANNOTATION,
} from '../core/api/names.ts';
import { type ClusterNode, type RawNode, transformNode } from '../core/api/node.ts';
import { type Adoptions, NO_RECORDS, parseAdoptions, parseRecords } from '../core/api/records.ts';
import { managesWardenFields, type Service, type StringMap } from '../core/api/service.ts';
import type { Workload } from '../core/api/workload.ts';
import { keepLast } from '../core/keep-last.ts';
import { findHccm, hccmInstallsIn, hccmStateOf, robotIdFormOf } from '../core/snapshot/hccm.ts';
import { type OtherController, otherControllerIn, serviceLbOn } from '../core/snapshot/other-controllers.ts';
import type { ClusterState, EndpointState } from '../core/snapshot/snapshot.ts';
import type { Resource } from '../kube/informer.ts';
import type { ReadCategory } from './read-errors.ts';

/** One list that a Snapshot is built from. Its items may come from several resources. */
export interface ClusterInput<Raw, Item> {
  /** A change to an input of the category `scope` makes the controller reconcile every Service. */
  readonly category: ReadCategory;
  /** Names the input to the user when it cannot be read. */
  readonly what: string;
  readonly resources: readonly Resource<Raw, Item>[];
}

/** The items of each input, under the input's name. */
export type ListsOf<Inputs> = {
  readonly [Name in keyof Inputs]: Inputs[Name] extends ClusterInput<never, infer Item> ? readonly Item[] : never;
};

export type ClusterInputs = ReturnType<typeof clusterInputs>;

export interface RawConfigMap {
  readonly data?: StringMap;
}

/** The content of a ConfigMap, as it is stored and as it is used. */
export interface StoredRecords<Parsed> {
  readonly data: StringMap;
  readonly parsed: Parsed;
}

const NO_ADOPTIONS: Adoptions = new Map();

const SPEC_FIELDS: readonly (keyof Service['spec'])[] = [
  'type',
  'loadBalancerClass',
  'ports',
  'selector',
  'allocateLoadBalancerNodePorts',
  'loadBalancerIP',
  'loadBalancerSourceRanges',
  'externalTrafficPolicy',
  'healthCheckNodePort',
  'sessionAffinity',
  'trafficDistribution',
];

export const SERVICES: Resource<Service, Service> = {
  path: '/api/v1/services',
  resource: 'services',
  transform: transformService,
};

/** Only the leader watches these. A headless Service has no balancer, so its slices are left out. */
export const ENDPOINT_SLICES: Resource<RawEndpointSlice, EndpointSlice> = {
  path: '/apis/discovery.k8s.io/v1/endpointslices',
  resource: 'endpointslices',
  labelSelector: `${SERVICE_NAME_LABEL},!service.kubernetes.io/headless`,
  transform: transformEndpointSlice,
};

const NODES: Resource<RawNode, ClusterNode> = {
  path: '/api/v1/nodes',
  resource: 'nodes',
  transform: transformNode,
};

const IGNORED_NAMESPACES: Resource<{ readonly metadata: { readonly name: string } }, string> = {
  path: '/api/v1/namespaces',
  resource: 'namespaces',
  labelSelector: `${IGNORE_LABEL}=true`,
  transform: ({ metadata }) => metadata.name,
};

export interface LabelledNamespace {
  readonly name: string;
  readonly labels: StringMap;
}

const NAMESPACES: Resource<{ readonly metadata: Partial<LabelledNamespace> }, LabelledNamespace> = {
  path: '/api/v1/namespaces',
  resource: 'namespaces',
  transform: ({ metadata: { name = '', labels = {} } }) => ({ name, labels }),
};

/**
 * Every input of a Snapshot, for an hcloud-warden that runs in `namespace`. To read something new from Kubernetes, add
 * an entry here and use its list in `clusterStateBuilder`.
 */
export function clusterInputs(namespace: string, withNamespaceLabels = false) {
  return {
    nodes: input('nodes', 'the Nodes', NODES),
    services: input('services', 'the Services', SERVICES),
    ignoredNamespaces: input('scope', 'the namespaces that are opted out', IGNORED_NAMESPACES),
    namespaces: input('records', 'the labels of the namespaces', ...(withNamespaceLabels ? [NAMESPACES] : [])),
    adoptions: input('records', 'the adoption records', configMap(namespace, ADOPTIONS_CONFIG_MAP, parseAdoptions)),
    records: input('records', 'the records of the balancers', configMap(namespace, BALANCERS_CONFIG_MAP, parseRecords)),
    controllers: input('scope', 'whether HCCM or another controller runs', ...controllerWorkloads(namespace)),
  };
}

/**
 * Returns the function that turns the lists into the cluster's state. A field of the state stays the same object while
 * its list does, so that a Snapshot can keep its indexes.
 */
export function clusterStateBuilder(): (lists: ListsOf<ClusterInputs>, endpoints: EndpointState) => ClusterState {
  const setOf = keepLast((names: readonly string[]) => new Set(names));
  const labelsOf = keepLast(
    (namespaces: readonly LabelledNamespace[]) => new Map(namespaces.map(({ name, labels }) => [name, labels])),
  );
  const serviceLbOf = keepLast(serviceLbOn);
  return (lists, { endpointsOf, endpointNodes }) => {
    const installs = hccmInstallsIn(lists.controllers);
    const running = installs.find(({ runsBalancers }) => runsBalancers);
    const other = running ?? lists.controllers.find(({ name }) => name !== 'HCCM') ?? serviceLbOf(lists.nodes);
    return {
      nodes: lists.nodes,
      services: lists.services,
      ignoredNamespaces: setOf(lists.ignoredNamespaces),
      namespaceLabels: lists.namespaces.length > 0 ? labelsOf(lists.namespaces) : undefined,
      adoptions: lists.adoptions[0]?.parsed ?? NO_ADOPTIONS,
      records: lists.records[0]?.parsed ?? NO_RECORDS,
      hccm: hccmStateOf(installs),
      hccmDefaults: running?.defaults,
      otherController: running?.isTrusted ? undefined : other,
      robotIdForm: robotIdFormOf(installs),
      endpointsOf,
      endpointNodes,
    };
  };
}

function configMap<Parsed>(
  namespace: string,
  name: string,
  parse: (data: StringMap) => Parsed,
): Resource<RawConfigMap, StoredRecords<Parsed>> {
  return {
    path: `/api/v1/namespaces/${namespace}/configmaps`,
    resource: 'configmaps',
    fieldSelector: `metadata.name=${name}`,
    transform: ({ data = {} }) => ({ data, parsed: parse(data) }),
  };
}

function input<Raw, Item>(
  category: ReadCategory,
  what: string,
  ...resources: Resource<Raw, Item>[]
): ClusterInput<Raw, Item> {
  return { category, what, resources };
}

function controllerWorkloads(wardenNamespace: string): Resource<Workload, OtherController>[] {
  return Object.entries({ deployments: 'Deployment', daemonsets: 'DaemonSet' }).map(([resource, kind]) => ({
    path: `/apis/apps/v1/${resource}`,
    resource,
    transform: (workload) => findHccm(workload, kind, wardenNamespace) ?? otherControllerIn(workload, kind),
  }));
}

function transformService({ metadata, spec, status }: Service): Service {
  const { name, namespace, uid, resourceVersion, creationTimestamp, deletionTimestamp, finalizers } = metadata;
  const annotations = Object.entries(metadata.annotations ?? {}).filter(
    ([key, text]) => nameOf(key) || looksLikeKnownKey(key) || foreignRequestOf(key, text),
  );
  const ignore = metadata.labels?.[IGNORE_LABEL];
  const { type, trafficDistribution } = spec;
  const managers = metadata.managedFields?.filter(
    (each) => each.fieldsV1?.['f:spec']?.['f:trafficDistribution'] || managesWardenFields(each),
  );
  // A client-side apply that states the value which is already there does not become its manager.
  const applied = trafficDistribution && metadata.annotations?.[LAST_APPLIED_ANNOTATION];
  if (applied?.includes('"trafficDistribution":')) managers?.push({ manager: 'kubectl' });
  return {
    metadata: {
      name,
      namespace,
      uid,
      resourceVersion,
      creationTimestamp,
      deletionTimestamp,
      finalizers,
      managedFields: managers?.length ? managers.map(({ manager }) => ({ manager })) : undefined,
      labels: ignore === undefined ? undefined : { [IGNORE_LABEL]: ignore },
      annotations: annotations.length > 0 ? Object.fromEntries(annotations) : undefined,
    },
    spec:
      type === 'LoadBalancer'
        ? Object.fromEntries(SPEC_FIELDS.map((field) => [field, spec[field]]))
        : { type, trafficDistribution },
    status,
  };
}
