// Works out a container's environment variables from outside its pod, by following Secrets and ConfigMaps.
import { posix } from 'node:path';
import type { StringMap } from '../core/api/service.ts';
import { type Container, containersOf, type KeySelector, type Workload } from '../core/api/workload.ts';
import type { KubeClient } from '../kube/client.ts';
import { explainApiError } from './read-errors.ts';

/** A variable as the pod would see it. If it has neither `value` nor `unreadable`, the variable is unset. */
export interface Variable {
  /** The object that holds the value, as in `Secret kube-system/hcloud`. */
  readonly source: string;
  readonly value?: string | undefined;
  /** Why the value is unknown. */
  readonly unreadable?: string | undefined;
}

export type Variables = ReadonlyMap<string, Variable>;

type ConfigKind = 'Secret' | 'ConfigMap';

/** The decoded data of a Secret or a ConfigMap. It is empty if the object is absent or unreadable. */
interface ConfigData {
  readonly source: string;
  readonly data: StringMap;
  readonly unreadable?: string;
}

/** Reads the `wanted` variables of a container. The `secretKeyRef` of any other variable is not followed. */
export async function readVariables(
  client: KubeClient,
  { workload, container, source }: { workload: Workload; container: Container; source: string },
  wanted: readonly string[],
): Promise<Map<string, Variable>> {
  const reader = new ConfigReader(client, workload.metadata.namespace);
  const variables = new Map<string, Variable>();
  const names = wanted.flatMap((name) => [name, `${name}_FILE`]);
  for (const { prefix = '', secretRef, configMapRef } of container.envFrom ?? []) {
    const config = await reader.read(secretRef ? 'Secret' : 'ConfigMap', (secretRef ?? configMapRef)?.name ?? '');
    for (const name of (config.unreadable ? wanted : names).filter((one) => one.startsWith(prefix))) {
      const value = config.data[name.slice(prefix.length)];
      if (value !== undefined || config.unreadable)
        variables.set(name, { source: config.source, value, unreadable: config.unreadable });
    }
  }
  for (const { name, value, valueFrom = {} } of (container.env ?? []).filter(({ name }) => names.includes(name))) {
    const { secretKeyRef, configMapKeyRef, fieldRef } = valueFrom;
    if (secretKeyRef) variables.set(name, await reader.variable('Secret', secretKeyRef));
    else if (configMapKeyRef) variables.set(name, await reader.variable('ConfigMap', configMapKeyRef));
    else if (fieldRef?.fieldPath === 'metadata.namespace')
      variables.set(name, { source, value: workload.metadata.namespace });
    else if (fieldRef) variables.set(name, { source, unreadable: 'Its value is a field of the running pod' });
    else variables.set(name, literalVariable(source, value));
  }
  // A `_FILE` variable holds a path inside the pod. It is traced to its Secret, and never opened as a local file.
  for (const name of wanted) {
    const file = variables.get(`${name}_FILE`);
    variables.delete(`${name}_FILE`);
    if (!file || variables.get(name)?.value) continue;
    const reference = keyMountedAt('Secret', workload, container, file.value ?? '');
    const unreadable = 'It is in a file of the pod that comes from no Secret volume';
    variables.set(name, reference ? await reader.variable('Secret', reference) : { source, unreadable });
  }
  return variables;
}

/** A value that is written in the pod spec. Kubernetes expands `$(NAME)` in it, and this function does not. */
export function literalVariable(source: string, value: string | undefined): Variable {
  return /\$\(\w+\)/.test(value ?? '') ? { source, unreadable: 'It refers to another variable' } : { source, value };
}

/** Reads the Secrets and ConfigMaps of one namespace, each at most once. */
export class ConfigReader {
  readonly #client: KubeClient;
  readonly #namespace: string;
  readonly #cache = new Map<string, Promise<ConfigData>>();

  constructor(client: KubeClient, namespace: string) {
    this.#client = client;
    this.#namespace = namespace;
  }

  read(kind: ConfigKind, name: string): Promise<ConfigData> {
    const source = `${kind} ${this.#namespace}/${name}`;
    const config = this.#cache.get(source) ?? this.#fetch(kind, name, source);
    this.#cache.set(source, config);
    return config;
  }

  async variable(kind: ConfigKind, { name, key }: KeySelector): Promise<Variable> {
    const { source, data, unreadable } = await this.read(kind, name);
    return { source, value: Object.hasOwn(data, key) ? data[key] : undefined, unreadable };
  }

  async #fetch(kind: ConfigKind, name: string, source: string): Promise<ConfigData> {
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

/** The key of a Secret or a ConfigMap that is mounted as `file` in the container, if there is one. */
function keyMountedAt(
  kind: ConfigKind,
  workload: Workload,
  container: Container,
  file: string,
): KeySelector | undefined {
  for (const { name, mountPath, subPath = '' } of container.volumeMounts ?? []) {
    const { secret, configMap } = workload.spec?.template?.spec?.volumes?.find((volume) => volume.name === name) ?? {};
    const source = kind === 'Secret' ? secret && { ...secret, name: secret.secretName } : configMap;
    const inside = posix.relative(mountPath, file);
    if (!source || !posix.isAbsolute(file) || inside.startsWith('..')) continue;
    const path = posix.join(subPath, inside);
    return { name: source.name, key: source.items?.find((item) => item.path === path)?.key ?? path };
  }
  return undefined;
}

/** Reads the policy at `path` in the pod. It is traced to its ConfigMap or Secret, and never opened as a local file. */
export async function readInstalledPolicy(client: KubeClient, install: Workload, path: string): Promise<Variable> {
  const reader = new ConfigReader(client, install.metadata.namespace);
  for (const container of containersOf(install)) {
    for (const kind of ['ConfigMap', 'Secret'] as const) {
      const selector = keyMountedAt(kind, install, container, path);
      if (!selector) continue;
      const found = await reader.variable(kind, selector);
      const isMissing = found.value === undefined && !found.unreadable;
      return isMissing ? { ...found, unreadable: `The ${found.source} is missing, or lacks its key` } : found;
    }
  }
  return { source: 'pod', unreadable: 'It is in a file of the pod that comes from no ConfigMap' };
}
