// The real controller manager and scheduler on a sandbox's cluster, and a stand-in for what kubelets report about pods.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Cluster } from './cluster.ts';
import { type Daemon, GO_SETTINGS, startDaemon } from './processes.ts';
import { findTool } from './tools.ts';

async function startComponent(cluster: Cluster, name: 'kube-controller-manager' | 'kube-scheduler', args: string[]) {
  const flags = [`--kubeconfig=${cluster.kubeconfig}`, '--secure-port=0', '--leader-elect=false', ...args];
  return startDaemon(await findTool(name, { onProgress: console.error }), flags, {
    env: GO_SETTINGS,
    cwd: cluster.folder,
  });
}

export function startControllerManager(cluster: Cluster, controllers: string[], args: string[] = []): Promise<Daemon> {
  return startComponent(cluster, 'kube-controller-manager', [`--controllers=${controllers.join()}`, ...args]);
}

export const startScheduler = (cluster: Cluster): Promise<Daemon> => startComponent(cluster, 'kube-scheduler', []);

/** Reports each scheduled pod as ready and removes each deleted one, except on the Nodes in `silent`. Nothing runs. */
export function reportPods({ api }: Cluster, namespace: string) {
  const path = `/api/v1/namespaces/${namespace}/pods`;
  const silent = new Set<string>();
  const running = { phase: 'Running', conditions: [{ type: 'Ready', status: 'True' }] };
  let started = 0;
  let isStopped = false;

  async function report(): Promise<void> {
    for (; !isStopped; await sleep(100)) {
      for (const { metadata, spec, status } of (await api('GET', path)).body.items) {
        if (!spec.nodeName || silent.has(spec.nodeName)) continue;
        if (metadata.deletionTimestamp) await api('DELETE', `${path}/${metadata.name}?gracePeriodSeconds=0`);
        else if (status.phase === 'Pending') {
          const podIP = `198.18.0.${1 + (started++ % 250)}`;
          await api('PATCH', `${path}/${metadata.name}/status`, { status: { ...running, podIP } });
        }
      }
    }
  }

  const reporting = report();
  return {
    silent,
    stop() {
      isStopped = true;
      return reporting;
    },
  };
}
