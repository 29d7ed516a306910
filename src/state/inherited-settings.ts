// `doctor` and `plan` take each setting that the user did not give them from the cluster. This file decides which
// variables may be inherited in that way, and lists the settings that end up in effect.
import { DEFAULT_VARIABLES, LOCATION_VARIABLES } from '../core/annotations/table.ts';
import type { Variables } from './container-variables.ts';

/** What the user gave to the command. */
export interface GivenSettings {
  /** Every flag that can be inherited, whether or not it was passed. */
  readonly flags: readonly InheritableFlag[];
  readonly env: Readonly<Record<string, string | undefined>>;
}

interface InheritableFlag {
  /** With its dashes, as in `--manage`. */
  readonly name: string;
  /** The variable that sets the same thing, as in `WARDEN_MANAGE`. */
  readonly variable: string;
  /** Undefined if the flag was not passed. */
  readonly value: string | undefined;
  readonly default: string | undefined;
}

/** A setting in effect, as a report shows it. A secret has a source and no value. */
export interface ShownSetting {
  readonly name: string;
  readonly value?: string | undefined;
  /** One of `LOCAL_SOURCES`, or an object in the cluster, as in `Secret kube-system/hcloud`. */
  readonly source: string;
}

export const LOCAL_SOURCES = { flag: 'the command line', env: 'the environment', default: 'assumed' } as const;

/** Each endpoint, with the credentials that are sent to it. */
const CREDENTIALS = { HCLOUD_ENDPOINT: ['HCLOUD_TOKEN'], ROBOT_ENDPOINT: ['ROBOT_USER', 'ROBOT_PASSWORD'] } as const;
export const SECRET_VARIABLES: readonly string[] = Object.values(CREDENTIALS).flat();
/** The variables that mean the same to HCCM and to hcloud-warden. */
export const SHARED_VARIABLES = ['HCLOUD_NETWORK', 'ROBOT_ENABLED', ...DEFAULT_VARIABLES.map((one) => one.variable)];
const VARIABLES = [...SECRET_VARIABLES, ...Object.keys(CREDENTIALS), ...SHARED_VARIABLES];

/** The variables that the user did not give, and that may therefore be taken from the cluster. */
export function inheritableVariables({ flags, env }: GivenSettings): string[] {
  const hasSecret = (name: string): boolean => Boolean(env[name]?.trim() || env[`${name}_FILE`]);
  // A user who gives either the location or the zone inherits neither.
  const excluded = new Set<string>(LOCATION_VARIABLES.some((name) => env[name]) ? LOCATION_VARIABLES : []);
  for (const [endpoint, secrets] of Object.entries(CREDENTIALS)) {
    // Someone who can edit the Deployment must not be able to choose where the user's own credentials are sent.
    if (secrets.some(hasSecret)) for (const name of [endpoint, ...secrets]) excluded.add(name);
  }
  // An empty flag or variable counts as given, and so cancels the installed value. An empty secret does not.
  return [
    ...flags.filter(({ value, variable }) => value === undefined && !(variable in env)).map(({ variable }) => variable),
    ...VARIABLES.filter((name) => !excluded.has(name) && (SECRET_VARIABLES.includes(name) || env[name] === undefined)),
  ];
}

/** `inherited` holds only inheritable variables, so it never overrides a value that the user gave. */
export function withInherited(env: GivenSettings['env'], inherited: Variables): GivenSettings['env'] {
  const values = [...inherited].flatMap(([name, { value }]) => (value ? [[name, value]] : []));
  return { ...env, ...Object.fromEntries(values) };
}

export function listSettings({ flags, env }: GivenSettings, inherited: Variables): ShownSetting[] {
  const merged = withInherited(env, inherited);
  const sourceOf = (variable: string): string => inherited.get(variable)?.source ?? LOCAL_SOURCES.env;
  const shownFlags = flags.flatMap((flag): ShownSetting[] => {
    const { name, variable } = flag;
    const value = flag.value ?? merged[variable];
    if (value) return [{ name, value, source: flag.value ? LOCAL_SOURCES.flag : sourceOf(variable) }];
    return flag.default ? [{ name, value: flag.default, source: LOCAL_SOURCES.default }] : [];
  });
  const shownVariables = VARIABLES.flatMap((variable): ShownSetting[] => {
    const isSecret = SECRET_VARIABLES.includes(variable);
    const name = [variable, ...(isSecret ? [`${variable}_FILE`] : [])].find((one) => merged[one]?.trim());
    return name ? [{ name, value: isSecret ? undefined : merged[name]?.trim(), source: sourceOf(name) }] : [];
  });
  return [...shownFlags, ...shownVariables];
}
