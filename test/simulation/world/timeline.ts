import { now } from './clock.ts';

const LONGEST_LINE = 420;

/** What happened in one script, in order. */
export function createTimeline() {
  const entries: (() => string)[] = [];
  return {
    /** A function is asked for its text at the end. */
    note(text: string | (() => string)) {
      const time = now().toFixed(1).padStart(7);
      entries.push(() => `${time} ${typeof text === 'string' ? text.slice(0, LONGEST_LINE) : text()}`);
    },
    toString: () => entries.map((entry) => entry()).join('\n'),
  };
}
