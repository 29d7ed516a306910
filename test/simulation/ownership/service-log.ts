import { driverFor } from '../../../dev/sandbox/driver.ts';

/** The Services as the API server has them, by `namespace/name`. */
// biome-ignore lint/suspicious/noExplicitAny: tests read raw JSON of every kind
export type ServiceMap = Map<string, any>;

export const keyOf = ({ metadata }) => `${metadata.namespace}/${metadata.name}`;
export const readyCondition = (service) => service.status?.conditions?.find(({ type }) => type === 'LoadBalancerReady');
export const hasAnyOf = (services: ServiceMap, uids: string[]) =>
  [...services.values()].some(({ metadata }) => uids.includes(metadata.uid));

/** The ID of the balancer that a ready Service names in its condition. */
export function readyOn(service): number | undefined {
  const condition = readyCondition(service);
  return condition?.status === 'True' ? Number(/\(ID (\d+)\)/.exec(condition.message)[1]) : undefined;
}

/**
 * Changes Services, and notes by UID what users have asked for. A round is the time since the invariants were last
 * checked. Each change gives the Service, or undefined if the API server refused it.
 */
export function serviceLog(sandbox) {
  const { cluster } = sandbox;
  const k = driverFor(sandbox);
  const collectionOf = (namespace) => `/api/v1/namespaces/${namespace}/services`;
  const served = ({ status, body }) => (status < 300 ? body : undefined);

  const log = {
    /** Those that were changed in this round. */
    edited: new Set<string>(),
    /** Those that gave up their balancer in this round, by a deletion or a change of type. */
    left: new Set<string>(),
    /** Those whose finalizer was ever removed by hand, or overlooked by the API server. */
    forced: new Set<string>(),
    /** Those that hcloud-warden was ever told to leave alone. */
    released: new Set<string>(),

    beginRound() {
      log.edited.clear();
      log.left.clear();
    },
    async list(): Promise<ServiceMap> {
      const { body } = await k.accepted('GET', '/api/v1/services?fieldSelector=metadata.name!=kubernetes');
      return new Map(body.items.map((service) => [keyOf(service), service]));
    },
    create: async (service) => served(await cluster.api('POST', collectionOf(service.metadata.namespace), service)),
    async patch(key: string, patch) {
      const service = served(await k.tryPatch(key, patch));
      if (service) log.edited.add(service.metadata.uid);
      if (service && service.spec.type !== 'LoadBalancer') log.left.add(service.metadata.uid);
      return service;
    },
    async remove(key: string) {
      const [namespace, name] = key.split('/');
      const service = served(await cluster.api('DELETE', `${collectionOf(namespace)}/${name}`));
      if (!service) return undefined;
      const { uid, finalizers, deletionTimestamp } = service.metadata;
      log.left.add(uid);
      // The API server deletes at once, in spite of a finalizer that was added while it handled the request.
      if (finalizers && !deletionTimestamp) log.forced.add(uid);
      return service;
    },
    /** Deletes a Service and removes its finalizers by hand. */
    async forceDelete(key: string) {
      const service = await log.remove(key);
      if (!service?.metadata.finalizers) return undefined;
      log.forced.add(service.metadata.uid);
      return served(await k.tryPatch(key, { metadata: { finalizers: null } }));
    },
  };
  return log;
}
