import { setTimeout as sleep } from 'node:timers/promises';
import type { Balancer } from '../../src/core/api/hetzner.ts';
import { balancerAction, deleteBalancer, deleteCertificate } from '../../src/core/api/hetzner-writes.ts';
import { errorMessage, quote } from '../../src/core/text.ts';
import { hasTestLabel, type Project, type Resource } from './project.ts';

/** The kinds in order of deletion, since a resource may be in use by a kind that comes before it. */
const KINDS = ['load_balancer', 'server', 'certificate', 'network'] as const;
/** Hetzner may count a resource as locked or in use for a moment after its user is gone. */
const PAUSES_MS = [0, 1000, 4000];

type Kind = (typeof KINDS)[number];
export type ProjectResource = Resource & { readonly kind: Kind };

export const describe = ({ kind, name, id }: ProjectResource) => `${kind.replace('_', ' ')} ${quote(name)} (ID ${id})`;

async function listKind(project: Project, kind: Kind): Promise<ProjectResource[]> {
  return (await project.list(`${kind}s`)).map((resource) => ({ ...resource, kind }));
}

export async function listResources(project: Project): Promise<ProjectResource[]> {
  return (await Promise.all(KINDS.map((kind) => listKind(project, kind)))).flat();
}

async function remove({ writer, remove }: Project, { kind, id, protection }: ProjectResource & Partial<Balancer>) {
  if (kind === 'certificate') return writer.send(deleteCertificate(id));
  if (kind !== 'load_balancer') return remove(kind, id);
  if (protection?.delete) await writer.send(balancerAction(id, 'change_protection', { delete: false }));
  return writer.send(deleteBalancer(id));
}

async function sweepKind(project: Project, kind: Kind): Promise<string[]> {
  const listLabelled = async () => (await listKind(project, kind)).filter(hasTestLabel);
  const causes = new Map<number, string>();
  let left: ProjectResource[] = [];
  const named = () =>
    left.map((resource) => `${describe(resource)}: ${causes.get(resource.id) ?? 'it is still listed'}`);
  try {
    left = await listLabelled();
    if (left.length === 0) return [];
    for (const resource of left) {
      await remove(project, resource).catch((error) => causes.set(resource.id, errorMessage(error)));
    }
    left = await listLabelled();
    return named();
  } catch (error) {
    return [...named(), `any ${kind.replace('_', ' ')}, since they could not be listed: ${errorMessage(error)}`];
  }
}

/** Deletes everything with the test's label, even if the reply to its creation was lost. Returns what may be left. */
export async function sweep(project: Project): Promise<string[]> {
  let left: string[] = [];
  for (const pause of PAUSES_MS) {
    await sleep(pause);
    left = [];
    for (const kind of KINDS) left.push(...(await sweepKind(project, kind)));
    if (left.length === 0) break;
  }
  return left;
}
