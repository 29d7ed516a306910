import { expect } from 'vitest';
import { eventually } from '../../../dev/sandbox/eventually.ts';
import { loadBalancerService } from '../../../dev/sandbox/objects.ts';
import { releaseResources } from '../../../src/commands/release/release.ts';
import { CLOUD_PROVIDER_FINALIZER, FINALIZER } from '../../../src/core/api/names.ts';
import { one, pick, picked } from '../script.ts';
import { HCCM_LABEL } from './balancer-log.ts';
import { keyOf, readyCondition } from './service-log.ts';
import { type Subject, service } from './subject.ts';

const IGNORE = 'hcloud-warden/ignore';
const HCCM = '/apis/apps/v1/namespaces/kube-system/deployments/hccm';
const HCCM_SERVICE = 'default/hccm';

const isIgnored = ({ metadata }) => metadata.labels?.[IGNORE] === 'true';
const hasHccmFinalizer = ({ metadata }) => metadata.finalizers?.includes(CLOUD_PROVIDER_FINALIZER) === true;
const manageOf = ({ leader }) => leader.policy.manage ?? 'auto';

/** Whether hcloud-warden must manage the Service, by docs/guides/hccm.md. Undefined where that depends on the Service's past. */
export function isManaged(world, service): boolean | undefined {
  if (service.spec.type !== 'LoadBalancer' || isIgnored(service)) return false;
  if (service.spec.loadBalancerClass || manageOf(world) === 'all') return true;
  if (manageOf(world) === 'class' || world.hccm === 'on' || hasHccmFinalizer(service)) return false;
  return world.hccm === 'off' || undefined;
}

export async function ignore({ service }, { services }) {
  const patched = await services.patch(service, { metadata: { labels: { [IGNORE]: 'true' } } });
  return patched && services.released.add(patched.metadata.uid);
}

async function noteReleased({ services }) {
  for (const { metadata, spec } of (await services.list()).values())
    if (!spec.loadBalancerClass) services.released.add(metadata.uid);
}

/** `stopping` is the rollout that turns HCCM's balancer controller off. */
async function setHccm({ state }, world) {
  if (state === world.hccm || manageOf(world) === 'all' || (state === 'stopping' && world.hccm !== 'on')) return false;
  const labels = { app: 'hccm' };
  const env = [{ name: 'HCLOUD_LOAD_BALANCERS_ENABLED', value: `${state === 'on'}` }];
  const containers = [{ name: 'hccm', image: 'example.com/hcloud-cloud-controller-manager:v1.28.0', env }];
  const spec = { selector: { matchLabels: labels }, template: { metadata: { labels }, spec: { containers } } };
  const deployment = { apiVersion: 'apps/v1', kind: 'Deployment', metadata: { name: 'hccm' }, spec };
  await world.k.accepted('PATCH', `${HCCM}?fieldManager=model`, deployment, {
    contentType: 'application/apply-patch+yaml',
  });
  await world.k.accepted('PATCH', `${HCCM}/status`, {
    status: { replicas: 1, updatedReplicas: state === 'on' ? 0 : Number(state === 'off') },
  });
  world.hccm = state;
  if (state === 'on') await noteReleased(world);
  return true;
}

/** Stands in for HCCM, which gives a Service its finalizer, a balancer and an address. */
async function addHccmService(_, world) {
  const { services, hetzner, k } = world;
  if (manageOf(world) === 'all' || world.hccmBalancer) return false;
  const object = loadBalancerService('hccm', { name: 'hccm', location: 'fsn1' });
  const { metadata, spec } = await services.create({
    ...object,
    metadata: { ...object.metadata, finalizers: [CLOUD_PROVIDER_FINALIZER] },
  });
  const listeners = [{ listen_port: 80, destination_port: spec.ports[0].nodePort }];
  const { id, public_net } = hetzner.addBalancer({
    name: 'hccm',
    labels: { [HCCM_LABEL]: metadata.uid },
    services: listeners,
  });
  await k.accepted('PATCH', '/api/v1/namespaces/default/services/hccm/status', {
    status: { loadBalancer: { ingress: [{ ip: public_net.ipv4.ip }] } },
  });
  world.hccmBalancer = hetzner.balancer(id);
  return world.unmanaged.push(world.hccmBalancer);
}

async function setManage({ manage }, world) {
  if (manage === manageOf(world) || (manage === 'all' && world.hccm !== 'off')) return false;
  if (manage === 'all') world.unmanaged = world.unmanaged.filter((balancer) => balancer !== world.hccmBalancer);
  if (manage === 'class') await noteReleased(world);
  await world.leader.restart({ policy: { manage } });
  return true;
}

/** hcloud-warden is uninstalled, `release` runs until it reports no failure, and hcloud-warden is installed again. */
async function releaseAndReinstall(_, world) {
  const { leader, services, balancers } = world;
  for (const { metadata } of (await services.list()).values()) services.released.add(metadata.uid);
  // Orphans and retained balancers lose their labels too.
  for (const { id } of balancers.own()) for (const uid of balancers.users.get(id)) services.released.add(uid);
  await leader.stop();
  const { outcome } = await eventually(
    async () => {
      const { client, cloud } = world.cluster.connect();
      const result = await releaseResources({ client, cloud, policy: leader.policy, show() {}, confirm: undefined });
      await eventually(() => leader.lateWrites.size === 0);
      return !result.failures?.length && result;
    },
    { timeoutMs: 300_000 },
  );
  if (outcome === 'released') balancers.noteRelease();
  await leader.start();
  return outcome === 'released';
}

/** Who runs which Service: the ignore label, HCCM, `release` and `--manage`. Each is turned off more often than on. */
export const scope: Subject = {
  changes: {
    ignore: { weight: 2, fields: { service }, apply: ignore },
    stopIgnoring: {
      weight: 4,
      fields: { pick },
      async apply({ pick }, { services }) {
        const ignored = picked([...(await services.list()).values()].filter(isIgnored), pick);
        return ignored && services.patch(keyOf(ignored), { metadata: { labels: { [IGNORE]: null } } });
      },
    },
    setHccm: { weight: 7, fields: { state: one('on', 'stopping', 'off', 'off', 'off', 'off', 'off') }, apply: setHccm },
    releaseAndReinstall: { weight: 1, atRest: true, apply: releaseAndReinstall },
    addHccmService: { weight: 1, apply: addHccmService },
    setManage: { weight: 3, fields: { manage: one('auto', 'auto', 'auto', 'all', 'all', 'class') }, apply: setManage },
  },

  setUp(world) {
    world.hccm = 'off';
  },

  expectSettled(world, services) {
    for (const [key, each] of services) {
      const marks = [readyCondition(each), each.metadata.finalizers?.find((name) => name === FINALIZER)];
      const expected = isManaged(world, each);
      if (expected === false) {
        expect(marks.filter(Boolean), `${key} is not managed, and has no marks`).toEqual([]);
        world.balancers.noteReleaseOf(each.metadata.uid);
      }
      // A Service that was released with an address may look like another controller's.
      if (expected && !world.services.released.has(each.metadata.uid))
        expect(marks[0], `${key} has a condition`).toBeDefined();
    }
  },

  /** HCCM finishes the deletion of its own Service. */
  followUp({ k }, services) {
    const own = services.get(HCCM_SERVICE);
    const isLeaving = own?.metadata.deletionTimestamp && hasHccmFinalizer(own);
    return isLeaving && k.tryPatch(HCCM_SERVICE, { metadata: { finalizers: null } });
  },
};
