import { WARDEN_PREFIX } from '../../src/core/api/names.ts';
import { eventually } from '../sandbox/eventually.ts';
import { startHccm } from '../sandbox/hccm.ts';
import type { Daemon } from '../sandbox/processes.ts';
import type { Sandbox } from '../sandbox/sandbox.ts';
import { WARDEN_LEASE } from '../sandbox/warden.ts';
import type { Timeline } from './timeline.ts';
import type { Trial } from './trial.ts';

/** The controller of a trial. */
export interface Controller {
  /** What each Service states for this controller. A new Service is graceful unless it says otherwise. */
  annotations: Record<string, string>;
  /** Ends the leader, if the trial asks for that. A leader that is stopping may still act, so this waits for its exit. */
  changeLeader(): Promise<void>;
  /** Waits until another replica leads, if the leader was ended. */
  untilLed(): Promise<unknown>;
  logs(): string;
}

export async function startController(sandbox: Sandbox, trial: Trial, timeline: Timeline): Promise<Controller> {
  const { controller, leaderChange } = trial;
  const startWarden = () => sandbox.startWarden({ timings: 'production' });
  const holder = async () => (await sandbox.cluster.api('GET', WARDEN_LEASE)).body.spec?.holderIdentity;
  const replicas: Daemon[] = [await (controller === 'hccm' ? startHccm(sandbox) : startWarden())];
  const firstLeader = leaderChange && (await eventually(holder));
  if (leaderChange) replicas.push(await startWarden());
  let hasChanged = false;

  return {
    annotations: controller === 'plain' ? { [`${WARDEN_PREFIX}graceful`]: 'false' } : {},
    async changeLeader() {
      if (!leaderChange || hasChanged) return;
      hasChanged = true;
      timeline.note(`The leader gets ${leaderChange === 'kill' ? 'SIGKILL' : 'SIGTERM'}`);
      await replicas[0][leaderChange]();
    },
    untilLed: async () => leaderChange && eventually(async () => ((await holder()) || firstLeader) !== firstLeader),
    logs: () => replicas.map((replica) => replica.logs()).join('\n'),
  };
}
