// Stages what operators do to Nodes and servers. `cluster.backUpEtcd()` stages a restore of etcd.
import { driverFor } from './driver.ts';
import { nodeFor } from './objects.ts';
import type { Sandbox } from './sandbox.ts';

const HCCM_IMAGES = {
  hetzner: 'example.com/hetznercloud/hcloud-cloud-controller-manager:v1.28.0',
  syself: 'example.com/syself/hetzner-cloud-controller-manager:v2.0.6',
};
const DEPLOYMENTS = '/apis/apps/v1/namespaces/kube-system/deployments';

export function nodeAccidentsFor(sandbox: Pick<Sandbox, 'cluster' | 'hetzner'>) {
  const { hetzner } = sandbox;
  const k = driverFor(sandbox);
  const minutesFromNow = (minutes: number) => new Date(Date.now() + minutes * 60_000).toISOString();

  return {
    /**
     * Deletes a server and leaves its Node. A private-only server named `successor` then takes its private address.
     * Its creation time is ten minutes ahead, since a Node cannot be made older. Gives the successor.
     */
    reusePrivateAddress(server: string, successor: string) {
      const [{ network, ip }] = hetzner.server(server).private_net;
      hetzner.deleteServer(server);
      const seed = { name: successor, ipv4: false, ipv6: false, network, privateIp: ip };
      return hetzner.addServer({ ...seed, created: minutesFromNow(10) });
    },

    /** Creates a Node as from a backup that is a day old: its creationTimestamp is new, and its conditions are not. */
    async restoreNode(name: string, addresses: string[]) {
      const node = nodeFor({ name }, { addresses });
      const conditions = [{ type: 'Ready', status: 'True', lastTransitionTime: minutesFromNow(-24 * 60) }];
      return (await k.accepted('POST', '/api/v1/nodes', { ...node, status: { ...node.status, conditions } })).body;
    },

    /** Registers a server once more, as a kubelet does after a change of hostname. The old Node stays. */
    rejoinAs: (server: string, name: string) => k.addNode(hetzner.server(server), { name }),

    /** Adds the Deployment of a cloud controller manager that runs no balancers. Gives a function that removes it. */
    async addControllerManager(maker: keyof typeof HCCM_IMAGES) {
      const labels = { app: 'ccm' };
      const env = [{ name: 'HCLOUD_LOAD_BALANCERS_ENABLED', value: 'false' }];
      const template = {
        metadata: { labels },
        spec: { containers: [{ name: 'ccm', image: HCCM_IMAGES[maker], env }] },
      };
      const spec = { selector: { matchLabels: labels }, template };
      await k.accepted('POST', DEPLOYMENTS, { metadata: { name: 'ccm' }, spec });
      return () => k.accepted('DELETE', `${DEPLOYMENTS}/ccm`);
    },
  };
}
