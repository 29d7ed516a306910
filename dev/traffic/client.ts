import { get } from 'node:http';
import { text } from 'node:stream/consumers';
import type { Hetzner } from '../simulator/simulator.ts';

export const REQUESTS_PER_SECOND = 20;
// A slow reply is not a lost one. The balancer gives up on a target long before this.
const TIMEOUT_MS = 60_000;

export interface Reply {
  sentAt: number;
  failure?: string;
  /** The request was under way to a target as that was removed. */
  wasCut: boolean;
}

type Address = { host: string; port: number };

function send(address: Address): Promise<{ clientPort?: number; pod?: string; failure?: string }> {
  return new Promise((resolve) => {
    let clientPort: number | undefined;
    const fail = ({ code, message }: NodeJS.ErrnoException) => resolve({ clientPort, failure: code ?? message });
    const request = get({ ...address, agent: false, signal: AbortSignal.timeout(TIMEOUT_MS) }, (response) => {
      if (response.statusCode !== 200) fail(new Error(`status ${response.statusCode}`));
      text(response).then((pod) => resolve({ clientPort, pod }), fail);
    });
    request.on('error', fail).on('socket', (socket) =>
      socket.on('connect', () => {
        clientPort = socket.localPort;
      }),
    );
  });
}

/** Sends requests to a balancer at a steady rate, each on a new connection and none of them twice. */
export function startClient(hetzner: Hetzner, address: Address, now: () => number) {
  const requests: Promise<Reply>[] = [];
  const answerers = new Set<string>();

  async function request(): Promise<Reply> {
    const sentAt = now();
    const { clientPort, pod, failure } = await send(address);
    const mishap = hetzner.takeMishap(clientPort);
    answerers.add(pod);
    // A request that the balancer's retry has saved counts as lost, since Hetzner may not retry.
    return { sentAt, failure: mishap === 'failed connect' ? mishap : failure, wasCut: mishap === 'cut' };
  }

  const timer = setInterval(() => requests.push(request()), 1000 / REQUESTS_PER_SECOND);
  return {
    answerers,
    stop(): Promise<Reply[]> {
      clearInterval(timer);
      return Promise.all(requests);
    },
  };
}
