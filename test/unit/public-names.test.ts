import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { parse } from 'yaml';
import { renderChart } from '../../dev/sandbox/chart.ts';
import { outputOf, run } from '../../dev/sandbox/processes.ts';
import { CHART, PRODUCT, PROJECT_ROOT } from '../../dev/sandbox/product.ts';
import { temporaryFolder } from '../../dev/sandbox/reaper.ts';
import { ANNOTATION_NAMES, isPerPort, keyOf, portKeyOf } from '../../src/core/annotations/table.ts';
import { ADMISSION_CODES, CLUSTER_CODES } from '../../src/core/api/codes.ts';
import { DOCTOR_CODES } from '../../src/core/api/doctor-codes.ts';
import { LABEL, withGuestPorts } from '../../src/core/api/labels.ts';
import { LINT_CODES } from '../../src/core/api/lint-codes.ts';
import {
  ADOPTIONS_CONFIG_MAP,
  BALANCERS_CONFIG_MAP,
  FINALIZER,
  HEALTHY_CONDITION,
  IGNORE_LABEL,
  LOAD_BALANCER_CLASS,
  READY_CONDITION,
  REPLACED_ID_ANNOTATION,
  TLS_SECRET,
} from '../../src/core/api/names.ts';
import { CONDITION_REASONS, EVENT_REASONS, HEALTH_REASONS, PROGRESS_REASONS } from '../../src/core/api/reasons.ts';
import { isReservedLabel, withUserLabels } from '../../src/core/api/user-labels.ts';
import { STEPS } from '../../src/core/plan/steps/table.ts';
import { LOOPBACK, startStandalone } from './cli/standalone.ts';

const LIST = 'test/fixtures/public-names.json';
const { about, ...LISTED } = JSON.parse(readFileSync(join(PROJECT_ROOT, LIST), 'utf8'));

/** For each kind of name in the list, those that the product has today. */
const TODAY = {
  commands: () => [...helpPages.keys()].filter(Boolean),
  flags: () => [...helpPages].flatMap(([command, help]) => flagsIn(help).map((flag) => `${command} ${flag}`.trim())),
  variables: variablesRead,
  routes: routesServed,
  annotations: () => ANNOTATION_NAMES.map(keyOf),
  portAnnotations: () => ANNOTATION_NAMES.filter(isPerPort).map((name) => portKeyOf(443, name)),
  controlPlaneAnnotations,
  secretAnnotations: () => quotedInSource(LISTED.secretAnnotations),
  nodeAnnotations: () => [REPLACED_ID_ANNOTATION],
  kubernetesLabels: () => [IGNORE_LABEL],
  hetznerLabels: () => [
    ...Object.values(LABEL),
    ...Object.keys(withGuestPorts({}, [{ port: 443, serviceUid: '', nameDigest: '' }])),
    ...Object.keys(withUserLabels({}, { team: 'shop' })).filter(isReservedLabel),
  ],
  finalizers: () => [FINALIZER],
  loadBalancerClasses: () => [LOAD_BALANCER_CLASS],
  secrets: () => [TLS_SECRET],
  configMaps: () => [ADOPTIONS_CONFIG_MAP, BALANCERS_CONFIG_MAP],
  leases: leasesGranted,
  chartValues: () => valuesIn(JSON.parse(readFileSync(join(CHART, 'values.schema.json'), 'utf8'))),
  findingCodes: () => Object.keys({ ...ADMISSION_CODES, ...CLUSTER_CODES, ...LINT_CODES, ...DOCTOR_CODES }),
  conditionTypes: () => [
    READY_CONDITION,
    HEALTHY_CONDITION,
    ...new Set(Object.values(PROGRESS_REASONS).map(({ type }) => type)),
  ],
  conditionReasons: () => Object.keys({ ...CONDITION_REASONS, ...HEALTH_REASONS, ...PROGRESS_REASONS }),
  eventReasons: () => Object.keys(EVENT_REASONS),
  stepKinds: () => Object.keys(STEPS),
  otherWriteKinds: () => quotedInSource(LISTED.otherWriteKinds),
  metrics: async () => matches((await serve.get('/metrics')).text, /^# TYPE (hcloud_warden_\w+)/gm),
};

/** Loaded before the product. It prints a JSON line for each variable that is read. */
const PRINT_VARIABLES = `data:text/javascript,${encodeURIComponent(`
  import { writeSync } from 'node:fs';
  process.env = new Proxy(process.env, {
    get(env, variable) {
      if (/^(WARDEN|HCLOUD|ROBOT)_/.test(String(variable))) writeSync(2, JSON.stringify({ variable }) + '\\n');
      return env[variable];
    },
  });`)}`;

const folder = temporaryFolder('public-names');
const helpPages = new Map();
let serve: Awaited<ReturnType<typeof startStandalone>>;

beforeAll(async () => {
  await readHelp([]);
  const tokenFile = join(folder, 'token');
  writeFileSync(tokenFile, 'token');
  // Some variables and metrics exist only with a token and with Robot. Both endpoints are closed ports.
  const env = { HCLOUD_TOKEN_FILE: tokenFile, ROBOT_ENABLED: 'true' };
  serve = await startStandalone({ command: [process.execPath, '--import', PRINT_VARIABLES, PRODUCT], env });
});
afterAll(() => serve?.kill());

test.each(Object.keys({ ...LISTED, ...TODAY }))('none of the released %s is gone', async (kind) => {
  const today = new Set(await TODAY[kind]());
  const added = [...today].filter((name) => !LISTED[kind].includes(name));
  if (added.length > 0) console.warn(`Add to "${kind}" in ${LIST} before a release: ${added.join(', ')}`);
  const gone = LISTED[kind].filter((name) => !today.has(name));
  expect(gone, 'Users rely on these names. Keep them working beside any new ones').toEqual([]);
});

const matches = (text, pattern) => [...text.matchAll(pattern)].map(([, match]) => match);
const flagsIn = (help) => matches(help, /^ {2}((?:-\w, )?--[\w-]+)/gm).flatMap((flags) => flags.split(', '));
const cli = async (args) => outputOf(await run(process.execPath, [PRODUCT, ...args]));

async function readHelp(command) {
  const help = await cli([...command, '--help']);
  helpPages.set(command.join(' '), help);
  const names = matches(help.split('\nCommands:\n')[1]?.split('\n\n')[0] ?? '', /^ {2}([\w-]+)/gm);
  for (const name of names) if (name !== 'help') await readHelp([...command, name]);
}

async function variablesRead() {
  // A flag hides its variable, so this second start has no --standalone. It ends at the missing kubeconfig.
  const args = ['--import', PRINT_VARIABLES, PRODUCT, 'serve', '--kubeconfig', join(folder, 'missing')];
  const { stderr } = await run(process.execPath, args, { env: { ...process.env, ...LOOPBACK } });
  // WARDEN_TEST_TIMINGS is for the sandbox, and is promised to nobody.
  return matches(serve.logs() + stderr, /"variable":"(\w+)"/g).filter((name) => name !== 'WARDEN_TEST_TIMINGS');
}

async function routesServed() {
  const served = [];
  for (const route of LISTED.routes) {
    const [method, path] = route.split(' ');
    const { status } = await (method === 'GET' ? serve.get(path) : serve.post(path, {}));
    if (status !== 404) served.push(route);
  }
  return served;
}

async function controlPlaneAnnotations() {
  const names = ['--external-fqdn', 'api.example.com', '--internal-fqdn', 'api-internal.example.com'];
  const { metadata } = parse(await cli(['control-plane', 'service', '--location', 'fsn1', ...names]));
  return Object.keys(metadata.annotations).filter((key) => key.startsWith('control-plane.'));
}

/** The end-to-end tests run under these rules, so the product can hold no other Lease. */
async function leasesGranted() {
  const rules = (await renderChart()).flatMap((object) => object.rules ?? []);
  return rules.filter(({ resources }) => resources.includes('leases')).flatMap((rule) => rule.resourceNames ?? []);
}

/** The chart refuses a value that its schema lacks. */
function valuesIn(schema, node = schema, path = []) {
  const { properties } = node.$ref ? schema.definitions[node.$ref.split('/').at(-1)] : node;
  if (!properties) return [path.join('.')];
  return Object.entries(properties).flatMap(([key, inner]) => valuesIn(schema, inner, [...path, key]));
}

/** For names that no table holds: those that end a string in src/, with or without their prefix. */
function quotedInSource(names) {
  const source = readdirSync(join(PROJECT_ROOT, 'src'), { recursive: true })
    .filter((file) => file.endsWith('.ts'))
    .map((file) => readFileSync(join(PROJECT_ROOT, 'src', file), 'utf8'))
    .join('\n');
  return names.filter((name) => source.includes(`'${name}'`) || source.includes(`}${name.split('/').at(-1)}\``));
}
