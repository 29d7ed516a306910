import { type DoctorReport, diagnose } from '../../commands/doctor/diagnose.ts';
import { isError } from '../../core/api/findings.ts';
import { quote } from '../../core/text.ts';
import { UsageError } from '../../runtime/usage-error.ts';
import type { Env, Flags } from '../config/setting.ts';
import { describeReport, reportJson } from '../output/doctor.ts';
import { printerFor } from '../output/report.ts';
import type { Page } from '../output/terminal.ts';
import { withClusterRead } from './read-cluster.ts';

export async function doctor(only: string | undefined, flags: Flags & { verbose?: true }, env: Env): Promise<void> {
  if (only !== undefined && !/^[^/]+\/[^/]+$/.test(only))
    throw new UsageError(`Name the Service as NAMESPACE/NAME, such as default/web, and not as ${quote(only)}.`);
  const describe = (report: DoctorReport, page: Page): void => describeReport(report, page, flags.verbose, only);
  const print = printerFor(flags, env, describe, reportJson);
  const report = await withClusterRead(flags, env, (read) => diagnose(read, only));
  print(report);
  if (report.problems.some(isError)) process.exitCode = 1;
}
