// Runs the commands of the guides as they are written.
import { symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { onTestFinished } from 'vitest';
import { driverFor } from '../../dev/sandbox/driver.ts';
import type { Environment } from '../../dev/sandbox/processes.ts';
import { PROJECT_ROOT } from '../../dev/sandbox/product.ts';
import { type Sandbox, startSandbox } from '../../dev/sandbox/sandbox.ts';

export const oneLine = (text: string) => text.replace(/\s+/g, ' ');

export const managedCertificate = (domain: string) => ({
  protocol: 'https',
  'certificate-type': 'managed',
  'http-managed-certificate-domains': domain,
});

/** There is no terminal to answer on, no pod to call the webhooks in, and no time for a balancer to grow old. */
const STAND_INS = `
hcloud() { "$NODE" "$HCLOUD" "$@"; }
terraform() { echo "terraform $*"; }
helm() { if [ "$1" = install ]; then set -- "$@" --set webhook.url="$WEBHOOK_URL"; fi; "$HELM" "$@"; }
hcloud-warden() {
  case "$1" in release) set -- "$@" --yes;; prune) set -- "$@" --yes --min-age 0s;; esac
  "$NODE" "$PRODUCT" "$@"
}`;

export async function startProject() {
  const sandbox = await startSandbox({ hetzner: { actionMs: 0, rateLimit: { refillPerSecond: 100 } } });
  onTestFinished(() => sandbox.stop());
  return sandbox;
}

/** A user who works in a clone of hcloud-warden, with a kubeconfig for this sandbox's cluster. */
export function userOf(sandbox: Sandbox) {
  const k = driverFor(sandbox);
  symlinkSync(join(PROJECT_ROOT, 'manifests'), join(sandbox.cluster.folder, 'manifests'));
  const paths = { HCLOUD: join(import.meta.dirname, 'hcloud.mjs'), WEBHOOK_URL: sandbox.webhookUrl };
  return {
    k,
    run: (commands: string, env: Environment = {}) =>
      sandbox.shell(`${STAND_INS}\n${commands}`, { env: { ...paths, HCLOUD_NETWORK: undefined, ...env } }),
    /** Starts a replica with the settings that Helm gave the Deployment. */
    async startPod() {
      const { body } = await k.accepted('GET', '/apis/apps/v1/namespaces/kube-system/deployments/hcloud-warden');
      const settings = body.spec.template.spec.containers[0].env
        .filter(({ name }) => /^(WARDEN_(CLUSTER_NAME|NAME_TEMPLATE|MANAGE)|HCLOUD_LOAD_BALANCERS_)/.test(name))
        .map(({ name, value }) => [name, value]);
      const env = { HCLOUD_NETWORK: undefined, ...Object.fromEntries(settings) };
      return sandbox.startWarden({ namespace: 'kube-system', args: ['--resync-period', '1s'], env });
    },
  };
}
