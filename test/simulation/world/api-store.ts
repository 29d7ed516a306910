// What kube-apiserver does with the few resources that hcloud-warden uses. api-server.test.ts compares the two.
import { randomBytes } from 'node:crypto';

const PATH = /^\/(?:api|apis\/[^/]+)\/v1(?:\/namespaces\/([^/]+)(?=\/))?\/([^/]+)(?:\/([^/]+))?(?:\/(status))?$/;
const HAS_STATUS = ['services', 'nodes', 'deployments'];

export class Refusal extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

export function parseUrl(url: string) {
  const [path, search] = url.split('?');
  const [, namespace, resource, name, subresource] = PATH.exec(path);
  return { namespace, resource, name, subresource, query: new URLSearchParams(search) };
}

/** Returns whether an object is in the collection that a list or a watch asks for. */
export function selectorOf({ namespace, query }: ReturnType<typeof parseUrl>) {
  const [, isNot, name] = /^metadata\.name(!?)=(.*)$/.exec(query.get('fieldSelector')) ?? [];
  const terms = query.get('labelSelector')?.split(',') ?? [];
  const meets = (labels, term: string) => {
    const [key, value] = term.split('=');
    if (key.startsWith('!')) return !(key.slice(1) in labels);
    return value === undefined ? key in labels : labels[key] === value;
  };
  return (object) =>
    object !== undefined &&
    (namespace === undefined || object.metadata.namespace === namespace) &&
    (name === undefined || (object.metadata.name === name) !== Boolean(isNot)) &&
    terms.every((term) => meets(object.metadata.labels ?? {}, term));
}

function merge(target, patch) {
  if (typeof patch !== 'object' || patch === null || Array.isArray(patch)) return patch;
  const merged = { ...target };
  for (const [key, value] of Object.entries(patch)) {
    if (value === null) delete merged[key];
    else merged[key] = merge(merged[key], value);
  }
  return merged;
}

/** Of the lists that a strategic merge patch merges by key, hcloud-warden writes only the conditions. */
function mergeConditions(old, patch) {
  const patched = patch.status?.conditions;
  if (!patched) return patch;
  const others = old.status?.conditions?.filter(({ type }) => !patched.some((each) => each.type === type)) ?? [];
  const conditions = [...patched.filter((each) => !each.$patch), ...others];
  return { ...patch, status: { ...patch.status, conditions } };
}

function withoutEmpty(fields: object) {
  const isEmpty = (value) => value == null || (typeof value === 'object' && Object.keys(value).length === 0);
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => !isEmpty(value)));
}

const keyOf = (namespace = '', name = '') => `${namespace}/${name}`;
const timestamp = () => new Date().toISOString().replace(/\.\d+/, '');
const newUid = () =>
  randomBytes(16)
    .toString('hex')
    .replace(/(.{8})(.{4})(.{4})(.{4})/, '$1-$2-$3-$4-');

/** Objects are never changed in place, so a backup and a watch event may share them. */
export class ApiStore {
  revision = 1;
  onChange = (_resource: string, _before, _after) => {};
  #collections = new Map<string, Map<string, object>>();
  #lastNodePort = 30_000;

  #objectsOf(resource: string) {
    if (!this.#collections.has(resource)) this.#collections.set(resource, new Map());
    return this.#collections.get(resource);
  }

  // biome-ignore lint/suspicious/noExplicitAny: tests read raw JSON of every kind
  get(resource: string, namespace: string | undefined, name: string): any {
    return this.#objectsOf(resource).get(keyOf(namespace, name));
  }

  // biome-ignore lint/suspicious/noExplicitAny: tests read raw JSON of every kind
  list(resource: string): any[] {
    return [...this.#objectsOf(resource).values()];
  }

  /** Takes over the content of another store, as a restore of etcd does. */
  restoreFrom(other: ApiStore) {
    this.revision = other.revision;
    this.#lastNodePort = other.#lastNodePort;
    this.#collections = new Map([...other.#collections].map(([resource, objects]) => [resource, new Map(objects)]));
    return this;
  }

  read(url: string) {
    const target = parseUrl(url);
    const { resource, namespace, name } = target;
    if (name) return this.#existing(resource, namespace, name);
    return { items: this.list(resource).filter(selectorOf(target)), metadata: { resourceVersion: `${this.revision}` } };
  }

  /** The object that a write asks for, as admission gets it, and the one that it would replace. */
  propose(method: string, url: string, body, contentType = '') {
    const { resource, namespace, name = body.metadata.name } = parseUrl(url);
    const mayCreate = method === 'POST' || contentType.includes('apply') || (method === 'PUT' && resource === 'leases');
    const old = mayCreate ? this.get(resource, namespace, name) : this.#existing(resource, namespace, name);
    if (old && method === 'POST') throw new Refusal(409, `${resource} "${name}" already exists`);
    const patch = contentType.includes('strategic') ? mergeConditions(old, body) : body;
    const asked = method === 'PATCH' ? merge(old, patch) : merge({}, body);
    const object = { ...asked, metadata: { ...asked.metadata, name, namespace } };
    return { old, object: resource === 'services' ? withServiceDefaults(object) : object };
  }

  write(url: string, object) {
    const { resource, subresource } = parseUrl(url);
    const { namespace, name } = object.metadata;
    const old = this.get(resource, namespace, name);
    if (old) checkUpdate(resource, old, object);
    const { uid = newUid(), creationTimestamp = timestamp(), deletionTimestamp, resourceVersion } = old?.metadata ?? {};
    const metadata = withoutEmpty({ ...object.metadata, uid, creationTimestamp, deletionTimestamp, resourceVersion });
    let next = { ...object, metadata };
    if (subresource) next = { ...old, status: object.status };
    else if (HAS_STATUS.includes(resource) && (old || resource !== 'nodes')) next.status = old?.status;
    if (resource === 'services') next = this.#allocate(next, old);
    if (next.data && Object.keys(next.data).length === 0) delete next.data;
    if (resource !== 'leases' && sorted(next) === sorted(old)) return old;
    if (resource === 'endpointslices') next.metadata.generation = (old?.metadata.generation ?? 0) + 1;
    if (!deletionTimestamp || next.metadata.finalizers) return this.#put(resource, old, next);
    this.#put(resource, old, undefined);
    return next;
  }

  delete(url: string) {
    const { resource, namespace, name } = parseUrl(url);
    const old = this.#existing(resource, namespace, name);
    if (!old.metadata.finalizers) {
      this.#put(resource, old, undefined);
      return { ...old, metadata: { ...old.metadata, resourceVersion: `${this.revision}` } };
    }
    if (old.metadata.deletionTimestamp) return old;
    return this.#put(resource, old, { ...old, metadata: { ...old.metadata, deletionTimestamp: timestamp() } });
  }

  #existing(resource: string, namespace: string, name: string) {
    const object = this.get(resource, namespace, name);
    if (!object) throw new Refusal(404, `${resource} "${name}" not found`);
    return object;
  }

  #put(resource: string, old, next) {
    const { namespace, name } = (old ?? next).metadata;
    const resourceVersion = `${++this.revision}`;
    const stored = next && { ...next, metadata: { ...next.metadata, resourceVersion } };
    if (stored) this.#objectsOf(resource).set(keyOf(namespace, name), stored);
    else this.#objectsOf(resource).delete(keyOf(namespace, name));
    this.onChange(resource, old, stored);
    return stored;
  }

  /** An update that leaves a NodePort out keeps the one of the same name. A change of type drops what no longer fits. */
  #allocate({ spec, status = {}, ...service }, old) {
    const { loadBalancerClass, externalTrafficPolicy, healthCheckNodePort, ...common } = spec;
    const { conditions } = withoutEmpty(status);
    if (spec.type !== 'LoadBalancer') {
      const ports = spec.ports.map(({ nodePort, ...port }) => port);
      return { ...service, spec: { ...common, ports }, status: { loadBalancer: {}, conditions } };
    }
    const oldPortOf = (name) => old?.spec.ports.find((each) => each.name === name)?.nodePort;
    const ports = spec.ports.map((port) => ({
      ...port,
      nodePort: port.nodePort ?? oldPortOf(port.name) ?? ++this.#lastNodePort,
    }));
    const checkPort =
      externalTrafficPolicy === 'Local'
        ? (healthCheckNodePort ?? old?.spec.healthCheckNodePort ?? ++this.#lastNodePort)
        : undefined;
    return {
      ...service,
      spec: { ...spec, ports, healthCheckNodePort: checkPort },
      status: { loadBalancer: withoutEmpty(status.loadBalancer ?? {}), conditions },
    };
  }
}

function withServiceDefaults({ spec, ...service }) {
  const ports = spec.ports.map((port) => ({ protocol: 'TCP', targetPort: port.port, ...port }));
  const policy = spec.type === 'LoadBalancer' && { externalTrafficPolicy: spec.externalTrafficPolicy ?? 'Cluster' };
  return { ...service, spec: { type: 'ClusterIP', ...spec, ...policy, ports } };
}

function checkUpdate(resource: string, old, { metadata, spec }) {
  const differs = (key: string) => metadata[key] !== undefined && metadata[key] !== old.metadata[key];
  if (differs('resourceVersion')) throw new Refusal(409, 'the object has been modified');
  const isNewFinalizer = (name) => !old.metadata.finalizers?.includes(name);
  const staysBalancer = spec?.type === 'LoadBalancer' && old.spec.type === 'LoadBalancer';
  const forbidden = {
    uid: differs('uid'),
    resourceVersion: resource === 'leases' && metadata.resourceVersion === undefined,
    finalizers: old.metadata.deletionTimestamp && metadata.finalizers?.some(isNewFinalizer),
    providerID: old.spec?.providerID && old.spec.providerID !== spec.providerID,
    loadBalancerClass: staysBalancer && old.spec.loadBalancerClass !== spec.loadBalancerClass,
  };
  const field = Object.keys(forbidden).find((key) => forbidden[key]);
  if (field) throw new Refusal(422, `${field}: Invalid value`);
}

/** JSON that does not depend on the order of the keys. */
export function sorted(value): string {
  const inOrder = (_, each) =>
    each?.constructor === Object ? Object.fromEntries(Object.entries(each).sort(([a], [b]) => (a < b ? -1 : 1))) : each;
  return JSON.stringify(value, inOrder);
}
