// Finds the annotations that any text sets, with no parser for its language. It reads only what stands next to a key.
import { isAnnotationKey, KEY, type KeyPath } from './keys.ts';
import { type MapEntry, plainScalar, type ScalarTree } from './tree.ts';

/** A comment to the end of its line, or a block of C, Go's templates, Jinja or HTML that starts a line. */
const COMMENT =
  /(?:^[ \t]*(?:#|\/\/|-- )|[ \t](?:#|\/\/|\/\*) ).*|^[ \t]*(?:(?:\{\{-? ?)?\/\*(?![)|./])|\{#|<!--)[\s\S]*?(?:\*\/|#\}|-->|(?![\s\S]))/gm;
const QUOTE = String.raw`\\{0,7}["']`;
/** A key, and then what separates it from its value: the next field, as in Terraform's `set`, or an operator. */
const ASSIGNMENT = new RegExp(
  String.raw`(?<open>["'])?(?<name>${KEY})(?<close>(?:${QUOTE}|\]){1,3})?` +
    String.raw`(?:(?<field>[,;]?\s*(?:type\s*=\s*"\w+"\s+)?["']?value["']?[ \t]*[:=])|[ \t]*(?<operator>=>|=(?!=)|:|,))?(?<gap>\n[ \t]*(?=["'][^"'\n]*["'](?![ \t]*[:=]))|[ \t]*)`,
  'gi',
);
/** Go's infrastructure libraries wrap each literal, as in `pulumi.String("a")`. */
const QUOTED = new RegExp(String.raw`^(?:\w+\.String\()?(${QUOTE})(.*?)\1`);
/** A comma ends an unquoted value only if another key follows. */
const YAML_WORDS = /^(?:[^\n,}]|,(?! *(?:\n|\S+:)))*[^\s,}]/;
const SHELL_WORD = /^(?:\\,|,(?![\w."'\\/-]*=)|[^\s"'\\,;&|)])+/;
const CODE_LITERAL = /^(?:true|false|\d\w*)\b/;
/** Nothing in this can be a variable, a format, a pattern, a placeholder such as MY_NAME, or a sentence. */
const LITERAL =
  /^(?!.*(?:[A-Z]_[A-Z]|[a-z] [a-z]+ [a-z]|: |\.\*|\.$|hetzner\.cloud\/))[\p{L}\d*/][\p{L}\d_ .,:/=!?*-]*$/u;
const CODE_GOES_ON = /^[ \t]*[-+%.?|&=~*<\w]/;
const WORD_GOES_ON = /^["']*[$\w]|^["'] *\+/;
/** The key is quoted in prose, searched for, or one side of a condition. */
const MENTION = /(?:`|\b(?:grep|sed) (?!.* annotate ).*|(?:\?|[=!]=|\bcase) |\b(?:el)?if [^;{}]*\[)$/;
/** The field that holds the key, where the next one holds the value. */
const KEY_FIELD = /\b(?:name|path|key)\W*[:=]\s*(?:[^\s[]|\[\d)*$/i;
const MAP_CALL = /(?:\b(?:put|add|set|entry)\w*\(|\{ )$/i;
/** The number of characters that are read on each side of a key. */
const REACH = 500;

/**
 * `unread` is the offset of the first quoted key that has no value beside it, such as a constant. An expression becomes
 * an unfilled variable. With `isYaml`, an unquoted word after a quoted key is text, and otherwise it is an expression.
 */
export function scan(text: string, isYaml: boolean) {
  const code = withoutComments(text);
  const assignments: (KeyPath & MapEntry)[] = [];
  let unread: number | undefined;
  for (const { 0: whole, index: at, groups = {} } of code.matchAll(ASSIGNMENT)) {
    const { open, name = '', close, field, operator, gap } = groups;
    const key = name.replaceAll('\\', '').replace('~1', '/');
    const before = code.slice(Math.max(at - REACH, 0), at);
    const line = before.slice(before.lastIndexOf('\n') + 1);
    if (!isAnnotationKey(key, '') || MENTION.test(line)) continue;
    const isCommand = name.includes('\\') || /annotate\b|--set/.test(before);
    let unquoted: RegExp | undefined;
    if (operator === '=' && !gap && (close ? isCommand : isCommand || open || !/\w $/.test(line)))
      unquoted = SHELL_WORD;
    else if (operator === ':' && !close)
      unquoted = gap && !open && /(?:^|[{,-]|\\n)\s*$/.test(line) ? YAML_WORDS : undefined;
    else if (
      (field && KEY_FIELD.test(line)) ||
      (close && close !== ']' && operator && (operator !== ',' || MAP_CALL.test(line)))
    )
      unquoted = isYaml && (field ?? operator)?.endsWith(':') ? YAML_WORDS : CODE_LITERAL;
    if (unquoted) assignments.push({ key, parent: '', at, value: valueAt(code, at + whole.length, unquoted) });
    else if (close && (open || isCommand)) unread ??= at;
  }
  return { assignments, unread };
}

function valueAt(code: string, at: number, unquoted: RegExp): ScalarTree {
  const rest = code.slice(at, at + REACH);
  const [written = '', quote, quoted] = QUOTED.exec(rest) ?? unquoted.exec(rest) ?? [];
  const text = (quoted ?? written).replaceAll('\\,', ',');
  const goesOn = (unquoted === SHELL_WORD ? WORD_GOES_ON : CODE_GOES_ON).test(rest.slice(written.length));
  if (goesOn || !LITERAL.test(text)) return { kind: 'scalar', at, value: '<expression>', text: '<expression>' };
  // Only YAML needs quotes around a boolean or a number. Helm's `--set` removes a key with null, as YAML does.
  const isTyped = !quote && (unquoted === YAML_WORDS || text === 'null');
  return { kind: 'scalar', at, value: isTyped ? plainScalar(text) : text, text };
}

/** Offsets stay as they are. */
export function withoutComments(text: string): string {
  return text.replace(COMMENT, (comment) => ' '.repeat(comment.length));
}
