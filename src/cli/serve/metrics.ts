import { createServer, type Server, type ServerResponse } from 'node:http';
import { Counter, collectDefaultMetrics, Gauge, Histogram, Registry } from 'prom-client';
import type { ServedCertificate } from '../../controller/certificates.ts';
import type { Controller } from '../../controller/controller.ts';
import { errorMessage } from '../../core/text.ts';
import { Connections } from '../../webhook/connections.ts';
import type { ReviewReport } from '../../webhook/server.ts';

const PREFIX = 'hcloud_warden_';
const METHODS = ['GET', 'POST', 'PUT', 'DELETE'];

/** The name and the help of each gauge that only the leader has a value for, by the controller's property that gives it. */
const LEADER_GAUGES = {
  servicesNotReady: ['services_not_ready', 'Managed Services without a working balancer.'],
  servicesUnverified: ['services_unverified', 'Managed Services whose health is unknown.'],
  nodesUnidentified: ['nodes_unidentified', 'Nodes that match no single server.'],
  orphans: ['orphaned_balancers', 'Balancers whose Service was deleted without a cleanup.'],
  seesSecondWriter: ['second_writer', '1 if the balancers serve another cluster of the same name.'],
} as const;

type ControllerCounts = Pick<Controller, keyof typeof LEADER_GAUGES | 'targetCounts' | 'servedCertificates'>;

const TIMEOUT_MS = 5000;

/** The Prometheus metrics. A label takes its values from a fixed set or from the managed Services, never from a request. */
export class Metrics {
  readonly registry = new Registry();

  readonly reconciles = this.#counter('reconciles_total', 'Reconciles of a Service, by result.', ['result']);
  readonly hetznerRequests = this.#counter('hetzner_requests_total', 'Requests to Hetzner, by HTTP status.', [
    'api',
    'method',
    'status',
  ]);
  readonly #watchRestarts = this.#counter('watch_restarts_total', 'Watches that had to be started again.', [
    'resource',
  ]);
  readonly leader = this.#gauge('leader', '1 while this replica holds the Lease.');
  readonly certificateExpiry = this.#gauge(
    'certificate_expiry_timestamp_seconds',
    'When the serving certificate expires.',
  );

  readonly #reviews = this.#counter('admission_reviews_total', 'Admission reviews, by verdict.', [
    'webhook',
    'verdict',
  ]);
  readonly #findings = this.#counter('admission_findings_total', 'Problems found at admission.', ['code', 'severity']);
  readonly #duration = new Histogram({
    name: `${PREFIX}admission_duration_seconds`,
    help: 'Time from the last byte of a review to its answer.',
    labelNames: ['webhook'],
    buckets: [0.0005, 0.001, 0.005, 0.025, 0.1, 0.5, 1, 2.5, 5],
    registers: [this.registry],
  });

  /** Only the leader has a controller. The other replicas report zero. */
  controller: ControllerCounts | undefined;

  constructor() {
    for (const [property, [name, help]] of Object.entries(LEADER_GAUGES))
      this.#sample(name, help, () => Number(this.controller?.[property as keyof typeof LEADER_GAUGES] ?? 0));
    this.#sampleEach(
      'targets',
      'Targets of each listener of a Service, by the verdict of its health check.',
      ['namespace', 'service', 'port', 'state'],
      () => this.controller?.targetCounts ?? [],
    );
    this.#sampleCertificates(
      'listener_certificate_expiry_timestamp_seconds',
      "When each certificate on a Service's listeners expires.",
      ({ expirySeconds }) => expirySeconds,
    );
    this.#sampleCertificates(
      'listener_certificate_at_risk',
      "1 for a certificate on a Service's listeners that is near its expiry or could not be renewed.",
      ({ isAtRisk }) => Number(isAtRisk),
    );
    // By default prom-client samples the event loop a hundred times a second, which is most of an idle process's CPU.
    collectDefaultMetrics({ register: this.registry, eventLoopMonitoringPrecision: 100 });
    // increase() and rate() miss the value with which a series first appears, so those that alerts read start at zero.
    for (const result of ['converged', 'changed', 'failed']) this.reconciles.inc({ result }, 0);
    for (const method of METHODS) this.hetznerRequests.inc({ api: 'cloud', method, status: 401 }, 0);
    for (const webhook of ['validate-services', 'mutate-services', 'mutate-nodes', 'mutate-pods'])
      this.#duration.zero({ webhook });
    // The expiry has no sample until there is a certificate, since a zero would raise an alert.
    this.certificateExpiry.remove({});
  }

  countReview({ webhook, verdict, findings = [], seconds }: ReviewReport): void {
    this.#reviews.inc({ webhook, verdict });
    this.#duration.observe({ webhook }, seconds);
    for (const { code, severity } of findings) this.#findings.inc({ code, severity });
  }

  readonly countWatchRestarts = (resource: string, count: number): void => this.#watchRestarts.inc({ resource }, count);

  trackPolicyFile(isInvalid: () => boolean): void {
    this.#sample('policy_file_invalid', '1 while the policy file is wrong, and the last good one applies.', () =>
      Number(isInvalid()),
    );
  }

  trackRateLimit(remaining: () => number | undefined): void {
    this.#sample('hetzner_rate_limit_remaining', "Requests left in the project's hourly budget.", remaining);
  }

  /** Adds a gauge that is read at each scrape and has no sample while its value is unknown. */
  #sample(name: string, help: string, read: () => number | undefined): void {
    this.#sampleEach(name, help, [], () => [read() ?? []].flat().map((value) => ({ labels: {}, value })));
  }

  /** Adds a gauge whose series are all replaced at each scrape, so that none outlives its object or the leadership. */
  #sampleEach<Label extends string>(
    name: string,
    help: string,
    labelNames: readonly Label[],
    read: () => readonly { readonly labels: Record<Label, string | number>; readonly value: number }[],
  ): void {
    new Gauge({
      name: PREFIX + name,
      help,
      labelNames,
      registers: [this.registry],
      collect(): void {
        this.reset();
        // A reset leaves a gauge that has no labels at zero.
        this.remove({});
        for (const { labels, value } of read()) this.set(labels, value);
      },
    });
  }

  #sampleCertificates(name: string, help: string, read: (certificate: ServedCertificate) => number): void {
    this.#sampleEach(name, help, ['namespace', 'service', 'certificate_id'], () =>
      (this.controller?.servedCertificates ?? []).map((each) => ({ labels: each.labels, value: read(each) })),
    );
  }

  #counter<Label extends string>(name: string, help: string, labelNames: readonly Label[]): Counter<Label> {
    return new Counter({ name: PREFIX + name, help, labelNames, registers: [this.registry] });
  }

  #gauge(name: string, help: string): Gauge {
    return new Gauge({ name: PREFIX + name, help, registers: [this.registry] });
  }
}

function send(response: ServerResponse, status: number, text: string, type = 'text/plain; charset=utf-8'): void {
  response.writeHead(status, { 'content-type': type }).end(text);
}

/** Serves the probes and the metrics. `blockers` returns the reasons why this replica is not ready. */
export function createHealthServer(registry: Registry, blockers: () => readonly string[]): Server {
  const timeouts = { headersTimeout: TIMEOUT_MS, requestTimeout: TIMEOUT_MS, connectionsCheckingInterval: 1000 };
  const server = createServer(timeouts, (request, response) => {
    switch (request.url?.split('?', 1)[0]) {
      case '/healthz':
        return send(response, 200, 'ok\n');
      case '/readyz': {
        const missing = blockers();
        if (missing.length === 0) return send(response, 200, 'ok\n');
        return send(response, 503, `not ready: ${missing.join('; ')}\n`);
      }
      case '/metrics':
        return void registry.metrics().then(
          (text) => send(response, 200, text, registry.contentType),
          (error: unknown) => send(response, 500, `${errorMessage(error)}\n`),
        );
      default:
        return send(response, 404, 'Try /healthz, /readyz or /metrics.\n');
    }
  });
  // This bounds the open connections, so that idle clients cannot make the liveness probe fail.
  new Connections(server);
  return server;
}
