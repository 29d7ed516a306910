// A finding of doctor: how it is made, the commands in its fix, and how the findings become a report's list.

import { DOCTOR_CODES } from '../../core/api/doctor-codes.ts';
import { type Finding, findingsOf, isError, type Problem } from '../../core/api/findings.ts';
import { PRODUCT } from '../../core/api/names.ts';
import { type Service, serviceKey } from '../../core/api/service.ts';
import { groupBy } from '../../core/group-by.ts';
import { shellWord } from '../../core/text.ts';
import { withoutAccepted } from '../../core/validation/accept.ts';

export interface DoctorFinding extends Finding {
  /** The affected objects, as `Node/name`, `Service/namespace/name` or `Balancer/ID`. Empty for the whole cluster. */
  readonly objects: readonly string[];
  /** The commands that carry out the remedy, each ready to paste. */
  readonly commands: readonly string[];
  /** The problems that follow from this one, and go away with it. `foldEffects` fills it in. */
  readonly effects?: readonly Effect[];
  /** What may explain this problem. The first cause that is found counts. `foldEffects` removes the field. */
  readonly causes?: readonly Cause[] | undefined;
}

type Effect = Pick<DoctorFinding, 'code' | 'objects' | 'message'>;

/** A cause is found if each of its objects, or the whole cluster, has a problem with one of its codes. */
export interface Cause {
  readonly codes: readonly string[];
  /** By default the objects of the problem that is explained. */
  readonly objects?: readonly string[];
}

export type ProblemDetails = Problem & Partial<Pick<DoctorFinding, 'key' | 'commands' | 'causes'>>;
export type Fix = Pick<ProblemDetails, 'remedy' | 'commands'>;

const doctorFinding = findingsOf(DOCTOR_CODES);

export function problem(
  code: keyof typeof DOCTOR_CODES,
  subject: Service | string | undefined,
  { key = '', message, remedy, commands = [], causes }: ProblemDetails,
): DoctorFinding {
  const object = typeof subject === 'object' ? objectOf(subject) : subject;
  return { ...doctorFinding(code, key, message, remedy), objects: object ? [object] : [], commands, causes };
}

export function objectOf(service: Service): string {
  return `Service/${serviceKey(service)}`;
}

/** Merges the problems that differ only in their objects, commands and effects, and sorts errors before warnings. */
export function groupProblems(problems: readonly DoctorFinding[]): DoctorFinding[] {
  return mergeAlike(problems, ({ code, key, message, remedy }) => [code, key, message, remedy])
    .map(({ merged, members }): DoctorFinding => {
      const all = members.flatMap((one) => one.effects ?? []);
      const effects = mergeAlike(all, ({ code, message }) => [code, message]).map((group) => group.merged);
      const [only] = effects.length === 1 ? effects : [];
      return {
        ...merged,
        severity: members.some(isError) ? 'error' : 'warning',
        commands: [...new Set(members.flatMap(({ commands }) => commands))],
        // A finding that lists each object's own message needs no list for one.
        ...(only?.code === merged.code ? { message: only.message, effects: [] } : { effects }),
      };
    })
    .sort((a, b) => a.severity.localeCompare(b.severity));
}

function mergeAlike<Item extends Effect>(
  items: readonly Item[],
  likenessOf: (item: Item) => readonly string[],
): { merged: Item; members: readonly Item[] }[] {
  const groups = groupBy(items, (item) => JSON.stringify(likenessOf(item)));
  return [...groups.values()].map((members) => ({
    merged: { ...members[0], objects: [...new Set(members.flatMap(({ objects }) => objects))] },
    members,
  }));
}

/** The problems of a Node that keep it from being a target. */
const NODE_IDENTITY = [
  'provider-id-empty',
  'provider-id-skipped',
  'server-gone',
  'node-unidentified',
  'node-stuck',
  'wrong-project',
];

const WHOLE_CLUSTER = 'Cluster';

export function nodeCause(nodes: readonly string[], codes: readonly string[] = NODE_IDENTITY): Cause {
  return { codes, objects: nodes.map((name) => `Node/${name}`) };
}

/** Returns the problems with more possible causes. */
export function causedBy(problems: readonly DoctorFinding[], ...causes: readonly Cause[]): DoctorFinding[] {
  return problems.map((one) => ({ ...one, causes: [...(one.causes ?? []), ...causes] }));
}

/**
 * One cause gives one finding. Moves each problem whose cause was found into the `effects` of that cause, which is an
 * error if the effect is one.
 */
export function foldEffects(problems: readonly DoctorFinding[]): DoctorFinding[] {
  const byCodeAndObject = new Map<string, DoctorFinding>();
  for (const one of problems) {
    for (const object of subjectsOf(one)) {
      // The first problem is enough, since each one is reported whether or not it explains another.
      if (!byCodeAndObject.has(`${one.code} ${object}`)) byCodeAndObject.set(`${one.code} ${object}`, one);
    }
  }
  const rootsOf = (effect: DoctorFinding): DoctorFinding[] => {
    for (const { codes, objects = subjectsOf(effect) } of effect.causes ?? []) {
      const found = objects.flatMap((object) => {
        const candidates = codes.flatMap((code) => [`${code} ${object}`, `${code} ${WHOLE_CLUSTER}`]);
        return candidates.flatMap((key) => byCodeAndObject.get(key) ?? []).slice(0, 1);
      });
      if (found.length > 0 && found.length === objects.length) return found.flatMap(rootsOf);
    }
    return [effect];
  };
  const effectsByRoot = new Map<DoctorFinding, DoctorFinding[]>();
  for (const one of problems) {
    for (const root of new Set(rootsOf(one))) {
      const effects = effectsByRoot.get(root) ?? [];
      if (root !== one) effects.push(one);
      effectsByRoot.set(root, effects);
    }
  }
  return problems.flatMap((one) => {
    const effects = effectsByRoot.get(one);
    if (!effects) return [];
    const { causes: _, ...fields } = one;
    const severity = effects.some(isError) ? 'error' : one.severity;
    return { ...fields, severity, effects: [...(one.effects ?? []), ...effects.map(asEffect)] };
  });
}

function subjectsOf({ objects }: DoctorFinding): readonly string[] {
  return objects.length > 0 ? objects : [WHOLE_CLUSTER];
}

export function asEffect({ code, objects, message }: DoctorFinding): Effect {
  return { code, objects, message };
}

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

interface Named {
  readonly metadata: Pick<Service['metadata'], 'name' | 'namespace'>;
}

/** Formats a kubectl command on one object, for the user to paste. `resource` may be plural, as it is in an API path. */
export function kubectl(verb: string, resource: string, { metadata }: Named, ...words: readonly string[]): string {
  const object = `${resource.replace(/s$/, '')}/${metadata.name}`;
  return `kubectl -n ${shellWord(metadata.namespace)} ${verb} ${[object, ...words].map(shellWord).join(' ')}`;
}

export function describePods(install: Named): string {
  return `kubectl -n ${install.metadata.namespace} describe pods -l app.kubernetes.io/name=${PRODUCT}`;
}
