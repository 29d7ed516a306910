import { expect } from 'vitest';
import { driverFor } from '../../../dev/sandbox/driver.ts';
import { eventually, eventuallyPasses } from '../../../dev/sandbox/eventually.ts';
import type { Sandbox } from '../../../dev/sandbox/sandbox.ts';

const ADOPTIONS = '/api/v1/namespaces/kube-system/configmaps/hcloud-warden-adoptions';

/** The driver, with the checks that a test makes after a failure. Each Service is named like its balancer. */
export function outcomeDriverFor(sandbox: Sandbox) {
  const { cluster, hetzner } = sandbox;
  const k = driverFor(sandbox);

  /** Waits until the Service has one balancer, publishes its address, and reaches these servers. Gives the balancer. */
  function converged(name: string, servers: string[]) {
    return eventually(async () => {
      const service = await k.service(name);
      expect(k.conditionOf(service)).toMatchObject({ status: 'True' });
      const held = hetzner
        .balancers()
        .filter((one) => one.name === name || one.labels['hcloud-warden/service-uid'] === service.metadata.uid);
      expect(held).toMatchObject([{ name, labels: { 'hcloud-warden/service-uid': service.metadata.uid } }]);
      expect(service.status.loadBalancer.ingress[0].ip).toBe(held[0].public_net.ipv4.ip);
      expect(service.metadata.finalizers).toEqual(['hcloud-warden/cleanup']);
      expect(held[0].services.map((one) => [one.listen_port, one.destination_port])).toEqual(
        expect.arrayContaining(service.spec.ports.map(({ port, nodePort }) => [port, nodePort])),
      );
      expect(k.targetsOf(name).map((target) => target.replace(':private', ''))).toEqual(servers);
      return held[0];
    });
  }

  return {
    ...k,
    converged,
    /** Asks for a balancer, and does not wait for it. */
    request: (name: string, annotations = {}, ports = [80]) =>
      k.addService(name, { name, location: 'fsn1', ...annotations }, { ports }),
    /** Asks for a deletion, and does not wait for it. */
    requestDeletion: (name: string) => k.accepted('DELETE', `/api/v1/namespaces/default/services/${name}`),
    addWorkers: (...names: string[]) => Promise.all(names.map((name) => k.addWorker({ name, network: 'k8s' }))),

    /** Waits for every LoadBalancer Service to go. Only the unmanaged balancers in `found` may then be left. */
    async expectNothingLeft(found: unknown[] = []) {
      await eventuallyPasses(async () => {
        const { body } = await k.accepted('GET', '/api/v1/services');
        expect(body.items.filter(({ spec }) => spec.type === 'LoadBalancer')).toEqual([]);
      });
      expect(hetzner.balancers()).toEqual(found);
      expect(hetzner.certificates()).toEqual([]);
      expect((await cluster.api('GET', ADOPTIONS)).body.data ?? {}).toEqual({});
    },
  };
}

export type OutcomeDriver = ReturnType<typeof outcomeDriverFor>;
