import { isError } from '../../core/api/findings.ts';
import { diagnose } from '../../doctor/diagnose.ts';
import { withClusterRead } from '../../state/read-once.ts';
import type { Env, Flags } from '../config/setting.ts';
import { describeReport } from '../output/doctor.ts';
import { printerFor } from '../output/report.ts';

export async function doctor(flags: Flags, env: Env): Promise<void> {
  const print = printerFor(flags, env, describeReport);
  const report = await withClusterRead(flags, env, diagnose);
  print(report);
  if (report.problems.some(isError)) process.exitCode = 1;
}
