import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'vitest';
import { driverFor } from '../../dev/sandbox/driver.ts';
import { eventually } from '../../dev/sandbox/eventually.ts';
import { hetznerAnnotations } from '../../dev/sandbox/objects.ts';
import { PROJECT_ROOT } from '../../dev/sandbox/product.ts';
import { startSandbox, WARDEN_USER, type Warden, type WardenOptions } from '../../dev/sandbox/sandbox.ts';
import type { Options } from '../../dev/simulator/simulator.ts';

const SUBNETS = [
  { ip_range: '10.0.1.0/24' },
  { ip_range: '10.0.2.0/24' },
  { ip_range: '10.0.9.0/24', type: 'vswitch' as const },
];

export const HCCM = 'hetznercloud/hcloud-cloud-controller-manager';
export const EXCLUSION = 'node.kubernetes.io/exclude-from-external-load-balancers';

/** A sandbox for tests that run side by side: each has a Service, a balancer and a pool of Nodes of its own name. */
export async function startRig({ timings, ...options }: Options & Pick<WardenOptions, 'timings'> = {}) {
  const rateLimit = { limit: 1_000_000 };
  const sandbox = await startSandbox({ network: false, hetzner: { actionMs: 0, rateLimit, ...options } });
  const { cluster, hetzner } = sandbox;
  const driver = driverFor(sandbox);
  hetzner.addNetwork({ name: 'k8s', subnets: SUBNETS });
  const backends = new Map();
  let warden: Warden | undefined;

  /** Calls `look` on the balancer after each change to it, and gives the growing list of its answers. */
  function history(name, look) {
    const { id } = hetzner.balancer(name);
    const seen = [];
    hetzner.onChange((change) => change.id === id && hetzner.balancer(id) && seen.push(look(hetzner.balancer(id))));
    return seen;
  }

  return {
    ...driver,
    cluster,
    hetzner,
    history,
    cli: sandbox.cli,
    shell: sandbox.shell,
    install: sandbox.install,
    uninstall: sandbox.uninstall,
    logs: () => warden.logs(),
    metrics: () => warden.metrics(),
    stop: sandbox.stop,
    stopWarden: () => warden.stop(),

    /** Starts the product, in place of the replica that is running. */
    async serve(resyncPeriod, env = {}, moreArgs = []) {
      await warden?.stop();
      const args = ['--resync-period', resyncPeriod, ...moreArgs];
      warden = await sandbox.startWarden({ args, timings, env: { HCLOUD_NETWORK: 'k8s', ...env } });
    },
    /** The sum of a metric's samples. */
    async metric(name) {
      const lines = (await warden.metrics()).split('\n').filter((line) => line.startsWith(`hcloud_warden_${name}`));
      return lines.reduce((sum, line) => sum + Number(line.split(' ').at(-1)), 0);
    },

    /** Workers named `pool-1`, `pool-2` and so on, one for each entry. Gives their servers. */
    async addPool(pool, entries) {
      const servers = [];
      for (const [at, { node, ...server }] of entries.entries()) {
        const seed = { name: `${pool}-${at + 1}`, network: 'k8s', ...server };
        servers.push(await driver.addWorker(seed, { ...node, labels: { pool, ...node?.labels } }));
      }
      return servers;
    },
    /** A Service with a balancer of the same name. An undefined annotation is left out. */
    expose: (name, annotations = {}, serviceOptions = {}) =>
      driver.addService(name, { name, location: 'fsn1', ...annotations }, serviceOptions),
    /** Patches a Service as hcloud-warden's ServiceAccount, which admission exempts. */
    bypassAdmission(name, annotations, spec = {}) {
      const patch = { metadata: { annotations: hetznerAnnotations(annotations) }, spec };
      return driver.accepted('PATCH', `/api/v1/namespaces/default/services/${name}`, patch, { as: WARDEN_USER });
    },
    /** Applies the YAML blocks of a page under docs/, which must draw no warning. */
    async applyPage(page) {
      const text = await readFile(join(PROJECT_ROOT, 'docs', page), 'utf8');
      const input = [...text.matchAll(/^```yaml\n(.*?)^```/gms)].map(([, block]) => block).join('---\n');
      expect(await cluster.kubectl(['apply', '-f', '-'], { input })).toMatchObject({ code: 0, stderr: '' });
    },

    hasTargets: (name, targets) => eventually(() => expect(driver.targetsOf(name)).toEqual(targets)),
    hasPorts: (name, ports) => eventually(() => expect(driver.portsOf(name)).toEqual(ports)),
    /** Waits for an Event of this type whose message matches. */
    hasEvent: (name, type, message) =>
      eventually(async () =>
        expect(await driver.events(name)).toContainEqual(
          expect.objectContaining({ type, message: expect.stringMatching(message) }),
        ),
      ),
    /** The writes to an existing balancer, each as the name of its action or as its method. */
    writesTo(name) {
      const path = `/load_balancers/${hetzner.balancer(name).id}`;
      return hetzner
        .writes()
        .filter((write) => write.path === path || write.path.startsWith(`${path}/`))
        .map((write) => (write.path === path ? write.method : write.path.split('/').at(-1)));
    },

    /** Answers `server key:port` on each NodePort of the Service. */
    async runPods(key, servers, backend = {}) {
      const { spec } = await driver.service(key);
      for (const server of servers) {
        for (const { port, nodePort } of spec.ports) {
          // A deleted Service's NodePort can be given out again.
          await backends.get(`${server}:${nodePort}`)?.();
          const stop = await hetzner.serveBackend(server, nodePort, { body: `${server} ${key}:${port}`, ...backend });
          backends.set(`${server}:${nodePort}`, stop);
        }
      }
    },
    /** Waits until a backend answers through the balancer. */
    answer: (name, port, request = {}) =>
      eventually(async () => {
        const reply = await hetzner.request(name, port, request);
        return reply.status === 200 && reply;
      }),
    /** Sends one request after another while `work` runs. Gives the distinct bodies and errors. */
    async answersDuring(name, port, work, request = {}) {
      const { id } = hetzner.balancer(name);
      const answers = new Set();
      const ask = () => hetzner.request(id, port, request).then(({ body }) => body, String);
      let isOver = false;
      const asking = (async () => {
        for (; !isOver; await sleep(20)) answers.add(await ask());
        answers.add(await ask());
      })();
      try {
        await work();
      } finally {
        isOver = true;
        await asking;
      }
      return [...answers].sort();
    },
  };
}

export type Rig = Awaited<ReturnType<typeof startRig>>;

export const healthyTargets = ({ targets }) =>
  targets.filter(({ health_status }) => health_status.every(({ status }) => status === 'healthy')).length;

/** The message of a reply that must be a denial. */
export function denial({ status, body }) {
  expect(status).toBeGreaterThanOrEqual(400);
  expect(body.message).toContain('denied the request');
  return body.message;
}
