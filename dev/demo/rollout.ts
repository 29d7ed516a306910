import { setTimeout as sleep } from 'node:timers/promises';
import { eventually } from '../sandbox/eventually.ts';
import { publishEndpoints } from '../sandbox/nodes/workload.ts';
import { loadBalancerService } from '../sandbox/objects.ts';
import { ensure, heading, NETWORK, type Stage, say } from './stage.ts';

const NAME = 'web';
const NODES = ['web-1', 'web-2', 'web-3'];
const REQUEST_PAUSE_MS = 20;
const STEP_MS = 1000;

type PodState = 'none' | 'ready' | 'terminating';

/**
 * Stands in for kube-proxy and the pods, since real kube-proxy needs root. A Node's NodePort answers while it has a pod,
 * and its healthCheckNodePort passes only while that pod is ready. Gives a function that changes a Node's pod.
 */
async function podsOf({ hetzner, driver }: Stage) {
  const { ports, healthCheckNodePort } = (await driver.service(NAME)).spec;
  const healthReplies = Object.fromEntries(NODES.map((node) => [node, { status: 503 }]));
  for (const node of NODES) await hetzner.serveBackend(node, healthCheckNodePort, healthReplies[node]);
  const pods = new Map<string, { state: PodState; stop(): Promise<void> }>();

  return async function setPod(node: string, state: PodState): Promise<void> {
    const stop = pods.get(node)?.stop ?? (await hetzner.serveBackend(node, ports[0].nodePort, { body: node }));
    pods.set(node, { state, stop });
    healthReplies[node].status = state === 'ready' ? 200 : 503;
    if (state === 'none') await stop().then(() => pods.delete(node));
    const served = [...pods].map(([nodeName, pod]) => ({
      nodeName,
      address: `10.244.${NODES.indexOf(nodeName)}.2`,
      isTerminating: pod.state === 'terminating',
    }));
    await publishEndpoints(driver, NAME, ports[0].port, served);
  };
}

/** Sends requests one after another while `action` runs. Gives who answered each, or `lost`. */
async function answersDuring({ hetzner }: Stage, action: () => Promise<void>): Promise<string[]> {
  const answers: string[] = [];
  let isDone = false;
  const send = async () => {
    while (!isDone) {
      answers.push((await hetzner.request(NAME, 80).catch(() => undefined))?.body ?? 'lost');
      await sleep(REQUEST_PAUSE_MS);
    }
  };
  const act = () =>
    action().finally(() => {
      isDone = true;
    });
  await Promise.all([send(), act()]);
  return answers;
}

export async function rollout(stage: Stage): Promise<void> {
  const { kubectl, hetzner, driver } = stage;
  const turns = (node: string, status: string) =>
    eventually(() => {
      const target = hetzner.balancer(NAME).targets.find(({ server }) => server.id === hetzner.server(node).id);
      return (target?.health_status[0].status ?? 'unhealthy') === status;
    });

  heading('6. A rollout that loses no request');
  say('This Service has externalTrafficPolicy: Local, and says nothing about health checks.');
  for (const name of NODES) await driver.addWorker({ name, network: NETWORK }, { labels: { pool: NAME } });
  const annotations = { name: NAME, location: 'fsn1', 'node-selector': `pool=${NAME}` };
  stage.writeService('web.yaml', loadBalancerService(NAME, annotations, { spec: { externalTrafficPolicy: 'Local' } }));
  await kubectl('apply -f web.yaml');
  await stage.ready(NAME);
  const setPod = await podsOf(stage);
  for (const node of ['web-1', 'web-2']) await setPod(node, 'ready');
  await Promise.all([turns('web-1', 'healthy'), turns('web-2', 'healthy')]);
  await kubectl(`wait service/${NAME} --for=condition=LoadBalancerHealthy --timeout=60s`, { shows: ['condition met'] });
  const { port, interval } = hetzner.balancer(NAME).services[0].health_check;
  ensure(port === (await driver.service(NAME)).spec.healthCheckNodePort, 'the check asks healthCheckNodePort');
  say(
    `It is graceful by default, so every ${interval} s the balancer asks its healthCheckNodePort, ${port}. ` +
      'That port fails as soon as a pod is told to stop, while the pod still serves. Requests flow as a pod moves:\n',
  );

  const step = (text: string) => console.log(`  ${text}`);
  const answers = await answersDuring(stage, async () => {
    await setPod('web-3', 'ready');
    step('A new pod is ready on web-3.');
    await turns('web-3', 'healthy');
    step('The balancer starts to use web-3.');
    await sleep(STEP_MS);
    await setPod('web-1', 'terminating');
    step('The pod on web-1 is told to stop, and serves through its preStop hook.');
    await turns('web-1', 'unhealthy');
    step('The balancer stops using web-1.');
    await sleep(STEP_MS);
    await setPod('web-1', 'none');
    step('The pod on web-1 exits.');
    await sleep(STEP_MS);
  });
  const count = (answer: string) => answers.filter((each) => each === answer).length;
  const shares = NODES.map((node) => `${node} answered ${count(node)}`).join(', ');
  say(`Of ${answers.length} requests, ${count('lost')} were lost: ${shares}.`);
  ensure(count('lost') === 0, 'no request was lost');
  say(
    'kube-proxy is imitated here, and checks run fast. As root, this measures the real one:\n  npm run bench -- traffic',
  );
}
