import { reportRolledOut } from '../sandbox/deployment-status.ts';
import { WARDEN_NAME } from '../sandbox/warden.ts';
import type { Stage } from './stage.ts';

const SERVICE_LABEL = 'kubernetes.io/service-name';

function selects({ metadata, spec: { selector } }, workload): boolean {
  const { labels } = workload.spec.template.metadata;
  const matches = Object.entries(selector).every(([key, value]) => labels[key] === value);
  return matches && metadata.namespace === workload.metadata.namespace;
}

function sliceOf({ metadata: { name }, spec }, podNodes: string[]) {
  return {
    apiVersion: 'discovery.k8s.io/v1',
    kind: 'EndpointSlice',
    metadata: { name, labels: { [SERVICE_LABEL]: name } },
    addressType: 'IPv4',
    ports: spec.ports.map(({ name, port, protocol }) => ({ name, port, protocol })),
    endpoints: podNodes.map((nodeName, at) => ({
      addresses: [`10.244.${Math.floor(at / 250)}.${(at % 250) + 2}`],
      nodeName,
      conditions: { ready: true },
    })),
  };
}

/**
 * Stands in for the pods of each Deployment and DaemonSet, and for kube-proxy. The pods are ready at once, spread over the
 * workers that are not cordoned, and answer every request with their Service and Node. Gives one pass over the cluster.
 */
export function imitatePods(
  { cluster, hetzner, driver }: Pick<Stage, 'cluster' | 'hetzner' | 'driver'>,
  workers: string[],
): () => Promise<void> {
  const list = async (path: string) => (await driver.accepted('GET', path)).body.items;
  const listening = new Map<string, () => Promise<void>>();
  const published = new Map<string, string>();

  async function publish(service, podNodes: string[]): Promise<void> {
    const { namespace, name, uid } = service.metadata;
    const slice = sliceOf(service, podNodes);
    if (published.get(uid) === JSON.stringify(slice)) return;
    const path = `/apis/discovery.k8s.io/v1/namespaces/${namespace}/endpointslices/${name}?fieldManager=demo`;
    await driver.accepted('PATCH', path, slice, { contentType: 'application/apply-patch+yaml' });
    published.set(uid, JSON.stringify(slice));
  }

  /** What each Node answers on the Service's NodePorts, as the arguments of `serveBackend`. */
  function backendsOf({ metadata, spec }, podNodes: string[]) {
    return workers.flatMap((node) => {
      const serves = spec.externalTrafficPolicy === 'Local' ? podNodes.includes(node) : podNodes.length > 0;
      const body = `${metadata.namespace}/${metadata.name}, through ${node}\n`;
      const open = spec.ports.filter(({ nodePort, protocol }) => serves && nodePort && protocol === 'TCP');
      const health = spec.healthCheckNodePort ? [[node, spec.healthCheckNodePort, { status: serves ? 200 : 503 }]] : [];
      return [...open.map(({ nodePort }) => [node, nodePort, { body }]), ...health];
    });
  }

  async function listenOn(backends): Promise<void> {
    const wanted = new Map<string, Parameters<typeof hetzner.serveBackend>>(
      backends.map((backend) => [JSON.stringify(backend), backend]),
    );
    for (const [key, stop] of listening) if (!wanted.has(key)) await stop().then(() => listening.delete(key));
    for (const [key, backend] of wanted)
      if (!listening.has(key)) listening.set(key, await hetzner.serveBackend(...backend));
  }

  return async () => {
    const nodes = (await list('/api/v1/nodes'))
      .filter(({ metadata, spec }) => workers.includes(metadata.name) && !spec.unschedulable)
      .map(({ metadata }) => metadata.name);
    const deployments = (await list('/apis/apps/v1/deployments')).filter(
      ({ metadata }) => metadata.name !== WARDEN_NAME,
    );
    const workloads = nodes.length > 0 ? [...deployments, ...(await list('/apis/apps/v1/daemonsets'))] : [];
    const backends = [];
    for (const service of await list('/api/v1/services?fieldSelector=spec.type=LoadBalancer')) {
      // Whoever makes a Service with no selector writes its endpoints.
      if (!service.spec.selector) continue;
      const podNodes = workloads
        .filter((workload) => selects(service, workload))
        .flatMap(({ spec }) =>
          Array.from({ length: spec.replicas ?? nodes.length }, (_, at) => nodes[at % nodes.length]),
        );
      await publish(service, podNodes);
      backends.push(...backendsOf(service, podNodes));
    }
    await listenOn(backends);
    for (const deployment of deployments) await reportRolledOut(cluster.api, deployment);
  };
}
