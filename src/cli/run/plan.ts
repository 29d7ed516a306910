import { previewOf } from '../../commands/plan/preview.ts';
import { UsageError } from '../../runtime/usage-error.ts';
import { headerOf } from '../../state/read-once.ts';
import type { Env, Flags } from '../config/setting.ts';
import { describePlan } from '../output/plan.ts';
import { printerFor } from '../output/report.ts';
import { withClusterRead } from './read-cluster.ts';

export async function plan(flags: Flags, env: Env): Promise<void> {
  const print = printerFor(flags, env, describePlan);
  await withClusterRead(flags, env, async (clusterRead) => {
    const { blocker } = clusterRead.readErrors;
    if (blocker) throw new UsageError(`Cannot plan without seeing ${blocker.what}. ${blocker.why}`);
    print({ ...headerOf(clusterRead), ...(await previewOf(clusterRead)) });
  });
}
