import { BOOLEAN } from '../../core/annotations/value-types.ts';
import { quote } from '../../core/text.ts';
import { UsageError } from '../../runtime/usage-error.ts';
import type { Flag } from './flags.ts';

/** Commander's parsed options, by camel-case name. */
export type Flags = object;
export type Env = Readonly<Record<string, string | undefined>>;

/** A value with the flag or variable that it came from, for an error to name. */
export interface Setting {
  readonly source: string;
  readonly text: string;
}

export function variableOf(flag: Flag): string {
  return `WARDEN_${flag.name.toUpperCase().replaceAll('-', '_')}`;
}

/** An empty variable is unset: that is how a chart or a shell says "nothing". */
export function readVariable(env: Env, name: string): Setting | undefined {
  const text = env[name];
  return text ? { source: name, text } : undefined;
}

/** The flag, else its variable, else its default. An empty flag cancels the variable. */
export function readFlag(flags: Flags, env: Env, flag: Flag & { readonly default: string }): Setting;
export function readFlag(flags: Flags, env: Env, flag: Flag): Setting | undefined;
export function readFlag(flags: Flags, env: Env, flag: Flag): Setting | undefined {
  const source = `--${flag.name}`;
  const attribute = flag.name.replace(/-(.)/g, (_, letter: string) => letter.toUpperCase());
  const given: unknown = Reflect.get(flags, attribute);
  const setting = given === undefined ? readVariable(env, variableOf(flag)) : { source, text: String(given) };
  if (setting?.text) return setting;
  return flag.default === undefined ? undefined : { source, text: flag.default };
}

export function invalid(setting: Setting, expected: string): UsageError {
  return new UsageError(`${setting.source}: ${quote(setting.text)} is not ${expected}`);
}

/** Fails with `problem`, when a check has found one. */
export function ensure(setting: Setting, problem: string | undefined): string {
  if (problem !== undefined) throw new UsageError(`${setting.source}: ${problem}`);
  return setting.text;
}

export function asBoolean(setting: Setting | undefined): boolean {
  if (setting === undefined) return false;
  const value = BOOLEAN.parse(setting.text);
  if (value === undefined) throw invalid(setting, BOOLEAN.expects);
  return value;
}

export function asChoice<const T extends string>(setting: Setting, choices: readonly T[]): T {
  const choice = choices.find((candidate) => candidate === setting.text);
  if (choice === undefined) throw invalid(setting, `one of ${choices.join(', ')}`);
  return choice;
}

export function asMatch(setting: Setting | undefined, pattern: RegExp, expected: string): string | undefined {
  if (setting && !pattern.test(setting.text)) throw invalid(setting, expected);
  return setting?.text;
}
