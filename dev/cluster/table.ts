// The events whose lost requests are counted. traefik's pods and Service state nothing about shutdown or health.
import { pause } from '../traffic/operator.ts';
import type { AnyCluster } from './cluster.ts';
import { type Figures, measure } from './measure.ts';
import type { Shape } from './traefik.ts';

export interface Row {
  name: string;
  shape: Shape;
  event(cluster: AnyCluster): Promise<unknown>;
  /** The most that hcloud-warden may lose. */
  limit: Partial<Pick<Figures, 'lost' | 'seconds'>>;
}

export const UNDER_CLUSTER: Shape = { policy: 'Cluster', replicas: 2 };
export const UNDER_LOCAL: Shape = { policy: 'Local', replicas: 2 };
const NOTHING = { lost: 0 };
const ONE_SECONDS_WORTH = { lost: 20 };
/** A power cut comes to a cluster at rest, so the controller has this long to finish with the event before it. */
const AT_REST_SECONDS = 15;
/** kube-proxy drops a dead pod soon after Kubernetes has marked it. */
const AFTER_MARKING_SECONDS = 5;

async function rollOut({ traefik, timeline }: AnyCluster): Promise<void> {
  timeline.note('The rollout starts');
  await traefik.restart();
  await traefik.settled();
  await traefik.steady();
}

/** Drains the Node of each pod in turn, as an upgrade of the Nodes does. */
async function drainEach(cluster: AnyCluster): Promise<void> {
  const { traefik, nodes } = cluster;
  for (const { node } of await traefik.pods()) {
    await nodes.drain(node);
    await traefik.settled();
    await cluster.reset();
    await traefik.spread();
    await traefik.steady();
  }
}

/** If hcloud-warden's leader shares a Node with a pod, that Node is chosen, since nothing then helps the balancer. */
async function cutPower({ traefik, nodes, timeline, leaderNode }: AnyCluster): Promise<void> {
  await pause(AT_REST_SECONDS);
  const [pods, leader] = [await traefik.pods(), await leaderNode()];
  const victim = pods.find(({ node }) => node === leader) ?? pods[0];
  if (leader) timeline.note(`The leader is on ${leader}`);
  await nodes.powerOff(victim.node);
  await traefik.until('Kubernetes to notice', (now) => !now.find(({ name }) => name === victim.name)?.isReady);
  await pause(AFTER_MARKING_SECONDS);
}

/** Rows with the same kind of Service are neighbours, so that they share a release. */
export const TABLE: Row[] = [
  { name: 'a rollout under Cluster', shape: UNDER_CLUSTER, event: rollOut, limit: NOTHING },
  { name: "a drain of each pod's Node under Cluster", shape: UNDER_CLUSTER, event: drainEach, limit: NOTHING },
  { name: "a power cut of a pod's Node under Cluster", shape: UNDER_CLUSTER, event: cutPower, limit: { seconds: 10 } },
  {
    name: "a lone replica's rollout under Cluster",
    shape: { ...UNDER_CLUSTER, replicas: 1 },
    event: rollOut,
    limit: ONE_SECONDS_WORTH,
  },
  {
    name: 'a rollout with the PROXY protocol under Local',
    shape: { ...UNDER_LOCAL, proxyProtocol: true },
    event: rollOut,
    limit: NOTHING,
  },
  {
    name: "a lone replica's rollout under Local",
    shape: { ...UNDER_LOCAL, replicas: 1 },
    event: rollOut,
    limit: ONE_SECONDS_WORTH,
  },
  { name: 'a rollout under Local', shape: UNDER_LOCAL, event: rollOut, limit: NOTHING },
  { name: "a drain of each pod's Node under Local", shape: UNDER_LOCAL, event: drainEach, limit: NOTHING },
];

export function measureRow(cluster: AnyCluster, { name, shape, event }: Row): Promise<Figures> {
  async function prepare(): Promise<void> {
    await cluster.reset();
    await cluster.traefik.install(shape);
  }
  return measure(cluster, { name, prepare, event: () => event(cluster) });
}
