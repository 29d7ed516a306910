import { setTimeout as sleep } from 'node:timers/promises';
import { HETZNER_PREFIX } from '../../src/core/api/names.ts';
import { eventually } from '../sandbox/eventually.ts';
import { WARDEN_NAME } from '../sandbox/warden.ts';
import { startBare } from './contenders.ts';
import { interleave, median, type Result, type Run } from './results.ts';
import { DEFAULTED, DEFAULTS, ingressService, LARGE_TYPE } from './samples.ts';
import { ADMITTED, onlyNamespace, type Site, startSite } from './site.ts';

const ADMISSION = '/apis/admissionregistration.k8s.io/v1';
/** Each contender guards a namespace of its own, so that the contenders can take turns request by request. */
const NAMESPACES = { none: 'none', idle: 'idle', fixed: 'fixed', cel: 'cel', ours: ADMITTED };
/** How many times in a burst admission may read Hetzner's balancers for a name that it has not seen. */
const ALLOWED_READS = 200;
/** The cache keeps two reads 50 ms apart. This pause leaves that wait out, since a single create does not meet it. */
const BETWEEN_READS_MS = 60;
/** hcloud-warden's patch as a constant, to measure what the API server itself spends on applying it. */
const DEFAULTS_PATCH = Object.entries(DEFAULTED).map(([key, value]) => ({
  op: 'add',
  path: `/metadata/annotations/${key.replace('/', '~1')}`,
  value,
}));

/**
 * Adds copies of the chart's two Service webhooks, with their match conditions, pointed at a server that allows
 * everything.
 */
async function addIdleHooks(run: Run, { driver }: Site, name: string, patch?: object[]): Promise<void> {
  const bare = await startBare(run, { patch });
  const caBundle = Buffer.from(bare.ca).toString('base64');
  for (const [phase, url] of Object.entries({ mutating: bare.mutateUrl, validating: bare.validateUrl })) {
    const path = `${ADMISSION}/${phase}webhookconfigurations`;
    const [hook] = (await driver.accepted('GET', `${path}/${WARDEN_NAME}`)).body.webhooks;
    const copy = { ...hook, clientConfig: { url, caBundle }, namespaceSelector: onlyNamespace(name) };
    await driver.accepted('POST', path, { metadata: { name }, webhooks: [copy] });
  }
}

/** Adds a CEL policy with the three basic rules. A validating policy cannot fill in the defaults. */
async function addPolicy({ driver }: Site): Promise<void> {
  const has = (key: string) => `'${HETZNER_PREFIX}${key}' in object.metadata.?annotations.orValue({})`;
  const rules = [`!(${has('id')})`, has('name'), `${has('location')} || ${has('network-zone')}`];
  const metadata = { name: 'cel' };
  const services = { apiGroups: [''], apiVersions: ['v1'], resources: ['services'], operations: ['CREATE', 'UPDATE'] };
  await driver.accepted('POST', `${ADMISSION}/validatingadmissionpolicies`, {
    metadata,
    spec: {
      matchConstraints: { resourceRules: [services], namespaceSelector: onlyNamespace(NAMESPACES.cel) },
      matchConditions: [{ name: 'balanced', expression: "object.spec.type == 'LoadBalancer'" }],
      validations: rules.map((expression) => ({ expression })),
    },
  });
  await driver.accepted('POST', `${ADMISSION}/validatingadmissionpolicybindings`, {
    metadata,
    spec: { policyName: metadata.name, validationActions: ['Deny'] },
  });
}

export async function dryRun(run: Run): Promise<Result[]> {
  const site = await startSite(run, { nodes: 50, services: 5 });
  await site.startWarden();
  for (const name of Object.values(NAMESPACES)) if (name !== ADMITTED) await site.driver.addNamespace(name);
  await addIdleHooks(run, site, NAMESPACES.idle);
  await addIdleHooks(run, site, NAMESPACES.fixed, DEFAULTS_PATCH);
  await addPolicy(site);
  const create = (namespace: string, name: string, annotations = {}) =>
    site.create(ingressService(name, namespace, { ...LARGE_TYPE, ...annotations }), '?dryRun=All');
  for (const namespace of [NAMESPACES.cel, NAMESPACES.ours]) {
    const isDenied = (error: Error) => error.message.includes(' 422 ');
    await eventually(() => create(namespace, 'probe', { id: '7' }).then(() => false, isDenied));
  }

  let serial = 0;
  /** Returns the median time that each contender adds to a create, with one figure for each round. */
  async function added(rounds: number, creates: number, nameOf: () => string, { annotations = {}, pauseMs = 0 } = {}) {
    const figures = { idle: [], fixed: [], cel: [], ours: [] };
    for (let round = 0; round < rounds; round++) {
      const times = await interleave(creates, NAMESPACES, async (namespace) => {
        if (pauseMs > 0) await sleep(pauseMs);
        const start = performance.now();
        await create(namespace, nameOf(), annotations);
        return performance.now() - start;
      });
      for (const name in figures) figures[name].push(median(times[name]) - median(times.none));
    }
    return figures;
  }
  const newName = () => `web-${site.services + serial++}`;
  const creates = run.quick ? 20 : 150;
  // The warm-up repeats one name, so it uses up none of the allowed reads. The first rounds with new names measure
  // those reads, and one further round uses up the rest.
  await added(1, 6 * creates, () => 'warm-up');
  const reading = await added(run.rounds, Math.ceil(ALLOWED_READS / 3 / run.rounds), newName, {
    pauseMs: BETWEEN_READS_MS,
  });
  await added(1, ALLOWED_READS, newName);
  const patching = await added(run.rounds, creates, newName);
  const complete = await added(run.rounds, creates, newName, { annotations: DEFAULTS });

  const compare = (measure: string, ours: number[], { idle }, goal?) => ({
    measure,
    unit: 'ms',
    ours,
    beside: { name: 'Idle hooks', figures: idle },
    goal,
  });
  return [
    compare('A create with no default to fill', complete.ours, complete, { atMost: 1.25 }),
    compare('A create that gets four defaults', patching.ours, patching, { atMost: 1.25 }),
    compare('The same, also asking the simulated Hetzner for a new name', reading.ours, reading),
    compare('For reference: idle hooks that send those defaults as a fixed patch', patching.fixed, patching),
    compare("For reference: a CEL policy with Pepr's three rules and no defaults", patching.cel, patching),
  ];
}
