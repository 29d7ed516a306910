// The process of one trial. runner.ts starts it in a new network namespace, which then holds the control plane, the
// simulator, the controller, the clients and the bridge to the Nodes.
import { driverFor } from '../sandbox/driver.ts';
import { eventually, eventuallyPasses } from '../sandbox/eventually.ts';
import { BRIDGE_ADDRESS, startNetwork } from '../sandbox/nodes/network.ts';
import { nodeFactory } from '../sandbox/nodes/nodes.ts';
import type { NodePrograms } from '../sandbox/nodes/programs.ts';
import { Workload } from '../sandbox/nodes/workload.ts';
import { startSandbox } from '../sandbox/sandbox.ts';
import { startClient } from './client.ts';
import { startController } from './controllers.ts';
import { operatorFor, pause } from './operator.ts';
import { SCENARIOS, type Scenario } from './scenarios.ts';
import { expectSteady, STEADY } from './steady.ts';
import { Timeline } from './timeline.ts';
import type { Loss, Outcome, Trial } from './trial.ts';

export type Message = { started: true } | { outcome: Outcome } | { failure: string };

const BALANCER = 'web';
const LISTENERS = [
  { name: 'web', port: 80 },
  { name: 'guest', port: 8080 },
];
const USUAL_NODES = 3;
const ACTION_MS = 1000;
/** The traffic goes on for this long once all is steady again, in case the controller has more to do. */
const AFTERMATH_SECONDS = 5;

const { trial, programs }: { trial: Trial; programs: NodePrograms } = JSON.parse(process.argv[2]);
const scenario: Scenario = SCENARIOS[trial.scenario];
const tell = (message: Message) => new Promise((resolve) => process.send(message, resolve));

const network = await startNetwork(programs);
const sandbox = await startSandbox({
  network: scenario.stock === '1.33',
  extraSans: [BRIDGE_ADDRESS],
  hetzner: { ...trial.behaviour, healthCheckScale: 1, actionMs: ACTION_MS },
});
const { hetzner } = sandbox;
const driver = driverFor(sandbox);
const timeline = new Timeline(hetzner);
const register = await nodeFactory(sandbox, network, programs, scenario.stock && `v${scenario.stock}.0`);
const controller = await startController(sandbox, trial, timeline);
const operator = operatorFor({
  driver,
  hetzner,
  timeline,
  register,
  onDisruption: controller.changeLeader,
  addSuccessor,
});
const services = scenario.services.map((setUp, at) => ({
  ...setUp,
  workload: new Workload(driver, network, LISTENERS[at].name, LISTENERS[at].port),
}));

const successor = scenario.successor && { ...scenario.successor, workload: new Workload(driver, network, 'next', 80) };

async function addService({ workload, policy, annotations }: (typeof services)[number], more = {}): Promise<void> {
  if (scenario.stock === '1.34') workload.followTrafficDistribution();
  await driver.addService(
    workload.name,
    { name: BALANCER, location: 'fsn1', ...controller.annotations, ...annotations, ...more },
    { ports: [workload.port], spec: { externalTrafficPolicy: policy, selector: { app: workload.name } } },
  );
}

async function addSuccessor(): Promise<void> {
  await addService(successor, { 'hcloud-warden/replaces': 'web' });
  services[0] = successor;
}

async function setUp(): Promise<void> {
  const count = scenario.nodes ?? USUAL_NODES;
  while (operator.nodes.length < count) await operator.addNode();
  if (count === USUAL_NODES) await Promise.all(operator.nodes.map((node) => node.boot()));
  for (const node of operator.nodes) await node.becomeReady();
  for (const at of successor?.pods ?? []) await operator.startPod(successor.workload, operator.nodes[at]);
  for (const service of services) {
    const { workload, pods, policy } = service;
    const startPods = async () => {
      for (const at of pods) await operator.startPod(workload, operator.nodes[at]);
    };
    if (!scenario.stock) await startPods();
    await addService(service);
    if (scenario.stock) await startPods();
    await eventually(() => driver.portsOf(BALANCER).includes(workload.port));
    if (scenario.stock === '1.34' && policy === 'Cluster' && trial.controller === 'graceful')
      await eventually(() => workload.hasHints);
  }
}

function expectAllSteady(): void {
  for (const service of services) expectSteady(hetzner.balancer(BALANCER), service, operator);
}

async function measure(): Promise<Outcome> {
  await eventuallyPasses(expectAllSteady, STEADY);
  await hetzner.settle();
  hetzner.clearRequests();
  timeline.note('The traffic starts');
  const clients = services.map(({ workload }) => ({
    workload,
    ...startClient(hetzner, hetzner.addressOf(BALANCER, workload.port), () => timeline.now()),
  }));
  const everyPodAnswers = () =>
    eventually(() =>
      clients.every(({ answerers }, at) =>
        [...services[at].workload.pods].every(({ name, isLost }) => isLost || answerers.has(name)),
      ),
    );
  await everyPodAnswers();
  const check = hetzner.balancer(BALANCER).services[0].health_check;
  // Otherwise every event would begin just after a check.
  await pause(Math.random() * check.interval);

  await scenario.event(operator, ...services.map(({ workload }) => workload));

  await controller.untilLed();
  await eventuallyPasses(expectAllSteady, STEADY);
  await everyPodAnswers();
  await pause(AFTERMATH_SECONDS);
  timeline.note('The traffic ends');
  const apiRequests = hetzner.requests.length;
  const stopped = clients.map(async ({ workload, stop }) =>
    (await stop()).map((reply) => ({ ...reply, service: workload.name })),
  );
  const replies = (await Promise.all(stopped)).flat().sort((a, b) => a.sentAt - b.sentAt);
  const [lost, cut]: Loss[][] = [[], []];
  for (const { sentAt, service, failure, wasCut } of replies) {
    if (failure) (wasCut ? cut : lost).push({ sentAt, service, cause: failure });
  }
  const records = { verdicts: timeline.verdicts, timeline: timeline.print(lost), controllerLog: controller.logs() };
  return { sent: replies.length, lost, cut, check, apiRequests, ...records };
}

try {
  await setUp();
  await tell({ started: true });
  const outcome = await measure();
  await sandbox.stop();
  await tell({ outcome });
} catch (error) {
  await tell({ failure: [error.stack, timeline.print([]), controller.logs().slice(-4000)].join('\n\n') });
}
// The reaper ends kube-proxy and the pods, and the namespaces go with them.
process.exit();
