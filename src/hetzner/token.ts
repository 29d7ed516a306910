import { readFileSync, statSync } from 'node:fs';
import type { Logger } from 'pino';
import { errorMessage, quote } from '../core/text.ts';
import { LogOnce } from '../runtime/log.ts';
import { UsageError } from '../runtime/usage-error.ts';

export interface TokenSource {
  /** Undefined while there is no token. */
  current(): string | undefined;
}

const MAX_TOKEN_LENGTH = 4096;

export function isSendableToken(token: string): boolean {
  return token.length <= MAX_TOKEN_LENGTH && /^[\x21-\x7e]+$/.test(token);
}

/** Throws when the text cannot be a token. */
export function tokenFromValue(text: string): TokenSource {
  const token = parseToken(text, 'HCLOUD_TOKEN');
  return { current: () => token };
}

/**
 * Follows a token file, and throws at once if the file exists but is unusable. If the file is later missing, empty or
 * invalid, the last good token stays in use, since the file may be halfway through a rotation.
 */
export function tokenFromFile(path: string, log?: Logger): TokenSource {
  let token = readToken(path);
  const logOnce = new LogOnce();
  return {
    // The file is read on every call. That takes microseconds, and a file watch or a timestamp could miss the kubelet's
    // swap of a Secret volume's symlinks.
    current(): string | undefined {
      try {
        token = readToken(path) ?? token;
        logOnce.reset();
      } catch (error) {
        const problem = errorMessage(error);
        if (logOnce.shouldLog(problem)) log?.warn(`${problem}; the change is ignored`);
      }
      return token;
    },
  };
}

function readToken(path: string): string | undefined {
  const source = `HCLOUD_TOKEN_FILE ${quote(path, 200)}`;
  let text: string | undefined;
  try {
    const stats = statSync(path);
    if (stats.isFile() && stats.size <= MAX_TOKEN_LENGTH) text = readFileSync(path, 'utf8');
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    if (code === 'ENOENT') return undefined;
    throw new UsageError(`${source} cannot be read (${code})`);
  }
  if (text === undefined) throw new UsageError(`${source} must be a file of at most ${MAX_TOKEN_LENGTH} bytes`);
  return parseToken(text, source);
}

function parseToken(text: string, source: string): string | undefined {
  // trim() also removes a byte order mark.
  const token = text.trim();
  if (token === '') return undefined;
  if (isSendableToken(token)) return token;
  const problem =
    token.length > MAX_TOKEN_LENGTH ? 'it is too long' : 'it has a space, a line break or a non-ASCII character';
  throw new UsageError(`${source} does not hold an API token: ${problem}`);
}
