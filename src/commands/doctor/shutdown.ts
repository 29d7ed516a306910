/** Reads from a pod's spec for how long it goes on serving after it is told to stop. */

import { hasLocalPolicy, type Service, tcpPorts } from '../../core/api/service.ts';
import type { Container, Pod } from '../../core/api/workload.ts';
import { graceSecondsOf } from '../../core/desired/pre-stop.ts';

/** Matches `sleep 15` in a hook, and the flags with which ingress-nginx, Traefik and Envoy Gateway go on serving. */
const DELAY =
  /(?:\bsleep\s+|--(?:shutdown-grace-period|health-check-failure-delay)[= ]|\.requestAcceptGraceTimeout=)(\d+)(m(?!s))?(?!\d|ms)/i;

/** The container that declares one of the Service's target ports, or else the first. */
export function servingContainer(service: Service, { spec }: Pod): Container | undefined {
  const targetPorts = tcpPorts(service).map(({ port, targetPort }) => targetPort || port);
  const declares = ({ ports = [] }: Container): boolean =>
    ports.some(({ name = '', containerPort }) => targetPorts.includes(name) || targetPorts.includes(containerPort));
  return spec?.containers?.find(declares) ?? spec?.containers?.[0];
}

export function isEnvoyGateway(pod: Pod): boolean {
  return envoyHookOf(pod) !== undefined;
}

/**
 * A hook that cannot be judged is trusted. A program that delays its own end fails its readiness probe meanwhile, and
 * under `Local` kube-proxy then stops forwarding to it.
 */
export function servingSeconds(service: Service, pod: Pod, grace: number = graceSecondsOf(pod)): number {
  const { lifecycle, command = [], args = [], readinessProbe } = servingContainer(service, pod) ?? {};
  const envoyHook = envoyHookOf(pod);
  if (envoyHook && hasLocalPolicy(service)) return Math.min(secondsIn(envoyHook) ?? 0, grace);
  const hook = lifecycle?.preStop;
  const hookText = hook?.exec?.command?.join(' ') ?? '';
  // The hook of ingress-nginx's chart only sends SIGTERM, and waits for the process to end.
  const unjudged = hook && hookText !== '/wait-shutdown' ? Number.POSITIVE_INFINITY : 0;
  const own = secondsIn([...command, ...args].filter((word) => word.startsWith('--')).join(' ')) ?? 0;
  const { periodSeconds = 10, failureThreshold = 3 } = readinessProbe ?? {};
  const staysReady = readinessProbe && hasLocalPolicy(service) ? periodSeconds * (failureThreshold - 1) : own;
  return Math.min((hook?.sleep?.seconds ?? secondsIn(hookText) ?? unjudged) + Math.min(own, staysReady), grace);
}

/** Envoy Gateway's hook is on a second container, and fails the readiness probe of the first. */
function envoyHookOf({ spec }: Pod): string | undefined {
  const hooks = spec?.containers?.map(({ lifecycle }) => lifecycle?.preStop?.exec?.command?.join(' '));
  return hooks?.find((hook) => hook?.includes('envoy-gateway envoy shutdown'));
}

function secondsIn(text: string): number | undefined {
  const [, count, minutes] = DELAY.exec(text) ?? [];
  return count === undefined ? undefined : Number(count) * (minutes ? 60 : 1);
}
