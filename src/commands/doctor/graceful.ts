import { isControlPlane } from '../../core/annotations/control-plane.ts';
import { annotationText, parseAnnotations } from '../../core/annotations/parse.ts';
import { keyOf } from '../../core/annotations/table.ts';
import { hasLocalPolicy } from '../../core/api/service.ts';
import { isAlreadyManaged, scopeOf } from '../../core/ownership/scope.ts';
import type { ClusterRead } from '../../state/read-once.ts';
import { type DoctorFinding, objectOf, problem } from './codes.ts';
import { kubectl } from './kubectl.ts';

const RISKS = {
  graceful: 'the balancer can go on sending requests to a drained or dead Node',
  'prefer-same-node': 'every Node goes on forwarding requests to the pods of a dead Node',
} as const;

/** Recommends `graceful` and `prefer-same-node` for the running Services that never got them as defaults. */
export function checkGraceful({ services, snapshot }: ClusterRead): DoctorFinding[] {
  if (!snapshot.policy.graceful) return [];
  const running = services.filter(
    (one) =>
      snapshot.owners.isActive(one) && scopeOf(one, snapshot).kind === 'managed' && isAlreadyManaged(one, snapshot),
  );
  return running.flatMap((service) => {
    const parsed = parseAnnotations(service);
    const mayPrefer = service.spec.selector && !hasLocalPolicy(service) && !snapshot.nodeIndex.lacksSameNode;
    const wanted = mayPrefer ? (['graceful', 'prefer-same-node'] as const) : (['graceful'] as const);
    const lacking = wanted.filter((name) => annotationText(service, name) === undefined);
    const [first] = lacking;
    if (!first || parsed.values.graceful === false || isControlPlane(parsed)) return [];
    const trial = first === 'graceful' ? '. The new health check is rolled back if no target passes it' : '';
    return problem('not-graceful', objectOf(service), {
      key: keyOf(first),
      message: `It is not set, so ${RISKS[first]} for most of a minute.`,
      remedy: `Set it to "true", also in the manifest, or to "false" to keep things as they are${trial}:`,
      commands: [kubectl('annotate', 'service', service, ...lacking.map((name) => `${keyOf(name)}=true`))],
    });
  });
}
