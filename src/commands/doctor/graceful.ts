import { isControlPlane } from '../../core/annotations/control-plane.ts';
import { annotationText, parseAnnotations } from '../../core/annotations/parse.ts';
import { keyOf } from '../../core/annotations/table.ts';
import { isAlreadyManaged, scopeOf } from '../../core/ownership/scope.ts';
import type { ClusterRead } from '../../state/read-once.ts';
import { type DoctorFinding, objectOf, problem } from './codes.ts';
import { kubectl } from './kubectl.ts';

/** Recommends `hcloud-warden/graceful` for the running Services that never got it as a default. */
export function checkGraceful({ services, snapshot }: ClusterRead): DoctorFinding[] {
  if (!snapshot.policy.graceful) return [];
  const lacking = services.filter(
    (service) =>
      annotationText(service, 'graceful') === undefined &&
      snapshot.owners.isActive(service) &&
      scopeOf(service, snapshot).kind === 'managed' &&
      isAlreadyManaged(service, snapshot) &&
      !isControlPlane(parseAnnotations(service)),
  );
  return lacking.map((service) =>
    problem('not-graceful', objectOf(service), {
      key: keyOf('graceful'),
      message:
        'It is not set, so the balancer can go on sending requests to a drained or dead Node for most of a minute.',
      remedy:
        'Set it to "true", also in the manifest, or to "false" to keep things as they are. The new health check is rolled back if no target passes it:',
      commands: [kubectl('annotate', 'service', service, `${keyOf('graceful')}=true`)],
    }),
  );
}
