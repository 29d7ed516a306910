import { readFile, writeFile } from 'node:fs/promises';
import { errorMessage, quote } from '../../core/text.ts';
import type { KubeConnection } from '../../kube/connect.ts';
import type { Kubeconfig } from '../../kube/kubeconfig.ts';
import { writeAtomically } from '../../runtime/atomic-write.ts';
import { UsageError } from '../../runtime/usage-error.ts';

const OWNER_ONLY = 0o600;

/** Returns a kubeconfig that points at `server`. It has only the current context, so no other credentials are copied. */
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
      // `tls-server-name` belongs to the old address, and some API servers behind the balancer may not have that name.
      .map((entry) => ({ ...entry, cluster: { ...entry.cluster, server, 'tls-server-name': undefined } })),
    users: document.users
      .filter(({ name }) => name === context?.user)
      .map((entry) => ({ ...entry, user: { ...entry.user, tokenFile } })),
  };
}

/** Writes a file that only its owner can read. An existing file is an error unless `replaces` is set. */
export async function writePrivately(file: string, text: string, replaces: boolean): Promise<void> {
  try {
    if (replaces) await writeAtomically(file, text, OWNER_ONLY);
    else await writeFile(file, text, { mode: OWNER_ONLY, flag: 'wx' });
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    const problem = code === 'EEXIST' ? 'exists; pass --force to replace it' : `cannot be written (${code})`;
    throw new UsageError(`--output: ${quote(file, 200)} ${problem}`);
  }
}

/** Returns the CA of the kubeconfig's current cluster in PEM, if the kubeconfig gives one. */
export async function readCa({ config }: KubeConnection): Promise<string | undefined> {
  const { caData, caFile } = config.getCurrentCluster() ?? {};
  if (caData) return Buffer.from(caData, 'base64').toString();
  if (!caFile) return undefined;
  return readFile(caFile, 'utf8').catch((error: unknown) => {
    throw new UsageError(`The kubeconfig's CA cannot be read: ${errorMessage(error)}`);
  });
}
