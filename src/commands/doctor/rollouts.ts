/** Finds the workloads whose pods come and go faster than the balancer can follow, or can all be drained at once. */

import { checkTiming, detectionSeconds } from '../../core/annotations/health-check.ts';
import { annotationText, isControlPlane, parseAnnotations } from '../../core/annotations/parse.ts';
import { keyOf } from '../../core/annotations/table.ts';
import { hasLocalPolicy, type Service, selects, tcpPorts, withAnnotations } from '../../core/api/service.ts';
import { type Container, type LabelSelector, type Pod, type Workload, workloadName } from '../../core/api/workload.ts';
import { isLocal } from '../../core/desired/pods.ts';
import { graceSecondsOf, MARGIN_SECONDS, sleepAmong, sleepToOutlast, withSleep } from '../../core/desired/pre-stop.ts';
import { groupBy } from '../../core/group-by.ts';
import { drainRisk, NO_READY_PODS } from '../../core/health/causes.ts';
import { isAlreadyManaged, scopeOf } from '../../core/ownership/scope.ts';
import { parseService } from '../../core/snapshot/parsed-service.ts';
import type { Snapshot } from '../../core/snapshot/snapshot.ts';
import { QUICK_SECONDS } from '../../core/validation/listeners.ts';
import type { ClusterRead } from '../../state/read-once.ts';
import { type DoctorFinding, kubectl, objectOf, problem } from './findings.ts';

type DisruptionBudget = { readonly spec?: { readonly selector?: LabelSelector } };

/** A workload and a Service that selects it. `lag` is the time that the Service's balancer takes to notice a pod. */
interface Backend {
  readonly service: Service;
  readonly lag: number;
  /** The `preStop` sleep that outlasts the lag. */
  readonly seconds: number;
  /** Whether the report tells the Service to turn graceful. The other fields then assume that it has. */
  readonly turnsGraceful: boolean;
  readonly kind: string;
  readonly workload: Workload;
}

/** Whether the fix may change the health check, the traffic policy or the controller, and so what a rollout needs. */
function changesCheck({ code, key, message }: DoctorFinding): boolean {
  const codes = ['port-down', 'targets-unhealthy', 'balancer-deleted', 'hccm-skips-nodes', 'hccm-imports-balancer'];
  return (codes.includes(code) && message !== NO_READY_PODS.message) || key.includes('health-check-');
}

/**
 * Lists the workloads of each namespace that has a balancer. What may not be listed is only named as unseen. The advice is
 * for the state after the fixes of the problems in `found`, and is left out where that state is not known.
 */
export async function checkRollouts(
  read: ClusterRead,
  found: DoctorFinding[],
  addsSleep = false,
): Promise<DoctorFinding[]> {
  const { client, readErrors, services, snapshot } = read;
  const byObject = groupBy(found, ({ objects }) => objects[0]);
  const examined = services.flatMap((live) => {
    const own = byObject.get(objectOf(live)) ?? [];
    const turnsGraceful = own.some(({ code, key }) => code === 'not-graceful' && key === keyOf('graceful'));
    const service = turnsGraceful ? withAnnotations(live, { [keyOf('graceful')]: 'true' }) : live;
    const lag = snapshot.owners.isActive(live) ? lagOf(service, snapshot, turnsGraceful) : undefined;
    if (lag === undefined) return [];
    const seconds = Math.max(sleepAmong([service], snapshot), sleepToOutlast(lag));
    return { service, lag, seconds, turnsGraceful, isKnown: lag === 0 || !own.some(changesCheck) };
  });
  examined.sort((a, b) => b.seconds - a.seconds || b.lag - a.lag);
  const problems: DoctorFinding[] = [];
  for (const [namespace, neighbours] of groupBy(examined, ({ service }) => service.metadata.namespace)) {
    const list = <Item>(group: string, resource: string): Promise<Item[] | undefined> => {
      const items = client.list(`/${group}/v1/namespaces/${namespace}/${resource}`, (raw: Item) => raw);
      return readErrors.tryRead('extras', 'the workloads behind the Services', items);
    };
    const pods = (await list<Pod>('api', 'pods'))?.filter(({ metadata }) => !metadata?.deletionTimestamp) ?? [];
    const budgets = await list<DisruptionBudget>('apis/policy', 'poddisruptionbudgets');
    for (const kind of ['Deployment', 'DaemonSet', 'StatefulSet']) {
      for (const workload of (await list<Workload>('apis/apps', `${kind.toLowerCase()}s`)) ?? []) {
        const { replicas, template } = workload.spec ?? {};
        const backends = neighbours
          .filter(({ service }) => replicas !== 0 && selects(service, template?.metadata?.labels))
          .map((one) => ({ ...one, kind, workload }));
        const selectors = backends.map(({ service }) => service);
        const sleep = addsSleep ? sleepAmong(selectors, snapshot) : 0;
        const isKnown = backends.every((one) => one.isKnown);
        const rollouts = isKnown ? backends.flatMap((one) => checkRollout(one, sleep, pods)) : [];
        // A workload behind several Services gets one patch, which is that for the Service that needs the most.
        problems.push(...rollouts.map((one) => ({ ...one, ...rollouts[0], objects: one.objects })));
        if (kind !== 'DaemonSet') problems.push(...backends.flatMap((one) => checkDrain(one, snapshot, budgets)));
      }
    }
  }
  return problems;
}

/** `sleep` is what the pod webhook adds to a new pod, and `pods` are those of the namespace. */
function checkRollout(backend: Backend, sleep: number, pods: Pod[]): DoctorFinding[] {
  const { service, lag, seconds, turnsGraceful, kind, workload } = backend;
  const { minReadySeconds = 0, replicas = 1, template = {} } = workload.spec ?? {};
  const container = servingContainer(service, template);
  if (!container) return [];
  const needed = Math.max(seconds - MARGIN_SECONDS, 1);
  const stopsEarly = (pod: Pod): boolean => servingSeconds(service, pod) < needed;
  const created = withSleep(template, sleep);
  // Under a quick check, the other pods serve until the balancer has noticed the new one.
  const startsLate = minReadySeconds < lag && (lag > QUICK_SECONDS || (replicas === 1 && kind !== 'DaemonSet'));
  const subject = `rollout of the ${kind} ${workloadName(workload)} can drop requests`;
  const shared = 'A rollout of the workloads behind them can drop requests.';
  const first = turnsGraceful ? 'First fix not-graceful, which these figures assume. ' : '';
  const report = (message: string, remedy: string, ...commands: string[]): DoctorFinding[] => [
    problem('rollout-drops-requests', service, { message, remedy: first + remedy, commands, shared }),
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
  if (envoyHookOf(template)) return report(message, forEnvoy);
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
function checkDrain(backend: Backend, snapshot: Snapshot, budgets: DisruptionBudget[] | undefined): DoctorFinding[] {
  const { service, kind, workload } = backend;
  const risk = drainRisk(parseService(service, snapshot));
  if (risk) return [problem('drain-drops-requests', service, risk)];
  const { template = {}, selector } = workload.spec ?? {};
  const isCovered = budgets?.some(({ spec }) => matchesPod(spec?.selector, template)) ?? true;
  if (isCovered || (snapshot.endpointsOf(service)?.ready.size ?? 0) < 2) return [];
  const labels = Object.entries(selector?.matchLabels ?? service.spec.selector ?? {}).map((label) => label.join('='));
  const { name, namespace } = workload.metadata;
  const message = `No PodDisruptionBudget covers the ${kind} ${workloadName(workload)}, so a second drain can stop its last pod before the first is replaced.`;
  const remedy = "Add one, in its manifest or its chart's values. This command does it:";
  const command = `kubectl -n ${namespace} create poddisruptionbudget ${name} --selector=${labels.join()} --max-unavailable=1`;
  const shared = 'No PodDisruptionBudget covers the workloads behind them.';
  return [problem('drain-drops-requests', service, { message, remedy, commands: [command], shared })];
}

/** The seconds that the balancer takes to notice a pod. It is undefined for a Service with no selector or no listener. */
function lagOf(service: Service, snapshot: Snapshot, getsNewCheck: boolean): number | undefined {
  const { shared, held, hccm } = snapshot.owners.bindingOf(service);
  const ports = tcpPorts(service).map(({ port }) => port);
  const listeners = (shared ?? held ?? hccm)?.services.filter(({ listen_port }) => ports.includes(listen_port));
  if (!listeners?.length || Object.keys(service.spec.selector ?? {}).length === 0) return undefined;
  const input = parseService(service, snapshot);
  const checks = listeners.map(({ listen_port, health_check }) =>
    getsNewCheck ? checkTiming(input.parsed.forPort(listen_port)) : health_check,
  );
  // Under `Cluster` only kube-proxy has to notice.
  return isLocal(input) ? Math.max(...checks.map(detectionSeconds)) : 0;
}

/** The grace period covers the sleep, and leaves the process as long to stop as it had before. */
function podPatch(pod: Pod, { name }: Container, needsSleep: boolean, seconds: number): object {
  const preStop = { $patch: 'replace', sleep: { seconds } };
  return {
    terminationGracePeriodSeconds: graceSecondsOf(pod) + seconds,
    ...(needsSleep && { containers: [{ name, lifecycle: { preStop } }] }),
  };
}

/** Matches `sleep 15` in a hook, and the flags with which ingress-nginx, Traefik and Envoy Gateway go on serving. */
const DELAY =
  /(?:\bsleep\s+|--(?:shutdown-grace-period|health-check-failure-delay)[= ]|\.requestAcceptGraceTimeout=)(\d+)(m(?!s))?(?!\d|ms)/i;

/** The container that declares one of the Service's target ports, or else the first. */
function servingContainer(service: Service, { spec }: Pod): Container | undefined {
  const targetPorts = tcpPorts(service).map(({ port, targetPort }) => targetPort || port);
  const declares = ({ ports = [] }: Container): boolean =>
    ports.some(({ name = '', containerPort }) => targetPorts.includes(name) || targetPorts.includes(containerPort));
  return spec?.containers?.find(declares) ?? spec?.containers?.[0];
}

/**
 * For how long a pod goes on serving after it is told to stop. A hook that cannot be judged is trusted. A program that
 * delays its own end fails its readiness probe meanwhile, and under `Local` kube-proxy then stops forwarding to it.
 */
function servingSeconds(service: Service, pod: Pod, grace: number = graceSecondsOf(pod)): number {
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

const RISKS = {
  graceful: 'the balancer can go on sending requests to a drained or dead Node',
  'prefer-same-node': 'every Node goes on forwarding requests to the pods of a dead Node',
} as const;

/** Recommends `graceful` and `prefer-same-node` for the running Services that never got them as defaults. */
export function checkGraceful({ services, snapshot }: ClusterRead): DoctorFinding[] {
  if (!snapshot.policy.graceful) return [];
  return services.flatMap((service) => {
    const isManaged = snapshot.owners.isActive(service) && scopeOf(service, snapshot).kind === 'managed';
    if (!isManaged || !isAlreadyManaged(service, snapshot)) return [];
    const parsed = parseAnnotations(service);
    const mayPrefer = service.spec.selector && !hasLocalPolicy(service) && !snapshot.nodeIndex.lacksSameNode;
    const wanted = mayPrefer ? (['graceful', 'prefer-same-node'] as const) : (['graceful'] as const);
    const lacking = wanted.filter((name) => annotationText(service, name) === undefined);
    const [first] = lacking;
    if (!first || parsed.values.graceful === false || isControlPlane(parsed)) return [];
    const trial = first === 'graceful' ? '. The new health check is rolled back if no target passes it' : '';
    return problem('not-graceful', service, {
      key: keyOf(first),
      message: `It is not set, so ${RISKS[first]} for most of a minute.`,
      remedy: `Set it to "true", also in the manifest, or to "false" to keep things as they are${trial}:`,
      commands: [kubectl('annotate', 'service', service, ...lacking.map((name) => `${keyOf(name)}=true`))],
    });
  });
}

function matchesPod(selector: LabelSelector | undefined, { metadata: { labels = {} } = {} }: Pod): boolean {
  const { matchLabels = {}, matchExpressions = [] } = selector ?? {};
  return (
    selector !== undefined &&
    Object.entries(matchLabels).every(([key, value]) => labels[key] === value) &&
    matchExpressions.every(({ key, operator, values }) => {
      const isThere = Object.hasOwn(labels, key) && (values?.includes(labels[key] ?? '') ?? true);
      return isThere === (operator === 'In' || operator === 'Exists');
    })
  );
}
