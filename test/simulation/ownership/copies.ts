import { expect } from 'vitest';
import { loadBalancerService } from '../../../dev/sandbox/objects.ts';
import { pick, picked } from '../script.ts';
import { ApiStore } from '../world/api-store.ts';
import { sleep } from '../world/clock.ts';
import { createCluster } from '../world/cluster.ts';
import { readyCondition, readyOn } from './service-log.ts';
import type { Subject } from './subject.ts';

/** A copy of etcd runs on other machines beside the original, and one of its Services is deleted. */
async function runCopy({ pick }, world, clusterName: string) {
  const all = [...(await world.services.list()).values()];
  const victim = picked(all.filter(readyOn), pick);
  if (!victim) return false;
  const copy = createCluster(world, 'copy', () => false);
  copy.store.restoreFrom(world.cluster.store);
  Object.assign(copy.policy, world.cluster.policy, { clusterName });
  await sleep(20);
  copy.startReplica();
  await copy.api('DELETE', `/api/v1/namespaces/${victim.metadata.namespace}/services/${victim.metadata.name}`);
  await sleep(200);
  expect(copy.writes, 'nothing of another owner changed: a copy writes nothing').toEqual([]);
  const isReported = copy.leader.controller.seesSecondWriter;
  await copy.stopAll();
  return { isReported };
}

/** A copy under another name may buy or adopt a balancer for a Service that has none, which is no fault. */
async function drill(step, world) {
  const { services } = world;
  const isSettled = (service) =>
    (readyOn(service) || !readyCondition(service)) && !services.released.has(service.metadata.uid);
  return [...(await services.list()).values()].every(isSettled) && runCopy(step, world, 'drill');
}

async function liveCopy(step, world) {
  const isServing = ({ id, targets }) =>
    world.balancers.created.has(id) && targets.some((each) => each.health_status[0]?.status === 'healthy');
  const result = world.balancers.own().some(isServing) && (await runCopy(step, world, 'model'));
  if (result) expect(result.isReported, 'the copy reports the original').toBe(true);
  return result;
}

/** A Service that is newer than the snapshot leaves an orphan, and every other keeps its balancer. */
async function restoreEtcd(_, { cluster, leader, services }) {
  const backup = new ApiStore().restoreFrom(cluster.store);
  const spec = { loadBalancerClass: 'hcloud-warden/load-balancer' };
  const newer = await services.create(loadBalancerService('newer', { name: 'newer', location: 'fsn1' }, { spec }));
  await leader.converge();
  services.forced.add(newer.metadata.uid);
  const restart = cluster.server.interrupt(20, { restarts: true });
  cluster.store.restoreFrom(backup);
  await restart;
  await leader.resync();
  return true;
}

/** Copies and restores of the cluster. */
export const copies: Subject = {
  changes: {
    drill: { weight: 2, fields: { pick }, atRest: true, apply: drill },
    liveCopy: { weight: 2, fields: { pick }, atRest: true, apply: liveCopy },
    restoreEtcd: { weight: 1, atRest: true, apply: restoreEtcd },
  },
};
