import { expect, test } from 'vitest';
import { columns, paintFor, wrap } from '../../../src/cli/output/terminal.ts';

const WORDS = 'word '.repeat(10).trim();

test('colours only a terminal that wants it', () => {
  expect(paintFor({ isTTY: true }, {})('red', 'a')).toBe('\x1b[31ma\x1b[39m');
  expect(paintFor({ isTTY: true }, { NO_COLOR: '1' })('red', 'a')).toBe('a');
  expect(paintFor({ isTTY: true }, { TERM: 'dumb' })('red', 'a')).toBe('a');
  expect(paintFor({}, {})('red', 'a')).toBe('a');
});

test('wraps prose, keeps what is pasted whole, and escapes control characters', () => {
  const line = 'load-balancer.hetzner.cloud/name: "two words"';
  expect(wrap('  Fix: ', `${WORDS} ${line} \x1b[2J`)).toEqual([`  Fix: ${WORDS}`, `       ${line} \\u001b[2J`]);
});

test('gives up as much indentation as a long command needs', () => {
  const command = `kubectl label node ${'n'.repeat(53)} a=b`;
  expect(wrap('  Fix: ', `Run: ${command}`)).toEqual(['  Fix: Run:', command.padStart(80)]);
});

test('lets a long cell shift only its own row', () => {
  const rows = [
    ['a', 'b'],
    ['longer', 'c'],
  ];
  expect(columns(rows, 3)).toEqual(['a    b', 'longer  c']);
});
