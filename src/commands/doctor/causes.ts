// One cause gives one finding. A problem that follows from another is listed as an effect of that one.
import { isError } from '../../core/api/findings.ts';
import type { Cause, DoctorFinding, Effect } from './codes.ts';

/** The problems of a Node that keep it from being a target. */
const NODE_IDENTITY = [
  'provider-id-empty',
  'provider-id-skipped',
  'server-gone',
  'node-unidentified',
  'node-stuck',
  'wrong-project',
];

/** The problems that stop hcloud-warden from working on any Service. */
export const NOT_WORKING = ['token-missing', 'token-rejected', 'webhook-down', 'wrong-project'];

const WHOLE_CLUSTER = 'Cluster';

export function nodeCause(nodes: readonly string[], codes: readonly string[] = NODE_IDENTITY): Cause {
  return { codes, objects: nodes.map((name) => `Node/${name}`) };
}

/** Returns the problems with more possible causes. */
export function causedBy(problems: readonly DoctorFinding[], ...causes: readonly Cause[]): DoctorFinding[] {
  return problems.map((one) => ({ ...one, causes: [...(one.causes ?? []), ...causes] }));
}

/** Moves each problem whose cause was found into the `effects` of that cause, which is an error if the effect is one. */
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
