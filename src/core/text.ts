/** Formats values for messages, including untrusted values from users and from Hetzner. */

/** The longest name of a balancer. Names from one template differ only at the end, so none may be cut. */
const MAX_QUOTED_LENGTH = 128;
// These characters can move a terminal's cursor, break a line or reverse text, and JSON escapes only some of them.
// GitHub's runner takes `##[` anywhere in a line of either stream for the start of a command.
const UNPRINTABLE = /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]|(?<=##)\[/gu;

export function shorten(text: string, limit: number): string {
  if (text.length <= limit) return text;
  return `${text.slice(0, limit - 3).replace(/[\ud800-\udbff]$/, '')}...`;
}

/** Escapes control and format characters, so that untrusted text is safe to print on one line. */
export function printable(text: string): string {
  return text.replace(UNPRINTABLE, (character) =>
    Array.from(
      { length: character.length },
      (_, at) => `\\u${character.charCodeAt(at).toString(16).padStart(4, '0')}`,
    ).join(''),
  );
}

/** Quotes, escapes and shortens a user's value for a message. The result is also a valid YAML string. */
export function quote(value: string, limit: number = MAX_QUOTED_LENGTH): string {
  return printable(JSON.stringify(hasPem(value) ? '(a PEM block)' : shorten(value, limit)));
}

/** A private key may have been pasted where the name of a certificate belongs. */
export function hasPem(text: string): boolean {
  return text.includes('-----BEGIN');
}

/** Quotes a value, where needed, as one argument of a shell command that a message suggests. */
export function shellWord(value: string): string {
  return /^[\w@%+=:,./-]+$/.test(value) ? value : `'${printable(value).replaceAll("'", `'\\''`)}'`;
}

export function listSome(items: readonly string[], limit: number): string {
  const shown = items.slice(0, limit).join(', ');
  return items.length > limit ? `${shown} and ${items.length - limit} more` : shown;
}

export function plural(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? '' : 's'}`;
}

export function errorMessage(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
