import type { HealthReason } from '../../core/api/reasons.ts';
import { healthyCondition, type Service } from '../../core/api/service.ts';
import { groupBy } from '../../core/group-by.ts';
import { assessHealth, type TargetStatus } from '../../core/health/assess.ts';
import { NO_READY_PODS, warningsAbout } from '../../core/health/causes.ts';
import { namePorts } from '../../core/health/condition.ts';
import { diagnoseHealth, type PortHealth } from '../../core/health/diagnose.ts';
import { certificatesServing } from '../../core/ownership/certificates.ts';
import { riskOf } from '../../core/plan/certificates/expiry.ts';
import type { ClusterRead } from '../../state/read-once.ts';
import { withoutPorts } from './causes.ts';
import type { ServiceContext } from './controller.ts';
import { type Cause, type DoctorFinding, kubectl, nodeCause, problem } from './findings.ts';

export interface UnhealthyTarget {
  readonly target: string;
  readonly port: number;
  readonly detail: string;
}

type HealthReport = { readonly unhealthy: UnhealthyTarget[]; readonly problems: DoctorFinding[] };

const DETAILS: Readonly<Record<string, string>> = {
  layer4_no_connection: 'the connection is refused',
  layer4_timeout: 'the connection times out',
  layer7_timeout: 'no answer in time',
  unexpected_http_status: 'an unexpected HTTP status',
  unexpected_http_content: 'an unexpected answer',
};

/** The faults in which a target gives no answer, which the state of its server or its firewall may explain. */
const UNREACHABLE: readonly HealthReason[] = ['CheckTimesOut', 'TargetsFailing', 'PrivateAddressInStatus'];

/** The warnings of admission that foretell a fault. */
const MISTAKES: Readonly<Partial<Record<HealthReason, readonly string[]>>> = {
  WrongCheckPort: ['check-port-not-on-node', 'check-protocol-differs'],
  TLSMismatch: ['check-protocol-differs'],
};

const WARNING_CODES = { AddressBlocked: 'address-blocked', LoadBalancerTypeDeprecated: 'type-deprecated' } as const;

/** Reports each cause for which targets of the Service fail Hetzner's health checks, and what Hetzner has blocked. */
export function checkHealth({ input, balancer, owner }: ServiceContext): HealthReport {
  const { service, snapshot } = input;
  const { status, message = '' } = healthyCondition(service) ?? {};
  const isDownUnseen = !snapshot.cloud.balancers && owner === 'hcloud-warden' && status === 'False';
  const reported = { message, remedy: "Do as the message says. It is the Service's LoadBalancerHealthy condition." };
  if (!balancer) return { unhealthy: [], problems: isDownUnseen ? [problem('port-down', service, reported)] : [] };
  const { serving, hasNoSlice } = snapshot.endpointsOf(service) ?? {};
  // Hetzner's checks go on passing for a while after the last pod has gone.
  const corrected = (one: TargetStatus): TargetStatus =>
    !serving?.size && !hasNoSlice && one.pod === 'none' && one.status === 'healthy'
      ? { ...one, outdated: 'pod-gone' }
      : one;
  const assessed = assessHealth(input, balancer).map((port) => ({ ...port, targets: port.targets.map(corrected) }));
  const ports = diagnoseHealth(balancer, assessed);
  const faults = ports.flatMap((port) => port.faults.map((fault) => ({ ...fault, port })));
  const failures = [...groupBy(faults, ({ reason }) => reason)].flatMap(([reason, same]) => {
    const affected = [...new Set(same.map(({ port }) => port))];
    const down = affected.filter(({ state }) => state === 'down');
    const code = down.length > 0 ? 'port-down' : 'targets-unhealthy';
    // A balancer with no target has a finding of its own.
    if (reason === 'NoTargets') return [];
    if (reason === 'NoReadyPods') return noReadyPods(service, code);
    const details = [...new Set(affected.flatMap(({ failing }) => failing.map(detailOf)))].sort().join(', ');
    return problem(code, service, {
      message: [...describeExtent(down, affected), ...onceEach(same.map(({ message }) => message))].join(' '),
      remedy: onceEach(same.map(({ remedy }) => remedy)).join(' '),
      shared: `The health checks fail in the same way${details && `: ${details}`}.`,
      causes: UNREACHABLE.includes(reason) ? causesOfSilence(affected) : [{ codes: MISTAKES[reason] ?? [] }],
    });
  });
  const warnings = warningsAbout(balancer).map(({ reason, ...text }) => problem(WARNING_CODES[reason], service, text));
  return { unhealthy: ports.flatMap(unhealthyOn), problems: [...failures, ...warnings] };
}

/** Sentences that differ only in their ports are said once, with all those ports. */
function onceEach(texts: readonly string[]): string[] {
  return [...groupBy(texts, withoutPorts).values()].map((same) => {
    const parts = same.map((text) => text.split(/(?<=[pP]ort )(\d+)/));
    return parts[0]?.map((_, at) => [...new Set(parts.map((each) => each[at]))].join(' and ')).join('') ?? '';
  });
}

/** The message names no port, so every Service that has no pod shares one finding. */
export function noReadyPods(service: Service, code: 'port-down' | 'targets-unhealthy'): DoctorFinding {
  return problem(code, service, { ...NO_READY_PODS, commands: [kubectl('describe', 'service', service)] });
}

function causesOfSilence(affected: readonly PortHealth[]): Cause[] {
  const nodes = [...new Set(affected.flatMap(({ failing }) => failing.map(({ name }) => name)))];
  return [nodeCause(nodes, ['server-off']), { codes: ['node-port-closed'] }];
}

function describeExtent(down: readonly PortHealth[], affected: readonly PortHealth[]): string[] {
  if (down.length > 0) return [`No target is healthy on ${namePorts(down.map(({ port }) => port.port))}.`];
  const extentOf = ({ port, failing, targets }: PortHealth): string =>
    `On port ${port.port}, the health check fails for ${failing.length} of ${targets.length} targets.`;
  return affected.map(extentOf);
}

/** Under `externalTrafficPolicy: Local`, a Node with no pod is listed only if no other Node serves. */
function unhealthyOn({ port, state, failing, withoutPod }: PortHealth): UnhealthyTarget[] {
  const row = ({ name }: TargetStatus, detail: string): UnhealthyTarget => ({ target: name, port: port.port, detail });
  const idle = state === 'down' ? withoutPod : [];
  return [...failing.map((each) => row(each, detailOf(each))), ...idle.map((each) => row(each, 'no ready pod'))];
}

function detailOf({ detail = '', http_status_code: code }: TargetStatus): string {
  if (code) return `HTTP ${code}`;
  return (Object.hasOwn(DETAILS, detail) && DETAILS[detail]) || 'no detail given';
}

/** Reports each certificate on a Service's listeners that has expired, is near its expiry or could not be renewed. */
export function checkCertificates({ services, snapshot }: ClusterRead): DoctorFinding[] {
  return services.flatMap((service) =>
    certificatesServing(service, snapshot).flatMap((certificate) => {
      const risk = riskOf(certificate, snapshot.now);
      return risk ? problem(`certificate-${risk.kind}`, service, risk) : [];
    }),
  );
}
