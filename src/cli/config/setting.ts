// Reads one flag or variable, and parses its text.
import { BOOLEAN } from '../../core/annotations/value-types.ts';
import { quote } from '../../core/text.ts';
import { UsageError } from '../../runtime/usage-error.ts';
import type { Flag } from './flags.ts';

/** Commander's parsed options, by camel-case name. */
export type Flags = object;
export type Env = Readonly<Record<string, string | undefined>>;

export interface Setting {
  /** The flag or variable that the text came from, which an error has to name. */
  readonly source: string;
  readonly text: string;
}

/** A mistake in the flag or variable `source`. The message also names any `other` setting that it conflicts with. */
export class SettingError extends UsageError {
  readonly source: string;

  constructor(source: string, problem: string, other?: string) {
    super(`${other ? `${source} and ${other}` : source}: ${problem}`);
    this.source = source;
  }
}

export function variableOf(flag: Flag): string {
  return `WARDEN_${flag.name.toUpperCase().replaceAll('-', '_')}`;
}

/** An empty variable counts as unset, because that is how a chart or a shell passes no value. */
export function readVariable(env: Env, name: string): Setting | undefined {
  const text = env[name];
  return text ? { source: name, text } : undefined;
}

/** The flag's text on the command line, or undefined if the flag was not passed. */
export function passedValue(flags: Flags, flag: Flag): string | undefined {
  const attribute = flag.name.replace(/-(.)/g, (_, letter: string) => letter.toUpperCase());
  const value: unknown = Reflect.get(flags, attribute);
  return value === undefined ? undefined : String(value);
}

/** Reads the flag, or else its variable, or else its default. An empty flag cancels the variable. */
export function readFlag(flags: Flags, env: Env, flag: Flag & { readonly default: string }): Setting;
export function readFlag(flags: Flags, env: Env, flag: Flag): Setting | undefined;
export function readFlag(flags: Flags, env: Env, flag: Flag): Setting | undefined {
  const source = `--${flag.name}`;
  const text = passedValue(flags, flag);
  const setting = text === undefined ? readVariable(env, variableOf(flag)) : { source, text };
  if (setting?.text) return setting;
  return flag.default === undefined ? undefined : { source, text: flag.default };
}

export function invalid(setting: Setting, expected: string): SettingError {
  return new SettingError(setting.source, `${quote(setting.text)} is not ${expected}`);
}

/** Returns the setting's text, or throws if a check of that text has found a `problem`. */
export function ensure(setting: Setting, problem: string | undefined): string {
  if (problem !== undefined) throw new SettingError(setting.source, problem);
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
