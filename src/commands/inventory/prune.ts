import { isDeepStrictEqual } from 'node:util';
import type { Balancer, Certificate } from '../../core/api/hetzner.ts';
import { type CloudWrite, deleteBalancer, deleteCertificate } from '../../core/api/hetzner-writes.ts';
import { errorMessage } from '../../core/text.ts';
import { wasNotApplied } from '../../hetzner/errors.ts';
import type { CloudWriter } from '../../hetzner/writer.ts';
import { pause } from '../../runtime/abort.ts';
import { deletable, type Leftover, type Leftovers, leftoversIn, type PruneRules } from './leftovers.ts';
import { refusalForCluster, refusalForGoneCluster } from './refusal.ts';
import { type ProjectView, snapshotOfLabels } from './view.ts';

export interface PruneProposal extends Leftovers {
  /** The project as the cluster to prune sees it. */
  readonly view: ProjectView;
}

export interface Deletion {
  readonly kind: 'balancer' | 'certificate';
  readonly resource: Balancer | Certificate;
  /** Why it was not deleted after all. */
  readonly failure: string | undefined;
}

interface PruneOptions {
  readonly rules: PruneRules;
  /** Reads the cluster and the project anew. */
  readonly read: () => Promise<ProjectView>;
  readonly writer: Pick<CloudWriter, 'send'>;
  readonly onDeletion: (deletion: Deletion) => void;
}

const ATTEMPTS = 4;
const RETRY_MS = 1500;

/** Returns what can be deleted and what must stay, or else the reason why nothing may be deleted. */
export function proposePrune(read: ProjectView, rules: PruneRules): PruneProposal | string {
  const { policy, cloud } = read.snapshot;
  const { goneCluster } = rules;
  if (!cloud.certificates || !cloud.serverIndex?.servers) return "Hetzner's certificates or servers cannot be read.";
  const view = goneCluster === undefined ? read : { ...read, snapshot: snapshotOfLabels(policy, goneCluster, cloud) };
  const refusal = goneCluster === undefined ? refusalForCluster(read) : refusalForGoneCluster(view.snapshot, read);
  return refusal ?? { ...leftoversIn(view, rules), view };
}

/**
 * Deletes what the user agreed to, and nothing else. The question may have been open for hours, so everything is read
 * and decided again before each deletion. Balancers go first, which frees their certificates.
 */
export async function deleteAgreed(agreed: Leftovers, options: PruneOptions): Promise<void> {
  for (const resource of deletable(agreed.balancers)) {
    const failure = await deleteIfUnchanged(resource, (left) => left.balancers, deleteBalancer(resource.id), options);
    options.onDeletion({ kind: 'balancer', resource, failure });
  }
  for (const resource of deletable(agreed.certificates)) {
    const unused = ({ certificates }: Leftovers): Leftover<Certificate>[] =>
      certificates.filter((each) => each.resource.used_by.length === 0);
    const failure = await deleteIfUnchanged(resource, unused, deleteCertificate(resource.id), options);
    options.onDeletion({ kind: 'certificate', resource, failure });
  }
}

/** Returns why the resource was not deleted. A balancer that is locked is being changed, so it is decided on again. */
async function deleteIfUnchanged(
  agreed: Balancer | Certificate,
  ofItsKind: (leftovers: Leftovers) => readonly Leftover<Balancer | Certificate>[],
  deletion: CloudWrite,
  options: PruneOptions,
  attempt: number = 1,
): Promise<string | undefined> {
  const { id, name, labels } = agreed;
  const { rules, read, writer } = options;
  try {
    const proposal = proposePrune(await read(), rules);
    if (typeof proposal === 'string') return proposal;
    const current = ofItsKind(proposal).find(({ resource }) => resource.id === id);
    if (!current) return 'It is in use, or was deleted by someone else.';
    if (current.sparedBecause) return current.sparedBecause;
    if (current.resource.name !== name || !isDeepStrictEqual(current.resource.labels, labels))
      return 'Its name or its labels have changed since it was listed.';
    await writer.send(deletion);
    return undefined;
  } catch (error) {
    if (attempt === ATTEMPTS || !wasNotApplied(error)) return errorMessage(error);
    await pause(RETRY_MS, undefined);
    return deleteIfUnchanged(agreed, ofItsKind, deletion, options, attempt + 1);
  }
}
