import { nameOf } from '../core/annotations/table.ts';
import { looksLikeOurs } from '../core/annotations/unknown-keys.ts';
import { type Adoptions, parseAdoptions } from '../core/api/adoption-record.ts';
import { ADOPTIONS_CONFIG_MAP, IGNORE_LABEL } from '../core/api/names.ts';
import { type ClusterNode, type RawNode, transformNode } from '../core/api/node.ts';
import type { Service, StringMap } from '../core/api/service.ts';
import { findHccm, type HccmInstall, hccmNamespaces, type RawWorkload } from '../core/snapshot/hccm.ts';

/** What we read from Kubernetes, for a watch or for a single list. */
export interface Resource<Raw, Item> {
  readonly path: string;
  readonly resource: string;
  readonly labelSelector?: string;
  readonly fieldSelector?: string;
  readonly transform: (raw: Raw) => Item | undefined;
}

export interface RawConfigMap {
  readonly data?: StringMap;
}

interface RawEndpointSlice {
  readonly endpoints?:
    | readonly { readonly nodeName?: string; readonly conditions?: { readonly ready?: boolean } }[]
    | null;
}

export const SERVICES: Resource<Service, Service> = {
  path: '/api/v1/services',
  resource: 'services',
  transform: transformService,
};

export const NODES: Resource<RawNode, ClusterNode> = {
  path: '/api/v1/nodes',
  resource: 'nodes',
  transform: transformNode,
};

export const IGNORED_NAMESPACES: Resource<{ readonly metadata: { readonly name: string } }, string> = {
  path: '/api/v1/namespaces',
  resource: 'namespaces',
  labelSelector: `${IGNORE_LABEL}=true`,
  transform: ({ metadata }) => metadata.name,
};

export function hccmWorkloads(ourNamespace: string): Resource<RawWorkload, HccmInstall>[] {
  return hccmNamespaces(ourNamespace).flatMap((namespace) =>
    ['deployments', 'daemonsets'].map((resource) => ({
      path: `/apis/apps/v1/namespaces/${namespace}/${resource}`,
      resource,
      transform: findHccm,
    })),
  );
}

export function adoptionRecords(namespace: string): Resource<RawConfigMap, Adoptions> {
  return {
    path: `/api/v1/namespaces/${namespace}/configmaps`,
    resource: 'configmaps',
    fieldSelector: `metadata.name=${ADOPTIONS_CONFIG_MAP}`,
    transform: ({ data }) => parseAdoptions(data),
  };
}

/** Each item is the Nodes with a ready endpoint in one slice. */
export function endpointSlicesOf({ metadata }: Service): Resource<RawEndpointSlice, string[]> {
  return {
    path: `/apis/discovery.k8s.io/v1/namespaces/${metadata.namespace}/endpointslices`,
    resource: 'endpointslices',
    labelSelector: `kubernetes.io/service-name=${metadata.name}`,
    // Kubernetes asks that an unstated readiness be taken as ready.
    transform: ({ endpoints }) =>
      [
        ...new Set(
          endpoints?.flatMap(({ nodeName, conditions }) => (conditions?.ready === false ? [] : (nodeName ?? []))),
        ),
      ].sort(),
  };
}

const SPEC_FIELDS: readonly (keyof Service['spec'])[] = [
  'type',
  'loadBalancerClass',
  'ports',
  'selector',
  'allocateLoadBalancerNodePorts',
  'loadBalancerIP',
  'loadBalancerSourceRanges',
];

function transformService({ metadata, spec, status }: Service): Service {
  const { name, namespace, uid, resourceVersion, creationTimestamp, deletionTimestamp, finalizers } = metadata;
  const annotations = Object.entries(metadata.annotations ?? {}).filter(([key]) => nameOf(key) || looksLikeOurs(key));
  const ignore = metadata.labels?.[IGNORE_LABEL];
  return {
    metadata: {
      name,
      namespace,
      uid,
      resourceVersion,
      creationTimestamp,
      deletionTimestamp,
      finalizers,
      labels: ignore === undefined ? undefined : { [IGNORE_LABEL]: ignore },
      annotations: annotations.length > 0 ? Object.fromEntries(annotations) : undefined,
    },
    spec:
      spec.type === 'LoadBalancer'
        ? Object.fromEntries(SPEC_FIELDS.map((field) => [field, spec[field]]))
        : { type: spec.type },
    status,
  };
}
