// The machines, the pods on them, and what a health check or a request finds there.
import { loadBalancerService } from '../../../dev/sandbox/objects.ts';
import { every, now, sleep } from '../world/clock.ts';

export const KEY = 'load-balancer.hetzner.cloud/';
/** The Nodes' own firewalls refuse a balancer that has this private address. */
export const REFUSED_ADDRESS = '10.0.9.66';
const PODS_PER_SERVICE = 2;
const PRE_STOP_SECONDS = 15;

/** What decides whether a port serves, apart from the choice of targets. */
export interface Settings {
  /** The page that the health check asks the pods for, if it does. */
  path: string | undefined;
  isPrivate: boolean;
  address: string | undefined;
}

/** One Service with its pods. */
export class App {
  /** The page on which the pods answer a health check. */
  page = '/a';
  isBroken = false;
  isScaledToZero = false;
  pods: { node: string; stopsAt?: number }[] = [];
  #lastSlice = '';

  constructor(
    readonly world,
    readonly name: string,
    readonly port: number,
    /** The Service whose balancer this one is on. */
    readonly holder: App = this,
  ) {}

  get service() {
    return this.world.cluster.store.get('services', 'default', this.name);
  }
  get isLocal() {
    return this.service.spec.externalTrafficPolicy === 'Local';
  }
  get isGraceful() {
    return this.service.metadata.annotations['hcloud-warden/graceful'] === 'true';
  }
  /** The time after which Hetzner's API is sure to show the result of this Service's check. */
  get checkSeconds() {
    return this.isGraceful ? 15 : 80;
  }
  get settings(): Settings {
    const { annotations } = this.holder.service.metadata;
    return {
      path: this.service.metadata.annotations[`${KEY}health-check-http-path`],
      isPrivate: annotations[`${KEY}use-private-ip`] === 'true',
      address: annotations[`${KEY}private-ipv4`],
    };
  }
  condition(type: string) {
    return this.service.status.conditions?.find((condition) => condition.type === type);
  }

  /** The annotations of a check that asks the pods for a page. A graceful Service keeps its pace. */
  static checkOn(path: string | null, isGraceful: boolean) {
    const pace = isGraceful && {
      'health-check-interval': '3s',
      'health-check-timeout': '2s',
      'health-check-retries': '2',
    };
    return { 'health-check-protocol': path && 'http', 'health-check-http-path': path, ...pace };
  }

  /** The manifest as its author wrote it, with nothing that hcloud-warden or the cluster added. */
  manifest(annotations: Record<string, string>, externalTrafficPolicy: string) {
    const selector = this.world.hasSelectors ? { app: this.name } : undefined;
    return loadBalancerService(this.name, annotations, {
      ports: [this.port],
      spec: { externalTrafficPolicy, selector },
    });
  }

  /** Whether a connection to the NodePort on this machine gets to a pod. */
  reachesPod(machine, { readyOnly = false } = {}) {
    const answers = ({ node, stopsAt }) => this.world.machines.get(node)?.isAlive && !(readyOnly && stopsAt);
    return this.pods.some((pod) => answers(pod) && (!this.isLocal || pod.node === machine.name));
  }

  wouldServe(machine, { path, isPrivate, address }: Settings) {
    const passes = path === undefined || (path === this.page && !this.isBroken);
    return isOpen(machine, isPrivate, address) && this.reachesPod(machine, { readyOnly: true }) && passes;
  }

  /** Does what the Deployment's, the scheduler's and the EndpointSlice's controllers do. Returns whether a pod changed. */
  reconcile() {
    const { cluster } = this.world;
    const nodeOf = ({ node }) => cluster.store.get('nodes', undefined, node);
    const isReady = (node) => node?.status.conditions?.[0].status === 'True';
    this.pods = this.pods.filter((pod) => isReady(nodeOf(pod)) && !(pod.stopsAt <= now()) && !this.isScaledToZero);
    const running = () => this.pods.filter(({ stopsAt }) => !stopsAt);
    const free = cluster.store
      .list('nodes')
      .filter((node) => isReady(node) && this.world.machines.get(node.metadata.name)?.isAlive)
      .filter(({ spec, metadata }) => !spec.unschedulable && !spec.taints && !this.hasPodOn(metadata.name));
    while (!this.isScaledToZero && running().length < PODS_PER_SERVICE && free.length > 0)
      this.pods.push({ node: free.splice(Math.random() * free.length, 1)[0].metadata.name });

    const endpoints = this.pods.map(({ node, stopsAt }) => ({
      nodeName: node,
      addresses: [`10.244.0.${node.replace(/\D/g, '')}`],
      conditions: { ready: !stopsAt, serving: true },
      hints: this.service?.spec.trafficDistribution && { forNodes: [{ name: node }] },
    }));
    if (JSON.stringify(endpoints) === this.#lastSlice) return false;
    this.#lastSlice = JSON.stringify(endpoints);
    const metadata = { name: this.name, labels: { 'kubernetes.io/service-name': this.name } };
    const slice = {
      apiVersion: 'discovery.k8s.io/v1',
      kind: 'EndpointSlice',
      metadata,
      addressType: 'IPv4',
      endpoints,
    };
    const path = `/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/${this.name}?fieldManager=test`;
    void cluster.api('PATCH', path, slice, { contentType: 'application/apply-patch+yaml' });
    return true;
  }

  hasPodOn(node: string) {
    return this.pods.some((pod) => pod.node === node);
  }

  evict(node: string) {
    for (const pod of this.pods) if (pod.node === node) pod.stopsAt ??= now() + PRE_STOP_SECONDS;
  }
}

export function isOpen(machine, isPrivate: boolean, address: string | undefined) {
  const isRefused =
    machine?.closed === (isPrivate ? 'private' : 'public') || (isPrivate && address === REFUSED_ADDRESS);
  return Boolean(machine?.isAlive) && !isRefused;
}

export const machineWithId = ({ machines }, id: number) => machines.get(machines.names.get(id));

/** Runs one health check against a machine. */
export async function probe(world, balancer, { health_check: check }, { serverId, isPrivate }) {
  const unhealthy = (detail: string, http_status_code?: number) => ({ status: 'unhealthy', detail, http_status_code });
  const machine = machineWithId(world, serverId);
  if (!isOpen(machine, isPrivate, balancer.private_net[0]?.ip))
    return sleep(check.timeout).then(() => unhealthy('layer4_timeout'));
  for (const app of world.apps) {
    const { ports, healthCheckNodePort } = app.service?.spec ?? { ports: [{}] };
    if (check.port === healthCheckNodePort)
      return app.reachesPod(machine, { readyOnly: true })
        ? { status: 'healthy' }
        : unhealthy('unexpected_http_status', 503);
    if (check.port !== ports[0].nodePort || !app.reachesPod(machine)) continue;
    const passes = !check.http || (check.http.path === app.page && !app.isBroken);
    return passes ? { status: 'healthy' } : unhealthy('unexpected_http_status', app.isBroken ? 500 : 404);
  }
  return unhealthy('layer4_no_connection');
}

/** Starts a server, whose kubelet registers its Node. */
export async function addMachine(world) {
  const { machines, k, cluster } = world;
  const name = `n${machines.names.size + 1}`;
  machines.set(name, { name, isAlive: true, closed: undefined });
  const server = world.hetzner.addServer({ name, network: 'k8s' });
  machines.names.set(server.id, name);
  await k.addNode(server, { providerID: `hcloud://${server.id}` });
  cluster.heartbeat(name);
}

export async function deleteMachine({ machines, hetzner, cluster }, name: string) {
  if (!machines.delete(name)) return;
  hetzner.deleteServer(name);
  await cluster.api('DELETE', `/api/v1/nodes/${name}`);
}

/** `onChange` is called with each Service whose pods have changed. */
export function runWorkloads({ apps }, onChange: (app: App) => void) {
  every(2, () => apps.filter((app) => app.reconcile()).forEach(onChange));
}
