import { expect } from 'vitest';
import { eventually } from '../../../dev/sandbox/eventually.ts';
import { loadBalancerService } from '../../../dev/sandbox/objects.ts';
import { ADOPTIONS, RECORDS } from '../../../dev/sandbox/ownership-accidents.ts';
import { CLUSTER } from './balancer-log.ts';
import { keyOf, readyCondition, readyOn } from './service-log.ts';
import { pick, picked, type Subject } from './subject.ts';

const WRITER = 'hcloud-warden/writer';

const ownLabelled = ({ hetzner }) => hetzner.balancers().filter(({ labels }) => labels[CLUSTER] === 'model');
const withoutQuestion = (balancers) =>
  balancers.map(({ labels: { [WRITER]: _, ...labels }, ...rest }) => ({ ...rest, labels }));

/**
 * A second API server would cost seconds, so the copy runs on the original's while the original is down, and the records
 * are put back afterwards. To the original, a Service that is deleted meanwhile has gone without its finalizer.
 */
async function drill({ pick }, world) {
  const { cluster, leader, services, hetzner } = world;
  const all = [...(await services.list()).values()];
  // A copy may buy or adopt a balancer for a Service that has none, which would then stand in the original's way.
  const hasBalancer = (service) => readyOn(service) || !readyCondition(service);
  const victim = picked(all.filter(readyOn), pick);
  if (!victim || !all.every(hasBalancer) || all.some(({ metadata }) => services.released.has(metadata.uid)))
    return false;
  const stored = await Promise.all([ADOPTIONS, RECORDS].map((path) => cluster.api('GET', path)));
  const writes = hetzner.writes().length;
  await leader.restart({ policy: { clusterName: 'drill' } });
  await services.remove(keyOf(victim));
  services.forced.add(victim.metadata.uid);
  await leader.converge();
  expect(hetzner.writes().slice(writes), 'nothing of another owner changed: a drill writes nothing').toEqual([]);
  const putBack = async () => {
    for (const { body } of stored.filter(({ status }) => status === 200)) {
      const { name, namespace } = body.metadata;
      await cluster.api('PUT', `/api/v1/namespaces/${namespace}/configmaps/${name}`, { ...body, metadata: { name } });
    }
  };
  await leader.whileDown(putBack, { policy: { clusterName: 'model' } });
  return true;
}

/** The leader is a copy under the original's name. The model answers for the original, which later goes. */
async function meetOriginal({ pick }, world) {
  const { leader, services, hetzner, k } = world;
  const victim = picked([...(await services.list()).values()].filter(readyOn), pick);
  if (!victim) return false;
  const before = withoutQuestion(hetzner.balancers());
  const stopAnswering = hetzner.onChange(({ id, request }) => {
    const question = request?.body?.labels?.[WRITER];
    if (question) hetzner.edit(id, ({ labels }) => Object.assign(labels, { [WRITER]: `${question}.answered` }));
  });
  await leader.whileDown(() => services.remove(keyOf(victim)), { moves: true });
  await leader.converge();
  stopAnswering();
  expect(leader.controller.seesSecondWriter, 'the copy reports the original').toBe(true);
  expect(withoutQuestion(hetzner.balancers()), 'nothing of another owner changed: a copy stops').toEqual(before);
  await k.accepted('PATCH', RECORDS, { data: { writer: null } });
  return eventually(() => !leader.controller.seesSecondWriter, { intervalMs: 5 });
}

/** A Service that is newer than the snapshot leaves an orphan, and every other keeps its balancer. */
async function restoreEtcd(_, { cluster, leader, services }) {
  const backup = await cluster.backUpEtcd();
  const spec = { loadBalancerClass: 'hcloud-warden/load-balancer' };
  const { metadata } = await services.create(
    loadBalancerService('newer', { name: 'newer', location: 'fsn1' }, { spec }),
  );
  await leader.converge();
  services.forced.add(metadata.uid);
  await backup.restore();
  return true;
}

/** Copies and restores of the cluster. */
export const copies: Subject = {
  changes: {
    drill: { weight: 2, fields: { pick }, atRest: true, apply: drill },
    meetOriginal: { weight: 1, fields: { pick }, atRest: true, apply: meetOriginal },
    /** A copy asks whether the original runs. The leader is the original. */
    meetCopy: {
      weight: 1,
      fields: { pick },
      apply({ pick }, world) {
        const balancer = picked(ownLabelled(world), pick);
        return (
          balancer &&
          world.hetzner.edit(balancer.id, ({ labels }) => Object.assign(labels, { [WRITER]: `copy${pick}` }))
        );
      },
    },
    restoreEtcd: { everyNthSeed: 25, atRest: true, apply: restoreEtcd },
  },
};
