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
}

/** Writes the EndpointSlice of a Service's pods, as the kubelets and the EndpointSlice controller would. */
export async function publishEndpoints(
  driver: Driver,
  service: string,
  port: number,
  pods: { address: string; nodeName: string; isTerminating: boolean }[],
): Promise<void> {
  const slice = {
    apiVersion: 'discovery.k8s.io/v1',
    kind: 'EndpointSlice',
    metadata: { name: service, labels: { 'kubernetes.io/service-name': service } },
    addressType: 'IPv4',
    ports: [{ name: `tcp-${port}`, port: POD_PORT, protocol: 'TCP' }],
    endpoints: pods.map(({ address, nodeName, isTerminating }) => ({
      addresses: [address],
      nodeName,
      conditions: { ready: !isTerminating, serving: true, terminating: isTerminating },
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

  constructor(driver: Driver, network: Network, name: string, port: number) {
    this.#driver = driver;
    this.#network = network;
    this.name = name;
    this.port = port;
  }

  podOn(node: Node): Pod | undefined {
    return [...this.pods].find((pod) => pod.node === node);
  }

  /** Starts a pod, which is ready when this returns. */
  async start(node: Node): Promise<Pod> {
    const name = `${this.name}-${++this.#started}`;
    const address = this.#network.nextAddress();
    await node.machine.addAddress(address);
    const daemon = node.machine.start(process.execPath, [POD_PROGRAM, name, address, String(POD_PORT)]);
    await daemon.until(`the pod ${name}`, async () => daemon.logs().includes('listening'));
    const pod = { name, node, address, process: daemon, isTerminating: false };
    this.pods.add(pod);
    await this.#publish();
    return pod;
  }

  /** The pod is no longer ready, and goes on serving. */
  async terminate(pod: Pod): Promise<void> {
    pod.isTerminating = true;
    await this.#publish();
  }

  async exit(pod: Pod): Promise<void> {
    await pod.process.kill();
    this.pods.delete(pod);
    await this.#publish();
  }

  #publish(): Promise<void> {
    const endpoints = [...this.pods].map((pod) => ({ ...pod, nodeName: pod.node.name }));
    return publishEndpoints(this.#driver, this.name, this.port, endpoints);
  }
}
