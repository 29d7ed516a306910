import { findClusterTools } from './tools.ts';

/** Fills the cache before the workers start, so that no test's deadline covers a download. */
export async function setup(): Promise<void> {
  await findClusterTools({ onProgress: console.error });
}
