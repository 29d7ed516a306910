import { type Cluster, startCluster } from '../sandbox/cluster.ts';
import { driverFor } from '../sandbox/driver.ts';
import { eventually } from '../sandbox/eventually.ts';
import { freePort } from '../sandbox/ports.ts';
import { type ChartValues, installChart } from '../sandbox/release.ts';
import { WARDEN_NAME, WARDEN_NAMESPACE } from '../sandbox/warden.ts';
import { type Options as SimulatorOptions, startHetzner } from '../simulator/simulator.ts';
import { type Product, type ProductOptions, startProduct } from './contenders.ts';
import type { Run } from './results.ts';
import { ingressService, workerNode } from './samples.ts';
import { untilQuiet } from './usage.ts';

/** The chart's webhooks see only this namespace, so that each contender can have its own. */
export const ADMITTED = 'warden';
const WRITERS = 8;
const SETTLE_TIMEOUT_MS = 1_200_000;

export const workerName = (at: number) => `worker-${String(at).padStart(4, '0')}`;
export const onlyNamespace = (name: string) => ({ matchLabels: { 'kubernetes.io/metadata.name': name } });

/** A replica that was killed still holds the Lease. */
export function freeLease({ api }: Cluster) {
  return api('DELETE', `/apis/coordination.k8s.io/v1/namespaces/${WARDEN_NAMESPACE}/leases/${WARDEN_NAME}`);
}

/** Calls `act` for 0 to `count - 1`, a few at a time. */
export async function forEachOf(count: number, act: (at: number) => Promise<unknown>, atOnce = WRITERS): Promise<void> {
  let next = 0;
  const writer = async () => {
    while (next < count) await act(next++);
  };
  await Promise.all(Array.from({ length: atOnce }, writer));
}

interface SiteOptions {
  nodes: number;
  /** How many Services each start of hcloud-warden waits for. */
  services: number;
  /** Creates the Services. By default they are ingress Services in the namespace `default`. */
  addServices?: (site: Site) => Promise<unknown>;
  nodeLabels?: (at: number) => Record<string, string>;
  simulator?: SimulatorOptions;
  chartValues?: ChartValues;
  /** Further arguments for each start of `serve`. */
  serveArgs?: string[];
}

type LeaderOptions = Partial<ProductOptions> & { waitsUntilQuiet?: boolean };

const addIngressServices = ({ services, create }: Site) =>
  forEachOf(services, (at) => create(ingressService(`web-${at}`)));

/**
 * Starts a real control plane with this many Nodes and Services, and the simulated project that holds their servers.
 */
export async function startSite(run: Run, options: SiteOptions) {
  const {
    nodes,
    services,
    addServices = addIngressServices,
    nodeLabels,
    simulator,
    chartValues,
    serveArgs = [],
  } = options;
  const cluster = await startCluster({ onProgress: (message) => console.error(`  ${message}`) });
  run.defer(cluster.stop);
  // Hours' worth of resyncs run in seconds, so the hourly budget is lifted.
  const rateLimit = { limit: 1e6, refillPerSecond: 1e3 };
  const hetzner = await startHetzner({ actionMs: 0, dataPlane: false, openapi: false, rateLimit, ...simulator });
  run.defer(hetzner.stop);
  const network = hetzner.addNetwork({ name: 'k8s' });
  const driver = driverFor({ cluster, hetzner });
  const port = await freePort();

  function addWorker(at: number) {
    const privateIp = `10.0.${100 + (at >> 7)}.${2 + (at & 127)}`;
    const server = hetzner.addServer({ name: workerName(at), network: network.name, privateIp });
    return driver.accepted('POST', '/api/v1/nodes', workerNode(server, nodeLabels?.(at)));
  }
  const create = (service, query = '') =>
    driver.accepted('POST', `/api/v1/namespaces/${service.metadata.namespace}/services${query}`, service);

  await driver.addNamespace(ADMITTED);
  let nodeCount = 0;
  async function growTo(count: number): Promise<void> {
    const first = nodeCount;
    nodeCount = count;
    await forEachOf(count - first, (at) => addWorker(first + at));
  }
  await growTo(nodes);

  const env = { ...hetzner.env, HCLOUD_NETWORK: network.name };
  /** Starts a replica that gets no review from the API server, unless it has the port of the webhooks. */
  async function startReplica({ args = [], ...options }: Partial<ProductOptions>): Promise<Product> {
    const kubeconfig = await cluster.kubeconfigFor(WARDEN_NAMESPACE, WARDEN_NAME);
    const allArgs = [`--kubeconfig=${kubeconfig}`, ...serveArgs, ...args];
    return startProduct(run, { ...options, env: { ...env, ...options.env }, args: allArgs });
  }

  let installed: Promise<string> | undefined;
  async function startWarden(
    args: string[] = [],
    { waitsUntilQuiet = true, ...options }: LeaderOptions = {},
  ): Promise<Product> {
    const webhook = { services: { namespaceSelector: onlyNamespace(ADMITTED) } };
    installed ??= installChart(cluster, `https://127.0.0.1:${port}`, { ...chartValues, webhook });
    await installed;
    await freeLease(cluster);
    const product = await startReplica({ ...options, port, args });
    const hasReconciled = async () =>
      (await product.reconciles()) >= services &&
      hetzner.api('GET', '/load_balancers?per_page=1').body.meta.pagination.total_entries >= services;
    await eventually(hasReconciled, { timeoutMs: SETTLE_TIMEOUT_MS, intervalMs: 500 });
    if (waitsUntilQuiet) await untilQuiet(product.pid);
    return product;
  }

  const site = {
    cluster,
    hetzner,
    network,
    driver,
    services,
    nodeCount: () => nodeCount,
    growTo,
    create,
    env,
    startWarden,
    startReplica,
  };
  await addServices(site);
  return site;
}

export type Site = Awaited<ReturnType<typeof startSite>>;
