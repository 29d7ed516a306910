const SECOND = 1_000_000_000n;
const NANOSECONDS = new Map([
  ['ns', 1n],
  ['us', 1_000n],
  ['\u00b5s', 1_000n],
  ['\u03bcs', 1_000n],
  ['ms', 1_000_000n],
  ['s', SECOND],
  ['m', 60n * SECOND],
  ['h', 3600n * SECOND],
]);
const TERM = /(\d*)(?:\.(\d*))?([^\d.]+)/y;
const MAX_TEXT_LENGTH = 64;

/**
 * Parses as Go's `time.ParseDuration` does, and truncates to whole seconds as hcloud-go does before it calls the API.
 */
export function parseDuration(text: string): number | undefined {
  if (text.length > MAX_TEXT_LENGTH) return undefined;
  const terms = text.replace(/^[+-]/, '');
  if (terms === '0') return 0;
  let total = 0n;
  TERM.lastIndex = 0;
  do {
    const [, whole = '', fraction = '', unit = ''] = TERM.exec(terms) ?? [];
    const scale = NANOSECONDS.get(unit);
    if (scale === undefined || whole + fraction === '') return undefined;
    total += (BigInt(whole + fraction) * scale) / 10n ** BigInt(fraction.length);
  } while (TERM.lastIndex < terms.length);
  if (total >= 2n ** 63n) return undefined;
  return Number((text.startsWith('-') ? -total : total) / SECOND);
}

export function formatDuration(seconds: number): string {
  return seconds >= 3600 && seconds % 3600 === 0 ? `${seconds / 3600}h` : `${seconds}s`;
}
