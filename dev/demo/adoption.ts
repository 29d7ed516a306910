import { isDeepStrictEqual } from 'node:util';
import { loadBalancerService, nodeFor } from '../sandbox/objects.ts';
import { showProviderIds } from './nodes.ts';
import { ensure, heading, NETWORK, type Stage, say } from './stage.ts';

export async function idAnnotation(stage: Stage): Promise<void> {
  const { kubectl, hetzner } = stage;
  heading('3. Reusing a balancer by its ID');
  const { id, public_net } = hetzner.addBalancer({ id: 5550001, name: 'gateway-prod', location: 'nbg1' });
  const count = hetzner.balancers().length;
  say(
    `The balancer ${id} exists at ${public_net.ipv4.ip}, and a chart tries to reuse it. ` +
      "Hetzner's controller ignores this annotation and buys a second balancer.",
  );
  const rest = { location: 'nbg1', 'health-check-port': '15021', 'health-check-protocol': 'tcp' };
  stage.writeService('gateway.yaml', loadBalancerService('gateway', { id: `${id}`, ...rest }));
  await kubectl('apply -f gateway.yaml', { code: 1, shows: ['read-only', 'name: "gateway-prod"'] });

  say('The denial gives the line to write instead.');
  stage.writeService('gateway.yaml', loadBalancerService('gateway', { name: 'gateway-prod', ...rest }));
  await kubectl('apply -f gateway.yaml');
  await stage.ready('gateway');
  await kubectl('get service gateway -o custom-columns=ADDRESS:.status.loadBalancer.ingress[0].ip', {
    shows: [public_net.ipv4.ip],
  });
  ensure(hetzner.balancers().length === count, 'no balancer was created');
  say('That is the existing address, and nothing was bought.');
}

export async function terraformBalancer(stage: Stage): Promise<void> {
  const { kubectl, hetzner } = stage;
  const name = 'edge.example.com';
  const targets = ['node01.example.com', 'node02.example.com'];
  heading('4. A balancer from Terraform, and names that differ');
  const servers = targets.map((target) => hetzner.addServer({ name: target, network: NETWORK }));
  hetzner.addBalancer({ name, location: 'nbg1', targets });
  const settings = () => {
    const balancer = hetzner.balancer(name);
    return { ...balancer, targets: balancer.targets.map(({ server, use_private_ip }) => [server, use_private_ip]) };
  };
  const asMade = settings();
  say('Terraform made two servers and a balancer.');
  await stage.balancer(name, { ports: [], targets });

  say('The Nodes have the short names and no addresses yet, which ends in "instance not found" elsewhere.');
  const items = servers.map((server) =>
    nodeFor(server, { name: server.name.split('.')[0], addresses: [], labels: { pool: 'edge' } }),
  );
  stage.write('edge-nodes.yaml', { apiVersion: 'v1', kind: 'List', items });
  await kubectl('create -f edge-nodes.yaml');
  await showProviderIds(
    stage,
    'edge',
    servers.map(({ id }) => `hcloud://${id}`),
  );

  say('A Service that names the balancer adopts it, and takes its location from there.');
  const annotations = { name, 'health-check-port': '10254', 'node-selector': 'pool=edge' };
  stage.writeService('edge.yaml', loadBalancerService('edge', annotations, { ports: [80, 443] }));
  await kubectl('apply -f edge.yaml', { shows: ['Adopts'] });
  await stage.balancer(name, { ports: [80, 443], targets });

  say('Deleting the Service leaves the balancer as Terraform made it.');
  await kubectl('delete service edge --timeout=60s');
  await stage.balancer(name, { ports: [], targets });
  ensure(isDeepStrictEqual(settings(), asMade), 'the balancer is as it was made');
}
