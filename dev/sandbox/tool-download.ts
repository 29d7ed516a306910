import { createHash } from 'node:crypto';
import { chmod, writeFile } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { outputOf, run } from './processes.ts';
import type { Release } from './tool-catalogue.ts';

const DOWNLOAD_TIMEOUT_MS = 600_000;

/** Downloads a release into `folder`, verifies it, and gives the path of its program. */
export async function downloadRelease(release: Release, folder: string): Promise<string> {
  const name = basename(release.file);
  const sums = await download(`${release.baseUrl}/${release.checksums}`);
  const expected = checksumOf(name, sums.toString());
  const content = await download(`${release.baseUrl}/${release.file}`);
  const actual = createHash('sha256').update(content).digest('hex');
  if (actual !== expected) throw new Error(`${name} has the checksum ${actual}, but its release lists ${expected}`);

  const file = join(folder, name);
  await writeFile(file, content);
  if (release.member) outputOf(await run('tar', ['-xf', file, '-C', folder, release.member]));
  const program = join(folder, release.member ?? name);
  await chmod(program, 0o755);
  return program;
}

async function download(url: string): Promise<Buffer> {
  const response = await fetch(url, { signal: AbortSignal.timeout(DOWNLOAD_TIMEOUT_MS) }).catch((error: Error) => {
    throw new Error(`${url}: ${(error.cause as Error | undefined)?.message ?? error.message}`);
  });
  if (!response.ok) throw new Error(`${url} answered ${response.status}`);
  return Buffer.from(await response.arrayBuffer());
}

/** Reads `sha256sum` output, or the bare sum that Kubernetes publishes. */
function checksumOf(name: string, sums: string): string {
  for (const line of sums.split('\n')) {
    const [, sum, file] = /^([0-9a-f]{64})(?:\s+\*?(\S+))?\s*$/.exec(line) ?? [];
    if (sum && (file === undefined || basename(file) === name)) return sum;
  }
  throw new Error(`The release lists no checksum for ${name}`);
}
