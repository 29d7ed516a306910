import { connect, type Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { isDroppedByFirewalls } from './firewalls.ts';
import type { Project } from './project.ts';
import type { Destination } from './targets.ts';

/** Packets from the balancers to this port of a server are dropped. */
export interface FirewallRule {
  host: string;
  port: number | 'all';
  only?: 'public' | 'private';
}

// `healthCheckScale` shortens no timeout below this, or a target would look dead whenever the CPU is busy.
const MIN_TIMEOUT_MS = 2000;

export const timeoutMs = (project: Project, seconds: number) => Math.max(project.scaledMs(seconds), MIN_TIMEOUT_MS);

/** Like setTimeout, but what arrived while this process was kept waiting for the CPU is read first. Returns a canceller. */
export function deadline(ms: number, expire: () => void): () => void {
  let immediate: NodeJS.Immediate | undefined;
  const timer = setTimeout(() => {
    immediate = setImmediate(expire);
  }, ms).unref();
  return () => {
    clearTimeout(timer);
    clearImmediate(immediate);
  };
}

function isFirewalled(project: Project, { host, isPrivate }: Destination, port: number) {
  const path = isPrivate ? 'private' : 'public';
  return [...project.firewall].some(
    (rule) => rule.host === host && (rule.port === 'all' || rule.port === port) && (rule.only ?? path) === path,
  );
}

/** Connects from a balancer to a target. A failure is given as the `detail` that a health check would report. */
export async function dial(
  project: Project,
  destination: Destination,
  port: number,
  timeoutSeconds: number,
): Promise<Socket | 'layer4_timeout' | 'layer4_no_connection'> {
  // An address that no simulated server has is never dialled.
  if (
    !destination.host ||
    isFirewalled(project, destination, port) ||
    isDroppedByFirewalls(project, destination, port)
  ) {
    return sleep(project.scaledMs(timeoutSeconds), 'layer4_timeout' as const, { ref: false });
  }
  const socket = connect({ host: destination.host, port, allowHalfOpen: true, noDelay: true });
  return new Promise((resolve) => {
    const cancel = deadline(timeoutMs(project, timeoutSeconds), () => {
      socket.destroy();
      resolve('layer4_timeout');
    });
    socket.on('connect', () => {
      cancel();
      resolve(socket);
    });
    socket.on('error', () => {
      cancel();
      resolve('layer4_no_connection');
    });
  });
}

export const proxyLine = (from: { address?: string; port?: number }, to: { address?: string; port?: number }) =>
  `PROXY TCP4 ${from.address} ${to.address} ${from.port} ${to.port}\r\n`;
