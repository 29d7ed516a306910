import type { Problem } from '../../api/findings.ts';
import type { Balancer } from '../../api/hetzner.ts';
import type { ConditionReason, DesiredCondition } from '../../api/reasons.ts';
import type { Ingress, Service, StringMap } from '../../api/service.ts';
import type { LeftOut } from '../../nodes/left-out.ts';
import type { HolderRights } from '../../ownership/rights.ts';
import type { ParsedService } from '../../snapshot/parsed-service.ts';
import type { Step } from '../steps/step.ts';

/** Everything that one reconcile does for one Service, as plain data. */
export interface Plan {
  /** The balancer that the steps act on, as it was read. Undefined when there is none yet, or none to touch. */
  readonly balancer: Balancer | undefined;
  readonly steps: readonly Step[];
  /** What is written on the Service once the steps are done. */
  readonly outcome: PlanOutcome;
  /** Which Nodes become targets, and why the others do not. Only a holder's plan has it. */
  readonly targets?: TargetReport | undefined;
  /** The lists at Hetzner in which the next plan waits for a change. The controller reads them again soon. */
  readonly recheck?: readonly RecheckedList[];
  /** The steps that are left for later, to save requests. */
  readonly postponed?: readonly Step[];
  /** The record of the Service's trials. Undefined if the plan has no say in them. */
  readonly trials?: TrialRecord | undefined;
  /** Whether the health checks are deciding if a change stays. */
  readonly isTrialUnderWay?: boolean;
  readonly warning?: PlanWarning | undefined;
}

/** A plan whose steps are only those at Hetzner, with what `withRecords` needs to add the others. */
export interface Draft extends Plan {
  /** Set if the Service must have the finalizer and these defaults before any other write. */
  readonly taken?: { readonly input: ParsedService; readonly defaults: StringMap };
  /** The rights with which the steps were planned, if they may add to an adopted balancer. */
  readonly rights?: HolderRights | undefined;
  /** The IDs of the balancers whose adoption the steps end. */
  readonly endedAdoptions?: readonly number[];
}

export type RecheckedList = 'balancers' | 'certificates';

export interface TrialRecord {
  /** Undefined when there is no trial. */
  readonly text: string | undefined;
}

/** A Warning Event that each of `services` gets once, when the steps are done. */
export interface PlanWarning {
  readonly reason: 'LoadBalancerReplaced' | 'AdoptionRecordLost';
  readonly message: string;
  readonly services: readonly Service[];
}

export type PlanOutcome = DesiredStatus | Finalization | Untouched;

export interface DesiredStatus {
  readonly kind: 'status';
  /** `LoadBalancerReady`, and `Reconciling` or `Stalled` if one holds. The controller adds `LoadBalancerHealthy`, which no plan decides. */
  readonly conditions: readonly [ready: DesiredCondition, ...progress: DesiredCondition[]];
  /** What the condition's message is made of, after the number of ports and targets. */
  readonly problems: readonly (Problem & Partial<PlanProblem>)[];
  /** Undefined leaves the addresses in the status as they are. */
  readonly ingress: readonly Ingress[] | undefined;
  /** Whether someone should look at the Service. A ready Service can be degraded too. */
  readonly degraded: boolean;
}

/** hcloud-warden stops managing the Service, and removes its conditions and the finalizers named here. */
export interface Finalization {
  readonly kind: 'finalize';
  /** A released Service keeps its balancer and its addresses. Otherwise the Service is giving its balancer up. */
  readonly released: boolean;
  readonly finalizers: readonly string[];
  /** What has become of the balancer, for the Event. */
  readonly summary: string;
}

/** hcloud-warden does not manage the Service and has left nothing on it. */
interface Untouched {
  readonly kind: 'untouched';
  /** The message of a Warning Event that says why. */
  readonly notice?: string;
}

/** The reasons of problems that never make a Service not ready. They never appear as the reason of a condition. */
export type MinorReason =
  | 'RolledBack'
  | 'TargetKept'
  | 'CertificateAtRisk'
  | 'NameTaken'
  | 'LabelKept'
  | 'PrivateAddressStays'
  | 'PrivateAddressRefused'
  | 'EndpointsUnread'
  | 'TargetUnchanged'
  | 'ConversionStopped'
  | 'Withheld';

/** Something that the Service asks for and will not get from this plan. */
export interface PlanProblem extends Problem {
  readonly reason: ConditionReason | MinorReason;
  /** A blocking problem makes the Service not ready, and gives its condition the reason. */
  readonly blocking: boolean;
}

export interface TargetReport {
  /** The Nodes that are targets once the plan is carried out. */
  readonly nodes: readonly string[];
  readonly leftOut: LeftOut;
  /** The Nodes that a label selector or another owner makes targets. They stay targets even if they are left out. */
  readonly foreign?: ReadonlySet<string>;
  /** How many Nodes the Service asks for now, whether or not they can be targets. */
  readonly asked: number;
  /** How many of the Nodes asked for have a server that could not be looked up. */
  readonly uncertain: number;
}
