import { afterAll, beforeAll, beforeEach, expect, test } from 'vitest';
import { eventually } from '../../../../dev/sandbox/eventually.ts';
import { openApiChecks } from '../../../../dev/simulator/openapi.ts';
import { type Hetzner, startHetzner } from '../../../../dev/simulator/simulator.ts';

let hetzner: Hetzner;
beforeAll(async () => {
  hetzner = await startHetzner();
});
beforeEach(() => hetzner.reset());
afterAll(() => hetzner.stop());

test('firewalls are listed with the servers that they cover, and cannot be written', () => {
  const [one, two] = ['one', 'two'].map((name) => hetzner.addServer({ name, labels: { name } }));
  const { id } = hetzner.addFirewall({ name: 'nodes', servers: ['one'], selectors: ['name=two'] });
  expect(hetzner.api('GET', '/firewalls').body.firewalls[0].applied_to).toMatchObject([
    { server: { id: one.id } },
    { applied_to_resources: [{ server: { id: two.id } }] },
  ]);
  expect(hetzner.server('two').public_net.firewalls).toEqual([{ id, status: 'applied' }]);
  expect(hetzner.api('DELETE', `/firewalls/${id}`).status).toBe(405);
});

test('they drop what no rule allows, on the public interface only', async () => {
  hetzner.addNetwork({ name: 'k8s' });
  const { id } = hetzner.addServer({ name: 'one', network: 'k8s' });
  const { port } = await hetzner.serveBackend('one', 0);
  hetzner.addFirewall({ name: 'ssh', servers: ['one'], rules: [{ port: '22' }] });
  const add = (name, use_private_ip) =>
    hetzner.addBalancer({
      name,
      network: 'k8s',
      services: [{ listen_port: 80, destination_port: port }],
      targets: [{ type: 'server', server: { id }, use_private_ip }],
    });
  const [allowed] = [add('allowed', false), add('dropped', false), add('private', true)];
  const rules = [{ port: `${port}`, source_ips: [`${allowed.public_net.ipv4.ip}/32`] }];
  hetzner.addFirewall({ name: 'balancer', servers: ['one'], rules });
  const statuses = () => hetzner.balancers().map(({ targets }) => targets[0].health_status[0].status);
  await eventually(() => expect(statuses()).toEqual(['healthy', 'unhealthy', 'healthy']));
});

test.runIf(process.env.HCLOUD_OPENAPI)('validation lets the list of firewalls pass, and still checks its query', () => {
  const problems = (path, query) => openApiChecks(process.env.HCLOUD_OPENAPI).request({ method: 'GET', path, query });
  expect(problems('/firewalls', { page: '1' })).toEqual([]);
  expect(problems('/firewalls', { colour: 'red' })).toEqual(['unknown query parameter colour']);
  expect(problems('/walls', {})).toEqual(['no such operation']);
});
