import { expect, onTestFinished } from 'vitest';
import { repeat } from '../../dev/demo/loop.ts';
import { imitatePods } from '../../dev/demo/pods.ts';
import { install } from '../../dev/demo/release.ts';
import { NETWORK } from '../../dev/demo/stage.ts';
import { startRoutedSandbox } from '../../dev/demo/webhook-route.ts';
import { driverFor } from '../../dev/sandbox/driver.ts';
import { eventually } from '../../dev/sandbox/eventually.ts';
import { nodeFor } from '../../dev/sandbox/objects.ts';
import { PROJECT_ROOT } from '../../dev/sandbox/product.ts';

/** A cluster for one test, in which a guide's commands run as they are written: hcloud-warden follows its Helm release. */
export async function startDistributionRig() {
  const sandbox = await startRoutedSandbox({ hetzner: { actionMs: 0 } });
  const { cluster, hetzner } = sandbox;
  const driver = driverFor(sandbox);
  const ending = new AbortController();
  const podNodes: string[] = [];
  const imitating = repeat(ending.signal, imitatePods({ cluster, hetzner, driver }, podNodes));
  onTestFinished(async () => {
    ending.abort();
    await imitating;
    await sandbox.stop();
  });
  const pathOf = ({ namespace, name }) => `/api/v1/namespaces/${namespace}/services/${name}`;

  async function succeeds(commands: string) {
    const result = await sandbox.shell(commands, { cwd: PROJECT_ROOT });
    expect(result.code, result.stdout + result.stderr).toBe(0);
    return result;
  }

  /** Leaves on a Service what HCCM or ServiceLB does. */
  async function markAsServed({ metadata }, ip: string) {
    const finalizers = ['service.kubernetes.io/load-balancer-cleanup'];
    await driver.accepted('PATCH', pathOf(metadata), { metadata: { finalizers } });
    await driver.accepted('PATCH', `${pathOf(metadata)}/status`, { status: { loadBalancer: { ingress: [{ ip }] } } });
  }

  return {
    ...driver,
    cluster,
    hetzner,
    succeeds,
    markAsServed,
    install: (...flags: string[]) => install(sandbox, ending.signal, flags),
    /** Adds a server on the network, and its Node. `shape` is given the server. */
    async addMachine(name: string, shape, serverOptions = {}) {
      const server = hetzner.addServer({ name, network: NETWORK, ...serverOptions });
      const { status, ...options } = shape(server);
      const node = nodeFor(server, options);
      await driver.accepted('POST', '/api/v1/nodes', { ...node, status: { ...node.status, ...status } });
      podNodes.push(name);
    },
    /** Creates a Service, and a Deployment of that name which it selects. Gives the API server's reply. */
    async deploy(service, replicas = 2) {
      const { namespace, name } = service.metadata;
      const labels = service.spec.selector;
      const template = { metadata: { labels }, spec: { containers: [{ name, image: name }] } };
      await cluster.api('POST', '/api/v1/namespaces', { metadata: { name: namespace } });
      const spec = { replicas, selector: { matchLabels: labels }, template };
      await driver.accepted('POST', `/apis/apps/v1/namespaces/${namespace}/deployments`, { metadata: { name }, spec });
      return driver.accepted('POST', `/api/v1/namespaces/${namespace}/services`, service);
    },
    /** The balancer that HCCM would have left for a Service, with its marks on the Service. */
    async runByHccm(service, { name, labels = {}, listener = {}, ...rest }) {
      const services = service.spec.ports.map(({ port, nodePort }) => ({
        protocol: 'tcp',
        listen_port: port,
        destination_port: nodePort,
        ...listener,
      }));
      const owned = { ...labels, 'hcloud-ccm/service-uid': service.metadata.uid };
      const balancer = hetzner.addBalancer({ name, labels: owned, network: NETWORK, services, ...rest });
      await markAsServed(service, balancer.public_net.ipv4.ip);
      return balancer;
    },
    privateTargets: (...names: string[]) =>
      names.map((name) => ({ type: 'server', server: { id: hetzner.server(name).id }, use_private_ip: true })),
    answer: (balancer: string, port = 80, options = {}) =>
      eventually(async () => {
        const reply = await hetzner.request(balancer, port, options);
        return reply.status === 200 && reply;
      }),
    /** The sleep that a new pod behind the Service gets. */
    async sleepOf({ metadata: { namespace }, spec: { selector } }) {
      const pod = { metadata: { name: 'new', labels: selector }, spec: { containers: [{ name: 'a', image: 'a' }] } };
      const { body } = await driver.accepted('POST', `/api/v1/namespaces/${namespace}/pods?dryRun=All`, pod);
      return body.spec.containers[0].lifecycle?.preStop.sleep.seconds;
    },
    /** What `doctor` reports, each as "severity code". */
    async problems() {
      const { problems } = JSON.parse((await sandbox.cli(['doctor', '--format', 'json'])).stdout);
      return problems.map(({ severity, code }) => `${severity} ${code}`);
    },
  };
}
