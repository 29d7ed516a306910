import { FileFault } from '../../commands/lint/codes.ts';
import { readFile } from '../../commands/lint/inputs.ts';
import { locatorFor } from '../../commands/lint/locate.ts';
import type { TenantPolicy } from '../../core/api/tenant-policy.ts';
import { printable } from '../../core/text.ts';
import { UsageError } from '../../runtime/usage-error.ts';
import { POLICY_FILE_FLAG } from './flags.ts';
import { parseTenantPolicy } from './policy-syntax.ts';
import { type Env, type Flags, readFlag } from './setting.ts';

/** The policy in the file that `--policy-file` names, if it names one. */
export async function readTenantPolicy(flags: Flags, env: Env): Promise<TenantPolicy | undefined> {
  const file = readFlag(flags, env, POLICY_FILE_FLAG)?.text;
  return file === undefined ? undefined : tenantPolicyIn(await readPolicyText(file), file);
}

/** Rejects with a UsageError. */
export function readPolicyText(file: string): Promise<string> {
  return readFile(file).catch((error: unknown) => {
    throw explained(error, file, '');
  });
}

/** Throws a UsageError that gives the line and the cause. `source` says where the text is from. */
export function tenantPolicyIn(text: string, source: string): TenantPolicy {
  try {
    return parseTenantPolicy(text);
  } catch (error) {
    throw explained(error, source, text);
  }
}

function explained(error: unknown, source: string, text: string): unknown {
  if (!(error instanceof FileFault)) return error;
  const { at, message, remedy } = error.finding;
  const line = at === undefined ? '' : `, line ${locatorFor(text)(at).line}`;
  return new UsageError(printable(`The policy in ${source}${line}: ${message} ${remedy}`));
}
