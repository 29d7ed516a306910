/**
 * A stateful Hetzner Cloud API and Robot webservice on loopback, whose balancers really forward traffic.
 *
 *   const hetzner = await startHetzner({ actionMs: 0, dataPlane: false });   // every option: see Options below
 *   hetzner.endpoint .robotEndpoint .token .readOnlyToken .robotUser .robotPassword
 *   hetzner.env       { HCLOUD_TOKEN, HCLOUD_ENDPOINT, ROBOT_ENDPOINT }
 *   await reset()     back to how it started: empty, no faults, hooks, backends or log
 *   await stop()      throws if there are `violations`, or if a hook or a fault's callback threw
 *
 * Seeding: synchronous, unlogged, returns the API's JSON. Resources are named by name or ID; the location is fsn1.
 *   addNetwork({ name, id?, ip_range?, subnets?: [{ ip_range, type?: 'cloud' | 'vswitch', network_zone? }] })
 *       10.0.0.0/16, all of it one cloud subnet in eu-central, unless told otherwise
 *   addServer({ name, id?, location?, ipv4?: false, ipv6?: false, network?, privateIp?, labels?, status? })
 *   editServer(server, { name?, labels?, status? })   deleteServer(server)
 *   attachServer(server, network, ip?)   detachServer(server, network?)
 *   addFirewall({ name, servers?, selectors?, rules?: [{ port?, source_ips?, ...as in the API }] })   deleteFirewall(x)
 *       a Cloud firewall, which the API only lists. A rule is inbound TCP from anywhere, unless told otherwise
 *   addRobotServer({ name, number?, vswitchIp?, dc? }) -> { server_number, server_ip, ... }   deleteRobotServer(number)
 *   addBalancer({ name, id?, location?, type?, labels?, algorithm?, network?, privateIp?, publicInterface?, protected?,
 *       services?: [{ listen_port, destination_port, protocol?, ...as in the API }], targets?: [server or API target] })
 *   edit(balancer, (stored) => { stored.services = []; })   deleteBalancer(balancer)      drift, unchecked
 *   addCertificate({ name, id?, domain_names?, labels?, type?, issuance?: 'completed' | 'pending' | 'failed' })
 *   ageCertificate(certificate, daysLeft, renewalError?: code)      a retry then renews it, unless `issuance.fail` is set
 *   addPrimaryIp({ id?, type?: 'ipv4' | 'ipv6', location?, blocked? }) -> { id, ip, ... }
 *   api('POST', '/load_balancers/7/actions/add_target', body) -> { status, body }         another client, unlogged
 *
 * Inspection (copies): balancers() servers() networks() certificates(); balancer(x) and server(x) may be undefined.
 *   requests   [{ api, method, path (no /v1), query: { key: string | string[] }, body, status, token, userAgent }]
 *   writes()   clearRequests()
 *   onChange(({ command, id, request }) => ...) -> remover      after each applied change; `request` only if by HTTP
 *
 * Actions take `hetzner.actionMs` (0: finished when returned; Infinity: until finishActions()), lock their balancer
 * and take effect only on success. A new balancer is listed at once, bare until then; a failed create removes it.
 *   await settle()      running actions (not held ones), listeners and first health checks
 *   settable: actionMs, healthCheckScale, refuseCombinedCreate, legacyDelete, maxBalancers, currency (of the prices in catalog.ts), and
 *   issuance = { delayMs?, hold?, fail?: code }   for managed certificates from now on; releaseCertificates()
 *   setTypeLimits({ lb11: { max_targets: 3 } })   setRateLimit({ limit?, remaining?, refillPerSecond? }, forActions?)   requestsLeft()
 *   addToken({ token?, readOnly? }) -> token   revokeToken(token?)   setRobotLimit(n)   robotBlocked()
 *
 * Faults: fault({ api?, method?, path?: RegExp, match?(request), skip?, times? (1), ...effect }) -> remover
 *   status: 423, code?: 'locked', message?   an error, and nothing is applied
 *   body: '<html>', status? (200)            a reply that is not JSON
 *   hang: true   delayMs: 500, cutFirst?: true      with `cutFirst` the client has given up when the request is applied
 *   failAction: true | code                  counts only requests that start an action
 *   loseReply: true   after(request)         count only accepted writes (reads with method: 'GET'); `after` is awaited
 *   Together with one of the last three, the other effects come after the write is applied.      clearFaults()
 *
 * Traffic. Public IPv4 addresses are loopback. Private and IPv6 ones are data only: never dial them.
 *   hostOf(server)   loopbackFor(anyAddress)      the loopback stand-ins
 *   addressOf(balancer, listenPort, { private? }) -> { host, port }      after seeding, await settle() first
 *   await request(balancer, listenPort, { path?, tls?, headers?, private? }) -> { status, body, headers,
 *       certificateNames, fingerprint (with tls) }   with no healthy target, tcp rejects and http(s) gives 503
 *   await serveBackend(server, port or 0, { body?, status? }) -> stop(), with stop.port      answers "name:port",
 *       and echoes a PROXY line in x-proxy-protocol. Start it before the target is added, or poll until it is healthy.
 *   firewall(server, port | 'all', { only?: 'public' | 'private' }) -> remover      checks and connections time out
 *   onCheck(({ balancerId, listenPort, host, result, status }) => ...) -> remover      after each health check
 *   takeMishap(clientPort) -> 'cut' (by the removal of its target) | 'failed connect' (even if a retry saved it) | undefined
 *
 * What Hetzner does not document about checks, connections, certificates and the rate limit is a switch: see unconfirmed.ts. Each is an option and is
 * settable, and `startHetzner({ ...OPPOSITE_BEHAVIOUR })` turns them all the other way.
 */
import type { Change } from './actions.ts';
import { byNameOrId } from './catalog.ts';
import { CloudAccess, newToken, type RateLimit } from './cloud-access.ts';
import { cloudApi } from './cloud-api.ts';
import { type Fault, Faults, isWrite } from './faults.ts';
import { HealthChecks, type Probe } from './health.ts';
import { type HttpServerOptions, splitUrl, startHttpServer } from './http-server.ts';
import { reserveLoopbackRange } from './loopback.ts';
import type { ApiRequest, LoggedRequest } from './model.ts';
import { Project, type Settings, type TypeLimits } from './project.ts';
import { RobotApi } from './robot-api.ts';
import { type NameOrId, seeding } from './seeding.ts';
import { allDestinations } from './targets.ts';
import { dataPlane } from './traffic.ts';
import { DEFAULT_BEHAVIOUR, type Unconfirmed } from './unconfirmed.ts';
import { viewsOf } from './views.ts';

export interface Options extends Partial<Settings> {
  /** False turns listeners and health checks off; every target's health is then unknown. */
  dataPlane?: boolean;
  rateLimit?: RateLimit;
  robotLimit?: number;
  typeLimits?: TypeLimits;
  /** Hetzner's OpenAPI document, by default $HCLOUD_OPENAPI. Every reply, and each request of hcloud-warden, must match it. */
  openapi?: string | false;
  /** Runs the simulator without a socket. `listen` serves an API and gives its origin, and `probe` runs a health check. */
  inMemory?: { listen: HttpServerOptions['listen']; probe: Probe };
}

export type Hetzner = Awaited<ReturnType<typeof startHetzner>>;

const behaviourFrom = (options: Options) =>
  Object.fromEntries(
    Object.entries(DEFAULT_BEHAVIOUR).map(([name, usual]) => [name, options[name] ?? usual]),
  ) as Unconfirmed;

const settingsFrom = (options: Options): Settings => ({
  ...behaviourFrom(options),
  actionMs: options.actionMs ?? 20,
  // A second of a health check's interval lasts 20 ms.
  healthCheckScale: options.healthCheckScale ?? 0.02,
  // Refuse services, targets and network in POST /load_balancers.
  refuseCombinedCreate: options.refuseCombinedCreate ?? false,
  // Delete a balancer at once and answer 204, as the API did before it returned an action.
  legacyDelete: options.legacyDelete ?? false,
  maxBalancers: options.maxBalancers ?? Number.POSITIVE_INFINITY,
  currency: options.currency ?? 'EUR',
  issuance: { ...options.issuance },
});

export async function startHetzner(options: Options = {}) {
  const { inMemory, dataPlane: forwards = !inMemory, openapi = process.env.HCLOUD_OPENAPI } = options;
  const checks = openapi ? (await import('./openapi.ts')).openApiChecks(openapi) : undefined;
  const range = inMemory ? { prefix: '127.1', release() {} } : await reserveLoopbackRange(forwards);
  const errors: unknown[] = [];
  const onError = (error: unknown) => void errors.push(error);
  const violations: string[] = [];
  const report = ({ method, path }: ApiRequest, problems: string[] = []) =>
    violations.push(...problems.map((problem) => `${method} ${path}: ${problem}`));

  const project = new Project(range.prefix, settingsFrom(options));
  const { actions, settings } = project;
  const health = new HealthChecks(project, inMemory?.probe);
  const views = viewsOf(project, health);
  const traffic = dataPlane(project, health, forwards, onError);
  const cloud = cloudApi(project, views);
  const access = new CloudAccess(settings);
  const robot = new RobotApi(project);
  const faults = new Faults();
  const requests: LoggedRequest[] = [];
  const hooks = new Set<(change: Change) => void>();
  const token = newToken();
  const readOnlyToken = newToken();
  let delays = new AbortController();

  actions.onChange = (change) => {
    traffic.sync();
    if (inMemory) health.sync();
    for (const hook of hooks) {
      try {
        hook(change);
      } catch (error) {
        onError(error);
      }
    }
  };

  async function empty() {
    delays.abort();
    delays = new AbortController();
    project.clear();
    traffic.sync();
    await Promise.all([traffic.closeBackends(), traffic.ready()]);
  }

  async function reset() {
    const emptied = empty();
    faults.clear();
    hooks.clear();
    health.hooks.clear();
    requests.length = 0;
    Object.assign(settings, settingsFrom(options));
    project.setTypeLimits(options.typeLimits ?? {});
    access.tokens.clear();
    access.tokens.set(token, { readOnly: false }).set(readOnlyToken, { readOnly: true });
    access.setRateLimit({ limit: 3600, refillPerSecond: 1, ...options.rateLimit });
    robot.reset(options.robotLimit);
    await emptied;
  }

  await reset();
  const common = { actions, faults, onError, signal: () => delays.signal, listen: inMemory?.listen };
  const cloudServer = await startHttpServer({
    ...common,
    api: 'cloud',
    headers: (request) => access.headers(request),
    onRequest(request) {
      requests.push(request);
      if (request.userAgent.startsWith('hcloud-warden')) report(request, checks?.request(request));
    },
    handle(request) {
      const reply = access.rejectionOf(request) ?? cloud(request);
      report(request, checks?.reply(request, reply));
      return reply;
    },
  });
  const robotServer = await startHttpServer({
    ...common,
    api: 'robot',
    onRequest: (request) => requests.push(request),
    handle: (request) => robot.handle(request),
  });
  const endpoint = `${cloudServer.origin}/v1`;

  // The settings object itself is returned, so that assigning to hetzner.actionMs takes effect.
  return Object.assign(settings, seeding(project, views), traffic.controls, {
    endpoint,
    robotEndpoint: robotServer.origin,
    token,
    readOnlyToken,
    robotUser: robot.user,
    robotPassword: robot.password,
    env: { HCLOUD_TOKEN: token, HCLOUD_ENDPOINT: endpoint, ROBOT_ENDPOINT: robotServer.origin },
    requests,
    violations,
    reset,
    writes: () => requests.filter(isWrite),
    clearRequests: () => void requests.splice(0),
    fault: (fault: Fault) => faults.add(fault),
    clearFaults: () => faults.clear(),
    api: (method: string, url: string, body?: unknown) => cloud({ method, ...splitUrl(url), body }),
    balancers: () => project.balancers.map(views.balancer),
    servers: () => project.servers.map(views.server),
    networks: () => project.networks.map(views.network),
    certificates: () => project.certificates.map(views.certificate),
    finishActions: () => actions.finish('load_balancer'),
    releaseCertificates: () => actions.finish('certificate'),
    setTypeLimits: (limits: TypeLimits) => project.setTypeLimits(limits),
    setRateLimit: (rateLimit: RateLimit, forActions?: RateLimit) => access.setRateLimit(rateLimit, forActions),
    requestsLeft: () => access.remaining,
    revokeToken: (revoked = token) => void access.tokens.delete(revoked),
    robotBlocked: () => robot.blocked,
    setRobotLimit(limit: number) {
      robot.limit = limit;
    },
    addToken({ token: added = newToken(), readOnly = false } = {}) {
      access.tokens.set(added, { readOnly });
      return added;
    },
    balancer(nameOrId: NameOrId) {
      const balancer = byNameOrId(project.balancers, nameOrId);
      return balancer && views.balancer(balancer);
    },
    server(nameOrId: NameOrId) {
      const server = byNameOrId(project.servers, nameOrId);
      return server && views.server(server);
    },
    /** The stored balancer, which must not be changed, and the state of each target on one of its ports. */
    peek(name: string, listenPort: number) {
      const balancer = byNameOrId(project.balancers, name);
      const targets = (balancer ? allDestinations(project, balancer) : []).map((destination) => ({
        ...destination,
        isInUse: health.isInUse(balancer, listenPort, destination),
        reported: health.reported(balancer, listenPort, destination).status,
      }));
      return { balancer, targets };
    },
    onChange(hook: (change: Change) => void) {
      hooks.add(hook);
      return () => void hooks.delete(hook);
    },
    async settle() {
      await actions.settle();
      await traffic.ready();
      if (errors.length > 0) throw errors.splice(0)[0];
    },
    async stop() {
      await Promise.all([cloudServer.close(), robotServer.close(), empty()]);
      await range.release();
      if (errors.length > 0) throw errors.splice(0)[0];
      const distinct = [...new Set(violations.splice(0))];
      if (distinct.length > 0) throw new Error(`Hetzner's OpenAPI document was violated:\n${distinct.join('\n')}`);
    },
  });
}
