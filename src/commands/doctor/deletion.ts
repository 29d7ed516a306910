// Services that have been deleted, and that a finalizer keeps.
import { CLOUD_PROVIDER_FINALIZER, FINALIZER } from '../../core/api/names.ts';
import { hasFinalizer, readyCondition, type Service } from '../../core/api/service.ts';
import { listSome, quote } from '../../core/text.ts';
import { NOT_WORKING } from './causes.ts';
import { type DoctorFinding, type Fix, objectOf, type ProblemDetails, problem } from './codes.ts';
import { type ControllerRead, howToStart, whyNotRunning } from './controller.ts';
import { kubectl } from './kubectl.ts';

/** A cleanup takes seconds. A deletion with no known obstacle counts as stuck only after this long. */
const PATIENCE_MINUTES = 2;

export function checkDeletions(clusterRead: ControllerRead, now: number): DoctorFinding[] {
  return clusterRead.services.flatMap((service) => {
    const { deletionTimestamp, finalizers = [] } = service.metadata;
    const isBalanced = [FINALIZER, CLOUD_PROVIDER_FINALIZER].some((name) => hasFinalizer(service, name));
    if (!deletionTimestamp || finalizers.length === 0 || !(isBalanced || service.spec.type === 'LoadBalancer'))
      return [];
    const isOverdue = now - Date.parse(deletionTimestamp) > PATIENCE_MINUTES * 60_000;
    const details = obstacleOf(service, clusterRead) ?? (isOverdue ? overdue(service, clusterRead) : undefined);
    return details ? problem('deletion-stuck', objectOf(service), details) : [];
  });
}

function obstacleOf(service: Service, clusterRead: ControllerRead): ProblemDetails | undefined {
  if (!hasFinalizer(service, FINALIZER)) return hccmObstacleOf(service, clusterRead);
  const waits = `The deletion waits for the finalizer ${FINALIZER}`;
  if (!clusterRead.hasLeader) {
    const message = `${waits}, and ${whyNotRunning(clusterRead)}.`;
    if (clusterRead.install !== 'absent')
      return { message, ...howToStart(clusterRead), causes: [{ codes: NOT_WORKING }] };
    const remedy =
      'Install hcloud-warden again, and it cleans up at Hetzner. Or let the deletion finish and keep the balancer, which goes on costing money:';
    return { message, remedy, commands: ['hcloud-warden release'] };
  }
  const condition = readyCondition(service);
  if (!['CleanupFailed', 'WrongProject', 'TokenRejected', 'SecondWriter'].includes(condition?.reason ?? ''))
    return undefined;
  return {
    message: `${waits}, because the cleanup at Hetzner cannot finish. ${condition?.message}`,
    remedy: 'Remove that obstacle. The cleanup is retried by itself, and the deletion then finishes.',
    causes: [{ codes: NOT_WORKING }],
  };
}

/** Only an HCCM that was found and is switched off proves that nothing will remove its finalizer. */
function hccmObstacleOf(service: Service, clusterRead: ControllerRead): ProblemDetails | undefined {
  const { hccm, hasLeader, snapshot } = clusterRead;
  const isTakenOver = hasLeader && snapshot.policy.manage === 'all';
  if (!hasFinalizer(service, CLOUD_PROVIDER_FINALIZER) || !hccm || snapshot.hccm !== 'off' || isTakenOver)
    return undefined;
  return {
    message: `The deletion waits for the finalizer ${CLOUD_PROVIDER_FINALIZER}, and HCCM's balancer controller is off.`,
    ...withoutHccm(service, clusterRead),
  };
}

/** The command that removes the finalizer is given only when it leaves no balancer behind. */
function withoutHccm(service: Service, { snapshot }: ControllerRead): Fix {
  if (snapshot.cloud.balancers && !snapshot.owners.bindingOf(service).hccm) {
    const patch = { metadata: { '$deleteFromPrimitiveList/finalizers': [CLOUD_PROVIDER_FINALIZER] } };
    return {
      remedy: 'The project has no balancer for the Service, so remove the finalizer:',
      commands: [kubectl('patch', 'service', service, '-p', JSON.stringify(patch))],
    };
  }
  return {
    remedy:
      "Turn HCCM's balancer controller on, or run hcloud-warden with --manage all. Either one deletes the balancer. To preview that:",
    commands: ['hcloud-warden plan --manage all'],
  };
}

function overdue(service: Service, clusterRead: ControllerRead): ProblemDetails {
  const { hccm, install } = clusterRead;
  const names = (service.metadata.finalizers ?? []).map((name) => quote(name, 128));
  const message = `The deletion has waited more than ${PATIENCE_MINUTES} minutes for the finalizer ${listSome(names, 3)}.`;
  const describe = kubectl('describe', 'service', service);
  const remedy = "The Service's Events and the controller's log say why the cleanup fails:";
  if (hasFinalizer(service, FINALIZER)) {
    const logs = typeof install === 'string' ? [] : [kubectl('logs', 'deployment', install)];
    return { message, remedy, commands: [describe, ...logs], causes: [{ codes: NOT_WORKING }] };
  }
  if (hasFinalizer(service, CLOUD_PROVIDER_FINALIZER)) {
    if (!hccm) return { message: `${message} No HCCM was found.`, ...withoutHccm(service, clusterRead) };
    return { message, remedy, commands: [describe, kubectl('logs', hccm.resource, hccm.raw)] };
  }
  return {
    message,
    remedy: 'The finalizer belongs to another controller. Start or repair that controller.',
    commands: [describe],
  };
}
