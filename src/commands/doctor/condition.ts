// The problems that only the Service's LoadBalancerReady condition, or its plan, shows.
import type { ConditionReason } from '../../core/api/reasons.ts';
import { readyCondition } from '../../core/api/service.ts';
import { isIntended, wordingOf } from '../../core/nodes/left-out.ts';
import type { Plan } from '../../core/plan/plan.ts';
import { withoutCounts } from '../../core/plan/status/ready.ts';
import { asEffect, nodeCause } from './causes.ts';
import { objectOf, type Problem, problem } from './codes.ts';
import { kubectl } from './kubectl.ts';
import type { ServiceContext } from './targets.ts';

/** Matches what follows the request in a Hetzner error, up to and including the error's code. */
const HETZNER_ANSWER = /Hetzner [A-Z]+ \S+: (.*?\(\w+\))/;
const LAST_SENTENCE = /^(.*\.) ([A-Z].*)$/s;
const LEFT_OUT = 'Left out: ';
const EXPIRY_CODES = ['certificate-expired', 'certificate-expiring', 'certificate-renewal-failed'];
const RETRIED = 'hcloud-warden retries by itself.';

/** The fixes that the condition's message does not end with, and the problems of doctor that have the same cause. */
// biome-ignore format: one reason to a row
const REASONS: Readonly<Partial<Record<ConditionReason, { readonly remedy?: string; readonly causes?: readonly string[] }>>> = {
  WaitingForHolder: { remedy: "Fix that Service's problem. This one then gets its listeners." },
  NoTargets: { remedy: 'Add a Node that the balancer can reach, or make one of those eligible.' },
  CertificatePending: { remedy: "Wait a few minutes. Hetzner issues it only if the domains use Hetzner's name servers." },
  CertificateFailed: { remedy: `Check that each domain is in a Hetzner DNS zone of this account, and uses Hetzner's name servers. ${RETRIED}` },
  CertificatesUnread: { remedy: `Check that hcloud-warden's pods can reach Hetzner's API. ${RETRIED}` },
  CertificateExpired: { causes: ['certificate-expired'] },
  TlsSecretForbidden: { causes: ['tls-secret-forbidden'] },
  NetworkNotFound: { causes: ['network-not-found'] },
  NotInCatalogue: { remedy: 'Choose from "hcloud location list" and "hcloud load-balancer-type list".' },
  CheckingForSecondWriter: { remedy: 'Wait about two resync periods. Writes resume unless another cluster answers.' },
  WrongProject: { causes: ['wrong-project'] },
  HetznerRefused: { remedy: `If that is a limit, ask for a higher one in the Hetzner Console or delete what is unused. Otherwise change the annotation that asks for it. ${RETRIED}` },
  HetznerUnavailable: { remedy: `Check Hetzner's status page, and that hcloud-warden's pods can reach Hetzner's API. ${RETRIED}` },
  TokenRejected: { remedy: "Put a valid Read & Write token in hcloud-warden's Secret. It needs no restart.", causes: ['token-rejected', 'token-missing'] },
};

/** The condition is preferred to the plan, because only the controller knows which writes Hetzner rejected. */
export function checkCondition(context: ServiceContext, plan: Plan | undefined): Problem[] {
  const { service } = context.input;
  const condition = readyCondition(service);
  if (condition?.status !== 'False') return checkDegraded(context, plan);
  const { remedy, causes = [] } = REASONS[condition.reason as ConditionReason] ?? {};
  const message = withoutCounts(condition.message);
  const notReady = problem('not-ready', objectOf(service), {
    ...(remedy ? { message, remedy } : splitOffFix(message)),
    commands: [kubectl('describe', 'service', service)],
    causes: [{ codes: [...causes, 'balancer-deleted'] }],
  });
  // Hetzner's answer is the cause, and is the same for every Service that hits one limit.
  const answer = condition.reason === 'HetznerRefused' ? HETZNER_ANSWER.exec(message)?.[1] : undefined;
  if (!answer) return [notReady];
  return [{ ...notReady, message: `Hetzner refuses a change: ${answer}.`, effects: [asEffect(notReady)] }];
}

function checkDegraded({ input, owner }: ServiceContext, plan: Plan | undefined): Problem[] {
  const outcome = plan?.outcome;
  if (owner !== 'hcloud-warden' || outcome?.kind !== 'status' || !outcome.degraded || !plan?.balancer) return [];
  const missed = [...(plan.targets?.leftOut.values() ?? [])].filter(({ reason }) => !isIntended(reason));
  const remedies = [...new Set(missed.flatMap(({ reason }) => wordingOf(reason).remedy ?? []))];
  const text = withoutCounts(outcome.conditions[0].message);
  const message = remedies.reduce((rest, remedy) => rest.replaceAll(` ${remedy}`, ''), text);
  // An unusable Secret is named first. It is the cause of an expiry, and not its effect.
  const codes = text.startsWith('The certificate "') ? EXPIRY_CODES : ['tls-secret-forbidden'];
  return [
    problem('degraded', objectOf(input.service), {
      ...(remedies.length > 0 ? { message, remedy: remedies.join(' ') } : splitOffFix(message)),
      // Nodes that are missing are a problem of their own, whatever is wrong with a certificate.
      causes: [missed.length > 0 ? nodeCause(missed.flatMap(({ nodes }) => nodes)) : { codes }],
    }),
  ];
}

/** A condition's message gives the cause and then the fix. After those it may list the Nodes that are no targets. */
function splitOffFix(text: string): { message: string; remedy: string } {
  const [own = text] = text.split(` ${LEFT_OUT}`);
  for (const part of [own, text]) {
    const [, cause, remedy] = LAST_SENTENCE.exec(part) ?? [];
    if (cause && remedy && !remedy.startsWith(LEFT_OUT)) return { message: cause + text.slice(part.length), remedy };
  }
  return { message: text, remedy: `Remove that obstacle, or change the Service so that it asks for less. ${RETRIED}` };
}
