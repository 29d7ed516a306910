import { expect } from 'vitest';
import { eventually } from '../../dev/sandbox/eventually.ts';
import type { Rig } from './balancer-rig.ts';

export const healthOf = (service) => service?.status?.conditions?.find(({ type }) => type === 'LoadBalancerHealthy');

/** What the tests of `LoadBalancerHealthy` do and wait for. A Service targets the pool of Nodes of its own name. */
export function healthDriver(k: Rig) {
  /** Writes the Service's slice as the EndpointSlice controller would, with a ready pod on each of these Nodes. */
  function putPods(name, nodes, generation = 1) {
    const endpoints = nodes.map((nodeName, at) => ({ addresses: [`10.244.${at}.${generation}`], nodeName }));
    const metadata = { name, labels: { 'kubernetes.io/service-name': name } };
    const slice = { apiVersion: 'discovery.k8s.io/v1', kind: 'EndpointSlice', metadata, addressType: 'IPv4' };
    const path = `/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/${name}?fieldManager=test`;
    return k.accepted('PATCH', path, { ...slice, endpoints }, { contentType: 'application/apply-patch+yaml' });
  }

  return {
    putPods,
    /** A Service with public targets on two Nodes of its own, and no pod yet. Gives the Nodes' names. */
    async create(name, annotations = {}, options = {}, prepare = (_node) => {}) {
      const nodes = (await k.addPool(name, [{}, {}])).map((server) => server.name);
      for (const node of nodes) prepare(node);
      await k.expose(name, { 'node-selector': `pool=${name}`, 'use-private-ip': 'false', ...annotations }, options);
      return nodes;
    },
    /** Starts pods that answer, and makes them ready. */
    async deploy(name, nodes, backend = {}) {
      await k.runPods(name, nodes, backend);
      await putPods(name, nodes);
    },
    /** Waits until the condition has this reason and a message that matches. Gives the condition. */
    health: (name, reason, message = /./, timeoutMs = 60_000) =>
      eventually(
        async () => {
          const condition = healthOf(await k.service(name));
          expect(condition).toMatchObject({ reason, message: expect.stringMatching(message) });
          return condition;
        },
        { timeoutMs },
      ),
    eventsOf: async (name, reason) => (await k.events(name)).filter((event) => event.reason === reason),
  };
}
