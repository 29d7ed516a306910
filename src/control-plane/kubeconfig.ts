import { randomUUID } from 'node:crypto';
import { rename, rm, writeFile } from 'node:fs/promises';
import { quote } from '../core/text.ts';
import type { Kubeconfig } from '../kube/kubeconfig.ts';
import { UsageError } from '../runtime/usage-error.ts';

/** The current context alone, so that no other cluster's credentials travel with it. */
export function withServer({ document, tokenFile }: Kubeconfig, server: string): object {
  const contexts = document.contexts.filter(({ name }) => name === document['current-context']);
  const context = contexts[0]?.context;
  return {
    apiVersion: 'v1',
    kind: 'Config',
    'current-context': document['current-context'],
    contexts,
    clusters: document.clusters
      .filter(({ name }) => name === context?.cluster)
      // A server name belongs to the old address, and not every API server behind the balancer need have it.
      .map((entry) => ({ ...entry, cluster: { ...entry.cluster, server, 'tls-server-name': undefined } })),
    users: document.users
      .filter(({ name }) => name === context?.user)
      .map((entry) => ({ ...entry, user: { ...entry.user, tokenFile } })),
  };
}

export async function writePrivately(file: string, text: string, replaces: boolean): Promise<void> {
  // Writing into the old file would keep its mode, and a failure halfway would lose its credentials.
  const draft = replaces ? `${file}.${randomUUID()}` : file;
  try {
    await writeFile(draft, text, { mode: 0o600, flag: 'wx' });
    if (replaces) await rename(draft, file);
  } catch (error) {
    if (replaces) await rm(draft, { force: true }).catch(() => undefined);
    const { code } = error as NodeJS.ErrnoException;
    const problem = code === 'EEXIST' ? 'exists; pass --force to replace it' : `cannot be written (${code})`;
    throw new UsageError(`--output: ${quote(file, 200)} ${problem}`);
  }
}
