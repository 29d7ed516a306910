import { afterAll, beforeAll, beforeEach } from 'vitest';
import { type Hetzner, startHetzner } from '../../../dev/simulator/simulator.ts';
import { CloudClient } from '../../../src/hetzner/client.ts';
import { RobotClient } from '../../../src/hetzner/robot.ts';
import { recordingLog } from '../kube/recording-log.ts';

export const QUICK = {
  retry: { firstMs: 2, longestMs: 32 },
  rateLimitPause: { firstMs: 20, longestMs: 80 },
  pollAtMs: [10, 30],
  pollEveryMs: 30,
};

/** The test file's simulator, empty before each test. */
export let hetzner: Hetzner;

export function useSimulator() {
  beforeAll(async () => {
    hetzner = await startHetzner({ dataPlane: false });
  });
  beforeEach(() => hetzner.reset());
  afterAll(() => hetzner.stop());
}

export function cloudClient({ timings = {}, ...options } = {}) {
  return new CloudClient({
    endpoint: hetzner.endpoint,
    token: () => hetzner.token,
    version: '1.2.3',
    log: recordingLog().log,
    timings: { ...QUICK, ...timings },
    ...options,
  });
}

export function robotClient(options = {}) {
  const { robotEndpoint: endpoint, robotUser: user, robotPassword: password } = hetzner;
  return new RobotClient({ endpoint, user, password, version: '1.2.3', log: recordingLog().log, ...options });
}

export const addServers = (count) => Array.from({ length: count }, (_, at) => hetzner.addServer({ name: `s${at}` }));
export const requestsTo = (path) => hetzner.requests.filter((request) => request.path === path);
