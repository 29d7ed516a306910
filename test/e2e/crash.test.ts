import { afterAll, afterEach, beforeAll, describe, expect, test } from 'vitest';
import { eventually } from '../sandbox/eventually.ts';
import { type Sandbox, startSandbox, type Warden } from '../sandbox/sandbox.ts';
import { type OutcomeDriver, outcomeDriverFor } from './operations/outcome.ts';
import { expectDenials, LEASE } from './operations/replica.ts';

const WORKERS = ['worker-1', 'worker-2'];
const MANAGED_CERTIFICATE = {
  protocol: 'https',
  'certificate-type': 'managed',
  'http-managed-certificate-domains': 'example.com',
};

let sandbox: Sandbox;
let warden: Warden;
let k: OutcomeDriver;

beforeAll(async () => {
  sandbox = await startSandbox({ hetzner: { actionMs: 0, dataPlane: false, rateLimit: { refillPerSecond: 100 } } });
  k = outcomeDriverFor(sandbox);
  warden = await sandbox.startWarden();
  await k.addWorkers(...WORKERS);
});
afterEach(async () => {
  const { hetzner, cluster } = sandbox;
  hetzner.clearFaults();
  hetzner.actionMs = 0;
  await cluster.api('DELETE', '/api/v1/namespaces/default/services/web');
  await k.gone('web');
  for (const { id } of hetzner.balancers()) hetzner.deleteBalancer(id);
});
afterAll(() => sandbox?.stop());

/** Runs `start`, and kills the process when Hetzner has applied write number `index`, before it hears so. */
async function killAfterWrite(index, start) {
  let killed = false;
  sandbox.hetzner.fault({
    skip: index,
    async after() {
      await warden.kill();
      killed = true;
    },
  });
  await start();
  await eventually(() => killed);
}

async function restart() {
  // Otherwise each round would wait for the dead process's Lease to lapse.
  await sandbox.cluster.api('DELETE', LEASE);
  warden = await sandbox.startWarden();
}

/** The writes that Hetzner accepted during `work`, by their last word. */
async function writesOf(work) {
  sandbox.hetzner.clearRequests();
  await work();
  const accepted = sandbox.hetzner.writes().filter(({ status }) => status < 400);
  return accepted.map(({ method, path }) => `${method} ${path.match(/[a-z_]+/g).at(-1)}`);
}

/** What a balancer does, apart from the IDs, addresses and NodePorts that differ from one round to the next. */
function settingsOf(name) {
  const { labels, algorithm, private_net, public_net, services } = sandbox.hetzner.balancer(name);
  return {
    labels: Object.keys(labels).sort(),
    origin: labels['hcloud-warden/origin'],
    algorithm,
    networks: private_net.map(({ network }) => network),
    reverseName: public_net.ipv4.dns_ptr === 'web.example.com',
    listeners: services.map(({ listen_port, protocol }) => `${protocol}:${listen_port}`).sort(),
    targets: k.targetsOf(name),
    certificates: sandbox.hetzner.certificates().map(({ used_by }) => used_by.length),
  };
}

describe.each([
  {
    story: 'a balancer made in one call',
    annotations: { ...MANAGED_CERTIFICATE, 'ipv4-rdns': 'web.example.com' },
    ports: [443],
    arrival: ['POST certificates', 'POST load_balancers', 'POST change_dns_ptr', 'POST add_service'],
    cleanup: ['DELETE load_balancers', 'DELETE certificates'],
  },
  {
    story: 'a balancer made in single steps',
    refuseCombinedCreate: true,
    arrival: ['POST load_balancers', 'POST attach_to_network', 'POST add_service', ...Array(2).fill('POST add_target')],
    cleanup: ['DELETE load_balancers'],
  },
  {
    story: 'an adopted balancer',
    existing: {
      labels: { made: 'terraform' },
      services: [{ listen_port: 22, destination_port: 22 }],
      targets: ['worker-1'],
    },
    annotations: { 'algorithm-type': 'least_connections' },
    arrival: [
      'PUT load_balancers',
      'POST attach_to_network',
      'POST change_algorithm',
      'POST add_service',
      'POST add_target',
    ],
    cleanup: [
      'POST delete_service',
      'POST remove_target',
      'POST change_algorithm',
      'POST detach_from_network',
      'PUT load_balancers',
    ],
  },
])('$story', ({ annotations, ports, existing, refuseCombinedCreate = false, arrival, cleanup }) => {
  const arrive = () => k.request('web', annotations, ports);
  const rounds = (writes) => writes.map((write, index) => ({ write, index, nth: index + 1 }));
  let undisturbed: ReturnType<typeof settingsOf>;

  /** Gives the balancers that are someone else's. */
  function setStage() {
    sandbox.hetzner.refuseCombinedCreate = refuseCombinedCreate;
    return existing ? [sandbox.hetzner.addBalancer({ name: 'web', ...existing })] : [];
  }

  async function expectAsUndisturbed() {
    const balancer = await k.converged('web', WORKERS);
    await eventually(() => expect(settingsOf('web')).toEqual(undisturbed));
    expect(sandbox.hetzner.balancers()).toHaveLength(1);
    return balancer;
  }

  // The rounds below are complete only if the table names every write.
  beforeAll(async () => {
    const found = setStage();
    const arrived = await writesOf(() => arrive().then(() => k.converged('web', WORKERS)));
    undisturbed = settingsOf('web');
    const departed = await writesOf(() => k.deleteService('web'));
    await k.expectNothingLeft(found);
    for (const { id } of found) sandbox.hetzner.deleteBalancer(id);
    expect([arrived.sort(), departed.sort()]).toEqual([arrival.toSorted(), cleanup.toSorted()]);
  });

  test.each(rounds(arrival))('is finished after a SIGKILL at write $nth of its arrival', async ({ index }) => {
    const found = setStage();
    await killAfterWrite(index, arrive);
    const atCrash = sandbox.hetzner.balancer('web');
    await restart();
    const { id, public_net } = await expectAsUndisturbed();
    if (atCrash) expect([id, public_net.ipv4.ip]).toEqual([atCrash.id, atCrash.public_net.ipv4.ip]);
    await k.deleteService('web');
    await k.expectNothingLeft(found);
  });

  test.each(rounds(arrival))('is undone when the Service goes after a SIGKILL at write $nth', async ({ index }) => {
    const found = setStage();
    await killAfterWrite(index, arrive);
    await k.requestDeletion('web');
    await restart();
    await k.expectNothingLeft(found);
  });

  test.each(rounds(cleanup))('is left clean after a SIGKILL at write $nth of its departure', async ({ index }) => {
    const found = setStage();
    await arrive();
    await expectAsUndisturbed();
    await killAfterWrite(index, () => k.requestDeletion('web'));
    expect((await k.service('web')).metadata.finalizers).toEqual(['hcloud-warden/cleanup']);
    await restart();
    await k.expectNothingLeft(found);
  });
});

test("a successor that finds the dead process's creation still running waits for it", async () => {
  const { hetzner, cluster } = sandbox;
  Object.assign(hetzner, { refuseCombinedCreate: false, actionMs: Number.POSITIVE_INFINITY });
  await expectDenials(cluster);
  await killAfterWrite(0, () => k.request('web'));
  const { id } = hetzner.balancer('web');
  hetzner.clearRequests();
  await restart();
  await eventually(() => hetzner.writes().some(({ status }) => status === 423));
  hetzner.actionMs = 0;
  hetzner.finishActions();
  expect((await k.converged('web', WORKERS)).id).toBe(id);
  await k.deleteService('web');
  await k.expectNothingLeft();
});
