/** Finds the workloads whose pods come and go faster than the balancer's health check can follow. */

import { type Service, type StringMap, tcpPorts } from '../../core/api/service.ts';
import { type Container, containersOf, type Workload, workloadName } from '../../core/api/workload.ts';
import { isLocal } from '../../core/desired/pods.ts';
import { detectionSeconds } from '../../core/health/assess.ts';
import { parseService } from '../../core/snapshot/parsed-service.ts';
import type { Snapshot } from '../../core/snapshot/snapshot.ts';
import type { ClusterRead } from '../../state/read-once.ts';
import { type DoctorFinding, objectOf, problem } from './codes.ts';
import { kubectl } from './kubectl.ts';

const KINDS = ['Deployment', 'DaemonSet', 'StatefulSet'] as const;
type Kind = (typeof KINDS)[number];

/** The seconds for which a new pod must be ready before an old one stops, and for which the old one must then serve. */
interface Overlap {
  readonly ready: number;
  readonly serving: number;
}

/** Under `externalTrafficPolicy: Cluster` the balancer need not notice a pod. Only kube-proxy on every Node must. */
const UNDER_CLUSTER: Overlap = { ready: 0, serving: 1 };
const DEFAULT_GRACE_SECONDS = 30;
/** Matches `sleep 15` in a hook, and the flags with which ingress-nginx and Traefik go on serving after SIGTERM. */
const DELAY = /(?:\bsleep\s+|--shutdown-grace-period[= ]|\.requestAcceptGraceTimeout=)(\d+)(m(?!s))?(?!\d|ms)/i;

/** Lists the workloads of each namespace that has a balancer. One that may not be listed is only named as unseen. */
export async function checkRollouts({ client, readErrors, services, snapshot }: ClusterRead): Promise<DoctorFinding[]> {
  const examined = services.filter((service) => snapshot.owners.isActive(service) && overlapFor(service, snapshot));
  const problems: DoctorFinding[] = [];
  for (const namespace of new Set(examined.map(({ metadata }) => metadata.namespace))) {
    for (const kind of KINDS) {
      const read = client.list(`/apis/apps/v1/namespaces/${namespace}/${kind.toLowerCase()}s`, (raw: Workload) => raw);
      const workloads = (await readErrors.tryRead('extras', 'the workloads behind the Services', read)) ?? [];
      for (const service of examined.filter(({ metadata }) => metadata.namespace === namespace)) {
        problems.push(...workloads.flatMap((workload) => checkRollout(service, kind, workload, snapshot)));
      }
    }
  }
  return problems;
}

export function checkRollout(service: Service, kind: Kind, workload: Workload, snapshot: Snapshot): DoctorFinding[] {
  const needed = overlapFor(service, snapshot);
  const { minReadySeconds = 0, replicas, template } = workload.spec ?? {};
  const container = servingContainer(service, workload);
  if (!needed || !container || replicas === 0 || !selects(service, template?.metadata?.labels)) return [];
  const grace = template?.spec?.terminationGracePeriodSeconds ?? DEFAULT_GRACE_SECONDS;
  const delay = shutdownDelayOf(container);
  const serving = Math.min(delay, grace);
  const shortfalls = [
    minReadySeconds < needed.ready && `an old pod stops once a new one has been ready for ${minReadySeconds} s`,
    serving < needed.serving &&
      (serving > 0 ? `a stopping pod serves for ${serving} s` : 'a stopping pod has no preStop delay'),
  ].filter(Boolean);
  if (shortfalls.length === 0) return [];

  const ready = Math.ceil(needed.ready / 5) * 5;
  const sleep = ready + 5;
  const fixes = {
    ...(minReadySeconds < needed.ready && { minReadySeconds: ready }),
    ...(serving < needed.serving && { template: { spec: podPatch(container, delay < needed.serving, sleep, grace) } }),
  };
  const lag =
    needed === UNDER_CLUSTER
      ? 'kube-proxy needs a moment to stop using a pod'
      : `the health check takes up to ${needed.ready} s to notice a pod come or go`;
  const settings = `${ready > 0 ? `minReadySeconds: ${ready} and ` : ''}a preStop sleep of ${sleep} s`;
  return [
    problem('rollout-drops-requests', objectOf(service), {
      message: `A rollout of the ${kind} ${workloadName(workload)} can drop requests: ${shortfalls.join(', and ')}, while ${lag}.`,
      remedy: `Give it ${settings}, in its manifest or its chart's values. This command does it, and starts a rollout if the pods change:`,
      commands: [kubectl('patch', kind.toLowerCase(), workload, '-p', JSON.stringify({ spec: fixes }))],
    }),
  ];
}

/** Returns undefined for a Service that selects no pods, or that has no listener. */
function overlapFor(service: Service, snapshot: Snapshot): Overlap | undefined {
  const { owners } = snapshot;
  const balancer = owners.bindingOf(service).shared ?? owners.bindingOf(service).held ?? owners.bindingOf(service).hccm;
  const listeners = balancer?.services.filter((one) => tcpPorts(service).some(({ port }) => port === one.listen_port));
  if (!listeners?.length || Object.keys(service.spec.selector ?? {}).length === 0) return undefined;
  if (!isLocal(parseService(service, snapshot))) return UNDER_CLUSTER;
  const seconds = Math.max(...listeners.map(({ health_check }) => detectionSeconds(health_check)));
  return { ready: seconds, serving: seconds };
}

function selects({ spec }: Service, labels: StringMap = {}): boolean {
  return Object.entries(spec.selector ?? {}).every(([key, value]) => labels[key] === value);
}

/** The container that declares one of the Service's target ports, or else the first. */
function servingContainer(service: Service, workload: Workload): Container | undefined {
  const targetPorts = tcpPorts(service).map(({ port, targetPort }) => targetPort || port);
  const containers = containersOf(workload);
  const declares = ({ ports = [] }: Container): boolean =>
    ports.some(({ name = '', containerPort }) => targetPorts.includes(name) || targetPorts.includes(containerPort));
  return containers.find(declares) ?? containers[0];
}

/** For how many seconds the container serves after it is told to stop. A hook that cannot be judged is trusted. */
function shutdownDelayOf({ lifecycle, command = [], args = [] }: Container): number {
  const hook = lifecycle?.preStop;
  const hookText = hook?.exec?.command?.join(' ') ?? '';
  const flags = [...command, ...args].filter((word) => word.startsWith('--')).join(' ');
  // The hook of ingress-nginx's chart only sends SIGTERM, and waits for the process to end.
  const unjudged = hook && hookText !== '/wait-shutdown' ? Number.POSITIVE_INFINITY : 0;
  return (hook?.sleep?.seconds ?? secondsIn(hookText) ?? unjudged) + (secondsIn(flags) ?? 0);
}

function secondsIn(text: string): number | undefined {
  const [, count, minutes] = DELAY.exec(text) ?? [];
  return count === undefined ? undefined : Number(count) * (minutes ? 60 : 1);
}

/** The grace period covers the sleep, and leaves the process as long to stop as it had before. */
function podPatch({ name }: Container, needsSleep: boolean, seconds: number, grace: number): object {
  const preStop = { $patch: 'replace', sleep: { seconds } };
  return {
    terminationGracePeriodSeconds: grace + seconds,
    ...(needsSleep && { containers: [{ name, lifecycle: { preStop } }] }),
  };
}
