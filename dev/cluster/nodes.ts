// A Node is a simulated server and a guest that runs containerd, a kubelet and kube-proxy.
import { readFileSync } from 'node:fs';
import { eventually } from '../sandbox/eventually.ts';
import { KUBE_PROXY_FLAGS } from '../sandbox/nodes/kube-proxy.ts';
import { BRIDGE } from '../sandbox/nodes/network.ts';
import type { Daemon } from '../sandbox/processes.ts';
import { PLACES, type Place, POD_RANGE, routesToPods, SERVICE_RANGE } from './addresses.ts';
import { startGuest } from './qemu.ts';
import { type Site, SLOWLY } from './site.ts';

export type Nodes = ReturnType<typeof nodesOf>;

export interface JoinOptions {
  /** The provider ID that the kubelet registers with. By default it has none. */
  providerId?: (server: { id: number; name: string }) => string;
  /** The Node waits for a cloud controller manager to initialise it. */
  externalCloudProvider?: boolean;
}

const KUBELET_CONFIG = {
  apiVersion: 'kubelet.config.k8s.io/v1beta1',
  kind: 'KubeletConfiguration',
  // This lets `kubectl logs` and `exec` work with no client certificate.
  authentication: { anonymous: { enabled: true }, webhook: { enabled: false } },
  authorization: { mode: 'AlwaysAllow' },
  // The guest has no systemd and no iptables.
  cgroupDriver: 'cgroupfs',
  makeIPTablesUtilChains: false,
  // Accounting costs much under emulation. A container's memory limit still applies.
  cgroupsPerQOS: false,
  enforceNodeAllocatable: [],
  localStorageCapacityIsolation: false,
  // No image could be pulled again.
  imageGCHighThresholdPercent: 100,
};

function podNetwork({ podRange }: Place) {
  const routes = [{ dst: '0.0.0.0/0' }];
  const ipam = { type: 'host-local', subnet: podRange, routes, dataDir: '/run/cni-addresses' };
  const bridge = { type: 'bridge', bridge: 'pods', isGateway: true, hairpinMode: true, ipam };
  return { cniVersion: '0.4.0', name: 'pods', plugins: [bridge] };
}

function jobOf(place: Place, kubeletFlags: string[]): string {
  const { name, address } = place;
  const links = [`address add ${address}/16 dev eth0`, 'link set eth0 up', `route add ${SERVICE_RANGE} dev eth0`];
  const common = (program: string) => `--kubeconfig=/etc/${program}.kubeconfig --hostname-override=${name}`;
  const kubelet = ['--config=/etc/kubelet.json', `--node-ip=${address}`, '--housekeeping-interval=10m'];
  return [
    `hostname ${name}`,
    'tr -d - </proc/sys/kernel/random/uuid >/etc/machine-id',
    'echo 1 >/proc/sys/net/ipv4/ip_forward',
    ...[...links, ...routesToPods(place)].map((command) => `ip ${command}`),
    // The console is slow, so the logs go to files.
    `keep_running kubelet ${common('kubelet')} ${[...kubelet, ...kubeletFlags].join(' ')} 2>/var/log/kubelet.log`,
    `keep_running kube-proxy ${common('kube-proxy')} --cluster-cidr=${POD_RANGE} ${KUBE_PROXY_FLAGS.join(' ')} 2>/var/log/kube-proxy.log`,
    'wait',
  ].join('\n');
}

export const isReady = ({ status }: { status?: { conditions?: { type: string; status: string }[] } }): boolean =>
  status?.conditions?.find(({ type }) => type === 'Ready')?.status === 'True';

export function nodesOf(site: Site) {
  const { parts, network, cluster, hetzner, driver, timeline, forGuests, kubectl } = site;
  const guests = new Map<string, Daemon>();
  const unpowered = new Set<string>();
  const placeOf = (name: string) => PLACES.find((place) => place.name === name);

  /** Waits until the scheduler may use the Node. */
  async function untilUsable(name: string): Promise<void> {
    await eventually(async () => {
      const node = await driver.node(name);
      if (isReady(node) && !node.spec.taints) return true;
      const state = JSON.stringify({ taints: node.spec?.taints, conditions: node.status?.conditions });
      throw new Error(`${name} is not usable: ${state}\nIts console:\n${guests.get(name).logs().slice(-3000)}`);
    }, SLOWLY);
  }

  async function join(name: string, { providerId, externalCloudProvider }: JoinOptions = {}): Promise<void> {
    const place = placeOf(name);
    const { address, publicAddress, tap } = place;
    const attachment = { network: site.sandbox.network.id, privateIp: address };
    const server = hetzner.addServer({ name, host: address, ipv4: publicAddress, ...attachment });
    await network.ip([`tuntap add ${tap.name} mode tap`, `link set ${tap.name} master ${BRIDGE} up`]);
    const files = {
      '/etc/hosts': `127.0.0.1 localhost\n${address} ${name}\n`,
      '/etc/passwd': 'root:x:0:0::/root:/bin/sh\n',
      '/etc/resolv.conf': '',
      '/etc/cni/net.d/pods.conflist': JSON.stringify(podNetwork(place)),
      '/etc/kubelet.json': JSON.stringify({ ...KUBELET_CONFIG, providerID: providerId?.(server) }),
      '/etc/kubelet.kubeconfig': readFileSync(cluster.kubeconfigAs(`system:node:${name}`, forGuests.apiServer), 'utf8'),
      '/etc/kube-proxy.kubeconfig': readFileSync(forGuests.proxyKubeconfig, 'utf8'),
    };
    const job = jobOf(place, externalCloudProvider ? ['--cloud-provider=external'] : []);
    timeline.note(`${name} boots`);
    guests.set(name, await startGuest(parts.qemu, { disk: parts.disk, job, files, tap }));
    await untilUsable(name);
    timeline.note(`${name} is ready`);
  }

  /** Pulling the cable looks the same from outside as ending the guest, and the Node is back in seconds. */
  async function setPower(name: string, isOn: boolean): Promise<void> {
    timeline.note(`${name} ${isOn ? 'has power again' : 'loses power'}`);
    unpowered[isOn ? 'delete' : 'add'](name);
    await network.ip([`link set ${placeOf(name).tap.name} ${isOn ? 'up' : 'down'}`]);
    hetzner.editServer(name, { status: isOn ? 'running' : 'off' });
  }

  const names = () => [...guests.keys()].sort();

  return {
    names,
    join,
    hasPower: (name: string) => !unpowered.has(name),
    powerOff: (name: string) => setPower(name, false),

    cordon: (name: string) => kubectl('cordon', name),

    async drain(name: string) {
      timeline.note(`${name} is drained`);
      await kubectl('drain', name, '--ignore-daemonsets', '--delete-emptydir-data');
      timeline.note(`${name} is empty`);
    },

    /** Gives every Node its power back and uncordons it. */
    async restore() {
      for (const name of [...unpowered]) await setPower(name, true);
      for (const name of names()) {
        if ((await driver.node(name)).spec.unschedulable) {
          timeline.note(`${name} is uncordoned`);
          await kubectl('uncordon', name);
        }
      }
      for (const name of names()) await untilUsable(name);
    },

    async remove(name: string) {
      await guests.get(name).kill();
      guests.delete(name);
      await network.ip([`link delete ${placeOf(name).tap.name}`]);
      await driver.deleteNode(name);
      hetzner.deleteServer(name);
    },

    stop: () => Promise.all([...guests.values()].map((guest) => guest.kill())),
  };
}
