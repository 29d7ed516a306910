import { type Finding, findingsOf } from '../core/api/findings.ts';
import { type Service, serviceKey } from '../core/api/service.ts';

/** The findings that only doctor reports, because they need a running cluster and its Hetzner project. */
// biome-ignore format: one code to a row
export const DOCTOR_CODES = {
  'provider-id-empty': { severity: 'error', summary: 'A Node has no provider ID, so HCCM leaves it out of every balancer.' },
  'provider-id-skipped': { severity: 'error', summary: "A Node has another provider's ID, and HCCM, which runs the balancers, skips it." },
  'server-gone': { severity: 'error', summary: "A Node's provider ID names a server that is not in the project." },
  'node-unidentified': { severity: 'error', summary: 'No server, or more than one, matches a Node.' },
  'node-stuck': { severity: 'error', summary: 'Nothing will lift the `uninitialized` taint of a Node.' },
  'selector-on-server': { severity: 'error', summary: '`node-selector` matches the labels of Hetzner servers, and of no Node.' },
  'no-controller': { severity: 'error', summary: 'Nothing runs the balancer of a Service.' },
  'no-address-yet': { severity: 'error', summary: 'The controller that runs a Service has given it no address.' },
  'balancer-empty': { severity: 'error', summary: 'A balancer has no targets.' },
  'port-down': { severity: 'error', summary: 'Every target fails the health check of a port.' },
  'not-ready': { severity: 'error', summary: 'hcloud-warden reports that a balancer does not work.' },
  'finalizer-left': { severity: 'error', summary: "A Service has hcloud-warden's finalizer, and hcloud-warden is gone." },
  'hccm-still-on': { severity: 'error', summary: '`--manage all` is set while HCCM runs its balancer controller.' },
  'webhook-missing': { severity: 'error', summary: 'hcloud-warden is installed, and a webhook configuration is not.' },
  'webhook-down': { severity: 'error', summary: 'The webhooks are registered, and no replica is available.' },
  'webhook-certificate': { severity: 'error', summary: "The API server cannot trust the webhooks' certificate." },
  'token-missing': { severity: 'error', summary: 'The installed hcloud-warden has no token.' },
  'token-rejected': { severity: 'error', summary: 'Hetzner refuses the token.' },
  'network-not-found': { severity: 'error', summary: 'The project has no network of the configured name or ID.' },
  'provider-id-foreign': { severity: 'warning', summary: "A Node has another provider's ID. hcloud-warden copes, and HCCM would not." },
  'node-uninitialized': { severity: 'warning', summary: 'A Node has the `uninitialized` taint, and HCCM should be able to lift it.' },
  'targets-unhealthy': { severity: 'warning', summary: 'Some targets fail the health check of a port.' },
  'degraded': { severity: 'warning', summary: 'A balancer falls short of what its Service asks for.' },
  'service-skipped': { severity: 'warning', summary: 'Another controller has had a Service, so hcloud-warden leaves it alone.' },
  'hccm-setting-differs': { severity: 'warning', summary: "A setting of HCCM's differs from hcloud-warden's." },
  'other-controller': { severity: 'warning', summary: 'MetalLB, ServiceLB, Cilium or kube-vip also answers Services with no class.' },
  'budget-low': { severity: 'warning', summary: "Less than a quarter of the project's hourly API budget is left." },
  'balancer-unclaimed': { severity: 'warning', summary: 'A balancer is labelled by hcloud-warden or by HCCM, and has no Service here.' },
} as const;

export interface Problem extends Finding {
  /** The affected objects, as `Node/name`, `Service/namespace/name` or `Balancer/ID`. Empty for the whole cluster. */
  readonly objects: readonly string[];
  /** The commands that carry out the remedy, each ready to paste. */
  readonly commands: readonly string[];
}

interface ProblemDetails {
  readonly key?: string;
  readonly message: string;
  readonly remedy: string;
  readonly commands?: readonly string[];
}

const doctorFinding = findingsOf(DOCTOR_CODES);

export function problem(
  code: keyof typeof DOCTOR_CODES,
  object: string | undefined,
  { key = '', message, remedy, commands = [] }: ProblemDetails,
): Problem {
  return { ...doctorFinding(code, key, message, remedy), objects: object ? [object] : [], commands };
}

export function objectOf(service: Service): string {
  return `Service/${serviceKey(service)}`;
}

/** Merges the problems that differ only in their objects and commands, and sorts errors before warnings. */
export function groupProblems(problems: readonly Problem[]): Problem[] {
  const groups = new Map<string, Problem & { objects: string[]; commands: string[] }>();
  for (const one of problems) {
    const groupKey = JSON.stringify([one.code, one.key, one.message, one.remedy]);
    const group = groups.get(groupKey) ?? { ...one, objects: [], commands: [] };
    group.objects.push(...one.objects);
    group.commands.push(...one.commands);
    groups.set(groupKey, group);
  }
  return [...groups.values()]
    .map((group) => ({ ...group, commands: [...new Set(group.commands)] }))
    .sort((a, b) => a.severity.localeCompare(b.severity));
}
