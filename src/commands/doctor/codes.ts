import { DOCTOR_CODES } from '../../core/api/doctor-codes.ts';
import { type Finding, findingsOf, isError } from '../../core/api/findings.ts';
import { type Service, serviceKey } from '../../core/api/service.ts';
import { groupBy } from '../../core/group-by.ts';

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

export type Effect = Pick<DoctorFinding, 'code' | 'objects' | 'message'>;

/** A cause is found if each of its objects, or the whole cluster, has a problem with one of its codes. */
export interface Cause {
  readonly codes: readonly string[];
  /** By default the objects of the problem that is explained. */
  readonly objects?: readonly string[];
}

export interface ProblemDetails {
  readonly key?: string;
  readonly message: string;
  readonly remedy: string;
  readonly commands?: readonly string[];
  readonly causes?: readonly Cause[];
}

export type Fix = Pick<ProblemDetails, 'remedy' | 'commands'>;

const doctorFinding = findingsOf(DOCTOR_CODES);

export function problem(
  code: keyof typeof DOCTOR_CODES,
  object: string | undefined,
  { key = '', message, remedy, commands = [], causes }: ProblemDetails,
): DoctorFinding {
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
