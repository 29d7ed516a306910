import { listBalancers } from '../../commands/inventory/list.ts';
import type { Env, Flags } from '../config/setting.ts';
import { describeList } from '../output/list.ts';
import { printerFor } from '../output/report.ts';
import { readProjectView } from './read-cluster.ts';

export async function list(flags: Flags, env: Env): Promise<void> {
  const print = printerFor(flags, env, describeList);
  const view = await readProjectView(flags, env);
  print(await listBalancers(view, view.cloud));
}
