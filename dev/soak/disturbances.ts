import type { Node } from '../sandbox/nodes/nodes.ts';
import type { Workload } from '../sandbox/nodes/workload.ts';
import type { Sandbox } from '../sandbox/sandbox.ts';
import type { Fault } from '../simulator/faults.ts';
import { type Operator, pause } from '../traffic/operator.ts';
import type { Replicas } from './replicas.ts';

/** One of these strikes the next requests to Hetzner every few seconds, whatever else is going on. */
export const FAULTS: Fault[] = [
  { status: 503, times: 2 },
  { status: 429, code: 'rate_limit_exceeded' },
  { status: 423, code: 'locked', method: 'POST' },
  { body: '<html>Bad gateway</html>', status: 502 },
  { delayMs: 2000 },
  { loseReply: true },
  { failAction: true },
];

interface Parts {
  sandbox: Sandbox;
  operator: Operator;
  workloads: Workload[];
  replicas: Replicas;
  /** Counts and prints something that happened. */
  record(what: string): void;
  /** Runs `cut`, and excuses the requests that are lost until the balancers are steady again. */
  duringPowerCut(cut: () => Promise<void>): Promise<void>;
}

/** Every workload has its two pods on the same two Nodes, and a third Node is free. Each disturbance keeps it so. */
export function disturbancesFor({ sandbox, operator, workloads, replicas, record, duringPowerCut }: Parts) {
  const withPods = () => operator.nodes.find((node) => workloads[0].podOn(node));
  const free = () => operator.nodes.find((node) => node.machine && !workloads[0].podOn(node));
  const movePods = (from: Node, to: Node) => Promise.all(workloads.map((each) => operator.movePod(each, from, to)));
  const restart = async (how: 'stop' | 'kill') => record(`${how} of the ${await replicas.restart(how)}`);

  async function replace(old: Node, markLeaving: (node: Node) => Promise<void>): Promise<void> {
    const joined = await operator.joinNode();
    await markLeaving(old);
    await movePods(old, joined);
    await operator.powerOff(old);
    await operator.deleteNode(old);
  }

  return {
    rollout: () => movePods(withPods(), free()),
    async 'rollout with a restart'() {
      await Promise.all([movePods(withPods(), free()), pause(9).then(() => restart('stop'))]);
    },
    drain: () => replace(withPods(), operator.cordon),
    'scale-down by the autoscaler': () => replace(withPods(), operator.taintForDeletion),
    async 'power cut'() {
      const node = free();
      await duringPowerCut(() => operator.powerOff(node));
      await operator.deleteNode(node);
      await operator.joinNode();
    },
    'crash of a replica': () => restart('kill'),
    'restart of the API server': () => sandbox.cluster.restartApiServer(),
  };
}
