// The cases share one cluster. Each begins with `reset`, so that it can also run alone.
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, describe, expect, onTestFailed, test } from 'vitest';
import { startWardenCluster, type WardenCluster } from '../../dev/cluster/cluster.ts';
import { measure } from '../../dev/cluster/measure.ts';
import { givenParts, PREVIOUS_COMMIT } from '../../dev/cluster/parts.ts';
import { SLOWLY } from '../../dev/cluster/site.ts';
import { measureRow, TABLE, UNDER_CLUSTER, UNDER_LOCAL } from '../../dev/cluster/table.ts';
import { TRAEFIK_SERVICE } from '../../dev/cluster/traefik.ts';
import { eventually } from '../../dev/sandbox/eventually.ts';
import { WARDEN_USER } from '../../dev/sandbox/warden.ts';
import { expectDenials } from '../e2e/operations/replica.ts';

const REPLACED_ID = 'hcloud-warden/replaced-provider-id';
const REFUSAL_LIMIT_SECONDS = 90;
/** The applies go on for this long past the limit, so that one lucky apply does not pass the test. */
const FURTHER_SECONDS = 20;

const parts = givenParts();
let site: WardenCluster;

beforeAll(async () => {
  site = await startWardenCluster(parts);
});
afterAll(() => site?.stop());

/** A test that prints hcloud-warden's latest log lines if it fails. */
function clusterTest(name: string, body: () => Promise<void>): void {
  test(name, async () => {
    onTestFailed(async () => {
      for (const pod of await site.warden.pods()) {
        if (!site.nodes.hasPower(pod.node)) continue;
        const { stdout } = await site.cluster.kubectl(['logs', pod.name, '--namespace=kube-system', '--tail=10']);
        console.log(`${pod.name} on ${pod.node}:\n${stdout}`);
      }
    });
    await body();
  });
}

const untilHealthy = () =>
  site.kubectl('wait', 'service/traefik', '--namespace=traefik', '--for=condition=LoadBalancerHealthy', '--timeout=3m');
const providerIdOf = (node: string) => `hcloud://${site.hetzner.server(node).id}`;
const addresses = () => site.hetzner.balancers().map(({ id, public_net }) => ({ id, ip: public_net.ipv4.ip }));

/** Shows that a leader is at work, by switching the balancer's algorithm. */
async function untilAChangeIsMade(): Promise<void> {
  const algorithm = () => site.traefik.balancer().algorithm.type;
  const other = algorithm() === 'round_robin' ? 'least_connections' : 'round_robin';
  await site.driver.annotate(TRAEFIK_SERVICE, { 'algorithm-type': other });
  await eventually(() => expect(algorithm()).toBe(other), SLOWLY);
}

describe('a Node that joins', () => {
  /** The ID must come from the webhook, since the reconciler cannot replace one. */
  async function expectAdmittedWithId(name: string, replaced?: string): Promise<void> {
    const { spec, metadata } = await site.driver.node(name);
    expect(spec.providerID).toBe(providerIdOf(name));
    expect(metadata.annotations?.[REPLACED_ID]).toBe(replaced);
    const writes = site.cluster.writesBy(WARDEN_USER);
    expect(writes.filter((write) => write.resource === 'nodes' && write.name === name)).toEqual([]);
  }

  clusterTest('with no provider ID gets one', () => expectAdmittedWithId('node-2'));

  clusterTest('with a k3s:// ID has it replaced', () => expectAdmittedWithId('node-3', 'k3s://node-3'));

  clusterTest('with its hcloud:// ID keeps it', async () => {
    try {
      await site.nodes.join('node-4', { providerId: ({ id }) => `hcloud://${id}` });
      await expectAdmittedWithId('node-4');
    } finally {
      await site.nodes.remove('node-4');
    }
  });
});

describe('the install', () => {
  clusterTest('gives a provider ID to the Node that was there before', async () => {
    await eventually(async () =>
      expect((await site.driver.node('node-1')).spec.providerID).toBe(providerIdOf('node-1')),
    );
  });

  clusterTest('runs two replicas, which deny a bad annotation', async () => {
    await site.reset();
    expect(await site.warden.pods()).toMatchObject([{ restarts: 0 }, { restarts: 0 }]);
    await expectDenials(site.cluster);
  });

  clusterTest('gives a stock traefik a healthy balancer with private targets', async () => {
    await site.reset();
    await site.traefik.install(UNDER_CLUSTER);
    await untilHealthy();
    const { name, public_net, targets } = site.traefik.balancer();
    expect(name).toMatch(/^k8s-.+-traefik-traefik$/);
    expect(site.driver.portsOf(name)).toEqual([80, 443]);
    expect(new Set(targets.map((target) => target.use_private_ip))).toEqual(new Set([true]));
    const { status } = await site.driver.service(TRAEFIK_SERVICE);
    expect(status.loadBalancer.ingress.map(({ ip }) => ip)).toContain(public_net.ipv4.ip);
    await eventually(async () => expect((await site.hetzner.request(name, 80)).status).toBe(200));
  });
});

describe('lost requests in', () => {
  for (const row of TABLE) {
    clusterTest(row.name, async () => {
      const figures = await measureRow(site, row);
      for (const [figure, limit] of Object.entries(row.limit)) {
        expect(figures[figure], figure).toBeLessThanOrEqual(limit);
      }
    });
  }

  clusterTest("a drain of the leader's Node", async () => {
    const { warden, traefik, nodes } = site;
    const { lost } = await measure(site, {
      name: "a drain of the leader's Node",
      async prepare() {
        await site.reset();
        await traefik.install(UNDER_LOCAL);
      },
      async event() {
        const old = await warden.leader();
        await nodes.drain(old.node);
        expect((await warden.leader()).node).not.toBe(old.node);
        expect(await warden.refusal()).toBeUndefined();
        await traefik.settled();
        await untilAChangeIsMade();
        await traefik.steady();
      },
    });
    expect(lost).toBe(0);
  });
});

describe('our own replicas', () => {
  clusterTest('are on different Nodes after a drain and an uncordon', async () => {
    const { warden, nodes } = site;
    await site.reset();
    await site.traefik.uninstall();
    await nodes.drain((await warden.pods())[0].node);
    await nodes.restore();
    const places = (await warden.settled()).map(({ node }) => node);
    expect(new Set(places).size, `The replicas are on ${places.join(' and ')}`).toBe(2);
  });

  clusterTest(`accept LoadBalancer Services within ${REFUSAL_LIMIT_SECONDS} s of a power cut`, async () => {
    const { warden, nodes, timeline } = site;
    await site.reset();
    await site.traefik.uninstall();
    await nodes.powerOff((await warden.calledReplica()).node);
    const cutAt = timeline.now();
    const applies: Promise<{ sentAt: number; refusal?: string }>[] = [];
    while (timeline.now() - cutAt < REFUSAL_LIMIT_SECONDS + FURTHER_SECONDS) {
      const sentAt = timeline.now() - cutAt;
      applies.push(warden.refusal().then((refusal) => ({ sentAt, refusal })));
      await sleep(1000);
    }
    const refused = (await Promise.all(applies)).filter(({ refusal }) => refusal);
    const last = refused.at(-1) ?? { sentAt: 0 };
    console.log(
      `a power cut of a replica's Node: ${refused.length} of ${applies.length} applies were refused, ` +
        `the last after ${last.sentAt.toFixed(0)} s`,
    );
    expect(last.sentAt, last.refusal).toBeLessThan(REFUSAL_LIMIT_SECONDS);
  });
});

describe('the release', () => {
  clusterTest(`is upgraded from ${PREVIOUS_COMMIT} with no lost request`, async () => {
    const { warden, traefik } = site;
    let before: ReturnType<typeof addresses>;
    const { lost } = await measure(site, {
      name: `an upgrade from ${PREVIOUS_COMMIT}`,
      async prepare() {
        await site.reset(parts.previous);
        await traefik.install(UNDER_CLUSTER);
        before = addresses();
      },
      async event() {
        const tags = (await warden.upgrade(parts.current)).map(({ image }) => image.split(':')[1]);
        expect(tags).toEqual([parts.current.tag, parts.current.tag]);
        await warden.leader();
        // Once the new leader has made a change, it has also made any that the upgrade itself brings.
        await untilAChangeIsMade();
        await traefik.steady();
      },
    });
    expect(lost).toBe(0);
    expect(addresses()).toEqual(before);
    expect(await warden.refusal()).toBeUndefined();
    await untilHealthy();
  });

  clusterTest('is uninstalled, and leaves the balancer running and nothing else', async () => {
    const { warden, traefik } = site;
    let before: ReturnType<typeof addresses>;
    const { lost } = await measure(site, {
      name: 'an uninstall',
      async prepare() {
        await site.reset();
        await traefik.install(UNDER_CLUSTER);
        before = addresses();
      },
      event: () => warden.uninstall(),
    });
    expect(lost).toBe(0);
    expect(addresses()).toEqual(before);
    expect(
      Object.keys(traefik.balancer().labels)
        .filter((key) => key.startsWith('hcloud-warden/'))
        .sort(),
    ).toEqual(['hcloud-warden/created-by', 'hcloud-warden/created-for']);
    const { metadata, status } = await site.driver.service(TRAEFIK_SERVICE);
    expect(metadata.finalizers ?? []).toEqual([]);
    expect(status.conditions ?? []).toEqual([]);
    const kinds = [
      'all,secrets,configmaps,leases,serviceaccounts,poddisruptionbudgets,roles,rolebindings',
      'clusterroles,clusterrolebindings,validatingwebhookconfigurations,mutatingwebhookconfigurations',
    ];
    const names = (await site.kubectl('get', kinds.join(), '--all-namespaces', '--output=name')).split('\n');
    expect(names.filter((name) => name.includes('hcloud-warden'))).toEqual([]);
    expect(await warden.refusal()).toBeUndefined();
    // With no controller left, a finalizer would make this hang.
    await traefik.uninstall();
  });
});
