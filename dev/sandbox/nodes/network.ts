// The namespaces have no names, and no file stands for them. The kernel removes each one with its last process, and
// the reaper ends those processes however this one ends.
import { readlinkSync } from 'node:fs';
import { type Daemon, outputOf, run, startDaemon } from '../processes.ts';
import type { NodePrograms } from './programs.ts';

// This range is set aside for benchmarks, and the namespace has no route out of it.
const PREFIX = '198.18';
/** This process's own address, as the machines see it. */
export const BRIDGE_ADDRESS = `${PREFIX}.0.1`;
export const BRIDGE = 'nodes';

/** A network namespace on the bridge. */
export interface Machine {
  start(command: string, args: string[]): Daemon;
  /** Runs commands of `ip` on the machine. */
  ip(commands: string[]): Promise<string>;
  /** Gives the machine one more address. */
  addAddress(address: string): Promise<void>;
  /** From then on nothing is answered, not even with a reset. */
  powerOff(): Promise<void>;
}

export type Network = Awaited<ReturnType<typeof startNetwork>>;

const namespaceOf = (pid: number | 'self') => readlinkSync(`/proc/${pid}/ns/net`);

/** Makes a bridge in this process's network namespace, which must be new: start the process with `unshare --net`. */
export async function startNetwork({ env }: NodePrograms, prefix = PREFIX) {
  const bridgeAddress = `${prefix}.0.1`;
  const ip = async (commands: string[], enter: string[] = []) => {
    const [command, ...args] = [...enter, 'ip', '-batch', '-'];
    return outputOf(await run(command, args, { env, input: `${commands.join('\n')}\n` }));
  };
  if ((await ip(['link show up'])).trim() !== '') {
    throw new Error('This network namespace is in use, and is left alone. Start the process with `unshare --net`.');
  }
  await ip([
    'link set lo up',
    // A bridge with no address of its own takes one of its ports', and changes it as they come and go.
    `link add ${BRIDGE} address 02:00:00:00:00:01 type bridge`,
    `address add ${bridgeAddress}/16 dev ${BRIDGE}`,
    `link set ${BRIDGE} up`,
  ]);
  let addresses = 0;

  async function addMachine(address: string): Promise<Machine> {
    const holder = startDaemon('unshare', ['--net', 'sleep', 'infinity'], { env });
    await holder.until('a network namespace', async () => namespaceOf(holder.pid) !== namespaceOf('self'));
    const enter = ['nsenter', `--net=/proc/${holder.pid}/ns/net`];
    const cable = `veth${holder.pid}`;
    await ip([
      `link add ${cable} type veth peer name eth0 netns ${holder.pid}`,
      `link set ${cable} master ${BRIDGE} up`,
    ]);
    await ip(
      [
        'link set lo up',
        `address add ${address}/16 dev eth0`,
        'link set eth0 up',
        `route add default via ${bridgeAddress}`,
      ],
      enter,
    );
    // Each namespace has its own copy of these settings. A NodePort forwards to the pods of other Nodes.
    const forward = 'cd /proc/sys/net/ipv4 && echo 1 > ip_forward && echo 0 | tee conf/*/send_redirects';
    outputOf(await run(enter[0], [enter[1], 'sh', '-c', forward], { env }));
    const daemons = [holder];
    return {
      start(command, args) {
        daemons.push(startDaemon(enter[0], [enter[1], command, ...args], { env }));
        return daemons.at(-1);
      },
      ip: (commands) => ip(commands, enter),
      addAddress: async (further) => void (await ip([`address add ${further}/32 dev eth0`], enter)),
      async powerOff() {
        await ip([`link set ${cable} down`]);
        await Promise.all(daemons.map((daemon) => daemon.kill()));
      },
    };
  }

  return {
    ip,
    addMachine,
    nextAddress() {
      const index = addresses++;
      return `${prefix}.${1 + Math.floor(index / 250)}.${1 + (index % 250)}`;
    },
  };
}
