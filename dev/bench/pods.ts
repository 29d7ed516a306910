import { eventually } from '../sandbox/eventually.ts';
import { WARDEN_NAME } from '../sandbox/warden.ts';
import { startBare } from './contenders.ts';
import { interleave, median, type Result, type Run, withCleanup } from './results.ts';
import { ingressService } from './samples.ts';
import { ADMITTED, forEachOf, onlyNamespace, type Site, startSite } from './site.ts';

const MUTATING = '/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations';
const NAMESPACES = { none: 'none', idle: 'idle', ours: ADMITTED };

function addServices({ services, create }: Site) {
  return forEachOf(services, (at) => {
    const service = ingressService(`web-${at}`, ADMITTED, { 'hcloud-warden/graceful': 'true' });
    return create({ ...service, spec: { ...service.spec, selector: { tier: 'front', app: `web-${at}` } } });
  });
}

async function measure(run: Run, services: number): Promise<Result[]> {
  const site = await startSite(run, { nodes: 5, services, addServices });
  const { accepted, addNamespace } = site.driver;
  await site.startWarden();
  for (const name of [NAMESPACES.none, NAMESPACES.idle]) await addNamespace(name);
  const bare = await startBare(run, {});
  const hook = (await accepted('GET', `${MUTATING}/${WARDEN_NAME}`)).body.webhooks.at(-1);
  const clientConfig = { url: bare.mutateUrl, caBundle: Buffer.from(bare.ca).toString('base64') };
  const idle = { ...hook, clientConfig, namespaceSelector: onlyNamespace(NAMESPACES.idle) };
  await accepted('POST', MUTATING, { metadata: { name: NAMESPACES.idle }, webhooks: [idle] });

  const create = (namespace: string, app: string) =>
    accepted('POST', `/api/v1/namespaces/${namespace}/pods?dryRun=All`, {
      metadata: { name: 'pod', labels: { tier: 'front', app } },
      spec: { containers: [{ name: 'web', image: 'web', ports: [{ containerPort: 8080 }] }] },
    });
  await eventually(async () => (await create(ADMITTED, 'web-0')).body.spec.containers[0].lifecycle);

  async function added(what: string, app: string, goal?: Result['goal']): Promise<Result> {
    const figures = { idle: [], ours: [] };
    // The first round only warms up.
    for (let round = 0; round <= run.rounds; round++) {
      const times = await interleave(run.quick ? 20 : 300, NAMESPACES, async (namespace) => {
        const start = performance.now();
        await create(namespace, app);
        return performance.now() - start;
      });
      if (round > 0) for (const name in figures) figures[name].push(median(times[name]) - median(times.none));
    }
    const beside = { name: 'Idle hook', figures: figures.idle };
    return { measure: `${what}, with ${services} Services`, unit: 'ms', ours: figures.ours, beside, goal };
  }
  return [
    await added('A pod that no Service selects', 'other', { atMost: 1.15 }),
    await added('A pod that gets its sleep', 'web-0'),
  ];
}

/** The time that the pod webhook adds to a dry-run create, beside the same webhook pointed at a server that allows everything. */
export async function pods(run: Run): Promise<Result[]> {
  const results: Result[] = [];
  for (const services of run.quick ? [5, 20] : [5, 50, 500]) {
    // A cluster that is left running would take CPU from the next.
    results.push(...(await withCleanup(run, (inner) => measure(inner, services))));
  }
  return results;
}
