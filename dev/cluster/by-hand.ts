// The runs that assert nothing: a cluster that is kept, and the table for HCCM. main.ts starts this in a new namespace.
import { dirname } from 'node:path';
import { shellWord } from '../../src/core/text.ts';
import { type AnyCluster, startHccmCluster, startWardenCluster } from './cluster.ts';
import type { Request } from './main.ts';
import { givenParts } from './parts.ts';
import { measureRow, TABLE, UNDER_CLUSTER } from './table.ts';

async function keep({ reset, traefik, cluster, hetzner }: AnyCluster): Promise<never> {
  await reset();
  await traefik.install(UNDER_CLUSTER);
  const folders = new Set([dirname(cluster.tools.kubectl), dirname(cluster.tools.helm)]);
  const variables = { KUBECONFIG: cluster.kubeconfig, ...hetzner.env };
  const words = Object.entries(variables).map(([name, value]) => shellWord(`${name}=${value}`));
  const path = [...folders].join(':');
  const { host, port } = traefik.address();
  console.log(`The cluster is up until Ctrl-C. This opens a shell beside it, with kubectl and helm:

  nsenter --net=/proc/${process.pid}/ns/net env PATH="${path}:$PATH" ${words.join(' ')} bash

There, \`curl --noproxy '*' http://${host}:${port}\` reaches traefik through the balancer, and \`ip link set tap2 down\` cuts node-2 off.`);
  return new Promise(() => {});
}

const request: Request = JSON.parse(process.argv[2]);
const rows = TABLE.filter(({ name }) => new RegExp(request.pattern).test(name));
if (rows.length === 0) throw new Error(`No row matches. They are:\n${TABLE.map(({ name }) => name).join('\n')}`);

console.error('Starting the cluster');
const cluster = await (request.hccm ? startHccmCluster : startWardenCluster)(givenParts());
if (request.keep) await keep(cluster);
for (const row of rows) await measureRow(cluster, row);
await cluster.stop();
// The reaper ends what is left, and the namespaces go with it.
process.exit();
