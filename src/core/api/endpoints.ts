import type { StringMap } from './service.ts';

export const SERVICE_NAME_LABEL = 'kubernetes.io/service-name';

/** The parts of an EndpointSlice's JSON that hcloud-warden reads. */
export interface RawEndpointSlice {
  readonly metadata: { readonly namespace: string; readonly generation?: number; readonly labels?: StringMap };
  readonly endpoints?: readonly RawEndpoint[] | null;
}

interface RawEndpoint {
  readonly nodeName?: string;
  readonly conditions?: { readonly ready?: boolean; readonly serving?: boolean; readonly terminating?: boolean };
  readonly hints?: { readonly forNodes?: readonly unknown[] };
}

/** The names of the Nodes that hold the endpoints of one EndpointSlice. An endpoint on no Node has an empty name. */
export interface EndpointSlice {
  /** The Service's `namespace/name`. */
  readonly serviceKey: string;
  /** It grows when any endpoint changes, even if a pod is only replaced on the same Node. */
  readonly generation: number | undefined;
  /** A Node is named once for each ready endpoint. */
  readonly ready: readonly string[];
  readonly serving: readonly string[];
  readonly stopping: readonly string[];
  readonly hasNodeHints: boolean;
}

/** The names of the Nodes that hold a Service's endpoints. An endpoint on no Node has an empty name. */
export interface Endpoints {
  readonly ready: ReadonlySet<string>;
  /** These are the ready Nodes, and the Nodes whose pods are terminating and still answer. */
  readonly serving: ReadonlySet<string>;
  /** Kubernetes keeps an empty slice for a Service whose pods are away, so with none at all nothing is known of them. */
  readonly hasNoSlice?: boolean;
  /** The Node of each ready endpoint. With two address families, each pod has two. */
  readonly pods?: readonly string[];
  /** The Nodes whose pods are terminating, whether or not they still answer. */
  readonly stopping?: readonly string[];
  /** Whether every ready endpoint has the hint that makes kube-proxy keep traffic on its Node. */
  readonly hasNodeHints?: boolean;
}

export function transformEndpointSlice({ metadata, endpoints }: RawEndpointSlice): EndpointSlice {
  const nodesWhere = (holds: (endpoint: RawEndpoint) => boolean): string[] =>
    (endpoints ?? []).flatMap((endpoint) => (holds(endpoint) ? (endpoint.nodeName ?? '') : [])).sort();
  // The Kubernetes API says that an endpoint with no `ready` condition counts as ready.
  const isReady = ({ conditions }: RawEndpoint): boolean => conditions?.ready !== false;
  return {
    serviceKey: `${metadata.namespace}/${metadata.labels?.[SERVICE_NAME_LABEL]}`,
    generation: metadata.generation,
    ready: nodesWhere(isReady),
    serving: nodesWhere((endpoint) => isReady(endpoint) || endpoint.conditions?.serving === true),
    stopping: nodesWhere(({ conditions }) => conditions?.terminating === true),
    hasNodeHints: (endpoints ?? []).every((endpoint) => !isReady(endpoint) || endpoint.hints?.forNodes?.length),
  };
}

/** Merges the slices of one Service. */
export function endpointsIn(slices: readonly EndpointSlice[]): Endpoints {
  const pods = slices.flatMap(({ ready }) => ready);
  return {
    pods,
    stopping: slices.flatMap(({ stopping }) => stopping),
    hasNodeHints: pods.length > 0 && slices.every(({ hasNodeHints }) => hasNodeHints),
    ready: new Set(pods),
    serving: new Set(slices.flatMap(({ serving }) => serving)),
    hasNoSlice: slices.length === 0,
  };
}

/** Whether the endpoints say which Nodes serve. The only endpoint of Cilium's Gateway names none, and every Node serves. */
export function namesNodes(endpoints: Endpoints | undefined): boolean {
  return !endpoints?.ready.has('');
}
