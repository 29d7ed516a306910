/** For how long a pod must serve after it is told to stop, and the `preStop` sleep that makes it. The webhook and `doctor` share this. */

import { checkTiming, detectionSeconds, hasGracefulCheck } from '../annotations/health-check.ts';
import { GRACE_ANNOTATION, IGNORE_LABEL, PRE_STOP_ANNOTATION, PRODUCT } from '../api/names.ts';
import { type Service, tcpPorts } from '../api/service.ts';
import type { Container, Pod } from '../api/workload.ts';
import { scopeOf } from '../ownership/scope.ts';
import { parseService } from '../snapshot/parsed-service.ts';
import type { Snapshot } from '../snapshot/snapshot.ts';
import { type AnnotatedService, hasGracefulTargets, isLocal } from './pods.ts';

/** The time for kube-proxy on every Node to see that a pod is stopping, or for Hetzner to remove a target. */
export const MARGIN_SECONDS = 5;
const DEFAULT_GRACE_SECONDS = 30;

/** The sleep that outlasts a balancer which takes this long to notice. */
export function sleepToOutlast(seconds: number): number {
  return Math.ceil(seconds / 5) * 5 + MARGIN_SECONDS;
}

/** The sleep for a pod that these Services select, or 0. Only hcloud-warden reads `hcloud-warden/graceful`. */
export function sleepAmong(services: readonly Service[], snapshot: Snapshot): number {
  const managed = services.filter((service) => scopeOf(service, snapshot).kind === 'managed');
  return Math.max(0, ...managed.map((service) => sleepFor(parseService(service, snapshot))));
}

/** This follows from the Service alone, since the pods may come before its balancer. */
function sleepFor(input: AnnotatedService): number {
  if (!hasGracefulTargets(input)) return 0;
  if (!isLocal(input)) return MARGIN_SECONDS;
  const sleeps = tcpPorts(input.service).map(({ port }) => {
    const values = input.parsed.forPort(port);
    // A check of the NodePort passes until the pod is gone, so the target has to be removed after the new one has passed.
    const isRemoved = !hasGracefulCheck(values) || values['uses-proxyprotocol'];
    return sleepToOutlast(detectionSeconds(checkTiming(values))) + (isRemoved ? MARGIN_SECONDS : 0);
  });
  return Math.max(0, ...new Set(sleeps));
}

export function graceSecondsOf({ spec }: Pod): number {
  return spec?.terminationGracePeriodSeconds ?? DEFAULT_GRACE_SECONDS;
}

/**
 * Returns the pod with a sleep in each container that has no `preStop` hook, or the same object if it is left alone. All
 * containers are told to stop at once, and the one that serves may need the others. The grace period grows by the sleep,
 * since the API server refuses a sleep that is longer, and the program is to keep its time.
 */
export function withSleep(pod: Pod, seconds: number): Pod {
  const { metadata: { labels = {}, annotations = {} } = {}, spec: { containers = [], restartPolicy = 'Always' } = {} } =
    pod;
  const grace = graceSecondsOf(pod);
  const isExempt =
    restartPolicy !== 'Always' ||
    labels[IGNORE_LABEL] === 'true' ||
    labels['app.kubernetes.io/name'] === PRODUCT ||
    annotations['kubernetes.io/config.mirror'] !== undefined;
  // With no grace period, the kubelet runs no hook.
  const hasNoRoom = grace <= 0 || !Number.isSafeInteger(grace + seconds);
  const given = Number(annotations[PRE_STOP_ANNOTATION]);
  const hasOurs = ({ lifecycle }: Container): boolean => lifecycle?.preStop?.sleep?.seconds === given;
  // The webhook is called again after a later one has changed the pod.
  const isRepeat = containers.some(hasOurs);
  const isShortened = isRepeat && grace < Number(annotations[GRACE_ANNOTATION]);
  const isDue = seconds > 0 && !isExempt && !hasNoRoom && !isShortened;
  const changed = containers.map((container) => {
    const { sleep: _, ...others } = container.lifecycle?.preStop ?? {};
    const hasOthers = Object.keys(others).length > 0;
    // The API server would refuse two handlers in one hook, and that webhook may write its own again after this call.
    if (hasOurs(container) && (isShortened || hasOthers)) return withHook(container, hasOthers ? others : undefined);
    return isDue && !container.lifecycle?.preStop ? sleeping(container, isRepeat ? given : seconds) : container;
  });
  if (changed.every((container, at) => container === containers[at])) return pod;
  if (isRepeat) return { ...pod, spec: { ...pod.spec, containers: changed } };
  const recorded = { [PRE_STOP_ANNOTATION]: `${seconds}`, [GRACE_ANNOTATION]: `${grace + seconds}` };
  return {
    ...pod,
    metadata: { ...pod.metadata, annotations: { ...annotations, ...recorded } },
    spec: { ...pod.spec, terminationGracePeriodSeconds: grace + seconds, containers: changed },
  };
}

/** A probe that restarts the container may have a grace period of its own, which the hook counts against too. */
function sleeping(container: Container, seconds: number): Container {
  const probes = (['livenessProbe', 'startupProbe'] as const).flatMap((name) => {
    const grace = (container[name]?.terminationGracePeriodSeconds ?? Number.NaN) + seconds;
    return Number.isSafeInteger(grace) ? [[name, { ...container[name], terminationGracePeriodSeconds: grace }]] : [];
  });
  return { ...withHook(container, { sleep: { seconds } }), ...Object.fromEntries(probes) };
}

function withHook(container: Container, preStop: NonNullable<Container['lifecycle']>['preStop']): Container {
  return { ...container, lifecycle: { ...container.lifecycle, preStop } };
}
