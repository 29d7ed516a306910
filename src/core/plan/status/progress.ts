/** Tells Helm, Flux and other users of kstatus whether what the Service asks for is in effect. Health is no part of that. */

import { describeProblems } from '../../api/findings.ts';
import {
  type ConditionReason,
  type DesiredCondition,
  PROGRESS_REASONS,
  type ProgressReason,
} from '../../api/reasons.ts';
import { shorten } from '../../text.ts';
import type { DesiredStatus, Plan, PlanProblem } from '../builder/types.ts';
import { MESSAGE_LIMIT } from './ready.ts';

type Reasons = readonly (PlanProblem['reason'] | undefined)[];

/** What may come by itself. Any other cause of a Service that is not ready needs a person. */
const AWAITED: Reasons = [
  'CertificatePending',
  'CertificatesUnread',
  'TlsSecretMissing',
  'TlsSecretUnread',
  'StillPublic',
];
// biome-ignore format: a list of words
const RETRIED: Reasons = [
  ...AWAITED, 'BalancerHeld', 'WaitingForHolder', 'MovingLoadBalancer', 'NoTargets', 'NoListeners', 'NotCreated',
  'AwaitingAnswer', 'CheckingForSecondWriter', 'HetznerRefused', 'HetznerUnavailable',
];

/** The problems of a ready Service that leave something undone which it asks for. */
// biome-ignore format: a list of words
const REFUSED: Reasons = [
  'HetznerRefused', 'RefusedByPolicy', 'Withheld', 'NameTaken', 'PrivateAddressRefused', 'ConversionStopped',
  'NetworkUnavailable', 'CertificateFailed', 'CertificateConflict', 'TlsSecretInvalid',
];

export function withProgress(plan: Plan): Plan {
  const { outcome } = plan;
  const progress = outcome.kind === 'status' && progressOf(plan, outcome);
  return progress ? { ...plan, outcome: { ...outcome, conditions: [outcome.conditions[0], progress] } } : plan;
}

export function progressWith(reason: ProgressReason, message: string): DesiredCondition {
  return { type: PROGRESS_REASONS[reason].type, status: 'True', reason, message: shorten(message, MESSAGE_LIMIT) };
}

/** The progress of a Service whose `LoadBalancerReady` is false. */
export function progressUntilReady({ reason, message }: DesiredCondition): DesiredCondition {
  return progressWith(
    RETRIED.includes(reason as ConditionReason) ? 'EnsuringLoadBalancer' : 'LoadBalancerNotReady',
    message,
  );
}

function progressOf(plan: Plan, { conditions: [ready], problems }: DesiredStatus): DesiredCondition | undefined {
  if (ready.status === 'False') {
    // A guest plans no targets, and has no say in them.
    const leftOut = plan.targets && [...plan.targets.leftOut.values()];
    const lacksPods =
      ready.reason === 'NoTargets' && (leftOut?.some(({ reason }) => reason.code === 'no-endpoint') ?? true);
    return lacksPods || ready.reason === 'WaitingToReplace' ? undefined : progressUntilReady(ready);
  }
  const about = (reasons: Reasons, progress: ProgressReason): DesiredCondition | undefined => {
    const found = problems.filter(({ reason }) => reasons.includes(reason));
    return found.length > 0 ? progressWith(progress, describeProblems(found)) : undefined;
  };
  if (plan.isTrialUnderWay)
    return progressWith('VerifyingChange', "Hetzner's health checks have yet to show whether the change works.");
  return (
    about(['RolledBack'], 'ChangeRolledBack') ??
    about(REFUSED, plan.postponed?.length ? 'EnsuringLoadBalancer' : 'ChangeRefused') ??
    about(AWAITED, 'EnsuringLoadBalancer')
  );
}
