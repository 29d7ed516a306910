// Picks the Services and Gateways out of parsed documents, and decodes each as the Service that admission would see.
import type { Service, ServicePort } from '../../core/api/service.ts';
import type { PlacedFinding } from './codes.ts';
import { Field, resembles } from './fields.ts';
import { type Tree, textAt, valueAt } from './tree.ts';

/** A Service, or the one that a Gateway stands for. Its namespace is empty when the file gives none. */
export interface Manifest {
  readonly kind: 'Service' | 'Gateway';
  readonly tree: Tree;
  readonly service: Service;
  readonly annotationsPath: readonly string[];
  readonly portsPath: readonly string[];
  /** The mistakes in how the manifest is written, such as a value of the wrong type. */
  readonly findings: readonly PlacedFinding[];
}

const FIRST_NODE_PORT = 30_000;

/** Yields a document's object with its kind, or each item if it is a list. Those of a `ServiceList` may have no kind. */
export function* objectsIn(tree: Tree, listKind?: string): Generator<[tree: Tree, kind: string | undefined]> {
  const kind = textAt(tree, 'kind') ?? listKind?.slice(0, -'List'.length);
  const list = kind?.endsWith('List') ? valueAt(tree, 'items') : tree;
  if (list?.kind === 'list') for (const item of list.items) yield* objectsIn(item, kind);
  else yield [tree, kind];
}

/** Names an object for a finding, as in `Service shop/web`. */
export function titleOf(tree: Tree, kind: string): string {
  const name = ['namespace', 'name'].flatMap((field) => textAt(tree, 'metadata', field) || []).join('/');
  return `${resembles(kind, 'Service') ? 'Service' : kind} ${name}`.trim();
}

export function manifestOf(tree: Tree, kind: string): Manifest | undefined {
  const apiVersion = textAt(tree, 'apiVersion') ?? 'v1';
  // Knative has a Service and Istio a Gateway of their own.
  if (resembles(kind, 'Service') && !apiVersion.includes('/')) return readService(tree);
  return kind === 'Gateway' && apiVersion.startsWith('gateway.networking.k8s.io/') ? readGateway(tree) : undefined;
}

function readService(tree: Tree): Manifest {
  const findings: PlacedFinding[] = [];
  const root = new Field(tree, '', findings).fields();
  root('apiVersion').choice('v1');
  root('kind').choice('Service');
  const metadata = root('metadata').fields();
  const spec = root('spec').fields();
  const allocateLoadBalancerNodePorts = spec('allocateLoadBalancerNodePorts').boolean();
  const allocates = allocateLoadBalancerNodePorts !== false;
  const service: Service = {
    metadata: {
      ...identityIn(metadata),
      deletionTimestamp: metadata('deletionTimestamp').text(),
      labels: metadata('labels').textMap(),
      annotations: metadata('annotations').textMap(),
    },
    spec: {
      type: spec('type').choice('LoadBalancer', 'ClusterIP', 'NodePort', 'ExternalName'),
      loadBalancerClass: spec('loadBalancerClass').text(),
      ports: spec('ports')
        .items()
        .flatMap((item, index) => readPort(item, allocates ? FIRST_NODE_PORT + index : undefined)),
      selector: spec('selector').textMap(),
      allocateLoadBalancerNodePorts,
      externalTrafficPolicy: spec('externalTrafficPolicy').choice('Cluster', 'Local'),
      healthCheckNodePort: spec('healthCheckNodePort').integer(),
      sessionAffinity: spec('sessionAffinity').choice('None', 'ClientIP'),
      loadBalancerIP: spec('loadBalancerIP').text(),
      loadBalancerSourceRanges: spec('loadBalancerSourceRanges')
        .items()
        .map((range) => range.text() ?? ''),
    },
  };
  const annotationsPath = ['metadata', 'annotations'];
  return { kind: 'Service', tree, service, findings, annotationsPath, portsPath: ['spec', 'ports'] };
}

function identityIn(metadata: (name: string) => Field): Service['metadata'] {
  return { name: metadata('name').text() ?? '', namespace: metadata('namespace').text() ?? '' };
}

/** Reads a port, and adds the defaults that the API server fills in before it calls a webhook. */
function readPort(item: Field, allocated: number | undefined): ServicePort[] {
  const field = item.fields();
  item.require('port', '80');
  const port = field('port').integer();
  const filled = {
    name: field('name').text(),
    protocol: field('protocol').choice('TCP', 'UDP', 'SCTP') || 'TCP',
    appProtocol: field('appProtocol').text(),
    targetPort: field('targetPort').integerOrText() || port,
    nodePort: field('nodePort').integer() || allocated,
  };
  return port === undefined ? [] : [{ ...filled, port }];
}

function readGateway(tree: Tree): Manifest {
  const findings: PlacedFinding[] = [];
  const root = new Field(tree, '', findings).fields();
  const spec = root('spec').fields();
  const infrastructure = spec('infrastructure').fields();

  // Listeners for several host names share one port.
  const ports = new Map<string, ServicePort>();
  for (const listener of spec('listeners').items()) {
    const field = listener.fields();
    listener.require('port', '80');
    const port = field('port').integer();
    const stated = field('protocol').text();
    const protocol = stated === 'UDP' ? 'UDP' : 'TCP';
    const appProtocol = stated === 'HTTPS' || stated === 'TLS' ? 'https' : undefined;
    if (port !== undefined)
      ports.set(`${port}/${protocol}`, { port, protocol, appProtocol, nodePort: FIRST_NODE_PORT + ports.size });
  }
  const identity = identityIn(root('metadata').fields());
  const annotations = infrastructure('annotations').textMap();
  const service: Service = {
    metadata: { ...identity, labels: infrastructure('labels').textMap(), annotations },
    spec: { type: 'LoadBalancer', ports: [...ports.values()], selector: { gateway: identity.name } },
  };
  const annotationsPath = ['spec', 'infrastructure', 'annotations'];
  return { kind: 'Gateway', tree, service, findings, annotationsPath, portsPath: ['spec', 'listeners'] };
}
