import { DEFAULT_VARIABLES } from '../../core/annotations/table.ts';
import type { Policy } from '../../core/api/policy.ts';
import { UsageError } from '../../runtime/usage-error.ts';
import type { Variables } from '../../state/installation/workload.ts';
import { CLUSTER_FLAGS, type Flag, POLICY_FLAGS } from './flags.ts';
import { type HetznerSettings, readHetznerSettings } from './hetzner.ts';
import { readPolicy } from './policy.ts';
import { type Env, type Flags, readFlag, variableOf } from './setting.ts';

export const INSTALLED_FLAGS: readonly Flag[] = [...Object.values(POLICY_FLAGS.flags), CLUSTER_FLAGS.flags.namespace];

/** Each endpoint, with the credentials that are sent to it. */
const CREDENTIALS = { HCLOUD_ENDPOINT: ['HCLOUD_TOKEN'], ROBOT_ENDPOINT: ['ROBOT_USER', 'ROBOT_PASSWORD'] } as const;
const SECRETS: readonly string[] = Object.values(CREDENTIALS).flat();
const PLACES = ['HCLOUD_LOAD_BALANCERS_LOCATION', 'HCLOUD_LOAD_BALANCERS_NETWORK_ZONE'];
/** The variables that mean the same to HCCM and to us. */
export const SHARED_VARIABLES = ['HCLOUD_NETWORK', 'ROBOT_ENABLED', ...DEFAULT_VARIABLES.map((one) => one.variable)];
const VARIABLES = [...SECRETS, ...Object.keys(CREDENTIALS), ...SHARED_VARIABLES];

/** A setting in effect. A secret has a source and no value. */
export interface ShownSetting {
  readonly name: string;
  readonly value?: string | undefined;
  readonly source: string;
}

export interface Settings {
  readonly policy: Policy;
  readonly hetzner: HetznerSettings;
  readonly shown: readonly ShownSetting[];
}

export const ASSUMED = 'assumed';

/** The variables that this command was not given, and so may take from the cluster. */
export function openVariables(flags: Flags, env: Env): string[] {
  const hasSecret = (name: string): boolean => Boolean(env[name]?.trim() || env[`${name}_FILE`]);
  const closed = new Set(PLACES.some((name) => env[name]) ? PLACES : []);
  for (const [endpoint, secrets] of Object.entries(CREDENTIALS)) {
    // Whoever can edit the Deployment must not get to choose where this machine's credentials go.
    if (secrets.some(hasSecret)) for (const name of [endpoint, ...secrets]) closed.add(name);
  }
  // An empty flag or variable is given too: it cancels the installed value.
  const isGiven = (flag: Flag): boolean =>
    readFlag(flags, { [variableOf(flag)]: '.' }, flag)?.source !== variableOf(flag) || variableOf(flag) in env;
  return [
    ...INSTALLED_FLAGS.filter((flag) => !isGiven(flag)).map(variableOf),
    ...VARIABLES.filter((name) => !closed.has(name) && (SECRETS.includes(name) || env[name] === undefined)),
  ];
}

/** `inherited` holds only open variables, so the command's own flags and variables win. */
export function mergeSettings(flags: Flags, env: Env, inherited: Variables): Settings {
  const known = [...inherited].filter(([, { value }]) => value);
  const merged = { ...env, ...Object.fromEntries(known.map(([name, { value }]) => [name, value])) };
  const sourceOf = (name: string): string => inherited.get(name)?.source ?? 'the environment';
  const shownFlags = INSTALLED_FLAGS.flatMap((flag): ShownSetting[] => {
    const given = readFlag(flags, merged, { ...flag, default: undefined });
    if (!given) return flag.default ? [{ name: `--${flag.name}`, value: flag.default, source: ASSUMED }] : [];
    const source = given.source.startsWith('--') ? 'the command line' : sourceOf(given.source);
    return [{ name: `--${flag.name}`, value: given.text, source }];
  });
  const shownVariables = VARIABLES.flatMap((name): ShownSetting[] => {
    const isSecret = SECRETS.includes(name);
    const set = [name, ...(isSecret ? [`${name}_FILE`] : [])].find((one) => merged[one]?.trim());
    return set ? [{ name: set, value: isSecret ? undefined : merged[set]?.trim(), source: sourceOf(set) }] : [];
  });
  try {
    const shown = [...shownFlags, ...shownVariables];
    return { policy: readPolicy(flags, merged), hetzner: readHetznerSettings(merged), shown };
  } catch (error) {
    const culprit = error instanceof UsageError && known.find(([name]) => error.message.startsWith(name));
    throw culprit ? new UsageError(`${error.message} (from the ${culprit[1].source})`) : error;
  }
}
