import { isDeepStrictEqual } from 'node:util';
import { isControlPlane } from '../../annotations/parse.ts';
import type { Problem } from '../../api/findings.ts';
import type { Balancer } from '../../api/hetzner.ts';
import type { ConditionReason } from '../../api/reasons.ts';
import { type ServicePort, type StringMap, tcpPorts } from '../../api/service.ts';
import type { Trial } from '../../api/trials.ts';
import { hasReadyPod, type PortStatus, resultOf } from '../../health/assess.ts';
import { listenPortOf } from '../steps/hetzner.ts';
import type { Step } from '../steps/step.ts';
import { definitionOf, describeStep, rejectionKey } from '../steps/table.ts';
import type { Observed, ServiceHistory } from './observe.ts';
import type { MinorReason, PlanProblem, RecheckedList } from './types.ts';

/** The ID of a balancer that is planned and does not exist yet. Hetzner's own IDs start at 1. */
export const PLANNED_BALANCER_ID = 0;

const POSTPONED =
  "This Service changes often and under half of the project's request budget is left, so its latest change waits for up to two minutes";

/** A plan under construction. Each step is applied to a copy of the balancer, so that later steps see its effect. */
export class PlanBuilder {
  /** The balancer as it will be after the steps so far. */
  balancer: Balancer;
  /** The balancer as it was read. */
  readonly live: Balancer;
  /** The health of `live`. */
  readonly ports: readonly PortStatus[];
  readonly history: ServiceHistory;
  /** The changes that are on trial or have been rolled back. */
  trials: readonly Trial[] = [];
  /** Whether the checks are deciding a trial. Other updates of the listeners wait, since they may restart the checks. */
  isTrialUnderWay = false;
  /** Whether every port has a target that has passed and that stays, or else has no ready pod. */
  isServed: boolean;
  /** Whether the steps that may wait are left for later. */
  readonly #savesRequests: boolean;
  readonly recheck = new Set<RecheckedList>();
  /** The kinds of step that would make an error of the Service worse. They are left out, and the rest goes ahead. */
  readonly withheld = new Set<Step['kind']>();
  readonly steps: Step[] = [];
  readonly postponed: Step[] = [];
  readonly endedAdoptions: number[] = [];
  readonly problems: PlanProblem[] = [];

  constructor(balancer: Balancer, history: ServiceHistory | Observed) {
    this.balancer = balancer;
    this.live = balancer;
    this.history = history;
    const observed = 'ports' in history && history.balancer?.id === balancer.id ? history : undefined;
    this.ports = observed?.ports ?? [];
    const hasListener = ({ port }: ServicePort): boolean => this.ports.some((each) => each.port.port === port);
    this.#savesRequests = observed?.isOverShare === true && tcpPorts(observed.service).every(hasListener);
    this.isServed = this.ports.every(
      (port) => resultOf(port.targets) === 'passed' || !(hasReadyPod(port) || isControlPlane(port.input.parsed)),
    );
  }

  /** Returns Hetzner's answer if it recently rejected this step. */
  rejectionOf(step: Step): string | undefined {
    const { rejections } = this.history;
    return rejections.size === 0 ? undefined : rejections.get(rejectionKey(step));
  }

  /** Adds the step. If it is withheld, postponed or was recently rejected, reports that instead and returns false. */
  add(step: Step, blocking: boolean = false): boolean {
    if (this.withheld.has(step.kind)) {
      this.report('Withheld', `For now, hcloud-warden does not ${describeStep(step)}`);
      return false;
    }
    if (definitionOf(step).mayWait(step, this.isServed) && this.postpones(step)) return false;
    const port = listenPortOf(step);
    const isRollback = this.trials.some((trial) => trial.kind === 'check' && trial.rolledBack && trial.port === port);
    if (port !== undefined && !isRollback && this.postpones(step, this.history.isOverListenerShare ?? false))
      return false;
    const rejection = this.rejectionOf(step);
    if (rejection !== undefined) {
      this.reportRejection(step, rejection, blocking);
      return false;
    }
    this.steps.push(step);
    this.balancer = definitionOf(step).after(step, this.balancer);
    return true;
  }

  /** Leaves the step for later and reports that, if the Service has spent its share of the requests. */
  postpones(step: Step, hasSpentShare: boolean = this.#savesRequests): boolean {
    if (!hasSpentShare) return false;
    this.postponed.push(step);
    this.report('Withheld', POSTPONED);
    return true;
  }

  /** Gives the balancer these labels and this name. Returns false if that needs a write which Hetzner recently rejected. */
  relabel(labels: StringMap, name: string = this.balancer.name): boolean {
    const before = { name: this.balancer.name, labels: this.balancer.labels };
    const after = { name, labels };
    return (
      isDeepStrictEqual(before, after) || this.add({ kind: 'update-balancer', before, after }, name === before.name)
    );
  }

  /** Records a problem. A problem can be blocking only if its reason is one that the ready condition may have. */
  report(reason: MinorReason, problem: Problem | string): void;
  report(reason: ConditionReason, problem: Problem | string, blocking?: boolean): void;
  report(reason: PlanProblem['reason'], problem: Problem | string, blocking: boolean = false): void {
    const { message, remedy } = asProblem(problem);
    if (this.problems.some((each) => each.message === message)) return;
    this.problems.push({ reason, message, remedy, blocking });
  }

  reportRejection(step: Step, rejection: string, blocking: boolean): void {
    this.report('HetznerRefused', `Hetzner refused to ${describeStep(step)}: ${rejection}`, blocking);
  }

  clearProblems(): void {
    this.problems.length = 0;
  }
}

/** Returns the reason of the first problem that makes the Service not ready. */
export function blockingReason(problems: readonly PlanProblem[]): ConditionReason | undefined {
  // `PlanBuilder.report` lets no minor reason be blocking.
  return problems.find(({ blocking }) => blocking)?.reason as ConditionReason | undefined;
}

/** Text alone is a problem with no remedy. */
export function asProblem(problem: Problem | string): Problem {
  return typeof problem === 'string' ? { message: problem, remedy: '' } : problem;
}
