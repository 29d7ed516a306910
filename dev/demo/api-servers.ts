import { eventually } from '../sandbox/eventually.ts';
import { CONTROL_PLANE, privately } from './nodes.ts';
import { heading, type Stage, say } from './stage.ts';

const EXTERNAL = 'kubeapi.example.com';
const INTERNAL = 'kubeapi-internal.example.com';
const BALANCER = 'kube-api';

export async function apiBalancer(stage: Stage): Promise<void> {
  const { kubectl, warden, hetzner, cluster } = stage;
  const healthy = (count: number) =>
    eventually(() => {
      const { targets } = hetzner.balancer(BALANCER);
      const states = targets.map(({ health_status }) => health_status.map(({ status }) => status));
      return states.filter((each) => each.every((status) => status === 'healthy')).length === count;
    });

  heading('5. One address for the API servers');
  say(
    `People should reach the API at ${EXTERNAL}:8443, and Nodes at ${INTERNAL}:9443. ` +
      'So far each API server has only its own address. Starting real ones on cp-1 and cp-2, port 7443 ...',
  );
  const servers = await Promise.all(
    ['cp-1', 'cp-2'].map((name) => cluster.addApiServer({ bindAddress: hetzner.hostOf(name), port: 7443 })),
  );
  await warden(
    `control-plane service --location=nbg1 --listen-port=7443 --external-fqdn=${EXTERNAL} --external-port=8443 ` +
      `--internal-fqdn=${INTERNAL} --internal-port=9443`,
    { into: 'api.yaml' },
  );
  await kubectl('apply -f api.yaml');
  await stage.balancer(BALANCER, { ports: [8443, 9443], targets: privately(CONTROL_PLANE) });
  await stage.driver.ready(`kube-system/${BALANCER}`);
  await healthy(2);

  say('The names are not in DNS here, so --resolve stands in for it. The certificates do not have them yet.');
  const { public_net, private_net } = hetzner.balancer(BALANCER);
  const address = public_net.ipv4.ip;
  const check = `control-plane check --resolve=${EXTERNAL}:${address} --resolve=${INTERNAL}:${hetzner.loopbackFor(private_net[0].ip)}`;
  await warden(check, { code: 1, shows: [`${EXTERNAL} is missing`, `${INTERNAL} is missing`] });

  say('Restarting both API servers with the names in their certificates ...');
  await Promise.all(servers.map((server) => server.restart({ extraSans: [EXTERNAL, INTERNAL] })));
  await healthy(2);
  await warden(check, { shows: [`${EXTERNAL} is in`, `${INTERNAL} is in`] });
  await warden('control-plane kubeconfig --output=balanced.yaml', { shows: [`https://${EXTERNAL}:8443`] });

  say('Killing the API server on cp-1. kubectl goes on working, and verifies the certificate in full.');
  await servers[0].kill();
  await healthy(1);
  await kubectl(
    `--kubeconfig=balanced.yaml --server=https://${address}:8443 --tls-server-name=${EXTERNAL} ` +
      'get services --field-selector=spec.type=LoadBalancer -A -o name',
    { shows: [`service/${BALANCER}`] },
  );
  await servers[1].kill();
}
