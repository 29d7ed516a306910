import { readFileSync } from 'node:fs';
import { connect } from 'node:net';
import { createInterface } from 'node:readline';
import { stringify } from 'yaml';

/** The server's ports. Nothing listens on `closed`. */
export const PORTS = { report: 7000, destination: 7001, other: 7002, closed: 7003 };

const SCRIPT = '/root/recorder.py';
const REPLY_TIMEOUT_MS = 5000;

/** How the first connection to each recorded port began. */
export type Report = Record<number, string>;

/** The cloud-init document that starts recorder.py on the server. */
export function recorderUserData(): string {
  const content = readFileSync(new URL('recorder.py', import.meta.url), 'utf8');
  const ports = [PORTS.report, PORTS.destination, PORTS.other].map(String);
  const runcmd = [['systemd-run', 'python3', SCRIPT, '0.0.0.0', ...ports]];
  return `#cloud-config\n${stringify({ write_files: [{ path: SCRIPT, content }], runcmd })}`;
}

/** Opens one connection to the report port, through a listener of the balancer. */
export function connectToRecorder(host: string, port: number) {
  const socket = connect({ host, port });
  const reader = createInterface({ input: socket });
  const lines = reader[Symbol.asyncIterator]();
  reader.on('error', () => {});
  socket.on('error', () => {}).on('close', () => reader.close());
  return {
    /** Gives undefined if the connection is refused, cut or silent. */
    async ask(): Promise<Report | undefined> {
      const timer = setTimeout(() => socket.destroy(), REPLY_TIMEOUT_MS);
      socket.write('\n');
      const line = await lines.next().catch(() => undefined);
      clearTimeout(timer);
      return line?.value && JSON.parse(line.value);
    },
    close: () => void socket.destroy(),
  };
}
