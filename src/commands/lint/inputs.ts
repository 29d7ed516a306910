// Turns lint's arguments into the files to read, and reads them as text.
import { createReadStream, readdirSync, realpathSync, statSync } from 'node:fs';
import { join, resolve } from 'node:path';
import type { Readable } from 'node:stream';
import { getSystemErrorMap } from 'node:util';
import { errorMessage } from '../../core/text.ts';
import { FileFault } from './codes.ts';

export const STDIN = '<stdin>';

const MAX_FILE_MIB = 16;
const MANIFEST_NAME = /\.(ya?ml|json)$/i;
const SKIPPED_FOLDERS = ['.git', 'node_modules'];

export interface LintInput {
  readonly file: string;
  /** The absolute path. Standard input has none. */
  readonly path?: string;
  /** Whether a template is named as unchecked, and not refused. That is so for a file that was found in a folder. */
  readonly maySkipTemplate?: boolean;
  /** Rejects with a FileFault. */
  read(): Promise<string>;
}

/** Yields each file once, however many paths and links lead to it. The path `-` stands for standard input. */
export function* inputsAt(paths: readonly string[], openStdin: () => Readable): Generator<LintInput> {
  const seen = new Set<string>();
  for (const path of new Set(paths)) {
    if (path === '-') yield { file: STDIN, read: () => readText(openStdin()) };
    else yield* walk(path, true, seen);
  }
}

function* walk(path: string, isNamed: boolean, seen: Set<string>): Generator<LintInput> {
  let isWanted = isNamed || MANIFEST_NAME.test(path);
  try {
    const stats = statSync(path);
    // A pipe is read only if it is an argument, as in `lint <(helm template .)`. A pipe in a folder might never end.
    if (!stats.isDirectory() && !(isNamed || (isWanted && stats.isFile()))) return;
    isWanted = true;
    const identity = stats.isDirectory() || stats.isFile() ? realpathSync.native(path) : path;
    if (seen.has(identity)) return;
    seen.add(identity);
    if (!stats.isDirectory()) {
      yield { file: path, path: resolve(path), maySkipTemplate: !isNamed, read: () => readFile(path) };
      return;
    }
    for (const name of readdirSync(path).sort()) {
      if (!SKIPPED_FOLDERS.includes(name)) yield* walk(join(path, name), false, seen);
    }
  } catch (error) {
    if (isWanted) yield { file: path, read: () => Promise.reject(unreadable(error)) };
  }
}

/** Rejects with a FileFault. */
export function readFile(path: string): Promise<string> {
  return readText(createReadStream(path));
}

async function readText(stream: Readable): Promise<string> {
  const chunks: Buffer[] = [];
  let bytesLeft = MAX_FILE_MIB * 2 ** 20;
  try {
    for await (const chunk of stream) {
      bytesLeft -= chunk.length;
      if (bytesLeft < 0) break;
      chunks.push(chunk);
    }
  } catch (error) {
    throw unreadable(error);
  }
  if (bytesLeft < 0)
    throw new FileFault(`It is larger than the limit of ${MAX_FILE_MIB} MiB.`, 'Split it into smaller files.');
  const bytes = Buffer.concat(chunks);
  const text = new TextDecoder(encodingOf(bytes)).decode(bytes);
  if (text.includes('\0')) throw new FileFault('It is not UTF-8 or UTF-16 text.', 'Pass YAML or JSON, saved as UTF-8.');
  // Files that `cat` has joined have a byte order mark at the start of each. Removing those marks and normalising the
  // line ends does not change any line or column that an editor shows.
  return text.replace(/\r\n?/g, '\n').replace(/^\ufeff/gm, '');
}

/** UTF-16 with no byte order mark is recognised by the zero byte in its first character. */
function encodingOf([first, second]: Buffer): string {
  if ((first === 0xff && second === 0xfe) || second === 0) return 'utf-16le';
  return (first === 0xfe && second === 0xff) || first === 0 ? 'utf-16be' : 'utf-8';
}

function unreadable(error: unknown): FileFault {
  const [, reason = errorMessage(error)] = getSystemErrorMap().get((error as NodeJS.ErrnoException).errno ?? 0) ?? [];
  return new FileFault(`It cannot be read: ${reason}.`, 'Check the path and its permissions.');
}
