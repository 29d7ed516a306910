import { afterAll, afterEach, beforeAll, describe, expect, test } from 'vitest';
import { eventually, eventuallyPasses } from '../../dev/sandbox/eventually.ts';
import { ownershipAccidentsFor } from '../../dev/sandbox/ownership-accidents.ts';
import { type Sandbox, startSandbox } from '../../dev/sandbox/sandbox.ts';
import { tlsPair, writeTlsSecret } from '../../dev/sandbox/tls-secrets.ts';
import { WARDEN_NAME, WARDEN_NAMESPACE } from '../../dev/sandbox/warden.ts';
import { parseTenantPolicy } from '../../src/cli/config/policy-file.ts';
import { startController } from './controller-rig.ts';
import { type OutcomeDriver, outcomeDriverFor } from './operations/outcome.ts';
import { expectDenials, LEASE } from './operations/replica.ts';

const WORKERS = ['worker-1', 'worker-2'];
const MANAGED_CERTIFICATE = {
  protocol: 'https',
  'certificate-type': 'managed',
  'http-managed-certificate-domains': 'example.com',
};
const FROM_SECRET = { protocol: 'https', 'hcloud-warden/tls-secret': 'web' };
const TLS_SECRETS = { tlsSecrets: { namespaces: ['default'] } };

/** Each story lists the writes to Hetzner that set its balancer up, and the writes that clean up after its Service. */
const STORIES = [
  {
    story: 'a balancer made in one call',
    annotations: { ...MANAGED_CERTIFICATE, 'ipv4-rdns': 'web.example.com' },
    ports: [443],
    setup: ['POST certificates', 'POST load_balancers', 'POST change_dns_ptr', 'POST add_service'],
    cleanup: ['DELETE load_balancers', 'DELETE certificates'],
  },
  {
    story: 'a certificate from a Secret',
    annotations: FROM_SECRET,
    ports: [443],
    setup: ['POST certificates', 'POST load_balancers', 'POST add_service'],
    cleanup: ['DELETE load_balancers', 'DELETE certificates'],
  },
  {
    story: 'a balancer made in single steps',
    refuseCombinedCreate: true,
    setup: ['POST load_balancers', 'POST attach_to_network', 'POST add_service', ...Array(2).fill('POST add_target')],
    cleanup: ['DELETE load_balancers'],
  },
  {
    story: 'an adopted balancer',
    existing: {
      labels: { made: 'terraform', 'hcloud-warden/adopt': 'default' },
      services: [{ listen_port: 22, destination_port: 22 }],
      targets: ['worker-1'],
    },
    annotations: { 'algorithm-type': 'least_connections', 'hcloud-warden/labels': 'team=shop' },
    setup: [
      ...Array(2).fill('PUT load_balancers'),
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
];

let sandbox: Sandbox;
let k: OutcomeDriver;
/** Starts a controller, in this process or in a replica. Gives the function that ends the controller with no warning. */
let start: () => Promise<() => Promise<unknown>>;
let crash: () => Promise<unknown>;

beforeAll(async () => {
  sandbox = await startSandbox({ hetzner: { actionMs: 0, dataPlane: false, rateLimit: { refillPerSecond: 100 } } });
  k = outcomeDriverFor(sandbox);
  await k.addWorkers(...WORKERS);
  await writeTlsSecret(sandbox.cluster, 'web', tlsPair('example.com'));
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

async function restart() {
  crash = await start();
}

/** Runs `trigger`, and ends the controller when Hetzner has applied write number `index`, before the reply is sent. */
async function crashAfterWrite(index, trigger) {
  let crashed: Promise<unknown> | undefined;
  let writesAtCrash: number;
  sandbox.hetzner.fault({
    skip: index,
    hang: true,
    after() {
      writesAtCrash = sandbox.hetzner.writes().length;
      crashed = crash();
    },
  });
  await trigger();
  await eventually(() => crashed !== undefined);
  await crashed;
  expect(sandbox.hetzner.writes(), 'a crashed controller sends no further write').toHaveLength(writesAtCrash);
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

/** Runs a story once with no crash, before the enclosing suite's tests. Gives the ways to run it with a crash. */
function useStory({ annotations, ports, existing, refuseCombinedCreate = false, setup, cleanup }) {
  const createService = () => k.request('web', annotations, ports);
  let undisturbed: ReturnType<typeof settingsOf>;

  /** Gives the balancers that existed before the Service. */
  function seedProject() {
    sandbox.hetzner.refuseCombinedCreate = refuseCombinedCreate;
    return existing ? [sandbox.hetzner.addBalancer({ name: 'web', ...existing })] : [];
  }

  async function expectAsUndisturbed() {
    const balancer = await k.converged('web', WORKERS);
    await eventually(() => expect(settingsOf('web')).toEqual(undisturbed));
    expect(sandbox.hetzner.balancers()).toHaveLength(1);
    return balancer;
  }

  // The tests crash after every write only if the story lists every write.
  beforeAll(async () => {
    const found = seedProject();
    const setupWrites = await writesOf(() => createService().then(() => k.converged('web', WORKERS)));
    undisturbed = settingsOf('web');
    const cleanupWrites = await writesOf(() => k.deleteService('web'));
    await k.expectNothingLeft(found);
    for (const { id } of found) sandbox.hetzner.deleteBalancer(id);
    expect([setupWrites.sort(), cleanupWrites.sort()]).toEqual([setup.toSorted(), cleanup.toSorted()]);
  });

  return {
    async expectSetupFinished(index) {
      const found = seedProject();
      await crashAfterWrite(index, createService);
      const atCrash = sandbox.hetzner.balancer('web');
      await restart();
      const { id, public_net } = await expectAsUndisturbed();
      if (atCrash) expect([id, public_net.ipv4.ip]).toEqual([atCrash.id, atCrash.public_net.ipv4.ip]);
      await k.deleteService('web');
      await k.expectNothingLeft(found);
    },
    async expectSetupUndone(index) {
      const found = seedProject();
      await crashAfterWrite(index, createService);
      await k.requestDeletion('web');
      await restart();
      await k.expectNothingLeft(found);
    },
    async expectCleanupFinished(index) {
      const found = seedProject();
      await createService();
      await expectAsUndisturbed();
      await crashAfterWrite(index, () => k.requestDeletion('web'));
      expect((await k.service('web')).metadata.finalizers).toEqual(['hcloud-warden/cleanup']);
      await restart();
      await k.expectNothingLeft(found);
    },
  };
}

// A replica is slow to start, so the crash after each write is an abort of a controller that runs
// in this process. Its successor has new caches, and both run under the chart's ServiceAccount.
describe('with a controller that is aborted', () => {
  const rounds = (writes) => writes.map((_write, index) => ({ index, nth: index + 1 }));
  let policy = '{}';

  beforeAll(async () => {
    // No replica serves the webhooks.
    await sandbox.install({ ...TLS_SECRETS, webhook: { services: { failurePolicy: 'Ignore' } } });
    const kubeconfig = await sandbox.cluster.kubeconfigFor(WARDEN_NAMESPACE, WARDEN_NAME);
    start = async () =>
      (await startController(sandbox, { kubeconfig, policy: { tenantPolicy: parseTenantPolicy(policy) } })).stop;
    await restart();
  });
  afterAll(() => crash());

  describe.each(STORIES)('$story', (story) => {
    const { expectSetupFinished, expectSetupUndone, expectCleanupFinished } = useStory(story);

    test.each(rounds(story.setup))('is finished after a crash at write $nth of its setup', ({ index }) =>
      expectSetupFinished(index),
    );

    test.each(rounds(story.setup))('is undone when the Service is deleted after a crash at write $nth', ({ index }) =>
      expectSetupUndone(index),
    );

    test.each(rounds(story.cleanup))('is left clean after a crash at write $nth of its cleanup', ({ index }) =>
      expectCleanupFinished(index),
    );
  });

  describe.each(rounds(['upload', 'swap', 'deletion']))('a renewal with a crash at write $nth', ({ index }) => {
    async function renew() {
      const pair = tlsPair('example.com');
      await writeTlsSecret(sandbox.cluster, 'web', pair);
      return pair;
    }

    async function crashInRenewal() {
      await k.request('web', FROM_SECRET, [443]);
      await k.converged('web', WORKERS);
      await crashAfterWrite(index, renew);
      expect(sandbox.hetzner.certificates().filter(({ used_by }) => used_by.length > 0)).toHaveLength(1);
    }

    test('leaves only the latest certificate when the Secret changes again meanwhile', async () => {
      await crashInRenewal();
      const { fingerprint } = await renew();
      await restart();
      await eventually(() => expect(sandbox.hetzner.certificates()).toMatchObject([{ fingerprint, used_by: [{}] }]));
    });

    test('leaves nothing when the Service is deleted meanwhile', async () => {
      await crashInRenewal();
      await k.requestDeletion('web');
      await restart();
      await k.expectNothingLeft();
    });
  });

  test.each(rounds(['certificate', 'balancer']))(
    'prune deletes what a crash at write $nth leaves of a Service that then loses its finalizer',
    async ({ index }) => {
      await crashAfterWrite(index, () => k.request('web', MANAGED_CERTIFICATE, [443]));
      await ownershipAccidentsFor(sandbox).forceDelete('web');
      await restart();
      // The crash came before the balancer's record, and prune spares the balancer until the successor has written it.
      await eventuallyPasses(async () => {
        const { stdout } = await sandbox.cli(['prune', '--yes', '--min-age', '0s', '--cluster-name', 'model']);
        expect(stdout).toContain('Deleted the certificate');
        expect([sandbox.hetzner.balancers(), sandbox.hetzner.certificates()]).toEqual([[], []]);
      });
    },
  );

  describe('under maxBalancers: 1', () => {
    async function restartUnder(text) {
      await crash();
      policy = text;
      await restart();
    }
    beforeAll(() => restartUnder('rules: [{ maxBalancers: 1, types: [lb11] }]'));
    afterAll(() => restartUnder('{}'));

    test.each(['bought', 'adopted'])('a balancer that was %s just before a crash counts until it goes', async (how) => {
      const { hetzner } = sandbox;
      hetzner.refuseCombinedCreate = false;
      const found = how === 'adopted' ? [hetzner.addBalancer({ name: 'web' })] : [];
      // This Service is the earlier one, so it would come first if the balancer of the other were overlooked.
      await k.request('rival', { type: 'lb21' });
      await k.notReady('rival', /only the type lb11/);
      await crashAfterWrite(0, () => k.request('web'));
      await k.annotate('rival', { type: 'lb11' });
      await restart();
      await k.converged('web', WORKERS);
      await k.notReady('rival', /allows 1 balancer/);
      expect(hetzner.balancers()).toHaveLength(1);

      await crashAfterWrite(0, () => k.requestDeletion('web'));
      await restart();
      await k.converged('rival', WORKERS);
      await k.deleteService('rival');
      await k.expectNothingLeft(found);
    });
  });
});

describe('with a replica that is killed', () => {
  beforeAll(async () => {
    await sandbox.install({ ...TLS_SECRETS, webhook: { services: { failurePolicy: 'Fail' } } });
    start = async () => {
      // Otherwise the replica would wait for the dead process's Lease to lapse.
      await sandbox.cluster.api('DELETE', LEASE);
      return (await sandbox.startWarden()).kill;
    };
    await restart();
  });

  describe.each(STORIES)('$story', (story) => {
    const { expectSetupFinished } = useStory(story);

    test('is finished after a SIGKILL at write 2 of its setup', () => expectSetupFinished(1));
  });

  test("a successor that finds the dead process's creation still running waits for it", async () => {
    const { hetzner, cluster } = sandbox;
    Object.assign(hetzner, { refuseCombinedCreate: false, actionMs: Number.POSITIVE_INFINITY });
    await expectDenials(cluster);
    await crashAfterWrite(0, () => k.request('web'));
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
});
