// Picks the Services and Gateways out of parsed documents, and decodes each as the Service that admission would see.
import type { Service, ServicePort } from '../../core/api/service.ts';
import type { PlacedFinding } from './codes.ts';
import { Field, resembles } from './fields.ts';
import { isAnnotationKey } from './keys.ts';
import { entriesAt, entryOf, isNull, itemsAt, type MapEntry, type Tree, textAt, valueAt } from './tree.ts';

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

/** One field of a Service that is not whole, with the annotations that decide what the field may hold. */
export interface SpecField {
  readonly at: number;
  readonly spec: Service['spec'];
  readonly annotations: readonly (readonly [string, MapEntry])[];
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
      name: metadata('name').text() ?? '',
      namespace: metadata('namespace').text() ?? '',
      deletionTimestamp: metadata('deletionTimestamp').text(),
      labels: metadata('labels').textMap(),
      annotations: metadata('annotations').textMap(),
    },
    spec: {
      type: spec('type').choice('LoadBalancer', 'ClusterIP', 'NodePort', 'ExternalName'),
      loadBalancerClass: spec('loadBalancerClass').text(),
      ports: spec('ports').items((item, index) => readPort(item, allocates ? FIRST_NODE_PORT + index : undefined)),
      selector: spec('selector').textMap(),
      allocateLoadBalancerNodePorts,
      externalTrafficPolicy: spec('externalTrafficPolicy').choice('Cluster', 'Local'),
      healthCheckNodePort: spec('healthCheckNodePort').integer(),
      sessionAffinity: spec('sessionAffinity').choice('None', 'ClientIP'),
      loadBalancerIP: spec('loadBalancerIP').text(),
      loadBalancerSourceRanges: spec('loadBalancerSourceRanges').items((range) => [range.text() ?? '']),
    },
  };
  const annotationsPath = ['metadata', 'annotations'];
  return { kind: 'Service', tree, service, findings, annotationsPath, portsPath: ['spec', 'ports'] };
}

/** Reads a port, and adds the defaults that the API server fills in before it calls a webhook. */
function readPort(item: Field, allocated: number | undefined): ServicePort[] {
  const field = item.fields('port');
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

  const listeners = spec('listeners').items((listener, index) => {
    const field = listener.fields('port');
    const [port, stated] = [field('port').integer(), field('protocol').text()];
    const protocol = stated === 'UDP' ? 'UDP' : 'TCP';
    const appProtocol = stated === 'HTTPS' || stated === 'TLS' ? 'https' : undefined;
    return port === undefined ? [] : [{ port, protocol, appProtocol, nodePort: FIRST_NODE_PORT + index }];
  });
  // Listeners for several host names share one port.
  const ports = new Map(listeners.map((each) => [`${each.port}/${each.protocol}`, each]));
  const metadata = root('metadata').fields();
  const [name = '', namespace = ''] = [metadata('name').text(), metadata('namespace').text()];
  const [labels, annotations] = [infrastructure('labels').textMap(), infrastructure('annotations').textMap()];
  const service: Service = {
    metadata: { name, namespace, labels, annotations },
    spec: { type: 'LoadBalancer', ports: [...ports.values()], selector: { gateway: name } },
  };
  const annotationsPath = ['spec', 'infrastructure', 'annotations'];
  return { kind: 'Gateway', tree, service, findings, annotationsPath, portsPath: ['spec', 'listeners'] };
}

/** Reads the source ranges of a map that a chart makes a Service from. Traefik's has them under `spec`. */
export function sourceRangesIn(map: Tree, path: string): SpecField | undefined {
  const fieldOf = (name: string): MapEntry | undefined => entryOf(map, name) ?? entryOf(valueAt(map, 'spec'), name);
  const ranges = fieldOf('loadBalancerSourceRanges');
  const items = itemsAt(ranges?.value).flatMap((item) => textAt(item) ?? []);
  if (!ranges || !items[0] || /\bspec$/.test(path) || textAt(map, 'enabled') === 'false') return undefined;
  const [type, loadBalancerClass] = ['type', 'loadBalancerClass'].map((name) => textAt(fieldOf(name)?.value));
  const spec = { type: type ?? 'LoadBalancer', loadBalancerClass, loadBalancerSourceRanges: items };
  const maps = entriesAt(map).flatMap(([name]) => (/annotations/i.test(name) ? entriesAt(map, name) : []));
  const annotations = maps.filter(([key, { value }]) => isAnnotationKey(key, 'annotations') && !isNull(value));
  return { at: ranges.at, spec, annotations };
}
