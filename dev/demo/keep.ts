import { mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { shellWord } from '../../src/core/text.ts';
import { eventually } from '../sandbox/eventually.ts';
import { outputOf } from '../sandbox/processes.ts';
import { PRODUCT, PROJECT_ROOT } from '../sandbox/product.ts';
import { repeat } from './loop.ts';
import { CONTROL_PLANE, WORKERS } from './nodes.ts';
import { imitatePods } from './pods.ts';
import { LOG_FILE } from './release.ts';
import { heading, type Stage, say } from './stage.ts';

const KEPT_WORKERS = WORKERS.slice(0, 3);
const BALANCER = 'k8s-prod-default-web';

/** Removes what the parts of the demo left, since much of that is broken on purpose. */
async function tidy({ driver, hetzner }: Stage): Promise<void> {
  const { items: services } = (await driver.accepted('GET', '/api/v1/services?fieldSelector=spec.type=LoadBalancer'))
    .body;
  await Promise.all(services.map(({ metadata }) => driver.deleteService(`${metadata.namespace}/${metadata.name}`)));
  for (const { id } of hetzner.balancers()) hetzner.deleteBalancer(id);
  await driver.accepted('DELETE', '/apis/discovery.k8s.io/v1/namespaces/default/endpointslices');
  const status = { conditions: [{ type: 'Ready', status: 'True' }] };
  for (const { metadata } of (await driver.accepted('GET', '/api/v1/nodes')).body.items) {
    if (![...CONTROL_PLANE, ...KEPT_WORKERS].includes(metadata.name)) await driver.deleteNode(metadata.name);
    else await driver.accepted('PATCH', `/api/v1/nodes/${metadata.name}/status`, { status });
  }
  // From here on a health check takes as long as the manual says.
  hetzner.healthCheckScale = 1;
}

async function deployWeb({ cluster, hetzner }: Stage): Promise<void> {
  for (const command of [
    'create deployment web --image=registry.example.com/web --replicas=2',
    'create poddisruptionbudget web --selector=app=web --max-unavailable=1',
    'expose deployment web --type=LoadBalancer --port=80',
    'wait service/web --for=condition=LoadBalancerHealthy --timeout=100s',
  ]) {
    outputOf(await cluster.kubectl(command.split(' ')));
  }
  await eventually(() => hetzner.request(BALANCER, 80));
}

/** Writes a file that points a shell at the sandbox, and gives its path. */
function writeProfile({ cluster, variables }: Stage): string {
  const bin = join(cluster.folder, 'bin');
  mkdirSync(bin);
  for (const tool of ['kubectl', 'helm']) symlinkSync(cluster.tools[tool], join(bin, tool));
  const launcher = `#!/bin/sh\nexec ${shellWord(process.execPath)} ${shellWord(PRODUCT)} "$@"\n`;
  writeFileSync(join(bin, 'hcloud-warden'), launcher, { mode: 0o755 });
  const exported = { ...variables, WARDEN_DEMO_LOG: join(cluster.folder, LOG_FILE) };
  const lines = [
    'unset HCLOUD_NETWORK HCLOUD_TOKEN_FILE HELM_KUBECONTEXT HELM_NAMESPACE',
    ...Object.entries(exported).map(([name, value]) => `export ${name}=${shellWord(value)}`),
    `export PATH=${shellWord(bin)}:"$PATH"`,
    `cd ${shellWord(PROJECT_ROOT)}`,
  ];
  const path = join(cluster.folder, 'profile');
  writeFileSync(path, `${lines.join('\n')}\n`, { mode: 0o600 });
  return path;
}

function suggest(text: string, ...commands: string[]): void {
  say(text);
  for (const command of commands) console.log(`  ${command}`);
}

/** Turns the sandbox into a healthy cluster with one Service, and says what to try in it. */
export async function keep(stage: Stage, signal: AbortSignal): Promise<void> {
  heading('Your turn');
  say('Clearing the above away, and deploying the Service web ...');
  await tidy(stage);
  void repeat(signal, imitatePods(stage, KEPT_WORKERS));
  await deployWeb(stage);
  const { host, port } = stage.hetzner.addressOf(BALANCER, 80);

  say(
    "hcloud-warden runs with the README's settings, and follows its Helm release. No other image runs: the pods of a " +
      'Deployment are imitated, and answer with the names of their Service and Node.',
  );
  suggest('In another terminal, point the shell at this cluster:', `. ${shellWord(writeProfile(stage))}`);
  suggest(
    'Look around:',
    'hcloud-warden doctor',
    'hcloud-warden list',
    `curl -sS --noproxy '*' http://${host}:${port}/`,
    'tail "$WARDEN_DEMO_LOG"',
  );
  suggest(
    "Install a chart in the shape of traefik's, with no values:",
    'helm install traefik test/fixtures/traefik-chart --wait',
    'kubectl wait service/traefik --for=condition=LoadBalancerHealthy --timeout=3m',
  );
  const mistake = 'kubectl annotate service web load-balancer.hetzner.cloud/uses-proxyprotocol=yes --dry-run=server';
  suggest('Make a mistake, which is denied:', mistake);
  suggest(
    'Change a setting, and the same mistake draws only a warning:',
    'helm upgrade hcloud-warden manifests/chart -n kube-system --reuse-values --wait \\',
    '  --set enforcement=warn',
    mistake,
  );
  suggest(
    'Cause an outage, give the health check time to fail, ask why, and end it:',
    'kubectl scale deployment web --replicas=0',
    'kubectl wait service/web --for=condition=LoadBalancerHealthy=False --timeout=3m',
    'sleep 15',
    'hcloud-warden doctor',
    'kubectl scale deployment web --replicas=2',
  );
  say('Press Ctrl-C here to stop it all and remove its files.');
}
