/** Gathers what a plan rests on beyond the snapshot. Health is assessed here, once, whatever the plan turns out to be. */

import { annotationText } from '../../annotations/parse.ts';
import type { Balancer } from '../../api/hetzner.ts';
import { healthyCondition, type Service } from '../../api/service.ts';
import { assessHealth, type PortStatus } from '../../health/assess.ts';
import { type HealthClock, HealthTracker } from '../../health/tracker.ts';
import { resolveOwnership } from '../../ownership/resolve.ts';
import type { SecondWriter } from '../../ownership/second-writer.ts';
import { parseService } from '../../snapshot/parsed-service.ts';
import type { Snapshot } from '../../snapshot/snapshot.ts';
import type { Step } from '../steps/step.ts';
import type { RejectedSteps } from '../steps/table.ts';
import type { TrialRecord } from './types.ts';

/** What the controller remembers of a Service. The planner has no clock, so the controller decides what is due. */
export interface ServiceHistory {
  readonly rejections: RejectedSteps;
  /** Whether a certificate that failed is due for another attempt at issuing it. */
  readonly retriesCertificates: boolean;
  /** The recent writes that Hetzner did not answer, and may still carry out. */
  readonly unanswered?: readonly Step[];
  /** Whether every request to create the Service's balancer is too old for Hetzner to still carry it out. */
  readonly createsHaveLapsed?: boolean;
  /** Whether this reconcile has deleted the Service's balancer, which shows that the token is the right project's. */
  readonly hasDeletedBalancer?: boolean;
  /** Whether the Service has spent its share of a request budget that runs low. */
  readonly isOverShare?: boolean;
  /** Whether changes to its listeners alone have spent that much. They then wait even if a port needs them. */
  readonly isOverListenerShare?: boolean;
  /** For how long a port with ready pods has had no target that passed. */
  readonly downSeconds?: number;
  /** Whether `trafficDistribution` was set so recently that the EndpointSlices may yet get their hints. */
  readonly awaitsHints?: boolean;
  /** The time since the pods last changed, of this Service or of one that replaces it. */
  readonly podsQuietSeconds?: number;
  readonly secondWriter?: SecondWriter;
  /** The trials of this leader's last plan. They count even if their record could not be written. */
  readonly trials?: TrialRecord | undefined;
  readonly clock?: HealthClock;
}

export const NO_HISTORY: ServiceHistory = { rejections: new Map(), retriesCertificates: false };

export interface Observed extends ServiceHistory {
  readonly service: Service;
  readonly snapshot: Snapshot;
  readonly trials: TrialRecord;
  /** The balancer that the Service is on, or is about to take. */
  readonly balancer: Balancer | undefined;
  /** The Service's ports on that balancer, and those of the other Services whose targets it may choose. */
  readonly ports: readonly PortStatus[];
  /** Has what the next observation needs. */
  readonly tracker: HealthTracker | undefined;
}

export function observe(service: Service, snapshot: Snapshot, history: ServiceHistory = NO_HISTORY): Observed {
  const { owners } = snapshot;
  const { held, shared } = owners.bindingOf(service);
  const balancer = shared ?? held ?? resolveOwnership(service, snapshot).balancer;
  const tracker =
    history.clock && new HealthTracker(history.clock, healthyCondition(service)?.reason === 'AwaitingVerdict');
  const choosesTargets = balancer && (!shared || !owners.serviceWithUid(owners.holderUidOf(balancer)));
  const others = choosesTargets ? owners.activeGuestsOf(balancer) : [];
  const ports = [service, ...others.filter(({ metadata }) => metadata.uid !== service.metadata.uid)].flatMap((each) =>
    balancer ? assessHealth(parseService(each, snapshot), balancer, tracker) : [],
  );
  const trials = history.trials ?? { text: recordedTrialsOf(service, snapshot) };
  return { ...history, service, snapshot, trials, balancer, ports, tracker };
}

export function recordedTrialsOf(service: Service, { owners: { records } }: Snapshot): string | undefined {
  const annotated = records.hasAnnotatedTrials ? annotationText(service, 'rollback') : undefined;
  return records.trials.get(service.metadata.uid ?? '') ?? annotated;
}
