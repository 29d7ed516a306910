import { Composer, CST, type ErrorCode, Lexer, Parser } from 'yaml';
import { FileFault } from './codes.ts';
import { MAX_DEPTH, type Tree, TreeBuilder } from './tree.ts';

/** The parser holds a whole document in memory, at a few hundred bytes for each token. */
const MAX_TOKENS = 3_000_000;

/** Scalars stay text, and tree.ts resolves them. tree.ts also finds duplicate keys, for which the library is quadratic. */
const OPTIONS = { schema: 'failsafe', resolveKnownTags: false, merge: false, uniqueKeys: false, strict: false };

/** A line that starts with an action of Go's, Jinja's or Terraform's templates. */
const DIRECTIVE_LINE = /^[ \t]*(\{[{%#]|[$%]\{).*/gm;
const VARIABLE = /\$\{[^{}\n]*\}|\{\{[^{}\n]*\}\}|\{%[^{}\n]*%\}/g;

/** Common leftovers of copy and paste, which the parser's own messages would not point to. */
const PASTE_MISTAKES: readonly (readonly [pattern: RegExp, remedy: string])[] = [
  [/^```/, 'Remove the ``` lines of the Markdown block.'],
  [/^\s*\/[/*]/, 'Remove the comment: JSON has none, and those of YAML start with #.'],
  [/\u00a0/, 'Replace the non-breaking spaces (U+00A0) with ordinary ones.'],
];

/** The parser's own messages are never shown, because some quote the file, and a broken line may hold a credential. */
const REASONS: Partial<Record<ErrorCode, string>> = {
  BAD_DQ_ESCAPE: 'a backslash in double quotes starts no valid escape',
  BAD_INDENT: 'a line is wrongly indented, or a bracket is not closed',
  BAD_SCALAR_START: 'a value that starts with this character needs quotes',
  BLOCK_AS_IMPLICIT_KEY: 'a line is indented too far, or an unquoted value holds ": "',
  MISSING_CHAR: 'a quote, bracket, comma, colon, dash or space is missing',
  MULTILINE_IMPLICIT_KEY: 'a key lacks its ": ", or a line is wrongly indented',
  TAB_AS_INDENT: 'Tabs are not allowed as indentation',
  TAG_RESOLVE_FAILED: 'a value that starts with ! needs quotes, unless it is a valid tag',
};

/** Yields the documents of a YAML or JSON file, and throws a FileFault at the first that cannot be parsed. */
export function* documentsIn(text: string, builder = new TreeBuilder()): Generator<Tree> {
  const composer = new Composer(OPTIONS);
  for (const token of tokensIn(text)) {
    if (token.type === 'error') throw syntaxFault(text, token.offset, 'UNEXPECTED_TOKEN');
    // Each document is ended at once. Otherwise the composer would hold it back until the next one, which may be broken.
    if (token.type === 'doc-end') continue;
    const documents = [...composer.next(token), ...(token.type === 'document' ? composer.end() : [])];
    for (const { errors, contents } of documents) {
      const [error] = errors;
      if (error) throw syntaxFault(text, error.pos[0], error.code);
      yield builder.document(contents);
    }
  }
}

/**
 * Whether a file cannot be parsed because it is a template. A directive may break a later line, so the file is parsed
 * again without its directives and variables. A file that is broken even then is not excused.
 */
export function isTemplate(text: string, { reason }: FileFault): boolean {
  if (reason !== 'syntax') return reason === 'template';
  const filled = text.replace(DIRECTIVE_LINE, '').replace(VARIABLE, 'x');
  const result = filled === text ? undefined : tryDocumentsIn(filled);
  return Array.isArray(result) || result?.reason === 'template';
}

export function tryDocumentsIn(text: string, builder?: TreeBuilder): Tree[] | FileFault {
  try {
    return [...documentsIn(text, builder)];
  } catch (error) {
    if (error instanceof FileFault) return error;
    throw error;
  }
}

function* tokensIn(text: string): Generator<CST.Token> {
  const parser = new Parser();
  let previous = '';
  let document: CST.Token | undefined;
  let tokens = 0;
  for (const lexeme of new Lexer().lex(text)) {
    if (lexeme === '{' && previous === '{') throw templateFault(parser.offset - 1);
    if (lexeme === '{' && hasClosedRoot(parser.stack)) yield* [...parser.end(), ...parser.next(CST.DOCUMENT)];
    yield* parser.next(lexeme);
    if (parser.stack.length > MAX_DEPTH) {
      const message = `The nesting is deeper than the limit of ${MAX_DEPTH} levels.`;
      throw new FileFault(message, 'Look for brackets that are never closed.', parser.offset - lexeme.length, 'limit');
    }
    if (parser.stack[0] !== document) [document, tokens] = [parser.stack[0], 0];
    if (++tokens > MAX_TOKENS) {
      const message = `This document has more than the limit of ${MAX_TOKENS} tokens.`;
      throw new FileFault(message, 'Split it into several documents.', parser.offset, 'limit');
    }
    previous = lexeme;
  }
  yield* parser.end();
}

/**
 * Whether the parser has just finished a top-level JSON value. kubectl accepts JSON objects one after another, as `jq`
 * prints them, with no `---` between.
 */
function hasClosedRoot([document, open]: readonly CST.Token[]): boolean {
  const root = open ?? (document?.type === 'document' ? document.value : undefined);
  return root?.type === 'flow-collection' && root.end.length > 0;
}

function syntaxFault(text: string, at: number, code: ErrorCode): FileFault {
  const line = text.slice(text.lastIndexOf('\n', at - 1) + 1).split('\n', 1)[0] ?? '';
  if (line.includes('{{')) return templateFault(at);
  const message = `This is not valid YAML or JSON: ${REASONS[code] ?? 'what stands here is not expected'}.`;
  const remedy = PASTE_MISTAKES.find(([pattern]) => pattern.test(line))?.[1];
  return new FileFault(message, remedy ?? 'Check the indentation, quotes and brackets here and just above.', at);
}

export function templateFault(at: number): FileFault {
  const remedy = 'Render it first: helm template CHART | hcloud-warden lint';
  return new FileFault('This is a template, not yet a manifest.', remedy, at, 'template');
}
