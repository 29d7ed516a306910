import { EXCLUSION_LABEL } from '../../src/core/api/names.ts';
import { eventually } from '../sandbox/eventually.ts';
import { loadBalancerService, nodeFor } from '../sandbox/objects.ts';
import { heading, NETWORK, type Stage, say } from './stage.ts';

export const CONTROL_PLANE = ['cp-1', 'cp-2', 'cp-3'];
export const WORKERS = ['worker-1', 'worker-2', 'worker-3', 'worker-4', 'worker-5'];

const LOCATIONS = ['fsn1', 'hel1', 'nbg1'];
const FOREIGN_IDS = { 'agent-1': 'rke2://agent-1', 'agent-2': 'k3s://agent-2' };

export const privately = (names: string[]) => names.map((name) => `${name}:private`);

export function showProviderIds({ kubectl }: Stage, pool: string, shows: (string | RegExp)[]) {
  return kubectl(`get nodes -l pool=${pool} -o custom-columns=NAME:.metadata.name,ID:.spec.providerID`, { shows });
}

/** The Nodes that are there before hcloud-warden is. */
export async function seedNodes({ hetzner, driver }: Stage): Promise<void> {
  for (const [at, name] of [...CONTROL_PLANE, ...WORKERS].entries()) {
    const server = hetzner.addServer({ name, location: LOCATIONS[at % LOCATIONS.length], network: NETWORK });
    const role = CONTROL_PLANE.includes(name) && { 'node-role.kubernetes.io/control-plane': '', [EXCLUSION_LABEL]: '' };
    await driver.addNode(server, {
      addresses: [server.public_net.ipv4.ip],
      labels: { pool: 'kubeadm', ...role },
      annotations: { 'csi.volume.kubernetes.io/nodeid': JSON.stringify({ 'csi.hetzner.cloud': `${server.id}` }) },
    });
  }
}

export async function missingIds(stage: Stage, install: () => Promise<unknown>): Promise<void> {
  const { kubectl, hetzner, driver } = stage;
  heading('1. Nodes with no provider ID');
  say(
    "These kubelets were started without a cloud provider. Hetzner's controller cannot tell which servers they are, " +
      'so it makes a balancer with no targets and reports success.',
  );
  await showProviderIds(stage, 'kubeadm', [/worker-5 +<none>/]);
  // Part 2 needs Nodes that got their IDs before the webhook was there.
  for (const [name, providerID] of Object.entries(FOREIGN_IDS)) {
    await driver.addNode(hetzner.addServer({ name, network: NETWORK }), { providerID, labels: { pool: 'rancher' } });
  }

  say('Installing the Helm chart and starting hcloud-warden ...');
  await install();
  for (const name of [...CONTROL_PLANE, ...WORKERS]) {
    await eventually(async () => (await driver.node(name)).spec.providerID === `hcloud://${hetzner.server(name).id}`);
  }
  await showProviderIds(stage, 'kubeadm', [/cp-1 +hcloud:/, /worker-5 +hcloud:/]);

  say('Every Node has been matched to its server. Now a Service gets a balancer that leads somewhere.');
  const annotations = { name: 'ingress', location: 'nbg1', 'node-selector': 'pool=kubeadm' };
  stage.writeService('ingress.yaml', loadBalancerService('ingress', annotations, { ports: [80, 443] }));
  await kubectl('apply -f ingress.yaml');
  await stage.ready('ingress');
  const [{ nodePort }] = (await driver.service('ingress')).spec.ports;
  await Promise.all(WORKERS.map((name) => hetzner.serveBackend(name, nodePort)));
  const shows = [hetzner.balancer('ingress').public_net.ipv4.ip];
  await kubectl('get service ingress -o custom-columns=ADDRESSES:.status.loadBalancer.ingress[*].ip', { shows });
  await stage.balancer('ingress', { ports: [80, 443], targets: privately(WORKERS) });
}

export async function foreignIds(stage: Stage): Promise<void> {
  const { kubectl, hetzner } = stage;
  heading('2. Provider IDs from k3s and RKE2');
  say('These two got their IDs from the distribution. An ID can never change, so the usual advice is to rebuild.');
  await showProviderIds(stage, 'rancher', Object.values(FOREIGN_IDS));

  say('A third joins, and asks for k3s://agent-3. The webhook corrects it while that is still possible.');
  const server = hetzner.addServer({ name: 'agent-3', network: NETWORK });
  stage.write('agent-3.yaml', nodeFor(server, { providerID: 'k3s://agent-3', labels: { pool: 'rancher' } }));
  await kubectl('create -f agent-3.yaml');
  await showProviderIds(stage, 'rancher', [...Object.values(FOREIGN_IDS), `hcloud://${server.id}`]);

  say('The first two keep their IDs, and become targets all the same.');
  const annotations = { name: 'shop', location: 'fsn1', 'node-selector': 'pool=rancher' };
  stage.writeService('shop.yaml', loadBalancerService('shop', annotations));
  await kubectl('apply -f shop.yaml');
  await stage.balancer('shop', { ports: [80], targets: privately(['agent-1', 'agent-2', 'agent-3']) });
}
