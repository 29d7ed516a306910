import { once } from 'node:events';
import type { AddressInfo, Server } from 'node:net';
import { errorMessage, quote } from '../../core/text.ts';
import { UsageError } from '../../runtime/usage-error.ts';

function explain(error: NodeJS.ErrnoException, host: string | undefined, port: number, flag: string): string {
  if (error.code === 'EADDRINUSE') return `${flag}: port ${port} is already in use`;
  if (error.code === 'EACCES') return `${flag}: this user may not listen on port ${port}`;
  if (host !== undefined) return `--host: ${quote(host)} is not an address of this machine (${error.code})`;
  return `${flag}: cannot listen on port ${port}: ${errorMessage(error)}`;
}

/** Starts listening and returns the port, which the system chooses if `port` is 0. An error message names `flag`. */
export async function listen(server: Server, host: string | undefined, port: number, flag: string): Promise<number> {
  try {
    await once(server.listen({ host, port }), 'listening');
  } catch (error) {
    throw new UsageError(explain(error as NodeJS.ErrnoException, host, port, flag));
  }
  return (server.address() as AddressInfo).port;
}
