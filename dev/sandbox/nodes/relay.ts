import { once } from 'node:events';
import { type AddressInfo, connect, createServer } from 'node:net';

/**
 * The API server and the simulator listen on loopback only, so machines reach them through a relay on the bridge's
 * address. Gives the relay's `host:port`.
 */
export async function relay(url: string, address: string, port = 0): Promise<string> {
  const target = new URL(url);
  const server = createServer({ noDelay: true }, (client) => {
    const upstream = connect({ host: target.hostname, port: Number(target.port), noDelay: true });
    client.on('error', () => upstream.destroy());
    upstream.on('error', () => client.destroy());
    client.pipe(upstream).pipe(client);
  });
  await once(server.listen(port, address).unref(), 'listening');
  return `${address}:${(server.address() as AddressInfo).port}`;
}
