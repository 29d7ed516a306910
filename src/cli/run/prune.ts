import { deletable, type PruneRules } from '../../commands/inventory/leftovers.ts';
import { deleteAgreed, proposePrune } from '../../commands/inventory/prune.ts';
import { parseDuration } from '../../core/annotations/duration.ts';
import { plural } from '../../core/text.ts';
import { readPrices } from '../../state/read-prices.ts';
import { askOnTerminal } from '../ask.ts';
import { asClusterName } from '../config/policy.ts';
import { type Env, invalid } from '../config/setting.ts';
import { describeDeletion, describeProposal } from '../output/prune.ts';
import { printPage } from '../output/terminal.ts';
import { readProjectView } from './read-project-view.ts';

/** These have no variables, so that nothing left in a shell can widen what is deleted. */
export interface PruneFlags {
  readonly yes?: true;
  readonly dryRun?: true;
  readonly retained?: true;
  readonly minAge: string;
  readonly goneCluster?: string;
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
  const count = deletable(proposal.balancers).length + deletable(proposal.certificates).length;
  const { pricing } = proposal.balancers.length > 0 ? await readPrices(view.cloud) : {};
  printPage(process.stdout, env, (page) => describeProposal(proposal, pricing, page));
  if (count === 0 || flags.dryRun) return;
  if (!flags.yes && !(await askOnTerminal('This cannot be undone. Delete?'))) return fail('Nothing was deleted.');

  let failures = 0;
  await deleteAgreed(proposal, {
    rules,
    read: view.readAgain,
    writer: view.cloud.writer({ signal: new AbortController().signal, assertMayWrite: () => undefined }),
    onDeletion(deletion) {
      if (deletion.failure) failures++;
      printPage(deletion.failure ? process.stderr : process.stdout, env, (page) => describeDeletion(deletion, page));
    },
  });
  if (failures > 0)
    fail(`${plural(failures, 'deletion')} of ${count} did not go through. Run prune again to see what is left.`);
}

function readRules({ retained, minAge, goneCluster }: PruneFlags): PruneRules {
  const minAgeSeconds = parseDuration(minAge);
  if (minAgeSeconds === undefined || minAgeSeconds < 0)
    throw invalid({ source: '--min-age', text: minAge }, 'a duration with a unit, such as 10m');
  return {
    goneCluster: goneCluster === undefined ? undefined : asClusterName({ source: '--gone-cluster', text: goneCluster }),
    includesRetained: retained === true,
    minAgeSeconds,
  };
}
