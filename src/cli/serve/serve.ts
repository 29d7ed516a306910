import { once } from 'node:events';
import type { AddressInfo, Server } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import manifest from '../../../package.json' with { type: 'json' };
import type { TenantPolicy } from '../../core/api/policy.ts';
import { errorMessage, quote } from '../../core/text.ts';
import { every } from '../../runtime/abort.ts';
import { createLog, LogOnce } from '../../runtime/log.ts';
import { UsageError } from '../../runtime/usage-error.ts';
import { fileCertificate, generatedCertificate } from '../../tls/files.ts';
import { ManagedCertificate } from '../../tls/managed.ts';
import type { CertificateSource, ServingPair, SourceOptions } from '../../tls/source.ts';
import { nodeHandler } from '../../webhook/nodes.ts';
import { podWebhook } from '../../webhook/pods.ts';
import { WebhookServer } from '../../webhook/server.ts';
import { serviceHandlers } from '../../webhook/services.ts';
import { readPolicyText, tenantPolicyIn } from '../config/policy-file.ts';
import { readServeSettings, readTimings } from '../config/serve.ts';
import type { Env, Flags } from '../config/setting.ts';
import { connectHetzner, type HetznerClients } from '../connect-hetzner.ts';
import { type ClusterRuntime, joinCluster, type ServeContext } from './cluster.ts';
import { createHealthServer, Metrics } from './metrics.ts';

type Replica = Awaited<ReturnType<typeof start>>;

const WITHOUT_TOKEN = 'provider IDs, balancers and checks against Hetzner are off. Service admission still works';
const CATALOGUE_MAX_AGE_MS = 60_000;

/**
 * Runs one replica. Resolves after SIGTERM or SIGINT, once the replica has drained. The caller then ends the process.
 */
export async function serve(flags: Flags, env: Env): Promise<void> {
  const given = readServeSettings(flags, env);
  const policyFile = given.policyFile === undefined ? undefined : await PolicyFile.open(given.policyFile);
  const settings = { ...given, policy: { ...given.policy, tenantPolicy: policyFile?.current } };
  const timings = readTimings(env);
  const log = createLog(settings.logLevel);
  const metrics = new Metrics();
  const stop = stopSignal();
  const stopped = once(stop, 'abort').then(() => undefined);
  let replica: Replica | undefined;

  // The probes start first, so that the liveness probe passes while the API server is out of reach.
  const health = createHealthServer(metrics.registry, () => readinessBlockers(replica, stop));
  const metricsPort = await listen(health, settings.host, settings.metricsPort, '--metrics-port');
  replica = await Promise.race([start({ settings, timings, metrics, log }, policyFile), stopped]);
  if (replica === undefined) return;

  const { host, standalone } = settings;
  log.info({ version: manifest.version, host, port: replica.port, metricsPort, standalone }, 'Listening');
  const { cluster } = replica;
  metrics.trackPolicyFile(() => policyFile?.isInvalid ?? false);
  void policyFile?.run(timings.lifecycle.policyPollMs, stop, log, (policy) =>
    cluster?.clusterCache.setTenantPolicy(policy),
  );
  await runUntil(stop, stopped, replica);
  log.info('Stopped');
}

function stopSignal(): AbortSignal {
  const stop = new AbortController();
  // Each signal is handled only once, so that a second Ctrl-C ends the process immediately.
  for (const name of ['SIGTERM', 'SIGINT']) process.once(name, () => stop.abort());
  return stop.signal;
}

function readinessBlockers(replica: Replica | undefined, stop: AbortSignal): string[] {
  if (stop.aborted) return ['shutting down'];
  const blockers: string[] = [];
  if (!replica?.certificate.ready()) blockers.push('no trusted certificate');
  if (!replica || replica.cluster?.clusterCache.synced === false)
    blockers.push('caches not synced with the API server');
  if (replica?.cluster?.clusterCache.outdated) blockers.push('caches are from before a restore of etcd');
  return blockers;
}

async function start(context: ServeContext, policyFile: PolicyFile | undefined) {
  const { settings, timings, metrics, log } = context;
  const hetzner = startHetzner(context);
  const cluster = settings.standalone ? undefined : await joinCluster(context, hetzner);
  const cloudCache = hetzner?.cloudCache;
  const hasToken = (): boolean => hetzner?.token.current() !== undefined;
  const pods = podWebhook(cluster?.clusterCache, cloudCache);
  const webhook = new WebhookServer({
    pods: pods.handle,
    services: serviceHandlers({
      policy: cluster?.policy ?? settings.policy,
      tenantPolicy: () => policyFile?.current,
      clusterCache: cluster?.clusterCache,
      cloudCache,
      hasToken,
      onArrival: pods.expect,
    }),
    nodes: nodeHandler({
      cloudCache: settings.policy.writeProviderIds ? cloudCache : undefined,
      clusterCache: cluster?.clusterCache,
      hasToken,
      log,
    }),
    onReview: (report) => metrics.countReview(report),
    timings: timings.webhook,
    log,
  });
  const onChange = ({ cert, key, notAfter }: ServingPair): void => {
    webhook.https.setSecureContext({ cert, key });
    metrics.certificateExpiry.set(notAfter.getTime() / 1000);
  };
  const certificate = await openCertificate(context, cluster, onChange);
  const pair = certificate.current();
  if (pair) onChange(pair);
  const port = await listen(webhook.https, settings.host, settings.port, '--port');
  return { webhook, port, certificate, cluster, timings };
}

/**
 * Runs the background loops until the signal aborts, and then drains the webhook server. If a loop fails, this rejects
 * and the process ends, because a replica that kept running without the loop would fail silently.
 */
async function runUntil(stop: AbortSignal, stopped: Promise<unknown>, replica: Replica): Promise<void> {
  const { webhook, certificate, cluster, timings } = replica;
  const { graceMs, releaseMs } = timings.lifecycle;
  const loops = Promise.all([certificate.run(stop), cluster?.run(stop)]);
  await Promise.race([stopped, loops]);
  webhook.stopKeepAlive();
  const drained = sleep(cluster ? graceMs : 0).then(() => webhook.drain());
  await Promise.all([drained, Promise.race([loops, sleep(releaseMs)])]);
}

/** Creates the Hetzner clients with their metrics, and warns about each feature that lacks its credentials. */
function startHetzner({ settings, timings, metrics, log }: ServeContext): HetznerClients | undefined {
  const { token, robot } = settings.hetzner;
  if (token === undefined) {
    log.warn(`HCLOUD_TOKEN is not set, so ${WITHOUT_TOKEN}`);
    return undefined;
  }
  if (robot && !robot.credentials) {
    log.warn(
      'ROBOT_USER and ROBOT_PASSWORD are not set, so a dedicated server is a target only with an hrobot:// ID and an InternalIP',
    );
  }
  const hetzner = connectHetzner(settings.hetzner, log, {
    timings,
    onResponse: ({ api, method, status }) => metrics.hetznerRequests.inc({ api, method, status: status || 'none' }),
  });
  metrics.trackRateLimit(() => hetzner?.cloud.budget.remaining);
  if (hetzner?.token.current() === undefined) {
    log.warn(`HCLOUD_TOKEN_FILE holds no token yet. Until it does, ${WITHOUT_TOKEN}`);
  } else {
    // Admission needs the catalogue anyway, and reading it now tests the token. The cache logs a failure.
    hetzner.cloudCache.catalogue.readWithin(CATALOGUE_MAX_AGE_MS).catch(() => undefined);
  }
  return hetzner;
}

/** Chooses the source of the serving certificate: the given files, else the TLS Secret, else --cert-dir. */
async function openCertificate(
  { settings: { tlsFiles, certDir, host }, timings, metrics, log }: ServeContext,
  cluster: ClusterRuntime | undefined,
  onChange: SourceOptions['onChange'],
): Promise<CertificateSource> {
  const options = { onChange, log, onWatchRestart: metrics.countWatchRestarts };
  const blame = (flags: string) => (error: unknown) => {
    throw new UsageError(`${flags}: ${errorMessage(error)}`);
  };
  if (tlsFiles) {
    const pollMs = timings.tls.filePollMs;
    return fileCertificate({ ...options, ...tlsFiles, pollMs }).catch(blame('--tls-cert-file, --tls-key-file'));
  }
  if (cluster) {
    return new ManagedCertificate({ ...options, timings, client: cluster.client, namespace: cluster.policy.namespace });
  }
  const hosts = host === undefined ? [] : [host];
  const pollMs = timings.tls.generatedPollMs;
  return generatedCertificate({ ...options, directory: certDir, hosts, pollMs }).catch(blame('--cert-dir'));
}

function explain(error: NodeJS.ErrnoException, host: string | undefined, port: number, flag: string): string {
  if (error.code === 'EADDRINUSE') return `${flag}: port ${port} is already in use`;
  if (error.code === 'EACCES') return `${flag}: this user may not listen on port ${port}`;
  if (host !== undefined) return `--host: ${quote(host)} is not an address of this machine (${error.code})`;
  return `${flag}: cannot listen on port ${port}: ${errorMessage(error)}`;
}

/** Starts listening and returns the port, which the system chooses if `port` is 0. An error message names `flag`. */
async function listen(server: Server, host: string | undefined, port: number, flag: string): Promise<number> {
  try {
    await once(server.listen({ host, port }), 'listening');
  } catch (error) {
    throw new UsageError(explain(error as NodeJS.ErrnoException, host, port, flag));
  }
  return (server.address() as AddressInfo).port;
}

/** Follows `--policy-file`. It is polled, because the kubelet updates a ConfigMap by swapping a symlink, which watches miss. */
class PolicyFile {
  /** The last good policy. */
  current: TenantPolicy;
  /** Whether the file has since become unreadable or wrong. */
  isInvalid = false;
  readonly #path: string;
  #text: string;

  /** Rejects if the file is unreadable or wrong. */
  static async open(path: string): Promise<PolicyFile> {
    return new PolicyFile(path, await readPolicyText(path));
  }

  private constructor(path: string, text: string) {
    this.#path = path;
    this.#text = text;
    this.current = tenantPolicyIn(text, path);
  }

  run(intervalMs: number, signal: AbortSignal, log: Logger, onChange: (policy: TenantPolicy) => void): Promise<void> {
    const logOnce = new LogOnce();
    return every(intervalMs, signal, async () => {
      try {
        const text = await readPolicyText(this.#path);
        if (text !== this.#text) {
          this.current = tenantPolicyIn(text, this.#path);
          this.#text = text;
          onChange(this.current);
          log.info({ rules: this.current.rules.length, deny: this.current.deny }, 'The changed policy is in effect');
        }
        this.isInvalid = false;
        logOnce.reset();
      } catch (cause) {
        this.isInvalid = true;
        const error = errorMessage(cause);
        if (logOnce.shouldLog(error)) log.error({ error }, 'Keeping the last good policy');
      }
    });
  }
}
