import { diagnose } from '../../commands/doctor/diagnose.ts';
import { isError } from '../../core/api/findings.ts';
import type { Env, Flags } from '../config/setting.ts';
import { describeReport, reportJson } from '../output/doctor.ts';
import { printerFor } from '../output/report.ts';
import { withClusterRead } from './read-cluster.ts';

export async function doctor(flags: Flags, env: Env): Promise<void> {
  const print = printerFor(flags, env, describeReport, reportJson);
  const report = await withClusterRead(flags, env, diagnose);
  print(report);
  if (report.problems.some(isError)) process.exitCode = 1;
}
