import { IMAGE_NODE_FLAGS } from '../bench/contenders.ts';
import { eventually } from '../sandbox/eventually.ts';
import type { Sandbox, Warden } from '../sandbox/sandbox.ts';
import { PROBE_FLAGS } from './memory.ts';

export type Replicas = Awaited<ReturnType<typeof startReplicas>>;

const leads = async (replica: Warden) => /^hcloud_warden_leader 1$/m.test(await replica.metrics());

/** Two replicas at production timings. `onFailure` hears of one that exits by itself. */
export async function startReplicas(sandbox: Sandbox, onFailure: (text: string) => void) {
  const running = new Set<Warden>();
  let spared: Warden | undefined;

  async function start(): Promise<void> {
    // The image's flags are for its own version of Node, and an older one refuses to start with those that it lacks.
    const sizes = IMAGE_NODE_FLAGS.filter((flag) => /semi-space|heap/.test(flag));
    const replica = await sandbox.startWarden({ timings: 'production', nodeArgs: [...sizes, ...PROBE_FLAGS] });
    running.add(replica);
    void replica.exited.then(() => {
      if (running.delete(replica)) onFailure(`A replica exited by itself:\n${replica.logs().slice(-2000)}`);
    });
  }

  const leader = () =>
    eventually(async () => {
      for (const replica of running) if (await leads(replica)) return replica;
    });

  await start();
  await start();
  return {
    running,
    leader,
    /** From now on the present leader is never restarted, so that its memory can be followed. Gives that replica. */
    async spareLeader(): Promise<Warden> {
      spared = await leader();
      return spared;
    },
    /** Replaces the leader, or the other replica once the leader is spared. Gives the role of the one that ended. */
    async restart(how: 'stop' | 'kill'): Promise<'leader' | 'standby'> {
      const leading = await leader();
      const replica = spared ? [...running].find((other) => other !== spared) : leading;
      running.delete(replica);
      await replica[how]();
      await start();
      await leader();
      return replica === leading ? 'leader' : 'standby';
    },
    async stop(): Promise<void> {
      const all = [...running];
      running.clear();
      await Promise.all(all.map((replica) => replica.stop()));
    },
  };
}
