import { once } from 'node:events';
import { request as httpRequest, type IncomingMessage } from 'node:http';
import { request as httpsRequest } from 'node:https';
import { text } from 'node:stream/consumers';
import type { TLSSocket } from 'node:tls';
import { type BackendOptions, startBackend } from './backend.ts';
import { byNameOrId } from './catalog.ts';
import { namesIn } from './certificates.ts';
import type { FirewallRule } from './dial.ts';
import type { Check, HealthChecks } from './health.ts';
import { Listeners } from './listeners.ts';
import { inRange } from './networks.ts';
import type { Project } from './project.ts';
import { existing, type NameOrId } from './seeding.ts';

interface RequestOptions {
  path?: string;
  tls?: boolean;
  headers?: Record<string, string>;
  private?: boolean;
}

/** The data plane: the balancers' listeners and health checks, and what a test needs to send traffic through them. */
export function dataPlane(project: Project, health: HealthChecks, enabled: boolean, onError: (error: unknown) => void) {
  const listeners = new Listeners(project, health, onError);
  const backends = new Set<() => Promise<void>>();

  function serverOf(nameOrId: NameOrId) {
    const robots = project.robotServers.map(({ number, name, host }) => ({ id: number, name, host }));
    const found = byNameOrId([...project.servers, ...robots], nameOrId);
    if (!found) throw new Error(`The simulator has no server ${JSON.stringify(nameOrId)}`);
    return found;
  }

  function addressOf(nameOrId: NameOrId, listenPort: number, options: { private?: boolean } = {}) {
    if (!enabled) throw new Error('The simulator was started with dataPlane: false');
    const balancer = existing(project.balancers, nameOrId, 'balancer');
    const host = options.private ? balancer.privateHost : balancer.public_net.ipv4.ip;
    const port = listeners.portOf(balancer, host, listenPort);
    if (port) return { host, port };
    throw new Error(`${balancer.name} has no ${options.private ? 'private' : 'public'} listener on port ${listenPort}`);
  }

  async function ready() {
    await listeners.ready();
    await health.firstResults();
  }

  const controls = {
    addressOf,
    hostOf: (nameOrId: NameOrId) => serverOf(nameOrId).host,

    /** Says once what went wrong with the connection from this port of a client, since the port may be used again. */
    takeMishap(clientPort?: number) {
      const mishap = project.mishaps.get(clientPort);
      project.mishaps.delete(clientPort);
      return mishap;
    },

    firewall(server: NameOrId, port: FirewallRule['port'], { only }: Pick<FirewallRule, 'only'> = {}) {
      const rule = { host: serverOf(server).host, port, only };
      project.firewall.add(rule);
      return () => void project.firewall.delete(rule);
    },

    onCheck(hook: (check: Check) => void) {
      health.hooks.add(hook);
      return () => void health.hooks.delete(hook);
    },

    loopbackFor(address: string): string {
      for (const { public_net, private_net, privateHost } of project.balancers) {
        if (public_net.ipv4.ip === address || public_net.ipv6.ip === address) return public_net.ipv4.ip;
        if (private_net.some(({ ip }) => ip === address)) return privateHost;
      }
      const owner =
        project.servers.find(
          ({ ipv4, ipv6, private_net }) =>
            ipv4 === address || (ipv6 && inRange(address, ipv6)) || private_net.some(({ ip }) => ip === address),
        ) ??
        project.robotServers.find(
          ({ ip, vswitchIp, ipv6Net }) => ip === address || vswitchIp === address || inRange(address, `${ipv6Net}/64`),
        );
      if (!owner) throw new Error(`Nothing in the simulator has the address ${address}`);
      return owner.host;
    },

    async request(balancer: NameOrId, listenPort: number, options: RequestOptions = {}) {
      await ready();
      const { path = '/', tls, headers } = options;
      const outgoing = (tls ? httpsRequest : httpRequest)({
        ...addressOf(balancer, listenPort, options),
        path,
        headers,
        agent: false,
        rejectUnauthorized: false,
        signal: AbortSignal.timeout(10_000),
      });
      const [response] = (await once(outgoing.end(), 'response')) as [IncomingMessage];
      const peer = tls ? (response.socket as TLSSocket).getPeerX509Certificate() : undefined;
      const answer = { status: response.statusCode, body: await text(response), headers: response.headers };
      return { ...answer, ...(peer && { certificateNames: namesIn(peer), fingerprint: peer.fingerprint256 }) };
    },

    async serveBackend(nameOrId: NameOrId, port: number, options: BackendOptions = {}) {
      const { name, host } = serverOf(nameOrId);
      const stop = await startBackend(name, host, port, options);
      backends.add(stop);
      return stop;
    },
  };

  return {
    controls,
    ready,
    sync() {
      if (!enabled) return;
      listeners.sync();
      health.sync();
    },
    async closeBackends() {
      const stoppers = [...backends];
      backends.clear();
      await Promise.all(stoppers.map((stop) => stop()));
    },
  };
}
