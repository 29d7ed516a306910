/** Finds the workloads whose pods come and go faster than the balancer can follow, or can all be drained at once. */

import { detectionSeconds } from '../../core/annotations/health-check.ts';
import { type Service, selects, tcpPorts } from '../../core/api/service.ts';
import {
  type Container,
  type LabelSelector,
  matchesPod,
  type Pod,
  type Workload,
  workloadName,
} from '../../core/api/workload.ts';
import { isLocal } from '../../core/desired/pods.ts';
import { graceSecondsOf, MARGIN_SECONDS, sleepAmong, sleepToOutlast, withSleep } from '../../core/desired/pre-stop.ts';
import { drainRisk } from '../../core/health/causes.ts';
import { parseService } from '../../core/snapshot/parsed-service.ts';
import type { Snapshot } from '../../core/snapshot/snapshot.ts';
import { QUICK_SECONDS } from '../../core/validation/graceful.ts';
import type { ClusterRead } from '../../state/read-once.ts';
import { type DoctorFinding, objectOf, problem } from './codes.ts';
import { kubectl } from './kubectl.ts';
import { isEnvoyGateway, servingContainer, servingSeconds } from './shutdown.ts';

const KINDS = ['Deployment', 'DaemonSet', 'StatefulSet'] as const;
type Kind = (typeof KINDS)[number];

interface DisruptionBudget {
  readonly spec?: { readonly selector?: LabelSelector };
}

/** Lists the workloads of each namespace that has a balancer. What may not be listed is only named as unseen. */
export async function checkRollouts(read: ClusterRead, addsSleep: boolean): Promise<DoctorFinding[]> {
  const { client, readErrors, services, snapshot } = read;
  const examined = services.filter((one) => snapshot.owners.isActive(one) && lagOf(one, snapshot) !== undefined);
  const problems: DoctorFinding[] = [];
  for (const namespace of new Set(examined.map(({ metadata }) => metadata.namespace))) {
    const list = <Item>(group: string, resource: string): Promise<Item[] | undefined> => {
      const items = client.list(`/${group}/v1/namespaces/${namespace}/${resource}`, (raw: Item) => raw);
      return readErrors.tryRead('extras', 'the workloads behind the Services', items);
    };
    const neighbours = examined.filter(({ metadata }) => metadata.namespace === namespace);
    const pods = (await list<Pod>('api', 'pods'))?.filter(({ metadata }) => !metadata?.deletionTimestamp) ?? [];
    const budgets = await list<DisruptionBudget>('apis/policy', 'poddisruptionbudgets');
    for (const kind of KINDS) {
      for (const workload of (await list<Workload>('apis/apps', `${kind.toLowerCase()}s`)) ?? []) {
        const selecting = neighbours.filter((service) => selects(service, workload.spec?.template?.metadata?.labels));
        const sleep = addsSleep ? sleepAmong(selecting, snapshot) : 0;
        for (const service of workload.spec?.replicas === 0 ? [] : selecting) {
          problems.push(...checkRollout(service, kind, workload, snapshot, { sleep, pods }));
          if (kind !== 'DaemonSet') problems.push(...checkDrain(service, kind, workload, snapshot, budgets));
        }
      }
    }
  }
  return problems;
}

/** `sleep` is what the pod webhook adds to a new pod, and `pods` are those of the namespace. */
export function checkRollout(
  service: Service,
  kind: Kind,
  workload: Workload,
  snapshot: Snapshot,
  { sleep = 0, pods = [] }: { sleep?: number; pods?: readonly Pod[] } = {},
): DoctorFinding[] {
  const lag = lagOf(service, snapshot);
  const { minReadySeconds = 0, replicas = 1, template = {} } = workload.spec ?? {};
  const container = servingContainer(service, template);
  if (lag === undefined || !container || replicas === 0 || !selects(service, template.metadata?.labels)) return [];
  const seconds = Math.max(sleepAmong([service], snapshot), sleepToOutlast(lag));
  const needed = Math.max(seconds - MARGIN_SECONDS, 1);
  const stopsEarly = (pod: Pod): boolean => servingSeconds(service, pod) < needed;
  const created = withSleep(template, sleep);
  // Under a quick check, the other pods serve until the balancer has noticed the new one.
  const startsLate = minReadySeconds < lag && (lag > QUICK_SECONDS || (replicas === 1 && kind !== 'DaemonSet'));
  const subject = `rollout of the ${kind} ${workloadName(workload)} can drop requests`;
  const report = (message: string, remedy: string, ...commands: string[]): DoctorFinding[] => [
    problem('rollout-drops-requests', objectOf(service), { message, remedy, commands }),
  ];
  if (!startsLate && !stopsEarly(created)) {
    const isOwn = (pod: Pod): boolean => matchesPod(workload.spec?.selector, pod);
    if (!pods.some((pod) => isOwn(pod) && stopsEarly(pod))) return [];
    const message = `The next ${subject}: its running pods lack the preStop sleep that new ones get.`;
    const command = kubectl('rollout restart', kind.toLowerCase(), workload);
    return report(message, 'Replace them once, at a quiet time:', command);
  }

  const serving = servingSeconds(service, created);
  const ending =
    servingSeconds({ ...service, spec: { ports: service.spec.ports } }, created) > 0
      ? 'a stopping pod fails its readiness probe at once, so its Node drops requests during its shutdown delay'
      : 'a stopping pod has no preStop delay';
  const shortfalls = [
    startsLate && `an old pod stops once a new one has been ready for ${minReadySeconds} s`,
    stopsEarly(created) && (serving > 0 ? `a stopping pod serves for ${serving} s` : ending),
  ].filter(Boolean);
  const cause =
    lag > 0
      ? `the health check takes up to ${lag} s to notice a pod come or go`
      : 'kube-proxy needs a moment to stop using a pod';
  const message = `A ${subject}: ${shortfalls.join(', and ')}, while ${cause}.`;
  const forEnvoy = `In its EnvoyProxy, set shutdown.healthCheckFailureDelay and shutdown.minDrainDuration to ${seconds}s, and run two replicas.`;
  if (isEnvoyGateway(template)) return report(message, forEnvoy);
  const ready = sleepToOutlast(lag) - MARGIN_SECONDS;
  const needsSleep = servingSeconds(service, template, Number.POSITIVE_INFINITY) < needed;
  const fixes = {
    ...(startsLate && { minReadySeconds: ready }),
    ...(stopsEarly(created) && { template: { spec: podPatch(template, container, needsSleep, seconds) } }),
  };
  const settings = [startsLate && `minReadySeconds: ${ready}`, fixes.template && `a preStop sleep of ${seconds} s`];
  const remedy = `Give it ${settings.filter(Boolean).join(' and ')}, in its manifest or its chart's values. This command does it, and starts a rollout if the pods change:`;
  return report(message, remedy, kubectl('patch', kind.toLowerCase(), workload, '-p', JSON.stringify({ spec: fixes })));
}

/** `budgets` is undefined if they could not be read. */
function checkDrain(
  service: Service,
  kind: Kind,
  workload: Workload,
  snapshot: Snapshot,
  budgets: readonly DisruptionBudget[] | undefined,
): DoctorFinding[] {
  const risk = drainRisk(parseService(service, snapshot));
  if (risk) return [problem('drain-drops-requests', objectOf(service), risk)];
  const { template = {}, selector } = workload.spec ?? {};
  const isCovered = budgets?.some(({ spec }) => matchesPod(spec?.selector, template)) ?? true;
  if (isCovered || (snapshot.endpointsOf(service)?.ready.size ?? 0) < 2) return [];
  const labels = Object.entries(selector?.matchLabels ?? service.spec.selector ?? {}).map((label) => label.join('='));
  const { name, namespace } = workload.metadata;
  const message = `No PodDisruptionBudget covers the ${kind} ${workloadName(workload)}, so a second drain can stop its last pod before the first is replaced.`;
  const remedy = "Add one, in its manifest or its chart's values. This command does it:";
  const command = `kubectl -n ${namespace} create poddisruptionbudget ${name} --selector=${labels.join()} --max-unavailable=1`;
  return [problem('drain-drops-requests', objectOf(service), { message, remedy, commands: [command] })];
}

/** The seconds that the balancer takes to notice a pod. It is undefined for a Service with no selector or no listener. */
function lagOf(service: Service, snapshot: Snapshot): number | undefined {
  const { shared, held, hccm } = snapshot.owners.bindingOf(service);
  const ports = tcpPorts(service).map(({ port }) => port);
  const listeners = (shared ?? held ?? hccm)?.services.filter(({ listen_port }) => ports.includes(listen_port));
  if (!listeners?.length || Object.keys(service.spec.selector ?? {}).length === 0) return undefined;
  // Under `Cluster` only kube-proxy has to notice.
  if (!isLocal(parseService(service, snapshot))) return 0;
  return Math.max(...listeners.map(({ health_check }) => detectionSeconds(health_check)));
}

/** The grace period covers the sleep, and leaves the process as long to stop as it had before. */
function podPatch(pod: Pod, { name }: Container, needsSleep: boolean, seconds: number): object {
  const preStop = { $patch: 'replace', sleep: { seconds } };
  return {
    terminationGracePeriodSeconds: graceSecondsOf(pod) + seconds,
    ...(needsSleep && { containers: [{ name, lifecycle: { preStop } }] }),
  };
}
