import { expect } from 'vitest';
import { HOLDER } from './balancer-log.ts';
import { readyCondition, readyOn } from './service-log.ts';
import type { Subject } from './subject.ts';

const PRIVATE = 'load-balancer.hetzner.cloud/disable-public-network';
const WAITS = ['AwaitingAnswer', 'CheckingForSecondWriter', 'SecondWriter', 'CertificatePending', 'AwaitingVerdict'];

function expectHealthIsTrue({ hetzner }, key, service) {
  const { targets } = hetzner.balancer(readyOn(service));
  const statuses = targets.flatMap((target) => target.targets ?? target).flatMap((each) => each.health_status);
  const passes = ({ port }) => statuses.some(({ listen_port, status }) => listen_port === port && status === 'healthy');
  const { status, reason } = service.status.conditions.find(({ type }) => type === 'LoadBalancerHealthy');
  if (!service.spec.ports.every(passes)) expect(status, `the status is true: ${key} is down`).toBe('False');
  // Few of these Services have an EndpointSlice, and a port that can reach no pod is down.
  else if (reason !== 'NoReadyPods') expect(status, `the status is true: ${key} serves`).toBe('True');
}

/** The conditions follow the balancers, none of them waits at rest, and a private balancer opens only when asked to. */
export const status: Subject = {
  setUp(world) {
    const { hetzner, cluster } = world;
    const askedPublic = new Set();
    const { onChange } = cluster.server;
    cluster.server.onChange = (resource, before, after) => {
      if (after?.metadata.annotations?.[PRIVATE] === 'false') askedPublic.add(after.metadata.uid);
      onChange(resource, before, after);
    };
    world.opened = [];
    hetzner.onChange(({ command, id, request }) => {
      if (!request || command !== 'enable_public_interface' || !world.balancers.created.has(id)) return;
      if (!askedPublic.has(world.balancers.labelsOf(id)[HOLDER])) world.opened.push(id);
    });
  },

  expectSettled(world, services) {
    expect(world.opened, 'nothing private turns public').toEqual([]);
    for (const [key, service] of services) {
      const waits = service.status.conditions?.filter(({ reason }) => WAITS.includes(reason));
      expect(waits ?? [], `nothing waits for ever: ${key}`).toEqual([]);
      if (readyCondition(service)?.status === 'True') expectHealthIsTrue(world, key, service);
    }
  },
};
