// The problems that only the Service's LoadBalancerReady condition, or its plan, shows.
import { type Problem, sentence } from '../../core/api/findings.ts';
import type { ConditionReason } from '../../core/api/reasons.ts';
import { readyCondition } from '../../core/api/service.ts';
import { isIntended } from '../../core/nodes/left-out.ts';
import { asProblem } from '../../core/plan/builder/builder.ts';
import type { DesiredStatus, Plan } from '../../core/plan/builder/types.ts';
import type { ServiceContext } from './controller.ts';
import { asEffect, type DoctorFinding, kubectl, nodeCause, objectOf, problem } from './findings.ts';

const EXPIRY_CODES = ['certificate-expired', 'certificate-expiring', 'certificate-renewal-failed'];
const RETRIED = 'hcloud-warden retries by itself.';

/** The fixes that the plan's problems do not have, and the problems of doctor that have the same cause. */
// biome-ignore format: one reason to a row
const REASONS: Readonly<Partial<Record<ConditionReason, { readonly remedy?: string; readonly causes?: readonly string[] }>>> = {
  WaitingForHolder: { remedy: "Fix that Service's problem. This one then gets its listeners." },
  MovingLoadBalancer: { remedy: 'Give the successor a ready pod, and mend its errors.' },
  NoTargets: { remedy: 'Add a Node that the balancer can reach, or make one of those eligible.' },
  CertificatePending: { remedy: "Wait a few minutes. Hetzner issues it only if the domains use Hetzner's name servers." },
  CertificatesUnread: { remedy: `Check that hcloud-warden's pods can reach Hetzner's API. ${RETRIED}` },
  CertificateExpired: { causes: ['certificate-expired'] },
  TlsSecretForbidden: { causes: ['tls-secret-forbidden'] },
  NetworkNotFound: { causes: ['network-not-found'] },
  NotInCatalogue: { remedy: 'Choose from "hcloud location list" and "hcloud load-balancer-type list".' },
  CheckingForSecondWriter: { remedy: 'Wait two minutes. If this is a copy of another cluster, give it another --cluster-name.' },
  WrongProject: { causes: ['wrong-project'] },
  HetznerRefused: { remedy: `If that is a limit, ask for a higher one in the Hetzner Console or delete what is unused. Otherwise change the annotation that asks for it. ${RETRIED}` },
  HetznerUnavailable: { remedy: `Check Hetzner's status page, and that hcloud-warden's pods can reach Hetzner's API. ${RETRIED}` },
  TokenRejected: { remedy: "Put a valid Read & Write token in hcloud-warden's Secret. It needs no restart.", causes: ['token-rejected', 'token-missing'] },
};

const ASK_FOR_LESS = `Remove that obstacle, or change the Service so that it asks for less. ${RETRIED}`;

/** The condition is preferred to the plan, because only the controller knows which writes Hetzner rejected. */
export function checkCondition(context: ServiceContext, plan: Plan | undefined): DoctorFinding[] {
  const { service } = context.input;
  const condition = readyCondition(service);
  const planned = plan?.outcome.kind === 'status' ? plan.outcome : undefined;
  if (condition?.status !== 'False')
    return planned?.degraded && plan?.balancer ? checkDegraded(context, planned, plan) : [];
  if (condition.reason === 'WaitingToReplace') return [];
  const { remedy, causes = [] } = REASONS[condition.reason as ConditionReason] ?? {};
  const isAsPlanned = planned?.conditions[0].reason === condition.reason && planned.problems.length > 0;
  const found = merged(isAsPlanned ? planned.problems : [asProblem(condition.message)]);
  const notReady = problem('not-ready', objectOf(service), {
    message: found.message,
    remedy:
      [found.remedy, remedy].filter(Boolean).join(' ') || (isAsPlanned ? ASK_FOR_LESS : 'Do as the message says.'),
    commands: [kubectl('describe', 'service', service)],
    causes: [{ codes: [...causes, 'balancer-deleted'] }],
  });
  // The Services that hit one limit share a finding, and each is listed with Hetzner's answer.
  if (condition.reason !== 'HetznerRefused') return [notReady];
  return [{ ...notReady, message: 'Hetzner refuses a change.', effects: [asEffect(notReady)] }];
}

function checkDegraded(
  { input, owner }: ServiceContext,
  { problems }: DesiredStatus,
  { targets }: Plan,
): DoctorFinding[] {
  if (owner !== 'hcloud-warden') return [];
  const missed = [...(targets?.leftOut.values() ?? [])].filter(({ reason }) => !isIntended(reason));
  // An unusable Secret comes first. It is the cause of an expiry, and not its effect.
  const codes = problems[0]?.reason === 'CertificateAtRisk' ? EXPIRY_CODES : ['tls-secret-forbidden'];
  const { message, remedy } = merged(problems);
  // Nodes that are missing are a problem of their own, whatever is wrong with a certificate.
  const cause = missed.length > 0 ? nodeCause(missed.flatMap(({ nodes }) => nodes)) : { codes };
  return [problem('degraded', objectOf(input.service), { message, remedy: remedy || ASK_FOR_LESS, causes: [cause] })];
}

function merged(problems: readonly Problem[]): Problem {
  const remedies = new Set(problems.flatMap(({ remedy }) => remedy || []));
  return { message: problems.map(({ message }) => sentence(message)).join(' '), remedy: [...remedies].join(' ') };
}
