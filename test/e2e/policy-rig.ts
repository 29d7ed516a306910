// A sandbox whose replica reads the chart's policy from a folder that changes as a mounted ConfigMap does.
import { mkdtempSync, renameSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { parse, stringify } from 'yaml';
import { driverFor } from '../../dev/sandbox/driver.ts';
import { eventually } from '../../dev/sandbox/eventually.ts';
import { temporaryFolder } from '../../dev/sandbox/reaper.ts';
import { startSandbox, type Warden } from '../../dev/sandbox/sandbox.ts';
import { blocksOf } from './guide.ts';

const POLICY_CONFIG_MAP = '/api/v1/namespaces/kube-system/configmaps/hcloud-warden-policy';
/** The options of a Service that the webhooks are never asked about. */
export const UNREVIEWED = { labels: { unreviewed: 'true' } };

const objectSelector = { matchExpressions: [{ key: 'unreviewed', operator: 'DoesNotExist' }] };

/** The chart values with the policy that docs/guides/policy.md recommends. */
const recommendedValues = () => ({ policy: parse(blocksOf('guides/policy.md', 'Set a policy', 'yaml')[0]) });

/** Installs the chart with the recommended policy, and starts a replica. */
export async function startPolicyRig() {
  const sandbox = await startSandbox({ hetzner: { actionMs: 0, dataPlane: false, rateLimit: { limit: 1_000_000 } } });
  const k = driverFor(sandbox);
  const volume = temporaryFolder('policy');
  const file = join(volume, 'policy.yaml');
  let warden: Warden | undefined;

  /** Writes the ConfigMap into a new folder and swaps the link `..data`, as the kubelet does. */
  async function mount() {
    const { body } = await k.accepted('GET', POLICY_CONFIG_MAP);
    const folder = mkdtempSync(join(volume, '..version-'));
    for (const [key, text] of Object.entries(body.data)) writeFileSync(join(folder, key), text);
    symlinkSync(folder, join(volume, '..data_tmp'));
    renameSync(join(volume, '..data_tmp'), join(volume, '..data'));
  }

  async function writePolicy(text) {
    const contentType = 'application/merge-patch+json';
    await k.accepted('PATCH', POLICY_CONFIG_MAP, { data: { 'policy.yaml': text } }, { contentType });
    await mount();
  }

  async function serve(args = [], options = {}) {
    await warden?.stop();
    // No resync comes to the rescue of a change that wakes nothing.
    warden = await sandbox.startWarden({ args: ['--policy-file', file, '--resync-period', '1h', ...args], ...options });
  }

  await sandbox.install({ ...recommendedValues(), webhook: { services: { objectSelector } } });
  await k.addWorker({ name: 'worker-1', network: 'k8s' });
  await mount();
  symlinkSync('..data/policy.yaml', file);
  await serve();
  const reloads = () => warden.logs().split('The changed policy is in effect').length;

  return {
    ...k,
    sandbox,
    hetzner: sandbox.hetzner,
    serve,
    writePolicy,
    warden: () => warden,

    /** Replaces the policy with a different one, and waits until the replica has it. */
    async setPolicy(policy) {
      const before = reloads();
      await writePolicy(stringify(policy));
      await eventually(() => reloads() > before);
    },
    /** Asks for the Service `namespace/name`, with a balancer named `namespace-name`. Gives the reply. */
    ask(key, annotations = {}, options = {}) {
      const [namespace, name] = key.split('/');
      const all = { name: `${namespace}-${name}`, location: 'fsn1', ...annotations };
      return k.tryService(name, all, { namespace, ...options });
    },
    /** The names of the balancers that are labelled for the namespace. */
    balancersIn: (namespace) =>
      sandbox.hetzner
        .balancers()
        .filter(({ labels }) => labels['hcloud-warden/namespace'] === namespace)
        .map(({ name }) => name)
        .sort(),
    /** Runs `doctor` or `plan`, and gives its JSON report with the exit code. */
    async report(command, args = [], env = {}) {
      const { code, stdout, stderr } = await sandbox.cli([command, '--format', 'json', ...args], { env });
      return { code, stderr, ...(stdout && JSON.parse(stdout)) };
    },
  };
}

export type PolicyRig = Awaited<ReturnType<typeof startPolicyRig>>;
