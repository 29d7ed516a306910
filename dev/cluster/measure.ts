// Counts the requests that are lost while something happens to the cluster.
import { setTimeout as sleep } from 'node:timers/promises';
import { eventually } from '../sandbox/eventually.ts';
import { startClient } from '../traffic/client.ts';
import { pause } from '../traffic/operator.ts';
import { type Loss, lossSeconds } from '../traffic/trial.ts';
import type { AnyCluster } from './cluster.ts';
import type { Pod } from './deployment.ts';
import { SLOWLY } from './site.ts';

export interface Figures {
  sent: number;
  lost: number;
  /** The time from the first lost request to the last. */
  seconds: number;
  /** What happened when, from the first request on. */
  timeline: string;
}

export interface Trial {
  name: string;
  /** Brings the cluster into the state that the event starts from. It runs again if the trial is repeated. */
  prepare(): Promise<unknown>;
  event(): Promise<unknown>;
}

const ATTEMPTS = 3;
const AFTERMATH_SECONDS = 5;
const POLL_MS = 500;

const stateOf = (pod: Pod) => (pod.isTerminating ? 'told to stop' : pod.isReady ? 'ready' : 'not ready');

/** Notes each change of traefik's pods. `stop` gives the pods that turned unready with no cause in the trial. */
function followPods({ traefik, nodes, timeline }: AnyCluster) {
  const faltered = new Set<string>();
  let isFollowing = true;

  async function follow(): Promise<void> {
    let before = await traefik.pods();
    while (isFollowing) {
      await sleep(POLL_MS);
      const now = await traefik.pods();
      for (const pod of now.filter(({ node }) => node)) {
        const earlier = before.find(({ name, node }) => node && name === pod.name);
        if (earlier && stateOf(earlier) === stateOf(pod)) continue;
        timeline.note(`${pod.name} on ${pod.node} is ${stateOf(pod)}`);
        if (earlier?.isReady && stateOf(pod) === 'not ready' && nodes.hasPower(pod.node)) faltered.add(pod.name);
      }
      for (const pod of before) if (!now.some(({ name }) => name === pod.name)) timeline.note(`${pod.name} has gone`);
      before = now;
    }
  }

  const following = follow();
  return async function stop(): Promise<string[]> {
    isFollowing = false;
    await following;
    return [...faltered];
  };
}

async function attempt(cluster: AnyCluster, { event }: Trial) {
  const { hetzner, traefik, timeline } = cluster;
  const startTraffic = () => startClient(hetzner, traefik.address(), () => timeline.now());

  // The count begins once every pod has answered through the balancer.
  const warmUp = startTraffic();
  const pods = await traefik.pods();
  await eventually(() => pods.every(({ address }) => warmUp.answerers.has(address)), SLOWLY).finally(warmUp.stop);

  const startedAt = timeline.now();
  timeline.note('The traffic starts');
  const client = startTraffic();
  const stopFollowing = followPods(cluster);
  const ending = async () => {
    // Otherwise every event would begin just after a check.
    await pause(1 + Math.random() * traefik.balancer().services[0].health_check.interval);
    await event();
    await pause(AFTERMATH_SECONDS);
  };
  const failure = await ending().catch((error: Error) => error);
  timeline.note('The traffic ends');
  const [replies, faltered] = await Promise.all([client.stop(), stopFollowing()]);
  const lost: Loss[] = replies.flatMap(({ sentAt, failure: cause }) =>
    cause ? [{ sentAt, cause, service: 'traefik' }] : [],
  );
  const printed = timeline.print(lost, startedAt);
  if (failure && faltered.length === 0) throw new Error(`${failure.message}\n${printed}`, { cause: failure });
  return {
    faltered,
    figures: { sent: replies.length, lost: lost.length, seconds: lossSeconds({ lost }), timeline: printed },
  };
}

export const summaryOf = ({ sent, lost, seconds }: Figures): string =>
  `lost ${lost} of ${sent} requests${lost > 0 ? `, over ${seconds.toFixed(1)} s` : ''}`;

/**
 * Runs the trial and prints its figures, and its timeline if it lost a request. Under emulation a busy guest can fail a
 * pod's readiness probe, which no controller can make up for. Such a trial is void whatever came of it, and is
 * repeated.
 */
export async function measure(cluster: AnyCluster, trial: Trial): Promise<Figures> {
  for (let count = 1; count <= ATTEMPTS; count++) {
    await trial.prepare();
    const { faltered, figures } = await attempt(cluster, trial);
    if (faltered.length === 0) {
      console.log(`${trial.name}: ${summaryOf(figures)}`);
      if (figures.lost > 0) console.log(figures.timeline);
      return figures;
    }
    console.log(`${trial.name}: void, since ${faltered.join(' and ')} did not stay ready. It ${summaryOf(figures)}`);
  }
  throw new Error(`${trial.name}: all ${ATTEMPTS} trials were void. The machine is too busy.`);
}
