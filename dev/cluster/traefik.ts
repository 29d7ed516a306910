// traefik behind a simulated balancer, with a web server behind it.
import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { eventually, eventuallyPasses } from '../sandbox/eventually.ts';
import { HOST_ADDRESS, NETWORK_RANGE } from './addresses.ts';
import { deploymentOf } from './deployment.ts';
import type { Nodes } from './nodes.ts';
import { type Site, SLOWLY } from './site.ts';

export type Traefik = Awaited<ReturnType<typeof traefikOf>>;

/** What differs from the chart's defaults. */
export interface Shape {
  policy: 'Cluster' | 'Local';
  replicas: number;
  proxyProtocol?: boolean;
}

const NAME = 'traefik';
const PORT = 80;
export const TRAEFIK_SERVICE = `${NAME}/${NAME}`;

/** The web server runs here, where it costs the guests nothing. It answers with the address of the pod that asked. */
async function startBackend(): Promise<string> {
  const server = createServer((request, response) => response.end(request.socket.remoteAddress));
  // A connection that this side closed just as traefik used it again would lose a request.
  server.keepAliveTimeout = 0;
  await once(server.listen(0, HOST_ADDRESS).unref(), 'listening');
  return `http://${HOST_ADDRESS}:${(server.address() as AddressInfo).port}`;
}

/**
 * traefik reports ready before it has read any Ingress, and answers 404 until it has. Under emulation that can take 10 s.
 * It reads a file before it reports ready, so the route is in one.
 */
const routeTo = (url: string) => ({
  http: {
    routers: { backend: { entryPoints: ['web'], rule: 'PathPrefix(`/`)', service: 'backend' } },
    services: { backend: { loadBalancer: { servers: [{ url }] } } },
  },
});

/** The same values serve the fixture and the upstream chart. */
function valuesOf({ policy, replicas, proxyProtocol }: Shape, tag: string, backend: string) {
  const annotations = proxyProtocol ? { 'load-balancer.hetzner.cloud/uses-proxyprotocol': 'true' } : {};
  return {
    image: { tag },
    global: { checkNewVersion: false },
    deployment: { replicas },
    providers: { file: { enabled: true, content: routeTo(backend) } },
    service: { annotations, spec: { externalTrafficPolicy: policy } },
    ...(proxyProtocol && { ports: { web: { proxyProtocol: { trustedIPs: [NETWORK_RANGE] } } } }),
    // Under emulation a pod starts slowly, and slows down the pods beside it while it does.
    readinessProbe: { timeoutSeconds: 9 },
    livenessProbe: { timeoutSeconds: 9, initialDelaySeconds: 90 },
  };
}

export async function traefikOf(site: Site, nodes: Nodes) {
  const { parts, hetzner, driver, timeline, helm } = site;
  const deployment = deploymentOf(site, nodes, NAME, NAME);
  const backend = await startBackend();
  let installed: Shape | undefined;

  /** The Service is the project's only one. */
  const balancer = () => hetzner.balancers()[0];

  function statusOf(node: string): string {
    const target = balancer().targets.find(({ server }) => server.id === hetzner.server(node).id);
    return target ? target.health_status.find(({ listen_port }) => listen_port === PORT)?.status : 'no target';
  }

  /** A Node that carries no traffic yet loses none, so an event that began before this holds would prove nothing. */
  async function expectSteady(): Promise<void> {
    const pods = await deployment.pods();
    for (const node of nodes.names()) {
      const withoutPod = [installed.policy === 'Local' ? 'unhealthy' : 'healthy', 'no target'];
      const allowed = pods.some((pod) => pod.node === node) ? ['healthy'] : withoutPod;
      if (!allowed.includes(statusOf(node))) throw new Error(`${node} is ${statusOf(node)}, and not ${allowed[0]}`);
    }
  }

  async function uninstall(): Promise<void> {
    if (!installed) return;
    timeline.note('traefik is uninstalled');
    await helm(['uninstall', NAME, '--namespace', NAME]);
    installed = undefined;
    await driver.gone(TRAEFIK_SERVICE);
    await deployment.gone();
  }

  return {
    ...deployment,
    uninstall,
    balancer,
    address: () => hetzner.addressOf(balancer().id, PORT),
    restart: () => site.kubectl('rollout', 'restart', `deployment/${NAME}`, '--namespace', NAME),
    steady: () => eventuallyPasses(expectSteady, SLOWLY),

    /** Brings traefik into this shape. Another kind of Service is a new release, so that it gets a new Service's defaults. */
    async install(shape: Shape) {
      if (installed?.policy !== shape.policy || installed.proxyProtocol !== shape.proxyProtocol) await uninstall();
      if (installed?.replicas !== shape.replicas) {
        timeline.note(`traefik is installed as ${JSON.stringify(shape)}`);
        const args = ['upgrade', '--install', NAME, parts.traefik.chart, '--namespace', NAME, '--create-namespace'];
        await helm(args, valuesOf(shape, parts.traefik.tag, backend));
        installed = shape;
      }
      await deployment.spread();
      await eventually(async () => (await driver.service(TRAEFIK_SERVICE)).status.loadBalancer.ingress, SLOWLY);
      await eventuallyPasses(expectSteady, SLOWLY);
    },
  };
}
