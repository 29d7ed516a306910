import http from 'node:http';
import https from 'node:https';
import type { Socket } from 'node:net';
import { HttpProxyAgent } from 'http-proxy-agent';
import { HttpsProxyAgent } from 'https-proxy-agent';
import { SocksProxyAgent } from 'socks-proxy-agent';

const POOL = {
  keepAlive: true,
  maxFreeSockets: 4,
  // This is short so that the client closes an idle connection before Hetzner does. A write that is sent while Hetzner
  // closes the connection cannot be told from a write whose reply was lost.
  timeout: 20_000,
  // By default Node gives up on an IPv4 address after 250 ms and tries IPv6, which most pods lack.
  autoSelectFamilyAttemptTimeout: 2500,
};

/** Returns the pool of connections to `endpoint`, which lead through the proxy if there is one. */
export function agentFor(endpoint: URL, proxy: URL | undefined, deadlineMs: number): http.Agent {
  const isHttps = endpoint.protocol === 'https:';
  if (!proxy) return new (isHttps ? https : http).Agent(POOL);
  // As in Go, a SOCKS proxy resolves the name under either scheme.
  if (proxy.protocol.startsWith('socks')) return new SocksProxyAgent(proxy.href.replace(/^socks5:/, 'socks5h:'), POOL);
  return isHttps ? new TunnelAgent(proxy, deadlineMs) : new HttpProxyAgent(proxy, POOL);
}

export function proxyRefusal(status: number): string {
  const fix =
    status === 407
      ? "Check the user and password in the proxy's URL"
      : 'Check that it allows this host, or list the host in NO_PROXY';
  return `it answered ${status}. ${fix}`;
}

/**
 * The library hands on a proxy's refusal as if Hetzner had sent it, and waits for a silent proxy for ever. This agent
 * makes each a failed connection.
 */
class TunnelAgent extends HttpsProxyAgent<string> {
  readonly #deadlineMs: number;

  constructor(proxy: URL, deadlineMs: number) {
    super(proxy, POOL);
    // The library's constructor drops the options from which Node takes the idle timeout.
    Object.assign(this.options, POOL);
    this.#deadlineMs = deadlineMs;
  }

  override async connect(...[request, options]: Parameters<HttpsProxyAgent<string>['connect']>): Promise<Socket> {
    let status = 0;
    request.once('proxyConnect', ({ statusCode }: { statusCode: number }) => {
      status = statusCode;
    });
    const silence = new AbortController();
    const timer = setTimeout(() => silence.abort(), this.#deadlineMs);
    this.connectOpts = { ...this.connectOpts, signal: silence.signal };
    const socket = await super.connect(request, options).finally(() => clearTimeout(timer));
    if (status !== 200) throw new Error(proxyRefusal(status));
    return socket;
  }
}
