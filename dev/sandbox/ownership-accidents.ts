// What operators do to clusters and to balancers. `sandbox.copy()` makes the copy of etcd.
import { writeFileSync } from 'node:fs';
import { createServer, request } from 'node:http';
import { join } from 'node:path';
import { closerOf, listen } from '../simulator/loopback.ts';
import { type Hetzner, startHetzner } from '../simulator/simulator.ts';
import { driverFor } from './driver.ts';
import { outputOf } from './processes.ts';
import type { Sandbox } from './sandbox.ts';

export const ADOPTIONS = '/api/v1/namespaces/kube-system/configmaps/hcloud-warden-adoptions';
export const RECORDS = '/api/v1/namespaces/kube-system/configmaps/hcloud-warden-balancers';

/** A Service as Velero restores it: with its spec, labels and annotations, and nothing that the cluster gave it. */
export function asBackedUp({ metadata: { name, namespace, labels, annotations }, spec }) {
  const { clusterIP, clusterIPs, healthCheckNodePort, ports, ...rest } = spec;
  return {
    apiVersion: 'v1',
    kind: 'Service',
    metadata: { name, namespace, labels, annotations },
    spec: { ...rest, ports: ports.map(({ nodePort, ...port }) => port) },
  };
}

/** A Service is named `name` or `namespace/name`, and a balancer by its name or ID. */
export function ownershipAccidentsFor(sandbox: Pick<Sandbox, 'cluster' | 'hetzner'>) {
  const { cluster, hetzner } = sandbox;
  const k = driverFor(sandbox);
  const pathOf = ({ metadata }) => `/api/v1/namespaces/${metadata.namespace}/services`;

  return {
    wipeLabels: (balancer: string | number) =>
      hetzner.edit(balancer, (stored) => Object.assign(stored, { labels: {} })),
    deleteInConsole: (balancer: string | number) => hetzner.deleteBalancer(balancer),
    /** `path` is `ADOPTIONS` or `RECORDS`. */
    deleteConfigMap: (path: string) => cluster.api('DELETE', path),
    setIgnored: (key: string, isIgnored: boolean) =>
      k.patchService(key, { metadata: { labels: { 'hcloud-warden/ignore': isIgnored ? 'true' : null } } }),

    /** Removes the finalizer by hand and deletes. A running leader may put it back first, and then cleans up. */
    async forceDelete(key: string) {
      const service = await k.service(key);
      await k.accepted('DELETE', `${pathOf(service)}/${service.metadata.name}`);
      await k.tryPatch(key, { metadata: { finalizers: null } });
      await k.gone(key);
      return asBackedUp(service);
    },
    /** Creates a Service from what `forceDelete` or `asBackedUp` gave. Gives the reply, even if it is a denial. */
    restoreService: (backup) => cluster.api('POST', pathOf(backup), backup),
    async replaceForce(key: string) {
      const input = JSON.stringify(asBackedUp(await k.service(key)));
      outputOf(await cluster.kubectl(['replace', '--force', '-f', '-'], { input }));
    },
    /** Hetzner carries the next create out this much later, whether or not the client still waits. */
    delayCreate: (delayMs: number) => hetzner.fault({ method: 'POST', path: /^\/load_balancers$/, delayMs }),
  };
}

/**
 * Starts a second project, and an endpoint that passes each request to the project of its token. A replica that is
 * started with `env` follows `useToken`.
 */
export async function startOtherProject({ cluster, hetzner }: Pick<Sandbox, 'cluster' | 'hetzner'>) {
  const other = await startHetzner({ actionMs: 0, dataPlane: false });
  const server = createServer((incoming, response) => {
    const { url, method, headers } = incoming;
    const project = headers.authorization === `Bearer ${other.token}` ? other : hetzner;
    const { hostname, port } = new URL(project.endpoint);
    const upstream = request({ hostname, port, path: url, method, headers }, (reply) =>
      reply.pipe(response.writeHead(reply.statusCode, reply.headers)),
    );
    incoming.pipe(upstream).on('error', () => response.destroy());
  });
  const close = closerOf(server);
  const endpoint = `http://127.0.0.1:${await listen(server, '127.0.0.1', 0)}/v1`;
  const tokenFile = join(cluster.folder, 'token-of-either-project');
  const useToken = (project: Hetzner) => writeFileSync(tokenFile, project.token);
  useToken(hetzner);
  return {
    other,
    endpoint,
    env: { HCLOUD_ENDPOINT: endpoint, HCLOUD_TOKEN: undefined, HCLOUD_TOKEN_FILE: tokenFile },
    useToken,
    async stop() {
      await close();
      await other.stop();
    },
  };
}
