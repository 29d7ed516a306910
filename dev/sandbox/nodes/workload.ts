import { fileURLToPath } from 'node:url';
import type { Driver } from '../driver.ts';
import type { Daemon } from '../processes.ts';
import type { Network } from './network.ts';
import type { Node } from './nodes.ts';

const POD_PROGRAM = fileURLToPath(new URL('pod.mjs', import.meta.url));
const POD_PORT = 8080;

export interface Pod {
  name: string;
  node: Node;
  address: string;
  process: Daemon;
  isTerminating: boolean;
  /** Kubernetes has noticed that its Node is dead. */
  isLost?: boolean;
  /** The `preStop` sleep that admission gave it. */
  sleepSeconds: number;
}

/** Writes the EndpointSlice of a Service's pods, as the kubelets and the EndpointSlice controller would. */
export async function publishEndpoints(
  driver: Driver,
  service: string,
  port: number,
  pods: { address: string; nodeName: string; isTerminating: boolean; isLost?: boolean }[],
  hasHints = false,
): Promise<void> {
  const slice = {
    apiVersion: 'discovery.k8s.io/v1',
    kind: 'EndpointSlice',
    metadata: { name: service, labels: { 'kubernetes.io/service-name': service } },
    addressType: 'IPv4',
    ports: [{ name: `tcp-${port}`, port: POD_PORT, protocol: 'TCP' }],
    endpoints: pods.map(({ address, nodeName, isTerminating, isLost }) => ({
      addresses: [address],
      nodeName,
      conditions: { ready: !isTerminating && !isLost, serving: !isLost, terminating: isTerminating },
      hints: hasHints ? { forNodes: [{ name: nodeName }] } : undefined,
    })),
  };
  const path = `/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/${service}?fieldManager=sandbox`;
  await driver.accepted('PATCH', path, slice, { contentType: 'application/apply-patch+yaml' });
}

/** The pods of one Service, each a process on an address of its own in its Node's namespace. */
export class Workload {
  readonly name: string;
  readonly port: number;
  readonly pods = new Set<Pod>();
  readonly #driver: Driver;
  readonly #network: Network;
  #started = 0;
  #hasHints = false;
  #published: Promise<void> = Promise.resolve();

  constructor(driver: Driver, network: Network, name: string, port: number) {
    this.#driver = driver;
    this.#network = network;
    this.name = name;
    this.port = port;
  }

  get hasHints(): boolean {
    return this.#hasHints;
  }

  /** From now on the endpoints get the hints that the Service asks for, as they do from Kubernetes 1.34. */
  followTrafficDistribution(): void {
    setInterval(async () => {
      // The API server goes at the end of the trial.
      const service = await this.#driver.service(this.name).catch(() => undefined);
      const isAsked = service?.spec.trafficDistribution === 'PreferSameNode';
      if (!service || isAsked === this.#hasHints) return;
      this.#hasHints = isAsked;
      await this.#publish();
    }, 500).unref();
  }

  podOn(node: Node): Pod | undefined {
    return [...this.pods].find((pod) => pod.node === node && !pod.isTerminating);
  }

  /** Starts a pod, which is ready when this returns. */
  async start(node: Node): Promise<Pod> {
    const name = `${this.name}-${++this.#started}`;
    const { body: admitted } = await this.#driver.accepted('POST', '/api/v1/namespaces/default/pods?dryRun=All', {
      metadata: { name, labels: { app: this.name } },
      spec: { containers: [{ name: 'web', image: 'web' }] },
    });
    const sleepSeconds = admitted.spec.containers[0].lifecycle?.preStop.sleep.seconds ?? 0;
    const address = this.#network.nextAddress();
    await node.machine.addAddress(address);
    const daemon = node.machine.start(process.execPath, [POD_PROGRAM, name, address, String(POD_PORT)]);
    await daemon.until(`the pod ${name}`, async () => daemon.logs().includes('listening'));
    const pod = { name, node, address, process: daemon, isTerminating: false, sleepSeconds };
    this.pods.add(pod);
    await this.#publish();
    return pod;
  }

  /** The pod is no longer ready, and goes on serving. */
  async terminate(pod: Pod): Promise<void> {
    pod.isTerminating = true;
    await this.#publish();
  }

  async markLost(node: Node): Promise<void> {
    for (const pod of this.pods) pod.isLost ||= pod.node === node;
    await this.#publish();
  }

  async exit(pod: Pod): Promise<void> {
    await pod.process.kill();
    this.pods.delete(pod);
    await this.#publish();
  }

  /** One write follows another, so that an older list of pods never wins. */
  #publish(): Promise<void> {
    const write = () => {
      const endpoints = [...this.pods].map((pod) => ({ ...pod, nodeName: pod.node.name }));
      return publishEndpoints(this.#driver, this.name, this.port, endpoints, this.#hasHints);
    };
    this.#published = this.#published.then(write, write);
    return this.#published;
  }
}
