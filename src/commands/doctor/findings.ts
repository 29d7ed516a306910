// A finding of doctor: how it is made, what may cause it, and the commands in its fix.

import { DOCTOR_CODES } from '../../core/api/doctor-codes.ts';
import { type Finding, findingsOf, type Problem } from '../../core/api/findings.ts';
import { type Service, serviceKey } from '../../core/api/service.ts';
import { shellWord } from '../../core/text.ts';

export interface DoctorFinding extends Finding {
  /** The affected objects, as `Node/name`, `Service/namespace/name` or `Balancer/ID`. Empty for the whole cluster. */
  readonly objects: readonly string[];
  /** The commands that carry out the remedy, each ready to paste. */
  readonly commands: readonly string[];
  /** What may explain this problem. The first cause that is found counts. */
  readonly causes?: readonly Cause[];
  /** A message without this object's own ports and names. Problems that have it and their remedy in common are one. */
  readonly shared?: string | undefined;
}

/** A cause is found if each of its objects, or the whole cluster, has a problem with one of its codes. */
export interface Cause {
  readonly codes: readonly string[];
  /** By default the objects of the problem that is explained. */
  readonly objects?: readonly string[];
}

export type ProblemDetails = Problem & Partial<Pick<DoctorFinding, 'key' | 'commands' | 'causes' | 'shared'>>;
export type Fix = Pick<ProblemDetails, 'remedy' | 'commands'>;

export function problem(
  code: keyof typeof DOCTOR_CODES,
  subject: Service | string | undefined,
  { key = '', message, remedy, commands = [], ...details }: ProblemDetails,
): DoctorFinding {
  const object = typeof subject === 'object' ? objectOf(subject) : subject;
  const finding = findingsOf(DOCTOR_CODES)(code, key, message, remedy);
  return { ...finding, ...details, objects: object ? [object] : [], commands };
}

export function objectOf(service: Service): string {
  return `Service/${serviceKey(service)}`;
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

export function nodeCause(nodes: readonly string[], codes: readonly string[] = NODE_IDENTITY): Cause {
  return { codes, objects: nodes.map((name) => `Node/${name}`) };
}

type Named = Pick<Service, 'metadata'>;

/** Formats a kubectl command on one object, for the user to paste. `resource` may be plural, as it is in an API path. */
export function kubectl(verb: string, resource: string, { metadata }: Named, ...words: readonly string[]): string {
  const object = `${resource.replace(/s$/, '')}/${metadata.name}`;
  return `kubectl -n ${shellWord(metadata.namespace)} ${verb} ${[object, ...words].map(shellWord).join(' ')}`;
}
