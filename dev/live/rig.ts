import { desiredListener, isSameListener } from '../../src/core/annotations/listener.ts';
import { parseAnnotations } from '../../src/core/annotations/parse.ts';
import type { Listener, ServerTarget } from '../../src/core/api/hetzner.ts';
import { balancerAction, type NewBalancer } from '../../src/core/api/hetzner-writes.ts';
import { serviceWith } from '../../test/unit/core/annotations/services.ts';
import { createAuthority } from '../sandbox/authority.ts';
import { rejectionOf } from './check.ts';
import { BALANCER_TYPE, type Order } from './order.ts';
import { LABELS, NAME, type Project } from './project.ts';
import { recorderUserData } from './recorder.ts';

export type Rig = Awaited<ReturnType<typeof buildRig>>;

/** The listener that the product sends for a Service with this port and these annotations. */
export function listenerFor(port: number, annotations: Record<string, string> = {}, certificates: number[] = []) {
  const service = serviceWith(annotations, { ports: [port] });
  return desiredListener(service, parseAnnotations(service), service.spec.ports[0], certificates);
}

/** Creates what the checks need, apart from the balancer, whose creation is the first check. */
export async function buildRig(project: Project, { location, zone, serverType, image, watchSeconds }: Order) {
  const authority = await createAuthority();
  const upload = { certificate: authority.issue(['example.com']) + authority.certificate, private_key: authority.key };
  const network = await project.create('network', {
    ip_range: '10.0.0.0/16',
    subnets: [{ type: 'cloud', ip_range: '10.0.0.0/24', network_zone: zone }],
  });
  const server = await project.create('server', {
    server_type: serverType,
    image,
    location,
    networks: [network],
    user_data: recorderUserData(),
    public_net: { enable_ipv4: false, enable_ipv6: false },
  });
  let certificate: number | undefined;
  const uploadRejection = await rejectionOf(async () => {
    certificate = await project.create('certificate', { type: 'uploaded', ...upload });
  });
  const target: ServerTarget = { type: 'server', server: { id: server }, use_private_ip: true };
  const bare: NewBalancer = {
    name: NAME,
    labels: LABELS,
    load_balancer_type: BALANCER_TYPE,
    location,
    algorithm: { type: 'round_robin' },
    public_interface: true,
  };

  /** Finds the test's balancer. If Hetzner has accepted a duplicate name, this is the oldest of that name. */
  const findBalancer = async () => (await project.cloud.listBalancers()).find(({ name }) => name === NAME);

  async function balancer() {
    const found = await findBalancer();
    if (!found) throw new Error('there is no balancer to check');
    return found;
  }

  /** Describes how the live listener differs from `sent`. Returns undefined if the product would write nothing. */
  async function differenceFrom(sent: Listener) {
    const read = (await balancer()).services.find(({ listen_port }) => listen_port === sent.listen_port);
    if (read && isSameListener(read, sent)) return undefined;
    return `sent ${JSON.stringify(sent)} but read ${JSON.stringify(read ?? null)}`;
  }

  /** Adds or updates the listener, and returns how the live listener then differs from it. */
  async function put(listener: Listener) {
    const { id, services } = await balancer();
    const exists = services.some(({ listen_port }) => listen_port === listener.listen_port);
    await project.writer.send(balancerAction(id, exists ? 'update_service' : 'add_service', listener));
    return differenceFrom(listener);
  }

  /** Takes the single steps that are still needed for the server to be a private target. */
  async function connectTarget() {
    const { id, private_net, targets } = await balancer();
    if (private_net.length === 0) await project.writer.send(balancerAction(id, 'attach_to_network', { network }));
    if (targets.length === 0) await project.writer.send(balancerAction(id, 'add_target', target));
    return id;
  }

  const resources = { network, server, certificate, uploadRejection, target, bare, watchSeconds };
  return { ...project, ...resources, findBalancer, balancer, differenceFrom, put, connectTarget };
}
