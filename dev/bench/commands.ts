// Times each command as a whole process, in clusters of several sizes.
import { run as runProgram } from '../sandbox/processes.ts';
import { PRODUCT } from '../sandbox/product.ts';
import { LIMITED } from './full-site.ts';
import { interleave, median, print, type Run } from './results.ts';
import { freeLease, type Site } from './site.ts';

/** The arguments of each command, and what its output must hold to count as an answer. */
function commandsFor({ cluster }: Site): Record<string, [args: string[], answer: RegExp]> {
  const address = ['--external-fqdn=localhost', `--external-port=${new URL(cluster.server).port}`];
  return {
    doctor: [['doctor'], /problem|warning|error/i],
    'doctor NAMESPACE/NAME': [['doctor', `${LIMITED}/web-0`], /web-0/],
    plan: [['plan'], /change/],
    list: [['list'], /web-0/],
    'prune --dry-run': [['prune', '--dry-run'], /nothing/i],
    release: [['release'], /web-0/],
    'control-plane service': [['control-plane', 'service', '--location=fsn1'], /kind: Service/],
    'control-plane check': [['control-plane', 'check', ...address, '--resolve=localhost:127.0.0.1'], /localhost/],
    'control-plane kubeconfig': [['control-plane', 'kubeconfig', ...address], /localhost/],
  };
}

async function time(run: Run, site: Site, name: string) {
  const [args, answer] = commandsFor(site)[name];
  const env = { ...site.env, HOME: site.cluster.folder, KUBECONFIG: site.cluster.kubeconfig };
  site.hetzner.clearRequests();
  const start = performance.now();
  const { stdout, stderr } = await runProgram(run.node, [PRODUCT, ...args], { env, input: '', timeoutMs: 300_000 });
  const ms = performance.now() - start;
  if (!answer.test(stdout)) throw new Error(`${name} gave no answer:\n${stdout.slice(-2000)}${stderr}`);
  return { ms, requests: site.hetzner.requests.length };
}

async function timeStart(site: Site) {
  site.hetzner.clearRequests();
  const start = performance.now();
  const replica = await site.startReplica({});
  const ms = performance.now() - start;
  await replica.kill();
  return { ms, requests: site.hetzner.requests.length };
}

/** One row for each command, with a cell for each site. The requests to Hetzner are in brackets. */
export async function commandRows(run: Run, sites: Site[]): Promise<string[][]> {
  async function row(title: string, measure: (site: Site) => ReturnType<typeof time>) {
    const cells = Object.values(await interleave(run.rounds, { ...sites }, measure)).map((samples) => {
      const [ms, requests] = ['ms', 'requests'].map((key) => median(samples.map((sample) => sample[key])));
      return `${print(ms)} ms${requests > 0 ? ` (${requests})` : ''}`;
    });
    return [title, ...cells];
  }
  const rows = [await row('`serve`, until it is ready', timeStart)];
  for (const { cluster } of sites) await freeLease(cluster);
  for (const name of Object.keys(commandsFor(sites[0])))
    rows.push(await row(`\`${name}\``, (site) => time(run, site, name)));
  return rows;
}
