import { readdirSync, readFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { defineConfig } from 'vitest/config';
import { BaseSequencer, type TestSpecification } from 'vitest/node';

// Nothing listens here, so a test that forgets the simulator fails instead of reaching Hetzner.
const CLOSED_PORT = 'http://127.0.0.1:2';

const e2eFiles = (names: string[]): string[] => names.map((name) => `test/e2e/${name}.test.ts`);

/** The tests that `npm test` leaves to `npm run test:release`, unless its command line names their file. */
const RELEASE_ONLY = [
  ...e2eFiles(['demo', 'hccm', 'hccm-builds', 'image', 'package', 'rollback']),
  'test/unit/dev/live/live-test.test.ts',
];
/** The end-to-end tests that `npm run test:release` runs once more, at production timings. */
const REPEATED_FOR_RELEASE = e2eFiles(['endpoints', 'hetzner-faults', 'kube-faults', 'replicas']);

/** These files start first, so that none of them is left to run alone at the end. */
const LONGEST_FIRST = [
  'ownership-scripts',
  'traffic-scripts',
  'rollback',
  'budget',
  'control-plane',
  'replicas',
  'crash',
  'doctor',
  'tls-managed',
  'hetzner-faults',
  'kube-faults',
  'hccm',
];

// Workers inherit this environment: keep the developer's own account, cluster and settings out of it.
const USER_SETTING = /^(HCLOUD_(?!OPENAPI$)|ROBOT_|KUBERNETES_SERVICE_)/;
for (const name of Object.keys(process.env)) {
  if (USER_SETTING.test(name)) delete process.env[name];
}
// The developer's proxy stays set, since installing a tool may need it. Nothing on loopback goes through it.
const noProxy = [process.env.NO_PROXY || process.env.no_proxy || [], 'localhost', '127.0.0.1', '127.0.0.0/8'].flat();
Object.assign(process.env, { NO_PROXY: noProxy.join(), no_proxy: noProxy.join() });

const shared = {
  // The end-to-end tests wait for much of their time, so two cores keep four workers going.
  maxWorkers: 4,
  // A worker runs one file after another, and so loads and compiles the modules that they share only once.
  isolate: false,
  hookTimeout: 300_000,
  env: {
    HCLOUD_ENDPOINT: `${CLOSED_PORT}/v1`,
    ROBOT_ENDPOINT: CLOSED_PORT,
    // Unset, it would mean ~/.kube/config.
    KUBECONFIG: '/dev/null',
    // kube-apiserver then takes about a quarter less CPU, and 70 MiB more memory.
    GOGC: '400',
  },
};

class LongestFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]) {
    const rankOf = ({ moduleId, project }: TestSpecification): number => {
      // The unit tests are short, and fill the gaps at the end.
      if (project.name.startsWith('unit')) return LONGEST_FIRST.length + 1;
      const rank = LONGEST_FIRST.indexOf(basename(moduleId, '.test.ts'));
      return rank < 0 ? LONGEST_FIRST.length : rank;
    };
    return (await super.sort(files)).sort((a, b) => rankOf(a) - rankOf(b));
  }
}

function e2eProject(name: string, options: { include: string[]; exclude?: string[]; env?: object }) {
  const env = { ...shared.env, ...options.env };
  return {
    test: { ...shared, ...options, name, env, testTimeout: 180_000, globalSetup: 'dev/sandbox/setup-tools.ts' },
  };
}

/** A file that fakes timers or mocks a module gets a worker of its own, since the effect would outlast the file. */
function unitProjects() {
  const mocking = readdirSync(join(import.meta.dirname, 'test/unit'), { recursive: true, encoding: 'utf8' })
    .map((path) => `test/unit/${path}`)
    .filter(
      (path) => path.endsWith('.test.ts') && /\bvi\./.test(readFileSync(join(import.meta.dirname, path), 'utf8')),
    );
  const unit = { ...shared, testTimeout: 60_000 };
  return [
    { test: { ...unit, name: 'unit', include: ['test/unit/**/*.test.ts'], exclude: [...mocking, ...RELEASE_ONLY] } },
    { test: { ...unit, name: 'unit-isolated', include: mocking, isolate: true } },
  ];
}

/** Each test runs a whole cluster in a process of its own, at real pace, and mostly waits. */
function trafficProject() {
  const include = ['test/traffic/*.test.ts'];
  const globalSetup = 'test/traffic/setup.ts';
  return { test: { ...shared, name: 'traffic', include, maxConcurrency: 7, testTimeout: 900_000, globalSetup } };
}

/** One cluster serves every test. The worker is a thread, so the cluster ends with vitest however that ends. */
function clusterProject() {
  const timeouts = { testTimeout: 1_800_000, hookTimeout: 900_000 };
  return { test: { ...shared, ...timeouts, name: 'cluster', include: ['test/cluster/*.test.ts'], pool: 'threads' } };
}

/** These tests replace the timers and the network of their process. */
function simulationProject() {
  const project = e2eProject('simulation', { include: ['test/simulation/*.test.ts'] });
  return { test: { ...project.test, isolate: true, testTimeout: 600_000 } };
}

function everydayProjects() {
  const namesFile = process.argv.some((argument) => argument.endsWith('.test.ts'));
  return [
    ...unitProjects(),
    simulationProject(),
    e2eProject('e2e', {
      include: ['test/e2e/**/*.test.ts'],
      exclude: RELEASE_ONLY,
      env: { SANDBOX_TIMINGS: 'short' },
    }),
    ...(namesFile ? [e2eProject('release', { include: RELEASE_ONLY }), trafficProject()] : []),
  ];
}

function releaseProjects() {
  const include = [...RELEASE_ONLY, ...REPEATED_FOR_RELEASE];
  return [e2eProject('release', { include })];
}

const PROJECTS_BY_MODE = {
  release: releaseProjects,
  traffic: () => [trafficProject()],
  cluster: () => [clusterProject()],
};

export default defineConfig(({ mode }) => ({
  test: {
    maxWorkers: shared.maxWorkers,
    globalSetup: 'dev/sandbox/setup-build.ts',
    sequence: { sequencer: LongestFirst },
    projects: (PROJECTS_BY_MODE[mode] ?? everydayProjects)(),
  },
}));
