// How the problems that the checks found become the list in a report: one finding for each cause, and causes first.

import { DOCTOR_CODES } from '../../core/api/doctor-codes.ts';
import { isError } from '../../core/api/findings.ts';
import type { Service } from '../../core/api/service.ts';
import { groupBy } from '../../core/group-by.ts';
import { withoutAccepted } from '../../core/validation/accept.ts';
import { type Cause, type DoctorFinding, objectOf } from './findings.ts';

export interface ListedFinding extends Omit<DoctorFinding, 'causes' | 'shared'> {
  /** The problems that follow from this one and go away with it, and each object's own message if those differ. */
  readonly effects: readonly Pick<DoctorFinding, 'code' | 'objects' | 'message'>[];
}

export function withoutPorts(text: string): string {
  return text.replace(/\b(?:the )?(port|targetPort) \d+(?: and \d+)*/g, 'the $1');
}

const ORDER = Object.keys(DOCTOR_CODES);

/** Admission's findings are mistakes in a Service, as a wrong selector is. */
function rankOf({ code }: ListedFinding): number {
  return ORDER.indexOf(ORDER.includes(code) ? code : 'selector-on-server');
}

/** Lists the `wanted` problems. One whose cause is among `all` is listed as an effect of that cause. */
export function listFindings(all: readonly DoctorFinding[], wanted = all): ListedFinding[] {
  const links = [...groupBy(wanted, rootFinder(all))].flatMap(([roots, found]) => {
    const effects = found.filter((one) => one !== roots[0]);
    return roots.map((root) => ({ root, effects }));
  });
  const groups = groupBy(links, ({ root: { code, key, message, remedy, shared } }) =>
    JSON.stringify([code, key, ...(shared ? [shared, withoutPorts(remedy)] : [message, remedy])]),
  );
  return [...groups.values()]
    .map((group) => {
      const members = [...new Set(group.map(({ root }) => root))];
      return merge(group[0].root, members, [...new Set(group.map(({ effects }) => effects))].flat());
    })
    .sort((a, b) => a.severity.localeCompare(b.severity) || rankOf(a) - rankOf(b));
}

/** A warning with an error among its effects is an error. */
function merge(first: DoctorFinding, members: DoctorFinding[], effects: DoctorFinding[]): ListedFinding {
  const { causes: _, shared, ...fields } = first;
  const differ = members.some(({ message }) => message !== first.message);
  const objectsOf = (some: DoctorFinding[]): string[] => [...new Set(some.flatMap(({ objects }) => objects))];
  const alike = [...groupBy(differ ? [...members, ...effects] : effects, (one) => one.code + one.message).values()];
  return {
    ...fields,
    ...(differ && shared && { message: shared }),
    ...(members.some(({ remedy }) => remedy !== first.remedy) && { remedy: withoutPorts(first.remedy) }),
    severity: [...members, ...effects].some(isError) ? 'error' : 'warning',
    objects: objectsOf(members),
    commands: [...new Set(members.flatMap(({ commands }) => commands))],
    effects: alike.map((same) => ({ code: same[0].code, objects: objectsOf(same), message: same[0].message })),
  };
}

/** Returns a function that follows a problem's causes to their start. Problems with the same cause get the same array. */
function rootFinder(problems: readonly DoctorFinding[]): (effect: DoctorFinding) => readonly DoctorFinding[] {
  const subjectsOf = ({ objects }: DoctorFinding): readonly string[] => (objects.length > 0 ? objects : ['']);
  // The first problem is enough, since each one is reported whether or not it explains another.
  const byCodeAndObject = new Map(
    problems.toReversed().flatMap((one) => subjectsOf(one).map((object) => [`${one.code} ${object}`, one])),
  );
  const search = ({ codes, objects }: Required<Cause>): readonly DoctorFinding[] => {
    const found = objects.flatMap((object) => {
      const keys = codes.flatMap((code) => [`${code} ${object}`, `${code} `]);
      return keys.flatMap((key) => byCodeAndObject.get(key) ?? []).slice(0, 1);
    });
    return found.length === objects.length ? [...new Set(found.flatMap(rootsOf))] : [];
  };
  // Hundreds of Services may name the same thousands of Nodes as their cause.
  const searched = new Map<string, readonly DoctorFinding[]>();
  const rootsOf = (effect: DoctorFinding): readonly DoctorFinding[] => {
    for (const { codes, objects = subjectsOf(effect) } of effect.causes ?? []) {
      const key = `${codes} ${objects}`;
      const roots = searched.get(key) ?? search({ codes, objects });
      searched.set(key, roots);
      if (roots.length > 0) return roots;
    }
    return [effect];
  };
  return rootsOf;
}

/** Leaves out each warning that its Service accepts. */
export function withoutAcceptedProblems(services: readonly Service[], problems: DoctorFinding[]): DoctorFinding[] {
  const byObject = new Map(services.map((service) => [objectOf(service), service]));
  return problems.flatMap((found) => {
    const service = byObject.get(found.objects[0] ?? '');
    return service ? withoutAccepted([found], service) : found;
  });
}
