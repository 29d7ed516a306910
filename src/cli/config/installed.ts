// The settings of `doctor` and `plan`, which come partly from the user and partly from the cluster.
import type { Policy } from '../../core/api/policy.ts';
import { UsageError } from '../../runtime/usage-error.ts';
import type { Variables } from '../../state/container-variables.ts';
import { type GivenSettings, withInherited } from '../../state/inherited-settings.ts';
import { CLUSTER_FLAGS, type Flag, POLICY_FILE_FLAG, POLICY_FLAGS, WRITE_IDS_FLAG } from './flags.ts';
import { type HetznerSettings, readHetznerSettings } from './hetzner.ts';
import { readPolicy } from './policy.ts';
import { type Env, type Flags, passedValue, SettingError, variableOf } from './setting.ts';

const INHERITABLE_FLAGS: readonly Flag[] = [
  ...Object.values(POLICY_FLAGS.flags),
  WRITE_IDS_FLAG,
  CLUSTER_FLAGS.flags.namespace,
  POLICY_FILE_FLAG,
];

export function givenSettings(flags: Flags, env: Env): GivenSettings {
  return {
    env,
    flags: INHERITABLE_FLAGS.map((flag) => ({
      name: `--${flag.name}`,
      variable: variableOf(flag),
      value: passedValue(flags, flag),
      default: flag.default,
    })),
  };
}

/** Parses the user's settings together with the inherited ones. An error in an inherited value names its origin. */
export function mergeSettings(
  flags: Flags,
  env: Env,
  inherited: Variables,
): { policy: Policy; hetzner: HetznerSettings } {
  const merged = withInherited(env, inherited);
  try {
    return { policy: readPolicy(flags, merged), hetzner: readHetznerSettings(merged) };
  } catch (error) {
    if (!(error instanceof SettingError)) throw error;
    const variable = inherited.get(error.source);
    throw variable?.value ? new UsageError(`${error.message} (from the ${variable.source})`) : error;
  }
}
