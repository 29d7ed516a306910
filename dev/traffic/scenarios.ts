import { WARDEN_PREFIX } from '../../src/core/api/names.ts';
import type { Workload } from '../sandbox/nodes/workload.ts';
import { type Operator, pause } from './operator.ts';

export interface ServiceSetUp {
  policy: 'Local' | 'Cluster';
  /** The Nodes that have a pod at the start, counted from 0. */
  pods: number[];
  annotations?: Record<string, string>;
}

export interface Scenario {
  title: string;
  /** By default 3. With more, only the Nodes that get a pod run kube-proxy. */
  nodes?: number;
  /**
   * The Service comes before its pods, as with Helm, and they have only the sleep that admission gives them. From 1.34 on
   * its endpoints get hints. With 1.33 the targets are private.
   */
  stock?: '1.33' | '1.34';
  /** The first is the holder of the balancer, and a second its guest. */
  services: ServiceSetUp[];
  /** A Service with pods of its own, which the event makes the first one's successor on the same port. */
  successor?: ServiceSetUp;
  event(operator: Operator, ...workloads: Workload[]): Promise<void>;
}

/** The time from cordoning a Node that has no pod to powering it off. */
const DRAIN_SECONDS = 10;
const PROXY = { 'uses-proxyprotocol': 'true' };

const firstPodMoves: Scenario['event'] = ({ movePod, nodes }, web) => movePod(web, nodes[0], nodes[2]);

const replaceEachPod: Scenario['event'] = async ({ replacePod, nodes }, web) => {
  for (const node of nodes) await replacePod(web, node);
};

const replaceEachNode: Scenario['event'] = async (operator, web) => {
  for (const old of [...operator.nodes]) {
    const joined = await operator.joinNode();
    await operator.cordon(old);
    await (web.podOn(old) ? operator.movePod(web, old, joined) : pause(DRAIN_SECONDS));
    await operator.powerOff(old);
    await operator.deleteNode(old);
  }
};

const rollOutBoth: Scenario['event'] = ({ rollOut, nodes }, web) => rollOut(web, nodes[2], nodes[0]);
const rollOutOne: Scenario['event'] = ({ rollOut, nodes }, web) => rollOut(web, nodes[2]);

const drainEachPodsNode: Scenario['event'] = async ({ cordon, evict, nodes }, web) => {
  await cordon(nodes[0]);
  await evict(web, nodes[0], nodes[2]);
  await cordon(nodes[1]);
  await evict(web, nodes[1], nodes[2]);
};

const podsNodeLosesPower: Scenario['event'] = async ({ powerOff, noticeDeadNode, nodes }, web) => {
  await powerOff(nodes[0]);
  await noticeDeadNode(web, nodes[0]);
};

function stock(title: string, service: Omit<ServiceSetUp, 'pods'>, event: Scenario['event'], pods = [0, 1]): Scenario {
  return { title, stock: '1.34', services: [{ ...service, pods }], event };
}

/** The new Service is created and the old one deleted at once, as by a `helm upgrade` that renames it. */
function move(title: string, from: ServiceSetUp, successor: ServiceSetUp): Scenario {
  return { title, stock: '1.34', services: [from], successor, event: ({ replaceService }) => replaceService() };
}

export const SCENARIOS = {
  'move-cluster': move(
    '`Cluster`: the balancer moves to another Service',
    { policy: 'Cluster', pods: [0, 1] },
    { policy: 'Cluster', pods: [1, 2] },
  ),
  'move-local': move(
    '`Local`: the same, and one Node has pods of both',
    { policy: 'Local', pods: [0, 1] },
    { policy: 'Local', pods: [1, 2] },
  ),
  'move-local-apart': move(
    '`Local`: the same, and no Node has pods of both',
    { policy: 'Local', pods: [0, 1] },
    { policy: 'Local', pods: [2] },
  ),
  'move-proxy': move(
    'From `Cluster` to `Local` with the PROXY protocol, on other Nodes',
    { policy: 'Cluster', pods: [0, 1] },
    { policy: 'Local', pods: [2], annotations: PROXY },
  ),
  'rollout-cluster': stock('A rollout under `Cluster`', { policy: 'Cluster' }, rollOutBoth),
  'rollout-local': stock('A rollout under `Local`', { policy: 'Local' }, rollOutBoth),
  'rollout-proxy': stock('The same with the PROXY protocol', { policy: 'Local', annotations: PROXY }, rollOutBoth),
  'drain-cluster': stock("`Cluster`: each pod's Node is drained", { policy: 'Cluster' }, drainEachPodsNode),
  'drain-local': stock("`Local`: each pod's Node is drained", { policy: 'Local' }, drainEachPodsNode),
  'lone-cluster': stock('`Cluster`: a lone replica rolls out', { policy: 'Cluster' }, rollOutOne, [0]),
  'lone-local': stock('`Local`: a lone replica rolls out', { policy: 'Local' }, rollOutOne, [0]),
  'pod-power-loss': stock(
    '`Cluster`: a Node that has one of the pods loses power',
    { policy: 'Cluster' },
    podsNodeLosesPower,
  ),
  'pod-power-loss-1.33': {
    ...stock('The same before Kubernetes 1.34', { policy: 'Cluster' }, podsNodeLosesPower),
    stock: '1.33',
  },
  'pod-moves': {
    title: '`Local`: one of two pods moves to another Node',
    services: [{ policy: 'Local', pods: [0, 1] }],
    event: firstPodMoves,
  },
  'pod-moves-proxy': {
    title: 'The same with `uses-proxyprotocol`',
    services: [{ policy: 'Local', pods: [0, 1], annotations: PROXY }],
    event: firstPodMoves,
  },
  autoscaler: {
    title: '`Local`: the autoscaler taints the Node of the only pod, which then moves',
    services: [{ policy: 'Local', pods: [0] }],
    async event(operator, web) {
      await operator.taintForDeletion(operator.nodes[0]);
      await firstPodMoves(operator, web);
    },
  },
  cordon: {
    title: '`Cluster`: a Node is cordoned, and powered off 10 s later',
    services: [{ policy: 'Cluster', pods: [0, 1] }],
    async event({ cordon, powerOff, nodes }) {
      await cordon(nodes[2]);
      await pause(DRAIN_SECONDS);
      await powerOff(nodes[2]);
    },
  },
  'power-loss': {
    title: '`Cluster`: a Node with no pod loses power',
    services: [{ policy: 'Cluster', pods: [0, 1] }],
    event: ({ powerOff, nodes }) => powerOff(nodes[2]),
  },
  endpoints: {
    title: '`Local` with `targets: endpoints`: the only pod moves',
    services: [{ policy: 'Local', pods: [0], annotations: { [`${WARDEN_PREFIX}targets`]: 'endpoints' } }],
    event: firstPodMoves,
  },
  guest: {
    title: "`Local`: the only pod of a guest leaves a Node that has the holder's pod",
    services: [
      { policy: 'Local', pods: [0], annotations: { [`${WARDEN_PREFIX}share-with`]: 'default' } },
      { policy: 'Local', pods: [0] },
    ],
    event: (operator, _holder, guest) => firstPodMoves(operator, guest),
  },
  'many-nodes': {
    title: '`Local`, 30 Nodes on an lb11: the only pod moves to a Node that is no target',
    nodes: 30,
    services: [{ policy: 'Local', pods: [29], annotations: { type: 'lb11' } }],
    event: ({ movePod, isTarget, nodes }, web) =>
      movePod(
        web,
        nodes[29],
        nodes.findLast((node) => !isTarget(node)),
      ),
  },
  daemonset: {
    title: '`Local`: a DaemonSet rolls out',
    services: [{ policy: 'Local', pods: [0, 1, 2] }],
    event: replaceEachPod,
  },
  'daemonset-proxy': {
    title: '`Local`: a DaemonSet rolls out, with `uses-proxyprotocol`',
    services: [{ policy: 'Local', pods: [0, 1, 2], annotations: PROXY }],
    event: replaceEachPod,
  },
  'replace-nodes': {
    title: '`Local`: every Node is replaced in turn',
    services: [{ policy: 'Local', pods: [0, 1] }],
    event: replaceEachNode,
  },
  'replace-nodes-cluster': {
    title: '`Cluster`: every Node is replaced in turn',
    services: [{ policy: 'Cluster', pods: [0, 1] }],
    event: replaceEachNode,
  },
} satisfies Record<string, Scenario>;

export type ScenarioName = keyof typeof SCENARIOS;
