import type { Service } from '../../core/api/service.ts';
import { withoutAccepted } from '../../core/validation/accept.ts';
import { type DoctorFinding, objectOf } from './codes.ts';

/** Leaves out each warning that is about Services only, all of which accept it. */
export function withoutAcceptedProblems(
  services: readonly Service[],
  problems: readonly DoctorFinding[],
): DoctorFinding[] {
  const byObject = new Map(services.map((service) => [objectOf(service), service]));
  return problems.flatMap((found) => {
    const results = found.objects.map((object) => {
      const service = byObject.get(object);
      return service ? withoutAccepted([found], service) : [found];
    });
    return results.length === 0 ? found : results.flat().slice(0, 1);
  });
}
