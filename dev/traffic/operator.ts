import { setTimeout as sleep } from 'node:timers/promises';
import type { Driver } from '../sandbox/driver.ts';
import type { Node } from '../sandbox/nodes/nodes.ts';
import type { Pod, Workload } from '../sandbox/nodes/workload.ts';
import type { Hetzner } from '../simulator/simulator.ts';
import type { Timeline } from './timeline.ts';

/** A new pod is ready for this long before the old one is told to stop, as with `minReadySeconds`. */
const MIN_READY_SECONDS = 10;
/** A pod serves for this long after it is told to stop, as with a `preStop` sleep. */
const PRE_STOP_SECONDS = 15;
/** A Node that has joined runs no kube-proxy for this long, and is not ready. */
const BOOT_SECONDS = 3;
/** A stock pod takes this long from its creation until it is ready. */
const START_SECONDS = 3;
/** Kubernetes takes this long to notice a dead Node. */
const NODE_GRACE_SECONDS = 50;
const TICK_MS = 100;

/** Waits in short steps, so that time during which the machine stood still does not count. */
export async function pause(seconds: number): Promise<void> {
  for (let tick = 0; tick < (seconds * 1000) / TICK_MS; tick++) await sleep(TICK_MS);
}

interface Parts {
  driver: Driver;
  hetzner: Hetzner;
  timeline: Timeline;
  register(name: string): Promise<Node>;
  /** Is called just before a pod or a Node is told to go. */
  onDisruption(): Promise<void>;
  /** Creates the scenario's successor. */
  addSuccessor(): Promise<void>;
}

export type Operator = ReturnType<typeof operatorFor>;

/** What an administrator, a Deployment and the autoscaler do to a cluster. */
export function operatorFor({ driver, hetzner, timeline, register, onDisruption, addSuccessor }: Parts) {
  const nodes: Node[] = [];
  const leaving = new Set<Node>();

  async function disrupt(text: string): Promise<void> {
    await onDisruption();
    timeline.note(text);
  }

  async function startPod(workload: Workload, node: Node): Promise<void> {
    if (!node.machine) await node.boot();
    timeline.note(`${(await workload.start(node)).name} is ready on ${node.name}`);
  }

  async function stopPod(workload: Workload, pod: Pod, sleepSeconds = PRE_STOP_SECONDS): Promise<void> {
    await disrupt(`${pod.name} on ${pod.node.name} is told to stop`);
    const published = workload.terminate(pod);
    await pause(sleepSeconds);
    timeline.note(`${pod.name} exits`);
    await Promise.all([published, workload.exit(pod)]);
  }

  async function markLeaving(node: Node, verb: string, spec: object): Promise<void> {
    await disrupt(`${node.name} is ${verb}`);
    leaving.add(node);
    await driver.patchNode(node.name, { spec });
  }

  async function addNode(): Promise<Node> {
    nodes.push(await register(`node-${String(nodes.length + 1).padStart(2, '0')}`));
    return nodes.at(-1);
  }

  return {
    /** Every Node that there has been, oldest first. */
    nodes,
    /** The Nodes that are cordoned or tainted. */
    leaving,
    addNode,
    startPod,
    isTarget: (node: Node) => hetzner.balancers().some(({ id }) => driver.targetsOf(id).includes(node.name)),

    /** Starts the new pod before the old one stops, as a Deployment does. */
    async movePod(workload: Workload, from: Node, to: Node) {
      const old = workload.podOn(from);
      await startPod(workload, to);
      await pause(MIN_READY_SECONDS);
      await stopPod(workload, old);
    },

    /** Starts the new pod after the old one has gone, as a DaemonSet does. */
    async replacePod(workload: Workload, node: Node) {
      await stopPod(workload, workload.podOn(node));
      await startPod(workload, node);
      await pause(MIN_READY_SECONDS);
    },

    /** Replaces each pod by one on the next of `nodes`, as a Deployment with no `minReadySeconds` does. */
    async rollOut(workload: Workload, ...nodes: Node[]) {
      const stopping: Promise<void>[] = [];
      for (const [at, old] of [...workload.pods].entries()) {
        await pause(START_SECONDS);
        await startPod(workload, nodes[at]);
        stopping.push(stopPod(workload, old, old.sleepSeconds));
      }
      await Promise.all(stopping);
    },

    /** Evicts the pod of a Node. Its replacement is created only then. */
    async evict(workload: Workload, from: Node, to: Node) {
      const old = workload.podOn(from);
      await Promise.all([
        stopPod(workload, old, old.sleepSeconds),
        pause(START_SECONDS).then(() => startPod(workload, to)),
      ]);
    },

    async replaceService() {
      await addSuccessor();
      await disrupt('The old Service is deleted');
      await driver.deleteService('web');
      timeline.note('The old Service is gone');
    },
    async noticeDeadNode(workload: Workload, node: Node) {
      await pause(NODE_GRACE_SECONDS);
      timeline.note(`Kubernetes finds ${node.name} unreachable`);
      await Promise.all([node.becomeUnreachable(), workload.markLost(node)]);
    },

    async joinNode(): Promise<Node> {
      const node = await addNode();
      timeline.note(`${node.name} joins`);
      await pause(BOOT_SECONDS);
      await node.boot();
      await node.becomeReady();
      timeline.note(`${node.name} is ready`);
      return node;
    },

    cordon: (node: Node) =>
      markLeaving(node, 'cordoned', {
        unschedulable: true,
        taints: [{ key: 'node.kubernetes.io/unschedulable', effect: 'NoSchedule' }],
      }),

    taintForDeletion: (node: Node) =>
      markLeaving(node, 'tainted by the autoscaler', {
        taints: [{ key: 'ToBeDeletedByClusterAutoscaler', value: '0', effect: 'NoSchedule' }],
      }),

    async powerOff(node: Node) {
      await disrupt(`${node.name} loses power`);
      await node.powerOff();
    },

    async deleteNode(node: Node) {
      timeline.note(`${node.name} and its server are deleted`);
      hetzner.deleteServer(node.name);
      await driver.deleteNode(node.name);
    },
  };
}
