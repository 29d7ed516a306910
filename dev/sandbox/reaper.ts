import { type ChildProcess, spawn } from 'node:child_process';
import { mkdtempSync } from 'node:fs';
import type { Socket } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

// Exit hooks do not run on a signal, and signal handlers would take Ctrl-C away from the host program.
// A pipe closes however this process ends, so a shell at its other end does the cleaning.
const REAPER = `
pids=' '
while read -r verb value; do
  case $verb in
    started) pids="$pids$value " ;;
    ended) pids="\${pids%% $value *} \${pids#* $value }" ;;
    folder) set -- "$@" "$value" ;;
  esac
done
for pid in $pids; do kill -9 "$pid"; done
rm -rf -- "$@" || { sleep 1; rm -rf -- "$@"; }
`;

let pipe: Socket | undefined;

function tell(verb: 'started' | 'ended' | 'folder', value: string | number): void {
  if (!pipe) {
    const reaper = spawn('/bin/sh', ['-c', REAPER], { detached: true, stdio: ['pipe', 'ignore', 'ignore'] });
    reaper.unref();
    pipe = (reaper.stdin as Socket).unref();
  }
  pipe.write(`${verb} ${value}\n`);
}

/** Kills `child` if it is still running when this process ends. */
export function reapOnExit(child: ChildProcess): void {
  const { pid } = child;
  if (pid === undefined) return;
  tell('started', pid);
  child.once('exit', () => tell('ended', pid));
}

/** A new folder that is removed when this process ends, at the latest. */
export function temporaryFolder(label: string, parent: string = tmpdir()): string {
  const folder = mkdtempSync(join(parent, `hcloud-warden-${label}-`));
  tell('folder', folder);
  return folder;
}
