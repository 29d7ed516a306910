import { expect } from 'vitest';
import { hetznerAnnotations } from '../../../../dev/sandbox/objects.ts';
import { parseRecords } from '../../../../src/core/api/records.ts';
import { withAnnotations } from '../../../../src/core/api/service.ts';
import { NO_HISTORY, observe } from '../../../../src/core/plan/builder/observe.ts';
import { planService } from '../../../../src/core/plan/plan.ts';
import { planUnattendedRecords } from '../../../../src/core/plan/records/balancer.ts';
import { recordChange } from '../../../../src/core/plan/steps/kubernetes.ts';
import { rejectionKey } from '../../../../src/core/plan/steps/table.ts';
import { clusterValidator, validateChange } from '../../../../src/core/review/review.ts';
import { Project, targetName } from './project.ts';
import {
  balancer,
  DELETED,
  isRecordStep,
  listener,
  outcomeOf,
  service,
  servicePorts,
  snapshot,
  target,
  UNTAKEN,
  withoutRecordSteps,
} from './snapshot.ts';

/** A listener that was made outside the cluster, and so does not forward to a NodePort. */
export const ownersListener = (port: number) => ({ ...listener(port), destination_port: 8080 });

export const CONSENT = { 'hcloud-warden/adopt': 'shop' };

/** A balancer with no owner in the cluster, whose one target is not a Node. Its owner lets the namespace adopt it. */
export function terraformBalancer(fields = {}) {
  return balancer({
    labels: { made: 'terraform', ...CONSENT },
    algorithm: { type: 'least_connections' },
    services: [ownersListener(6443)],
    targets: [target(50)],
    ...fields,
  });
}

/** A scenario in which the new Service "web" has been reconciled. `balancers` are those that existed before it. */
export function running(annotations = {}, { fields = {}, balancers = [], ...options } = {}) {
  const scenario = new Scenario([], balancers, options);
  scenario.create('web', annotations, fields);
  return scenario;
}

/** A step in a few words, such as "add-listener 80" or "add-target 2 private". */
function nameOf(step) {
  const detail = {
    'record-rollback': () => !step.record && 'removed',
    'record-adoption': () => !step.record && 'removed',
    'update-balancer': () => step.after.name !== step.before.name && step.after.name,
    'change-type': () => step.after.name,
    'change-algorithm': () => step.after,
    'change-protection': () => (step.enabled ? 'on' : 'off'),
    'change-public-interface': () => (step.enabled ? 'on' : 'off'),
    'change-rdns': () => step.family,
    'add-listener': () => step.listener.listen_port,
    'update-listener': () => step.after.listen_port,
    'delete-listener': () => step.listener.listen_port,
    'add-target': () => targetName(step.target),
    'remove-target': () => targetName(step.target),
    'convert-target': () => targetName(step.after),
  }[step.kind]?.();
  return detail ? `${step.kind} ${detail}` : step.kind;
}

/** A cluster and a Hetzner project as plain data, to which plans are applied. `options` are those of `snapshot`. */
export class Scenario {
  services;
  project;
  adoptions;
  /** The data of the ConfigMap with the balancers' records. */
  records = {};
  /** The Warning Events of the plans that were applied in full. */
  warnings = [];
  options;
  /** Hetzner rejects each step whose name matches. */
  rejects: RegExp | undefined;
  /** In seconds. Until `startClock`, every health status counts as it is. */
  now: number | undefined;
  /** When a step was last applied at Hetzner. */
  changedAt = 0;
  #health = new Map();

  constructor(services, balancers = [], { certificates = [], record = undefined, ...options } = {}) {
    this.services = services;
    this.project = new Project(balancers, certificates);
    this.adoptions = new Map(record ? [[1, record]] : []);
    this.options = options;
  }

  /** The project's first balancer. */
  get balancer() {
    return this.project.balancers[0];
  }

  get ports() {
    return this.balancer.services.map(({ listen_port }) => listen_port).sort((a, b) => a - b);
  }

  get targets() {
    return this.balancer.targets.map(targetName).sort();
  }

  service(name = 'web') {
    return this.services.find(({ metadata }) => metadata.name === name);
  }

  snapshot() {
    const { balancers, certificates } = this.project;
    return snapshot(this.services, balancers, {
      ...this.options,
      certificates,
      adoptions: this.adoptions,
      records: parseRecords(this.records),
    });
  }

  /** From here on, a leader that has long been running judges how far each health status can be trusted. */
  startClock() {
    this.now = 1;
    for (const { metadata } of this.services) this.plan(metadata.name);
    this.now = this.changedAt = 1000;
    return this;
  }

  changeLeader() {
    this.#health.clear();
    return this;
  }

  /** Moves the clock to this many seconds after the last step at Hetzner. */
  after(seconds: number) {
    this.now = Math.max(this.now, this.changedAt + seconds);
    return this;
  }

  /** The next plan, which is not applied. */
  plan(name = 'web', history = {}) {
    const clock = this.now && { history: this.#health.get(name), now: this.now, readAt: this.now };
    const observed = observe(this.service(name), this.snapshot(), { ...NO_HISTORY, clock, ...history });
    this.#health.set(name, observed.tracker?.history);
    const whole = planService(observed);
    const plan = withoutRecordSteps(whole);
    return { ...outcomeOf(plan), steps: plan.steps.map(nameOf), plan, whole };
  }

  /** Admission's findings for a new Service, or for an update if the scenario has a Service of that name. */
  review(written) {
    const validator = clusterValidator(this.snapshot());
    const before = this.service(written.metadata.name);
    const findings = validateChange(
      validator,
      before,
      before ? written : withAnnotations(written, validator.defaults(written)),
    );
    return findings.map(({ severity, code, key, message, remedy }) => ({
      code: `${severity} ${code}`,
      key,
      text: `${message} ${remedy}`,
    }));
  }

  /**
   * Applies plans as the controller does, and returns the steps that were applied with the final outcome. The test
   * fails if any step is left after `rounds` plans have been applied in full, so every use also checks that the plan
   * converges.
   */
  reconcile(name = 'web', { rounds = 1, ...known } = {}) {
    const history = { rejections: new Map(), ...known };
    const steps = [];
    for (let completed = 0; ; ) {
      const result = this.plan(name, history);
      if (result.steps.length === 0) {
        this.#settleRecords(name, history);
        this.#writeOutcome(name, result);
        return { ...result, steps };
      }
      if (completed === rounds) expect.fail(`The plan does not converge. Left: ${result.steps.join(', ')}`);
      const rejectedAt = result.steps.findIndex((step) => this.rejects?.test(step));
      const count = rejectedAt < 0 ? result.steps.length : rejectedAt;
      this.applyFirst(count, name, history);
      steps.push(...result.steps.slice(0, count));
      history.hasDeletedBalancer = steps.includes('delete-balancer');
      if (rejectedAt < 0) {
        completed++;
      } else {
        const key = rejectionKey(result.plan.steps[rejectedAt]);
        expect(history.rejections.has(key), `${result.steps[rejectedAt]} is planned again`).toBe(false);
        history.rejections.set(key, 'not today');
      }
    }
  }

  /** Applies the first steps of the next plan, as a controller does that then crashes. */
  applyFirst(count, name = 'web', history = {}) {
    const { whole: plan } = this.plan(name, history);
    let balancerId = plan.balancer?.id;
    const next = plan.steps.filter((step) => !isRecordStep(step))[count];
    if (!next && plan.warning) this.warnings.push(plan.warning);
    // A crash just before a create is tested on its own, because the cleanup then has to wait.
    const end = next ? plan.steps.indexOf(next) - Number(next.kind === 'create-balancer') : undefined;
    for (const step of plan.steps.slice(0, end)) {
      if (isRecordStep(step) || step.kind === 'record-rollback') {
        this.#record(step);
      } else if (step.kind === 'take-service') {
        this.edit(name, step.annotations, { finalizers: step.finalizers });
      } else if (step.kind === 'set-ip-mode') {
        this.edit(name, {}, { status: { ...this.service(name).status, loadBalancer: { ingress: step.ingress } } });
      } else if (step.kind !== 'record-adoption') {
        balancerId = this.project.apply(step, balancerId);
        this.changedAt = this.now;
      } else if (step.record) {
        this.adoptions.set(step.balancerId, step.record);
      } else {
        this.adoptions.delete(step.balancerId);
      }
    }
    if (this.now) this.plan(name, history);
  }

  /** Changes a Service without reconciling it. An annotation that is set to undefined is removed. */
  edit(name, annotations, { ports = undefined, spec = {}, status = undefined, ...metadata } = {}) {
    const before = this.service(name);
    const merged = Object.entries({ ...before.metadata.annotations, ...hetznerAnnotations(annotations) });
    this.services = this.services.with(this.services.indexOf(before), {
      metadata: {
        ...before.metadata,
        ...metadata,
        annotations: Object.fromEntries(merged.filter(([, value]) => value !== undefined)),
      },
      spec: { ...before.spec, ...spec, ...(ports && { ports: servicePorts(ports) }) },
      status: status ?? before.status,
    });
  }

  /** Removes a Service with no cleanup, as happens when someone removes its finalizer by hand. */
  forceDelete(name = 'web') {
    this.services = this.services.filter(({ metadata }) => metadata.name !== name);
  }

  create(name, annotations = {}, fields = {}) {
    this.services = [...this.services, service(name, {}, { ...UNTAKEN, ...fields })];
    this.edit(name, annotations);
    return this.reconcile(name);
  }

  update(annotations, fields = {}, name = 'web') {
    this.edit(name, annotations, fields);
    return this.reconcile(name);
  }

  delete(name = 'web') {
    return this.update({}, DELETED, name);
  }

  /** What the leader does at a resync for the records that no Service's plan looks after. */
  tidyRecords() {
    for (const step of planUnattendedRecords(this.snapshot())) this.#record(step);
  }

  #record(step) {
    const [key, value] = recordChange(step);
    if (value === null) delete this.records[key];
    else this.records[key] = value;
  }

  #settleRecords(name, history) {
    for (let round = 0; this.plan(name, history).whole.steps.length > 0; round++) {
      expect([round < 3, this.plan(name, history).steps], 'the records settle').toEqual([true, []]);
      this.applyFirst(0, name, history);
    }
  }

  #writeOutcome(name, { kind, conditions, ingress, released, finalizers }) {
    const { metadata, status } = this.service(name);
    if (kind === 'status') {
      this.edit(name, {}, { status: { conditions, loadBalancer: ingress ? { ingress } : status?.loadBalancer } });
    } else if (kind === 'finalize') {
      const left = metadata.finalizers.filter((finalizer) => !finalizers.includes(finalizer));
      this.edit(name, {}, { finalizers: left, status: { loadBalancer: released ? status?.loadBalancer : {} } });
    }
    if (metadata.deletionTimestamp && this.service(name).metadata.finalizers.length === 0) this.forceDelete(name);
  }
}
