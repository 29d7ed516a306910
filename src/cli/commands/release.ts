import type { Command } from 'commander';
import { addFlags, CLUSTER_FLAGS, type FlagGroup, POLICY_FLAGS } from '../config/flags.ts';

const OWNER_FLAGS: FlagGroup = { ...POLICY_FLAGS, flags: { clusterName: POLICY_FLAGS.flags.clusterName } };

const NOTES = `
Uninstall or stop hcloud-warden first: a running one takes its Services back.
To remove the labels at Hetzner, set HCLOUD_TOKEN, and give the same
--cluster-name that hcloud-warden ran with.

Exit code: 0 when all is released, 1 when something is not, 2 on bad usage.`;

export function registerRelease(program: Command): void {
  const command = program
    .command('release')
    .summary('Stop managing every Service, and leave the balancers running')
    .description(
      "Removes hcloud-warden's finalizers, conditions, labels of ownership and adoption records. Balancers and addresses stay. It first shows what HCCM will then do to each balancer, and asks.",
    )
    .option('-y, --yes', 'Do not ask first')
    .addHelpText('after', NOTES)
    .action(async (flags: { yes?: true }) => (await import('../run/release.ts')).release(flags));
  addFlags(command, CLUSTER_FLAGS, OWNER_FLAGS);
}
