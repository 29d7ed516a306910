import { readFile } from 'node:fs/promises';
import { isIPv6 } from 'node:net';
import { delimiter, dirname, join, resolve } from 'node:path';
import { parse } from 'yaml';
import { errorMessage, listSome, printable, quote } from '../core/text.ts';

export interface KubeconfigOptions {
  kubeconfig?: string | undefined;
  context?: string | undefined;
  env: Readonly<Record<string, string | undefined>>;
  /** Where the kubelet mounts a pod's credentials. */
  serviceAccountDirectory?: string;
}

interface Cluster {
  server?: string;
  'certificate-authority'?: string;
}

interface User {
  tokenFile?: string;
  'client-certificate'?: string;
  'client-key'?: string;
  exec?: { command?: string };
}

/** The fields of a kubeconfig that this file reads. All other fields are passed on unchanged. */
interface KubeconfigFile {
  'current-context'?: string | undefined;
  clusters: { name: string; cluster?: Cluster }[];
  users: { name: string; user?: User }[];
  contexts: { name: string; context?: { cluster?: string; user?: string; namespace?: string } }[];
}

export interface Kubeconfig {
  document: KubeconfigFile;
  tokenFile: string | undefined;
  podNamespace: string | undefined;
}

const SERVICE_ACCOUNT_DIRECTORY = '/var/run/secrets/kubernetes.io/serviceaccount';
const IN_CLUSTER = 'in-cluster';

/**
 * Finds and merges kubeconfig files as kubectl does. The loader of @kubernetes/client-node is not used, because it lets
 * the last file win and does not support `tokenFile`.
 */
export async function loadKubeconfig(options: KubeconfigOptions): Promise<Kubeconfig> {
  const { kubeconfig, context, env } = options;
  const named = kubeconfig ? [kubeconfig] : (env.KUBECONFIG ?? '').split(delimiter).filter(Boolean);
  const home = env.HOME ?? env.USERPROFILE;
  const files = named.length > 0 || !home ? named : [join(home, '.kube', 'config')];
  const documents = (await Promise.all(files.map(readDocument))).filter((document) => document !== undefined);
  const source = printable(files.join(', '));
  if (documents.length > 0) return select(merge(documents), context, `the kubeconfig ${source}`);
  if (named.length > 0) throw new Error(`The kubeconfig ${source} does not exist`);
  if (context) throw new Error(`The context ${quote(context)} needs a kubeconfig: pass --kubeconfig or set KUBECONFIG`);
  return inCluster(options);
}

async function readDocument(file: string): Promise<KubeconfigFile | undefined> {
  const invalid = (problem: string): Error => new Error(printable(`The kubeconfig ${file} ${problem}`));
  let text: string;
  try {
    text = await readFile(file, 'utf8');
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'ENOENT') return undefined;
    throw invalid(`cannot be read: ${errorMessage(error)}`);
  }
  let parsed: unknown;
  try {
    parsed = parse(text, { logLevel: 'error', merge: true }) ?? {};
  } catch (error) {
    // The parser's message quotes the line, which may hold a credential.
    const line = (error as { linePos?: { line: number }[] }).linePos?.[0]?.line;
    throw invalid(`is not valid YAML${line ? ` at line ${line}` : ''}`);
  }
  if (typeof parsed !== 'object' || Array.isArray(parsed)) throw invalid('is not a YAML mapping');
  const document = parsed as KubeconfigFile;
  for (const section of ['clusters', 'users', 'contexts'] as const) {
    document[section] ??= [];
    if (!Array.isArray(document[section]) || document[section].some((entry) => typeof entry?.name !== 'string')) {
      throw invalid(`has "${section}" that is not a list of named entries`);
    }
  }
  resolvePaths(document, dirname(file));
  return document;
}

function resolvePaths(document: KubeconfigFile, directory: string): void {
  const makeAbsolute = <Key extends string>(owner: Partial<Record<Key, string>> | undefined, key: Key): void => {
    const path = owner?.[key];
    if (owner && path) owner[key] = resolve(directory, String(path));
  };
  for (const { cluster } of document.clusters) makeAbsolute(cluster, 'certificate-authority');
  for (const { user } of document.users) {
    for (const key of ['tokenFile', 'client-certificate', 'client-key'] as const) makeAbsolute(user, key);
    // A bare command is looked up in PATH.
    if (String(user?.exec?.command).includes('/')) makeAbsolute(user?.exec, 'command');
  }
}

function merge(documents: readonly KubeconfigFile[]): KubeconfigFile {
  const firstWins = <Entry extends { name: string }>(entries: Entry[]): Entry[] =>
    entries.filter(({ name }, at) => entries.findIndex((other) => other.name === name) === at);
  return {
    'current-context': documents.map((document) => document['current-context']).find(Boolean),
    clusters: firstWins(documents.flatMap(({ clusters }) => clusters)),
    users: firstWins(documents.flatMap(({ users }) => users)),
    contexts: firstWins(documents.flatMap(({ contexts }) => contexts)),
  };
}

function select(document: KubeconfigFile, requested: string | undefined, source: string): Kubeconfig {
  const find = <Entry extends { name: string }>(kind: string, entries: Entry[], name: unknown): Entry => {
    const found = entries.find((entry) => entry.name === name);
    if (found) return found;
    const known = entries.map((entry) => quote(entry.name));
    throw new Error(`No ${kind} ${quote(String(name ?? ''))} in ${source}, which has ${listSome(known, 5) || 'none'}`);
  };
  const name = requested || document['current-context'];
  if (!name) throw new Error(`No current context in ${source}: pass --context`);
  const { context } = find('context', document.contexts, name);
  const cluster = find('cluster', document.clusters, context?.cluster);
  const server = String(cluster.cluster?.server ?? '');
  if (!/^https?:\/\//.test(server) || !URL.canParse(server)) {
    // The value is not repeated, because a URL may hold a password.
    throw new Error(`The cluster ${quote(cluster.name)} in ${source} needs a server URL, with https:// or http://`);
  }
  const user = context?.user ? find('user', document.users, context.user).user : undefined;
  return { document: { ...document, 'current-context': name }, tokenFile: user?.tokenFile, podNamespace: undefined };
}

async function inCluster(options: KubeconfigOptions): Promise<Kubeconfig> {
  const { KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: port = '443' } = options.env;
  if (!host) throw new Error('No kubeconfig found, and this is not a pod: pass --kubeconfig or set KUBECONFIG');
  const directory = options.serviceAccountDirectory ?? SERVICE_ACCOUNT_DIRECTORY;
  const namespace = await readFile(join(directory, 'namespace'), 'utf8').catch((error: unknown) => {
    throw new Error(`No kubeconfig found, and this pod has no ServiceAccount mounted: ${errorMessage(error)}`);
  });
  const podNamespace = namespace.trim();
  const server = `https://${isIPv6(host) ? `[${host}]` : host}:${port}`;
  const document = {
    'current-context': IN_CLUSTER,
    clusters: [{ name: IN_CLUSTER, cluster: { server, 'certificate-authority': join(directory, 'ca.crt') } }],
    users: [{ name: IN_CLUSTER }],
    contexts: [{ name: IN_CLUSTER, context: { cluster: IN_CLUSTER, user: IN_CLUSTER, namespace: podNamespace } }],
  };
  return { document, tokenFile: join(directory, 'token'), podNamespace };
}
