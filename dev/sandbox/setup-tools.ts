import { findClusterTools, findTool } from './tools.ts';

/** Fills the cache before the workers start, so that no test's deadline covers a download. */
export async function setup(): Promise<void> {
  const options = { onProgress: console.error };
  await findClusterTools(options);
  await findTool('kube-controller-manager', options);
  await findTool('kube-scheduler', options);
}
