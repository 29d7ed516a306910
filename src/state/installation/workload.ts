import { posix } from 'node:path';
import type { StringMap } from '../../core/api/service.ts';
import type { KubeClient } from '../../kube/client.ts';
import { explainApiError } from '../read-errors.ts';

interface KeyReference {
  readonly name: string;
  readonly key: string;
}

interface EnvEntry {
  readonly name: string;
  readonly value?: string;
  readonly valueFrom?: {
    readonly secretKeyRef?: KeyReference;
    readonly configMapKeyRef?: KeyReference;
    readonly fieldRef?: { readonly fieldPath: string };
  };
}

export interface Container {
  readonly name?: string;
  readonly image?: string;
  readonly command?: readonly string[];
  readonly args?: readonly string[];
  readonly env?: readonly EnvEntry[];
  readonly envFrom?: readonly {
    readonly prefix?: string;
    readonly secretRef?: { readonly name: string };
    readonly configMapRef?: { readonly name: string };
  }[];
  readonly volumeMounts?: readonly { readonly name: string; readonly mountPath: string; readonly subPath?: string }[];
}

interface Volume {
  readonly name: string;
  readonly secret?: {
    readonly secretName: string;
    readonly items?: readonly { readonly key: string; readonly path: string }[];
  };
}

/** A Deployment or a DaemonSet. */
export interface Workload {
  readonly metadata: { readonly name: string; readonly namespace: string };
  readonly spec?: {
    readonly template?: {
      readonly spec?: { readonly containers?: readonly Container[]; readonly volumes?: readonly Volume[] };
    };
  };
  readonly status?: { readonly replicas?: number; readonly availableReplicas?: number };
}

/** A variable as the pod would see it. With `unreadable`, its value is unknown; with neither, it is unset. */
export interface Variable {
  readonly source: string;
  readonly value?: string | undefined;
  readonly unreadable?: string | undefined;
}

export type Variables = ReadonlyMap<string, Variable>;

type StoreKind = 'Secret' | 'ConfigMap';

interface Store {
  readonly source: string;
  readonly data: StringMap;
  readonly unreadable?: string;
}

/** The Secrets and ConfigMaps of one namespace, each read once. */
export class Stores {
  readonly #client: KubeClient;
  readonly #namespace: string;
  readonly #known = new Map<string, Promise<Store>>();

  constructor(client: KubeClient, namespace: string) {
    this.#client = client;
    this.#namespace = namespace;
  }

  read(kind: StoreKind, name: string): Promise<Store> {
    const source = `${kind} ${this.#namespace}/${name}`;
    const store = this.#known.get(source) ?? this.#fetch(kind, name, source);
    this.#known.set(source, store);
    return store;
  }

  async variable(kind: StoreKind, { name, key }: KeyReference): Promise<Variable> {
    const { source, data, unreadable } = await this.read(kind, name);
    return { source, value: Object.hasOwn(data, key) ? data[key] : undefined, unreadable };
  }

  async #fetch(kind: StoreKind, name: string, source: string): Promise<Store> {
    const path = `/api/v1/namespaces/${this.#namespace}/${kind.toLowerCase()}s/${encodeURIComponent(name)}`;
    const decode = (text: string): string => (kind === 'Secret' ? Buffer.from(text, 'base64').toString() : text);
    try {
      const entries = Object.entries((await this.#client.get<{ data?: StringMap }>(path))?.data ?? {});
      return { source, data: Object.fromEntries(entries.map(([key, text]) => [key, decode(text)])) };
    } catch (error) {
      return { source, data: {}, unreadable: explainApiError(error) };
    }
  }
}

export function containersOf(workload: Workload): readonly Container[] {
  return workload.spec?.template?.spec?.containers ?? [];
}

export function workloadName({ metadata }: Workload): string {
  return `${metadata.namespace}/${metadata.name}`;
}

/** The `wanted` variables of a container. No Secret is read by key for any other. */
export async function readVariables(
  client: KubeClient,
  { workload, container, source }: { workload: Workload; container: Container; source: string },
  wanted: readonly string[],
): Promise<Map<string, Variable>> {
  const stores = new Stores(client, workload.metadata.namespace);
  const variables = new Map<string, Variable>();
  const names = wanted.flatMap((name) => [name, `${name}_FILE`]);
  for (const { prefix = '', secretRef, configMapRef } of container.envFrom ?? []) {
    const store = await stores.read(secretRef ? 'Secret' : 'ConfigMap', (secretRef ?? configMapRef)?.name ?? '');
    for (const name of (store.unreadable ? wanted : names).filter((one) => one.startsWith(prefix))) {
      const value = store.data[name.slice(prefix.length)];
      if (value !== undefined || store.unreadable)
        variables.set(name, { source: store.source, value, unreadable: store.unreadable });
    }
  }
  for (const { name, value, valueFrom = {} } of (container.env ?? []).filter(({ name }) => names.includes(name))) {
    const { secretKeyRef, configMapKeyRef, fieldRef } = valueFrom;
    if (secretKeyRef) variables.set(name, await stores.variable('Secret', secretKeyRef));
    else if (configMapKeyRef) variables.set(name, await stores.variable('ConfigMap', configMapKeyRef));
    else if (fieldRef?.fieldPath === 'metadata.namespace')
      variables.set(name, { source, value: workload.metadata.namespace });
    else variables.set(name, fieldRef ? { source, unreadable: 'Only the pod knows it' } : literal(source, value));
  }
  // A path in the pod means nothing on this machine, so it is followed to its Secret and never opened.
  for (const name of wanted) {
    const file = variables.get(`${name}_FILE`);
    variables.delete(`${name}_FILE`);
    if (!file || variables.get(name)?.value) continue;
    const reference = mountedAt(workload, container, file.value ?? '');
    const unreadable = 'It is in a file of the pod that comes from no Secret volume';
    variables.set(name, reference ? await stores.variable('Secret', reference) : { source, unreadable });
  }
  return variables;
}

export function literal(source: string, value: string | undefined): Variable {
  return /\$\(\w+\)/.test(value ?? '') ? { source, unreadable: 'It refers to another variable' } : { source, value };
}

function mountedAt(workload: Workload, container: Container, file: string): KeyReference | undefined {
  for (const { name, mountPath, subPath = '' } of container.volumeMounts ?? []) {
    const secret = workload.spec?.template?.spec?.volumes?.find((volume) => volume.name === name)?.secret;
    const inside = posix.relative(mountPath, file);
    if (!secret || !posix.isAbsolute(file) || inside.startsWith('..')) continue;
    const path = posix.join(subPath, inside);
    return { name: secret.secretName, key: secret.items?.find((item) => item.path === path)?.key ?? path };
  }
  return undefined;
}
