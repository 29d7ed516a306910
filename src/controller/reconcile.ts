import type { Logger } from 'pino';
import { parseAnnotations } from '../core/annotations/parse.ts';
import { type Service, serviceKey, tcpPorts } from '../core/api/service.ts';
import { managedCertificatesOf } from '../core/plan/certificates.ts';
import { type Plan, planService } from '../core/plan/plan.ts';
import { isSettled, type PlanOutcome } from '../core/plan/status.ts';
import { describeStep, isCertificateStep, isKubernetesStep, type Step } from '../core/plan/steps.ts';
import type { CloudState, Snapshot } from '../core/snapshot/snapshot.ts';
import { StepApplier, type Writers } from './apply.ts';
import { ServiceChanged } from './kube-writer.ts';
import type { CacheRefresher } from './refresh.ts';
import type { RetryState } from './retries.ts';
import type { StatusWriter } from './status.ts';

export interface ReconcileContext {
  readonly refresher: CacheRefresher;
  readonly writers: Writers;
  readonly statusWriter: StatusWriter;
  /** The names of the balancers that a pass is working on. */
  readonly busy: Set<string>;
  readonly log: Logger;
  serviceAt(key: string): Service | undefined;
  snapshotOf(cloud: CloudState): Snapshot;
}

/** Each round follows a refusal or a change to the Service, so a pass that needs more is going in circles. */
const MOST_ROUNDS = 16;

/** One reconcile of one Service: observe, plan and apply, until a plan made on fresh facts has no steps. */
export class Reconcile {
  readonly startedAt = performance.now();
  readonly applied: Step[] = [];
  /** The latest plan. */
  plan: Plan | undefined;
  readonly #context: ReconcileContext;
  readonly #first: Service;
  readonly #retries: RetryState;
  readonly #held = new Set<string>();
  #isFresh = false;
  /** A later plan finds the balancer gone, and could no longer say what became of it. */
  #cleanup: PlanOutcome | undefined;

  constructor(context: ReconcileContext, service: Service, retries: RetryState) {
    this.#context = context;
    this.#first = service;
    this.#retries = retries;
  }

  /** `busy` means that another Service's pass has the balancer. */
  async run(): Promise<'converged' | 'changed' | 'busy'> {
    try {
      if (this.#retries.awaitsCertificate) this.#context.refresher.invalidateCertificates();
      for (let round = 0; round < MOST_ROUNDS; round++) {
        const result = await this.#round().catch((error: unknown) => {
          if (!(error instanceof ServiceChanged)) throw error;
        });
        if (result) return result;
      }
      throw new Error(`The balancer did not settle in ${MOST_ROUNDS} rounds`);
    } finally {
      for (const name of this.#held) this.#context.busy.delete(name);
    }
  }

  async #round(): Promise<'converged' | 'changed' | 'busy' | undefined> {
    const { refresher, statusWriter, serviceAt, snapshotOf } = this.#context;
    const key = serviceKey(this.#first);
    const usesCertificates = this.#usesCertificates(serviceAt(key) ?? this.#first);
    const cloud = await refresher.observe(usesCertificates);
    const service = serviceAt(key);
    if (!service || service.metadata.uid !== this.#first.metadata.uid)
      return this.applied.length > 0 ? 'changed' : 'converged';
    const plan = planService(service, snapshotOf(cloud), this.#retries.historyAt(this.startedAt));
    this.plan = plan;
    const settled = isSettled(service, plan);
    if (!settled) {
      const names = namesIn(plan).filter((name) => !this.#held.has(name));
      if (names.some((name) => this.#context.busy.has(name))) return 'busy';
      if (names.length > 0 || !this.#isFresh) return this.#prepare(plan, names, usesCertificates);
      if (plan.steps.length > 0) return this.#apply(service, plan, usesCertificates);
    }
    const isGone = plan.outcome.kind === 'finalize' || (plan.outcome.kind === 'untouched' && this.#cleanup);
    await statusWriter.finished(service, (isGone && this.#cleanup) || plan.outcome, this.applied);
    return settled && this.applied.length === 0 ? 'converged' : 'changed';
  }

  /** The lock comes before the read, so that no other pass can write between the read and our writes. */
  async #prepare(plan: Plan, names: readonly string[], usesCertificates: boolean): Promise<undefined> {
    const { busy, refresher } = this.#context;
    for (const name of names) {
      busy.add(name);
      this.#held.add(name);
    }
    refresher.invalidateBalancers(usesCertificates);
    await refresher.confirm(plan);
    this.#isFresh = true;
  }

  async #apply(service: Service, plan: Plan, usesCertificates: boolean): Promise<undefined> {
    const { refresher, writers, statusWriter, log } = this.#context;
    if (this.#rejectRepeats(plan)) return;
    // Taking the Service names its version, which proves the same.
    if (plan.steps[0]?.kind !== 'take-service') await writers.kube.assertCurrent(service);
    if (this.applied.length === 0) statusWriter.starting(service, plan);
    if (plan.outcome.kind === 'finalize') this.#cleanup ??= plan.outcome;
    const applier = new StepApplier(writers, this.#retries, log.child({ service: serviceKey(service) }));
    try {
      // A refusal often means that a server has gone or left the network.
      if (!(await applier.run(service, plan))) refresher.invalidateServers();
    } finally {
      this.applied.push(...applier.applied);
      if (!plan.steps.every(isKubernetesStep))
        refresher.invalidateBalancers(usesCertificates || plan.steps.some(isCertificateStep));
    }
  }

  /** A write that succeeds and does not show would otherwise be sent for ever, at the whole project's expense. */
  #rejectRepeats({ steps }: Plan): boolean {
    const done = new Set(this.applied.filter((step) => !isKubernetesStep(step)).map((step) => JSON.stringify(step)));
    const repeated = steps.find((step) => done.has(JSON.stringify(step)));
    if (!repeated) return false;
    const message = 'it accepted the request, but the change does not show';
    if (repeated.kind.endsWith('-balancer'))
      throw new Error(`Hetzner was asked to ${describeStep(repeated)}: ${message}`);
    this.#retries.reject(repeated, message, repeated.kind === 'convert-target');
    return true;
  }

  #usesCertificates(service: Service): boolean {
    const parsed = parseAnnotations(service);
    if (tcpPorts(service).some(({ port }) => parsed.forPort(port).protocol === 'https')) return true;
    // Its certificates must go with it, and the Service no longer says whether it had any.
    if (service.metadata.deletionTimestamp !== undefined || service.spec.type !== 'LoadBalancer') return true;
    const snapshot = this.#context.snapshotOf(this.#context.refresher.cached);
    return managedCertificatesOf({ uid: service.metadata.uid ?? '', snapshot }).length > 0;
  }
}

function namesIn({ balancer, steps }: Plan): string[] {
  const planned = steps.flatMap((step) => {
    if (step.kind === 'create-balancer') return step.balancer.name;
    return step.kind === 'update-balancer' ? step.after.name : [];
  });
  return [...new Set(balancer ? [balancer.name, ...planned] : planned)];
}
