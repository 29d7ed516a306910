import { eventually } from '../sandbox/eventually.ts';
import { isReady, type Nodes } from './nodes.ts';
import { type Site, SLOWLY } from './site.ts';

export interface Pod {
  name: string;
  node?: string;
  address?: string;
  image: string;
  isReady: boolean;
  isTerminating: boolean;
  restarts: number;
}

export type Deployment = ReturnType<typeof deploymentOf>;

/** The Deployment of this name, whose pods have that name as their `app.kubernetes.io/name`. */
export function deploymentOf({ driver, kubectl }: Site, nodes: Nodes, namespace: string, name: string) {
  const read = async (path: string) => (await driver.accepted('GET', path)).body;

  async function pods(): Promise<Pod[]> {
    const { items } = await read(`/api/v1/namespaces/${namespace}/pods?labelSelector=app.kubernetes.io/name=${name}`);
    return items.map(({ metadata, spec, status }) => ({
      name: metadata.name,
      node: spec.nodeName,
      address: status.podIP,
      image: spec.containers[0].image,
      isReady: isReady({ status }),
      isTerminating: Boolean(metadata.deletionTimestamp),
      restarts: status.containerStatuses?.[0].restartCount ?? 0,
    }));
  }

  /** Waits until the pods are as `check` wants them, and gives them. A failure says what Kubernetes knows of them. */
  async function until(what: string, check: (pods: Pod[]) => boolean | Promise<boolean>): Promise<Pod[]> {
    try {
      return await eventually(async () => {
        const current = await pods();
        return (await check(current)) && current;
      }, SLOWLY);
    } catch (cause) {
      const events = await kubectl('events', '--namespace', namespace, '--types=Warning');
      throw new Error(`Gave up waiting for ${what}: ${JSON.stringify(await pods())}\n${events}`, { cause });
    }
  }

  /** Waits until every pod is new and ready, and the old ones have gone. */
  const settled = () =>
    until(`${name} to settle`, async (current) => {
      const { metadata, spec, status } = await read(`/apis/apps/v1/namespaces/${namespace}/deployments/${name}`);
      return (
        status.observedGeneration === metadata.generation &&
        [status.replicas, status.updatedReplicas, current.length].every((count) => count === spec.replicas) &&
        current.every((pod) => pod.isReady && !pod.isTerminating)
      );
    });

  return {
    pods,
    until,
    settled,
    gone: () => until(`the pods of ${name} to go`, (current) => current.length === 0),

    /** Moves one of two pods that share a Node, which the scheduler does not rule out. Gives the pods. */
    async spread(): Promise<Pod[]> {
      const current = await settled();
      const [first, second] = current;
      if (first.node !== second?.node) return current;
      await nodes.cordon(second.node);
      await kubectl('delete', 'pod', second.name, '--namespace', namespace, '--wait=false');
      await until(`a pod of ${name} on another Node`, (all) => all.some(({ node }) => node && node !== first.node));
      await nodes.restore();
      return settled();
    },
  };
}
