import { pino } from 'pino';

/** Returns a logger, and the lines that it has written at `level` and above. */
export function recordingLog(level = 'info') {
  const lines = [];
  const log = pino({ level }, { write: (line) => lines.push(JSON.parse(line)) });
  return { log, lines, messages: () => lines.map(({ msg }) => msg) };
}
