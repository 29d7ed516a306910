import { deletable, type PruneRules } from '../../commands/inventory/leftovers.ts';
import { deleteAgreed, leftBy, proposePrune, readLists } from '../../commands/inventory/prune.ts';
import { parseDuration } from '../../core/annotations/duration.ts';
import { describeResource } from '../../core/ownership/creator.ts';
import { errorMessage, listSome, plural, quote } from '../../core/text.ts';
import { UsageError } from '../../runtime/usage-error.ts';
import { readPrices } from '../../state/read-project.ts';
import { askOnTerminal } from '../ask.ts';
import { asClusterName } from '../config/policy.ts';
import { type Env, invalid } from '../config/setting.ts';
import { describeDeletion, describeProposal } from '../output/prune.ts';
import { printPage } from '../output/terminal.ts';
import { readProjectView } from './read-cluster.ts';

/** These have no variables, so that nothing left in a shell can widen what is deleted. */
export interface PruneFlags {
  readonly yes?: true;
  readonly dryRun?: true;
  readonly retained?: true;
  readonly minAge: string;
  readonly goneCluster?: string;
  readonly allowNoMatch?: true;
}

export async function prune(flags: PruneFlags, env: Env): Promise<void> {
  const rules = readRules(flags);
  const fail = (message: string): void => {
    printPage(process.stderr, env, (page) => page.prose('', message));
    process.exitCode = 1;
  };

  const view = await readProjectView(flags, env);
  const proposal = proposePrune(view, rules);
  if (typeof proposal === 'string') return fail(`Nothing was deleted. ${proposal}`);
  const agreed = deletable(proposal.leftovers);
  const { pricing } = agreed.length > 0 ? await readPrices(view.cloud) : {};
  printPage(process.stdout, env, (page) => describeProposal(proposal, pricing, page));
  const deletes = agreed.length > 0 && !flags.dryRun;
  if (deletes) {
    if (!flags.yes && !(await askOnTerminal('This cannot be undone. Delete?'))) return fail('Nothing was deleted.');
    let failures = 0;
    // The question may have been open for hours.
    for await (const deletion of deleteAgreed(agreed, flags.yes ? view : await view.readAgain(), rules)) {
      if (deletion.failure) failures++;
      printPage(deletion.failure ? process.stderr : process.stdout, env, (page) => describeDeletion(deletion, page));
    }
    if (failures > 0)
      return fail(
        `${plural(failures, 'deletion')} of ${agreed.length} did not go through. Run prune again to see what is left.`,
      );
  }
  if (rules.goneCluster === undefined) return;
  const unread = (error: unknown): never => {
    throw new UsageError(`Cannot read what is left. ${errorMessage(error)}`);
  };
  const left = leftBy(rules.goneCluster, deletes ? await readLists(view.cloud).catch(unread) : view.snapshot.cloud);
  if (left.length > 0)
    fail(`The cluster ${quote(rules.goneCluster)} still has: ${listSome(left.map(describeResource), 10)}.`);
}

function readRules({ retained, minAge, goneCluster, allowNoMatch }: PruneFlags): PruneRules {
  const minAgeSeconds = parseDuration(minAge);
  if (minAgeSeconds === undefined || minAgeSeconds < 0)
    throw invalid({ source: '--min-age', text: minAge }, 'a duration with a unit, such as 10m');
  return {
    goneCluster: goneCluster === undefined ? undefined : asClusterName({ source: '--gone-cluster', text: goneCluster }),
    includesRetained: retained === true,
    allowsNoMatch: allowNoMatch === true,
    minAgeSeconds,
  };
}
