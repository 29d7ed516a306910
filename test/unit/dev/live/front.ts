import { createServer } from 'node:http';
import { text } from 'node:stream/consumers';
import { parse } from 'yaml';
import { type Daemon, startDaemon } from '../../../../dev/sandbox/processes.ts';
import { SERVER_TYPE } from '../../../../dev/simulator/catalog.ts';
import { pageOf } from '../../../../dev/simulator/listing.ts';
import { closerOf, listen } from '../../../../dev/simulator/loopback.ts';
import type { Hetzner } from '../../../../dev/simulator/simulator.ts';

const PRICED_TYPE = { ...SERVER_TYPE, prices: [{ location: 'fsn1', price_hourly: { gross: '0.0100000000' } }] };
const ACTION = { id: 1, status: 'success' };

/** Serves the routes for servers and networks that the simulator lacks, and passes the rest on to it. */
export async function startFront(hetzner: Hetzner) {
  // The simulator cannot delete a network, so it holds each under a name of its own, and deleted ones are hidden.
  const deleted = new Set<number>();
  const created = new Map<number, string>();
  const networks = () =>
    hetzner
      .networks()
      .filter(({ id }) => !deleted.has(id))
      .map((network) => ({ ...network, name: created.get(network.id) ?? network.name }));

  function page(key, all) {
    const { items, meta } = pageOf(all, {});
    return [200, { [key]: items, meta }];
  }

  const programs: Daemon[] = [];

  /** Does what cloud-init would, but the program listens on the server's loopback address only. */
  async function boot(host: string, userData: string) {
    const { write_files, runcmd } = parse(userData);
    const [, interpreter, , , ...ports] = runcmd[0];
    const program = startDaemon(interpreter, ['-c', write_files[0].content, host, ...ports], {});
    programs.push(program);
    await program.until('the recorder', async () => program.logs().includes('listening'));
  }

  async function serve(route: string, id: number, body) {
    switch (route) {
      case 'GET /server_types':
        return page('server_types', [PRICED_TYPE]);
      case 'GET /networks':
        return page('networks', networks());
      case 'POST /networks': {
        const network = hetzner.addNetwork({ ...body, name: `${body.name}-${created.size}` });
        created.set(network.id, body.name);
        return [201, { network }];
      }
      case 'POST /servers': {
        const { enable_ipv4: ipv4, enable_ipv6: ipv6 } = body.public_net;
        const server = hetzner.addServer({ ...body, ipv4, ipv6, network: body.networks[0] });
        await boot(hetzner.hostOf(server.id), body.user_data);
        return [201, { server, action: ACTION, next_actions: [ACTION] }];
      }
      case 'DELETE /servers':
        hetzner.deleteServer(id);
        return [200, { action: ACTION }];
      case 'DELETE /networks':
        deleted.add(id);
        return [204];
      default:
        return undefined;
    }
  }

  const server = createServer(async (request, response) => {
    const { method, headers } = request;
    const url = (request.url ?? '').slice('/v1'.length);
    const [, collection, id] = url.split(/[/?]/);
    const route = `${method} /${collection}`;
    const body = await text(request);
    front.routes.push(route);
    await front.before(route);
    const isKnown = headers.authorization === `Bearer ${hetzner.token}`;
    const own = isKnown && (await serve(route, Number(id), body && JSON.parse(body)));
    if (own) return void response.writeHead(own[0]).end(JSON.stringify(own[1]));
    try {
      const reply = await fetch(hetzner.endpoint + url, {
        method,
        body: body || undefined,
        headers: { authorization: `${headers.authorization}`, 'user-agent': `${headers['user-agent']}` },
      });
      response.writeHead(reply.status).end(await reply.text());
    } catch {
      response.destroy();
    }
  });
  const close = closerOf(server);
  const front = {
    stop: () => Promise.all([close(), ...programs.map((program) => program.kill())]),
    endpoint: `http://127.0.0.1:${await listen(server, '127.0.0.1', 0)}/v1`,
    /** Every request so far, as `POST /servers`. */
    routes: [] as string[],
    /** Awaited before each request is served. */
    before: (_route: string): unknown => undefined,
    networks,
  };
  return front;
}
