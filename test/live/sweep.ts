import { setTimeout as sleep } from 'node:timers/promises';
import type { Balancer } from '../../src/core/api/hetzner.ts';
import { errorMessage, quote } from '../../src/core/text.ts';
import { isOurs, type Project, type Resource } from './project.ts';

/** In the order of deletion: each may be in use by those before it. */
const KINDS = ['load_balancer', 'server', 'certificate', 'network'] as const;
/** Hetzner may count a resource as locked or in use for a moment after its user is gone. */
const PAUSES_MS = [0, 1000, 4000];

type Kind = (typeof KINDS)[number];
export type Holding = Resource & { readonly kind: Kind };

export const describe = ({ kind, name, id }: Holding) => `${kind.replace('_', ' ')} ${quote(name)} (ID ${id})`;

async function managedResourcesOf(project: Project, kind: Kind): Promise<Holding[]> {
  return (await project.list(`${kind}s`)).map((resource) => ({ ...resource, kind }));
}

export async function readHoldings(project: Project): Promise<Holding[]> {
  return (await Promise.all(KINDS.map((kind) => managedResourcesOf(project, kind)))).flat();
}

async function remove({ writer, remove }: Project, { kind, id, protection }: Holding & Partial<Balancer>) {
  if (kind === 'certificate') return writer.deleteCertificate(id);
  if (kind !== 'load_balancer') return remove(kind, id);
  if (protection?.delete) await writer.act(id, 'change_protection', { delete: false });
  return writer.deleteBalancer(id);
}

async function sweepKind(project: Project, kind: Kind): Promise<string[]> {
  const ours = async () => (await managedResourcesOf(project, kind)).filter(isOurs);
  const causes = new Map<number, string>();
  let left: Holding[] = [];
  const named = () => left.map((holding) => `${describe(holding)}: ${causes.get(holding.id) ?? 'it is still listed'}`);
  try {
    left = await ours();
    if (left.length === 0) return [];
    for (const holding of left) {
      await remove(project, holding).catch((error) => causes.set(holding.id, errorMessage(error)));
    }
    left = await ours();
    return named();
  } catch (error) {
    return [...named(), `any ${kind.replace('_', ' ')}, since they could not be listed: ${errorMessage(error)}`];
  }
}

/** Deletes whatever has our label, which also finds a creation whose reply was lost. Gives what may be left. */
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
