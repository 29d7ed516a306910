import type { Hetzner } from '../../../dev/simulator/simulator.ts';

const LONGEST_LINE = 400;

/** What happened in one seed, in order. A failure prints it, because the same seed may take another course next time. */
export function timelineOf(hetzner: Hetzner) {
  const startedAt = performance.now();
  const entries: (() => string)[] = [];
  let seen = 0;

  function noteWrites() {
    for (const request of hetzner.requests.slice(seen).filter(({ method }) => method !== 'GET'))
      entries.push(() => `        ${request.method} ${request.path} ${request.status}`);
    seen = hetzner.requests.length;
  }

  return {
    /** A function is asked for its text at the end. */
    note(text: string | (() => string)) {
      noteWrites();
      const time = `${Math.round(performance.now() - startedAt)}`.padStart(5);
      entries.push(() => `${time} ${typeof text === 'string' ? text.slice(0, LONGEST_LINE) : text()}`);
    },
    toString() {
      noteWrites();
      return entries.map((entry) => entry()).join('\n');
    },
  };
}
