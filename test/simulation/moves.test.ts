// A balancer that passes back and forth between two Services, while leaders crash and Hetzner fails.
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { hetznerAnnotations } from '../../dev/sandbox/objects.ts';
import { inSmallWorld, secondsUntil } from './small-world.ts';
import { every, sleep } from './world/clock.ts';

const SLICES = '/apis/discovery.k8s.io/v1/namespaces/default/endpointslices';
const WRITES = /load_balancers\/\d+/;

const round = fc.record({
  policy: fc.constantFrom('Local', 'Local', 'Cluster'),
  pods: fc.subarray(['n1', 'n2', 'n3', 'n4'], { minLength: 1 }),
  graceful: fc.constantFrom('true', 'true', 'false'),
  after: fc.constantFrom(0, 1, 2.2, 2.5, 3, 5, 20),
  accident: fc.constantFrom('none', 'crash', 'stop', 'lost reply', 'error'),
});
const scripts = fc.sample(fc.array(round, { minLength: 4, maxLength: 4 }), {
  seed: 22,
  numRuns: Number(process.env.RUNS ?? 6),
});

test.each(scripts.map((rounds) => [rounds]))(
  'every target in use answers at every moment of script %#',
  inSmallWorld(
    async (world, rounds) => {
      const { k, hetzner, cluster } = world;
      const podsOf = new Map();
      const stored = (name) => cluster.store.get('services', 'default', name);
      const answers = (port, node) =>
        [...podsOf].some(([name, pods]) => {
          const { ports = [], healthCheckNodePort, externalTrafficPolicy } = stored(name)?.spec ?? {};
          const isOpen = healthCheckNodePort === port || ports.some(({ nodePort }) => nodePort === port);
          return isOpen && (externalTrafficPolicy === 'Cluster' || pods.includes(node));
        });
      world.passes = ({ health_check }, { name }) => answers(health_check.port, name);

      async function deploy(name, { policy, pods, graceful }) {
        podsOf.set(name, pods);
        const replaces = name === 'next' && { 'hcloud-warden/replaces': 'web' };
        const annotations = { name: 'web', location: 'fsn1', 'hcloud-warden/graceful': graceful, ...replaces };
        await k.addService(name, annotations, {
          ports: [80, 443],
          spec: { externalTrafficPolicy: policy, selector: { app: name } },
        });
        const endpoints = pods.map((nodeName) => ({ nodeName, addresses: ['10.244.0.1'] }));
        const slice = { metadata: { name, labels: { 'kubernetes.io/service-name': name } }, endpoints };
        await k.accepted('PATCH', `${SLICES}/${name}?fieldManager=test`, slice, {
          contentType: 'application/apply-patch+yaml',
        });
      }

      await deploy('web', rounds[0]);
      await sleep(200);
      const { id } = hetzner.balancer('web');
      const outages = new Set();
      every(0.1, () => {
        for (const port of [80, 443]) {
          const { destination_port } = hetzner.balancer(id).services.find(({ listen_port }) => listen_port === port);
          const serving = world.serving('web', port);
          if (serving.length === 0 || !serving.every((node) => answers(destination_port, node)))
            outages.add(`${Math.round(performance.now() / 1000)} s, port ${port}: ${serving}`);
        }
      });
      for (const [at, next] of rounds.slice(1).entries()) {
        const [from, to] = at % 2 === 0 ? ['web', 'next'] : ['next', 'web'];
        await deploy(to, next);
        await k.accepted('DELETE', `/api/v1/namespaces/default/services/${from}`);
        await sleep(next.after);
        if (next.accident === 'crash' || next.accident === 'stop')
          await world.restart(next.accident === 'crash' ? 5 : 0);
        if (next.accident === 'lost reply') hetzner.fault({ path: WRITES, loseReply: true, times: 2 });
        if (next.accident === 'error') hetzner.fault({ path: WRITES, status: 503, times: 2 });
        expect(await secondsUntil(() => !stored(from))).toBeLessThan(300);
        await sleep(200);
        hetzner.clearFaults();
        expect(stored(to).status.conditions).toMatchObject([{ status: 'True' }, { status: 'True' }]);
        expect([...outages], JSON.stringify(rounds)).toEqual([]);
      }
      expect(hetzner.balancers()).toMatchObject([{ id }]);
    },
    { nodes: 4 },
  ),
);

const PRIVATE = { 'disable-public-network': 'true', 'use-private-ip': 'true' };
const turnsPrivate = ({ k }) =>
  k.accepted('PATCH', '/api/v1/namespaces/default/services/web', {
    metadata: { annotations: hetznerAnnotations(PRIVATE) },
    spec: { ports: [80, 443].map((port) => ({ name: `p${port}`, port, ...(port === 80 && { nodePort: 30_099 }) })) },
  });
async function isReplacedByPrivate({ k, expose }) {
  await expose('next', { name: 'web', 'hcloud-warden/replaces': 'web', ...PRIVATE }, { ports: [80, 443] });
  await k.accepted('DELETE', '/api/v1/namespaces/default/services/web');
}

test.each([
  ['turns private with a new NodePort', turnsPrivate],
  ['has a private successor', isReplacedByPrivate],
])(
  'a Service with public targets that %s serves again, though the old NodePort is dead, and is never public',
  inSmallWorld(async (world, _, change) => {
    await world.expose('web', { 'use-private-ip': 'false' }, { ports: [80, 443] });
    const listener = () => world.hetzner.balancer('web').services.find(({ listen_port }) => listen_port === 80);
    const old = listener().destination_port;
    await change(world);
    world.passes = ({ health_check }) => health_check.port !== old;
    const seconds = await secondsUntil(() => listener().destination_port !== old);
    expect(world.hetzner.balancer('web').public_net.enabled).toBe(false);
    expect(seconds + (await secondsUntil(() => world.serving().length === 3))).toBeLessThan(90);
  }),
);
