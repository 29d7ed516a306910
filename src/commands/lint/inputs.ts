// Turns lint's arguments into the files to read, and reads them as text.
import fs from 'node:fs';
import { join, resolve } from 'node:path';
import type { Readable } from 'node:stream';
import { getSystemErrorMap } from 'node:util';
import { errorMessage } from '../../core/text.ts';
import { FileFault } from './codes.ts';
import { PREFIX } from './keys.ts';

export const STDIN = '<stdin>';

const MAX_FILE_MIB = 16;
export const MANIFEST_NAME = /\.(ya?ml|json)$/i;
const SKIPPED_FOLDERS = ['.git', 'node_modules', '.terraform', '.terragrunt-cache'];
export const HOLDS_BALANCER = new RegExp(String.raw`${PREFIX}|\btype\W{0,4}:\W{0,8}load.?balancer\b`, 'i');
/** What the rules read from files that hold no balancer themselves. */
const CONTEXT = String.raw`\bkind\W{1,8}(?:Namespace|Gateway)|SourceRanges["']?:(?! *\[\])`;
const COULD_MATTER = new RegExp(`${HOLDS_BALANCER.source}|${CONTEXT}`, 'i');
const CHUNK = Buffer.allocUnsafe(2 ** 16);
const CHUNK_OVERLAP = 256;

export interface LintInput {
  readonly file: string;
  /** The absolute path. Standard input and pipes have none. */
  readonly path?: string;
  /** Whether it may be a template, or broken if it holds no balancer. That is so for a file that was found in a folder. */
  readonly isOptional?: boolean;
  /** Rejects with a FileFault. */
  read(): Promise<string>;
}

/** Yields each file once, however many paths and links lead to it. The path `-` stands for standard input. */
export function* inputsAt(paths: string[], openStdin: () => Readable, isOptional = false): Generator<LintInput> {
  const seen = new Set<string>();
  for (const path of new Set(paths)) {
    if (path === '-') yield { file: STDIN, isOptional, read: () => readText(openStdin()) };
    else yield* walk(path, isOptional, seen);
  }
}

/** `entry` is given for what was found in a folder, and saves asking the system about each file. */
function* walk(path: string, isOptional: boolean, seen: Set<string>, entry?: fs.Dirent): Generator<LintInput> {
  try {
    const kind = entry && !entry.isSymbolicLink() ? entry : fs.statSync(path, { throwIfNoEntry: !entry });
    const input = { file: path, isOptional, read: () => readFile(path) };
    // A pipe is read only if it is an argument, as in `lint <(helm template .)`. A pipe in a folder might never end.
    if (!kind?.isDirectory() && !kind?.isFile()) return yield* entry ? [] : [input];
    if (kind.isFile() && isOptional && !couldMatter(path)) return;
    const identity = fs.realpathSync.native(path);
    if (seen.has(identity)) return;
    seen.add(identity);
    if (kind.isFile()) return yield { ...input, path: resolve(path) };
    for (const each of fs.readdirSync(path, { withFileTypes: true }).sort((a, b) => (a.name < b.name ? -1 : 1)))
      if (!SKIPPED_FOLDERS.includes(each.name)) yield* walk(join(path, each.name), true, seen, each);
  } catch (error) {
    const isMissed = !entry || entry.isDirectory() || MANIFEST_NAME.test(path);
    if (isMissed) yield { file: path, read: () => Promise.reject(unreadable(error)) };
  }
}

/** Runs on every file of a repository, so it reads into one buffer, and gives up a binary file after its first chunk. */
function couldMatter(path: string): boolean {
  const pattern = MANIFEST_NAME.test(path) ? COULD_MATTER : HOLDS_BALANCER;
  const descriptor = fs.openSync(path, 'r');
  try {
    for (let at = 0; ; at += CHUNK.length - CHUNK_OVERLAP) {
      const bytes = CHUNK.subarray(0, fs.readSync(descriptor, CHUNK, 0, CHUNK.length, at));
      const text = new TextDecoder(encodingOf(bytes)).decode(bytes);
      if (text.includes('\0')) return false;
      if (pattern.test(text)) return true;
      if (bytes.length < CHUNK.length) return false;
    }
  } finally {
    fs.closeSync(descriptor);
  }
}

/** Rejects with a FileFault. */
export function readFile(path: string): Promise<string> {
  return readText(fs.createReadStream(path));
}

async function readText(stream: Readable): Promise<string> {
  const chunks: Buffer[] = [];
  let size = 0;
  try {
    for await (const chunk of stream) {
      size += chunk.length;
      if (size > MAX_FILE_MIB * 2 ** 20)
        throw new FileFault(`It is larger than the limit of ${MAX_FILE_MIB} MiB.`, 'Split it into smaller files.');
      chunks.push(chunk);
    }
  } catch (error) {
    throw error instanceof FileFault ? error : unreadable(error);
  }
  const bytes = Buffer.concat(chunks);
  const text = new TextDecoder(encodingOf(bytes)).decode(bytes);
  if (text.includes('\0')) throw new FileFault('It is not UTF-8 or UTF-16 text.', 'Pass a text file, saved as UTF-8.');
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
