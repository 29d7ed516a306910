// A cluster of three Nodes, run by hcloud-warden or by HCCM.
import { startHccm } from '../sandbox/hccm.ts';
import { nodesOf } from './nodes.ts';
import type { Parts, Version } from './parts.ts';
import { startSite } from './site.ts';
import { traefikOf } from './traefik.ts';
import { wardenOf } from './warden.ts';

/** What a trial needs of either cluster. */
export type AnyCluster = Awaited<ReturnType<typeof startHccmCluster>>;
export type WardenCluster = Awaited<ReturnType<typeof startWardenCluster>>;

/**
 * hcloud-warden is installed while node-1 is the only Node. Then node-2 joins with no provider ID, and node-3 with the
 * one that k3s gives.
 */
export async function startWardenCluster(parts: Parts) {
  const site = await startSite(parts);
  const nodes = nodesOf(site);
  const warden = wardenOf(site, nodes);
  const traefik = await traefikOf(site, nodes);
  await nodes.join('node-1');
  await warden.install(parts.current);
  await Promise.all([nodes.join('node-2'), nodes.join('node-3', { providerId: ({ name }) => `k3s://${name}` })]);

  return {
    ...site,
    nodes,
    warden,
    traefik,
    leaderNode: async (): Promise<string | undefined> => (await warden.leader()).node,

    /** Undoes what an earlier case did: every Node is usable, and this version runs on two of them. */
    async reset(version: Version = parts.current) {
      await nodes.restore();
      if (warden.installed() !== version) {
        await traefik.uninstall();
        if (warden.installed()) await warden.uninstall();
        for (const { id } of site.hetzner.balancers()) site.hetzner.deleteBalancer(id);
        await warden.install(version);
      }
      await warden.spread();
      await warden.admitting();
    },

    async stop() {
      await nodes.stop();
      await site.stop();
    },
  };
}

/** HCCM runs beside the control plane, so no drain or power cut reaches it. */
export async function startHccmCluster(parts: Parts) {
  const site = await startSite(parts);
  const nodes = nodesOf(site);
  const env = { HCLOUD_LOAD_BALANCERS_LOCATION: 'fsn1', HCLOUD_LOAD_BALANCERS_USE_PRIVATE_IP: 'true' };
  const hccm = await startHccm(site.sandbox, { env });
  const traefik = await traefikOf(site, nodes);
  await Promise.all(['node-1', 'node-2', 'node-3'].map((name) => nodes.join(name, { externalCloudProvider: true })));

  return {
    ...site,
    nodes,
    traefik,
    leaderNode: async (): Promise<string | undefined> => undefined,
    reset: () => nodes.restore(),
    async stop() {
      await Promise.all([hccm.kill(), nodes.stop()]);
      await site.stop();
    },
  };
}
