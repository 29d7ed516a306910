import type { HealthReason } from '../../core/api/reasons.ts';
import type { Service } from '../../core/api/service.ts';
import { assessHealth, type TargetStatus } from '../../core/health/assess.ts';
import { NO_READY_PODS, warningsAbout } from '../../core/health/causes.ts';
import { namePorts } from '../../core/health/condition.ts';
import { diagnoseHealth, type PortHealth } from '../../core/health/diagnose.ts';
import { certificatesServing } from '../../core/ownership/certificates.ts';
import { riskOf } from '../../core/plan/certificates/expiry.ts';
import type { ClusterRead } from '../../state/read-once.ts';
import type { ServiceContext } from './controller.ts';
import { type Cause, type DoctorFinding, kubectl, nodeCause, problem } from './findings.ts';

export interface UnhealthyTarget {
  readonly target: string;
  readonly port: number;
  readonly detail: string;
}

const DETAILS: Readonly<Record<string, string>> = {
  layer4_no_connection: 'the connection is refused',
  layer4_timeout: 'the connection times out',
  layer7_timeout: 'no answer in time',
  unexpected_http_status: 'an unexpected HTTP status',
  unexpected_http_content: 'an unexpected answer',
};

/** The faults in which a target gives no answer, which the state of its server or its firewall may explain. */
const UNREACHABLE: readonly HealthReason[] = ['CheckTimesOut', 'TargetsFailing', 'PrivateAddressInStatus'];

const WARNING_CODES = { AddressBlocked: 'address-blocked', LoadBalancerTypeDeprecated: 'type-deprecated' } as const;

/** Reports each cause for which targets of the Service fail Hetzner's health checks, and what Hetzner has blocked. */
export function checkHealth({ input, balancer }: ServiceContext): {
  unhealthy: UnhealthyTarget[];
  problems: DoctorFinding[];
} {
  if (!balancer) return { unhealthy: [], problems: [] };
  const { service } = input;
  const ports = diagnoseHealth(balancer, assessHealth(input, balancer));
  // A balancer with no target has a finding of its own.
  const reasons = new Set(ports.flatMap(({ faults }) => faults.map(({ reason }) => reason)));
  reasons.delete('NoTargets');
  const failures = [...reasons].map((reason) => {
    const affected = ports.filter(({ faults }) => faults.some((fault) => fault.reason === reason));
    const faults = affected.flatMap((port) => port.faults.filter((fault) => fault.reason === reason));
    const down = affected.filter(({ state }) => state === 'down');
    if (reason === 'NoReadyPods') return noReadyPods(service, down.length > 0 ? 'port-down' : 'targets-unhealthy');
    return problem(down.length > 0 ? 'port-down' : 'targets-unhealthy', service, {
      message: [...describeExtent(down, affected), ...new Set(faults.map(({ message }) => message))].join(' '),
      remedy: [...new Set(faults.map(({ remedy }) => remedy))].join(' '),
      causes: UNREACHABLE.includes(reason) ? causesOfSilence(affected) : [],
    });
  });
  const warnings = warningsAbout(balancer).map(({ reason, ...text }) => problem(WARNING_CODES[reason], service, text));
  return { unhealthy: ports.flatMap(unhealthyOn), problems: [...failures, ...warnings] };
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
  return affected.map(
    ({ port, failing, targets }) =>
      `On port ${port.port}, the health check fails for ${failing.length} of ${targets.length} targets.`,
  );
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
