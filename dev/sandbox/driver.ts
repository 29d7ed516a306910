import { eventually } from './eventually.ts';
import {
  hetznerAnnotations,
  loadBalancerService,
  type NodeHost,
  type NodeOptions,
  nodeFor,
  type ServiceOptions,
} from './objects.ts';
import type { Sandbox } from './sandbox.ts';

/** At production timings a cleanup waits for up to a minute for a write that Hetzner has not answered. */
const CLEANUP = { timeoutMs: 120_000 };

/** The common actions and waits of a test. A Service is named `name` or `namespace/name`. */
export function driverFor({ cluster, hetzner }: Pick<Sandbox, 'cluster' | 'hetzner'>) {
  const split = (key: string) => (key.includes('/') ? key.split('/') : ['default', key]);
  const pathOf = (key: string) => `/api/v1/namespaces/${split(key)[0]}/services/${split(key)[1]}`;

  async function accepted(...call: Parameters<typeof cluster.api>) {
    const reply = await cluster.api(...call);
    if (reply.status >= 300) throw new Error(`${call[0]} ${call[1]}: ${reply.status} ${reply.body?.message}`);
    return reply;
  }
  const merge = { contentType: 'application/merge-patch+json' };
  const conditionOf = (service) => service?.status?.conditions?.find(({ type }) => type === 'LoadBalancerReady');

  async function service(key: string) {
    const { status, body } = await cluster.api('GET', pathOf(key));
    return status === 404 ? undefined : body;
  }

  /** Waits until the condition has this status and, if given, a message that matches. Gives the Service. */
  function reports(key: string, status: 'True' | 'False', message?: RegExp) {
    return eventually(async () => {
      const current = await service(key);
      const condition = conditionOf(current);
      if (condition?.status === status && (!message || message.test(condition.message))) return current;
      throw new Error(`${key} does not report ${status} ${message ?? ''}, but ${JSON.stringify(condition)}`);
    });
  }

  const tryService = (name: string, annotations: Record<string, string> = {}, options: ServiceOptions = {}) => {
    const object = loadBalancerService(name, annotations, options);
    return cluster.api('POST', `/api/v1/namespaces/${object.metadata.namespace}/services`, object);
  };
  const tryPatch = (key: string, patch: object) => cluster.api('PATCH', pathOf(key), patch, merge);
  const gone = (key: string) => eventually(async () => (await service(key)) === undefined, CLEANUP);

  return {
    accepted,
    service,
    conditionOf,
    reports,
    ready: (key: string, message?: RegExp) => reports(key, 'True', message),
    notReady: (key: string, message?: RegExp) => reports(key, 'False', message),
    gone,
    /** `tryService` and `tryPatch` give the reply, even if it is a denial. */
    tryService,
    tryPatch,

    addNamespace: (name: string, labels?: Record<string, string>) =>
      accepted('POST', '/api/v1/namespaces', { metadata: { name, labels } }),
    addService(name: string, annotations: Record<string, string> = {}, options: ServiceOptions = {}) {
      const object = loadBalancerService(name, annotations, options);
      return accepted('POST', `/api/v1/namespaces/${object.metadata.namespace}/services`, object);
    },
    patchService: (key: string, patch: object) => accepted('PATCH', pathOf(key), patch, merge),
    /** Runs `kubectl replace`. It reads and then writes, so it runs again if a status write came between the two. */
    replace: (object: object) =>
      eventually(async () => {
        const result = await cluster.kubectl(['replace', '-o', 'json', '-f', '-'], { input: JSON.stringify(object) });
        return !result.stderr.includes('(Conflict)') && result;
      }),
    /** Null removes a key. */
    annotate: (key: string, annotations: Record<string, string | null>) =>
      accepted('PATCH', pathOf(key), { metadata: { annotations: hetznerAnnotations(annotations) } }, merge),
    async deleteService(key: string) {
      await accepted('DELETE', pathOf(key));
      await gone(key);
    },

    addNode: async (host: NodeHost, options?: NodeOptions) =>
      (await accepted('POST', '/api/v1/nodes', nodeFor(host, options))).body,
    /** A server, and a Node that has its provider ID. Gives the server. */
    async addWorker(server: Parameters<typeof hetzner.addServer>[0], options?: NodeOptions) {
      const added = hetzner.addServer(server);
      await accepted('POST', '/api/v1/nodes', nodeFor(added, { providerID: `hcloud://${added.id}`, ...options }));
      return added;
    },
    node: async (name: string) => (await cluster.api('GET', `/api/v1/nodes/${name}`)).body,
    patchNode: (name: string, patch: object) => accepted('PATCH', `/api/v1/nodes/${name}`, patch, merge),
    deleteNode: (name: string) => accepted('DELETE', `/api/v1/nodes/${name}`),

    /** The Events on the object of this name, oldest first. */
    async events(name: string) {
      const { body } = await accepted('GET', `/api/v1/events?fieldSelector=involvedObject.name=${name}`);
      return body.items.map(({ type, reason, message }) => ({ type, reason, message }));
    },
    /** A balancer's targets by server name or address, sorted. Private targets end in `:private`. */
    targetsOf: (balancer: string | number) =>
      (hetzner.balancer(balancer)?.targets ?? [])
        .filter(({ type }) => type !== 'label_selector')
        .map((target) =>
          target.type === 'ip'
            ? target.ip.ip
            : `${hetzner.server(target.server.id)?.name}${target.use_private_ip ? ':private' : ''}`,
        )
        .sort(),
    portsOf: (balancer: string | number) =>
      (hetzner.balancer(balancer)?.services ?? []).map(({ listen_port }) => listen_port).sort((a, b) => a - b),

    /** Removes every LoadBalancer Service, Node, balancer and server. A replica must be running, to remove the finalizers. */
    async clear() {
      hetzner.clearFaults();
      const { body } = await accepted('GET', '/api/v1/services');
      const keys = body.items.map(({ metadata }) => `${metadata.namespace}/${metadata.name}`);
      const removable = keys.filter((key) => key !== 'default/kubernetes' && key !== 'kube-system/hcloud-warden');
      await Promise.all(removable.map((key) => cluster.api('DELETE', pathOf(key)).then(() => gone(key))));
      await accepted('DELETE', '/api/v1/nodes');
      for (const { id } of hetzner.balancers()) hetzner.deleteBalancer(id);
      for (const { id } of hetzner.servers()) hetzner.deleteServer(id);
      hetzner.clearRequests();
    },
  };
}

export type Driver = ReturnType<typeof driverFor>;
