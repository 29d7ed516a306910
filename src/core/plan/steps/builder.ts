import { isDeepStrictEqual } from 'node:util';
import type { Balancer } from '../../api/hetzner.ts';
import type { ConditionReason } from '../../api/reasons.ts';
import type { RecordedChange } from '../../api/rollback-record.ts';
import type { StringMap } from '../../api/service.ts';
import type { Step } from './step.ts';
import { definitionOf, describeStep, type RejectedSteps, rejectionKey } from './table.ts';

/** The ID of a balancer that is planned and does not exist yet. Hetzner's own IDs start at 1. */
export const PLANNED_BALANCER_ID = 0;

/** The reasons of problems that never make a Service not ready. They never appear as the reason of a condition. */
type MinorReason =
  | 'RolledBack'
  | 'TargetKept'
  | 'CertificateAtRisk'
  | 'NameTaken'
  | 'LabelKept'
  | 'PrivateAddressStays'
  | 'EndpointsUnread'
  | 'TargetUnchanged'
  | 'ConversionStopped'
  | 'Withheld';

/** Something that the Service asks for and will not get from this plan. */
export interface PlanProblem {
  readonly reason: ConditionReason | MinorReason;
  readonly message: string;
  /** A blocking problem makes the Service not ready, and gives its condition the reason. */
  readonly blocking: boolean;
}

/**
 * The failures and writes of earlier reconciles that a plan must take into account. The planner has no clock, so the controller
 * decides what is due to be tried again.
 */
export interface RetryHistory {
  readonly rejections: RejectedSteps;
  /** Whether a certificate that failed is due for another attempt at issuing it. */
  readonly retriesCertificates: boolean;
  /** The recent writes that Hetzner did not answer, and may still carry out. */
  readonly unanswered?: readonly Step[];
  /** Whether every request to create the Service's balancer is too old for Hetzner to still carry it out. */
  readonly createsHaveLapsed?: boolean;
  /** Whether this reconcile has deleted the Service's balancer, which shows that the token is the right project's. */
  readonly hasDeletedBalancer?: boolean;
  /** For each target that was added lately, by key, the seconds from then until the balancer was read. */
  readonly secondsSinceAdded?: ReadonlyMap<string, number>;
  /** The seconds from this leader's first plan for the Service until that read. Any target may be only that old. */
  readonly secondsSinceStart?: number;
  /** The seconds from the last write to a listener, conversion or move of the private address until that read. */
  readonly secondsSinceChange?: number;
  /** If the Service has lost its last ready pod: the seconds for which it had one again at that read, or else 0. */
  readonly secondsWithPods?: number | undefined;
}

export const NO_HISTORY: RetryHistory = { rejections: new Map(), retriesCertificates: false };

/** A plan under construction. Each step is applied to a copy of the balancer, so that later steps see its effect. */
export class PlanBuilder {
  /** The balancer as it will be after the steps so far. */
  balancer: Balancer;
  /** The balancer as it was read. Only it has Hetzner's verdicts on all of its targets. */
  readonly live: Balancer;
  readonly history: RetryHistory;
  /** The changes that are being verified or have been rolled back. */
  changes: readonly RecordedChange[] = [];
  /** Whether the next plan depends on the verdict of a health check. */
  awaitsVerdict = false;
  /** The kinds of step that would make an error of the Service worse. They are left out, and the rest goes ahead. */
  readonly withheld = new Set<Step['kind']>();
  readonly steps: Step[] = [];
  readonly problems: PlanProblem[] = [];
  readonly rejections: RejectedSteps;
  readonly retriesCertificates: boolean;

  constructor(balancer: Balancer, history: RetryHistory) {
    this.balancer = balancer;
    this.live = balancer;
    this.history = history;
    this.rejections = history.rejections;
    this.retriesCertificates = history.retriesCertificates;
  }

  /** Returns Hetzner's answer if it recently rejected this step. */
  rejectionOf(step: Step): string | undefined {
    return this.rejections.size === 0 ? undefined : this.rejections.get(rejectionKey(step));
  }

  /** Adds the step. If it is withheld, or Hetzner recently rejected it, reports that instead and returns false. */
  add(step: Step, blocking: boolean = false): boolean {
    if (this.withheld.has(step.kind)) {
      this.report('Withheld', `For now, hcloud-warden does not ${describeStep(step)}`);
      return false;
    }
    const rejection = this.rejectionOf(step);
    if (rejection !== undefined) {
      this.reportRejection(step, rejection, blocking);
      return false;
    }
    this.steps.push(step);
    this.balancer = definitionOf(step).after(step, this.balancer);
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
  report(reason: MinorReason, message: string): void;
  report(reason: ConditionReason, message: string, blocking?: boolean): void;
  report(reason: PlanProblem['reason'], message: string, blocking: boolean = false): void {
    if (this.problems.some((problem) => problem.message === message)) return;
    this.problems.push({ reason, message, blocking });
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
