// hcloud-warden's release, handled with the commands of the README and the manual.
import { eventually } from '../sandbox/eventually.ts';
import { outputOf } from '../sandbox/processes.ts';
import { WARDEN_LEASE, WARDEN_NAME, WARDEN_NAMESPACE } from '../sandbox/warden.ts';
import { deploymentOf, type Pod } from './deployment.ts';
import { WARDEN_REPOSITORY } from './images.ts';
import type { Nodes } from './nodes.ts';
import type { Version } from './parts.ts';
import { type Site, SLOWLY } from './site.ts';

export type Warden = ReturnType<typeof wardenOf>;

const IN_NAMESPACE = ['--namespace', WARDEN_NAMESPACE];
const METRICS_PORT = 8080;
const LEFT_BY_HELM = [
  'secret/hcloud-warden-tls',
  'lease/hcloud-warden',
  'configmap/hcloud-warden-adoptions',
  'configmap/hcloud-warden-balancers',
];

export function wardenOf(site: Site, nodes: Nodes) {
  const { sandbox, cluster, hetzner, driver, timeline, forGuests, kubectl, helm } = site;
  const deployment = deploymentOf(site, nodes, WARDEN_NAMESPACE, WARDEN_NAME);
  let installed: Version | undefined;

  /** Asks the API server whether it would take a new LoadBalancer Service. Gives its reason if not. */
  async function refusal(): Promise<string | undefined> {
    const service = { metadata: { name: 'probe' }, spec: { type: 'LoadBalancer', ports: [{ port: 80 }] } };
    const { status, body } = await cluster.api('POST', '/api/v1/namespaces/default/services?dryRun=All', service);
    return status === 201 ? undefined : body.message;
  }

  const admitting = () =>
    eventually(async () => {
      const reason = await refusal();
      if (reason) throw new Error(reason);
      return true;
    }, SLOWLY);

  async function reviewsBy({ address }: Pod): Promise<number> {
    const metrics = await (await fetch(`http://${address}:${METRICS_PORT}/metrics`)).text();
    const counts = metrics.match(/(?<=^hcloud_warden_admission_reviews_total\S* )\d+/gm) ?? [];
    return counts.reduce((sum, count) => sum + Number(count), 0);
  }

  return {
    ...deployment,
    refusal,
    admitting,
    installed: () => installed,

    /** Waits for one replica only, since a cluster of one Node may have no room for a second. */
    async install(version: Version) {
      timeline.note(`hcloud-warden ${version.tag} is installed`);
      await kubectl('delete', 'secret', 'hcloud', '--ignore-not-found', ...IN_NAMESPACE);
      await kubectl('create', 'secret', 'generic', 'hcloud', `--from-literal=token=${hetzner.token}`, ...IN_NAMESPACE);
      await helm(['install', WARDEN_NAME, version.chart, ...IN_NAMESPACE], {
        image: { repository: WARDEN_REPOSITORY, tag: version.tag },
        nameTemplate: 'k8s-{cluster}-{namespace}-{name}',
        loadBalancers: { location: 'fsn1' },
        hcloud: { network: sandbox.network.name, endpoint: forGuests.endpoint },
        extraEnv: [{ name: 'ROBOT_ENDPOINT', value: forGuests.robotEndpoint }],
      });
      installed = version;
      await deployment.until('a ready replica', (pods) => pods.some((pod) => pod.isReady));
      await admitting();
    },

    async upgrade(version: Version) {
      timeline.note(`hcloud-warden is upgraded to ${version.tag}`);
      const args = ['upgrade', WARDEN_NAME, version.chart, ...IN_NAMESPACE, '--reset-then-reuse-values'];
      await helm(args, { image: { tag: version.tag } });
      installed = version;
      return deployment.settled();
    },

    async uninstall() {
      timeline.note('hcloud-warden is uninstalled');
      await helm(['uninstall', WARDEN_NAME, ...IN_NAMESPACE]);
      installed = undefined;
      outputOf(await sandbox.cli(['release', '--yes']));
      await kubectl('delete', '--ignore-not-found', ...LEFT_BY_HELM, ...IN_NAMESPACE);
      await deployment.gone();
    },

    /** Waits until a replica that is not stopping holds the Lease, and gives it. */
    leader: (): Promise<Pod> =>
      eventually(async () => {
        const holder = (await driver.accepted('GET', WARDEN_LEASE)).body.spec.holderIdentity;
        return (await deployment.pods()).find(({ name, isTerminating }) => !isTerminating && holder?.startsWith(name));
      }, SLOWLY),

    /** The replica that reviews the next Service. The API server keeps its connection, so its loss is the worse one. */
    async calledReplica(): Promise<Pod> {
      const pods = await deployment.settled();
      const before = await Promise.all(pods.map(reviewsBy));
      await admitting();
      const after = await Promise.all(pods.map(reviewsBy));
      return pods.find((_, at) => after[at] > before[at]);
    },
  };
}
