import type { Command } from 'commander';
import { addFlags, INSTALLED_NAME_FLAGS, LOOKUP_FLAGS } from '../config/flags.ts';
import type { PruneFlags } from '../run/prune.ts';

const NOTES = `
The token is HCLOUD_TOKEN, or else the Deployment's. It must be able to write.

Exit code: 0 when all that it listed is deleted, 1 when it refused or something
is not, and 2 on bad usage or when Hetzner cannot be read. With
--gone-cluster it is 0 only if nothing that the cluster created is left.

Examples:
  hcloud-warden prune --dry-run
  hcloud-warden prune --gone-cluster staging --retained && terraform destroy`;

export function registerPrune(program: Command): void {
  const command = program
    .command('prune')
    .summary('Delete the balancers and certificates whose Service is gone')
    .description(
      'Deletes the balancers and certificates that this cluster created and whose Service is gone. It lists them and asks first. It spares whatever is adopted, protected or may still be in use, and says why.',
    )
    .option('-y, --yes', 'Do not ask first')
    .option('--dry-run', 'List them, and delete nothing')
    .option('--retained', 'Also delete retained balancers')
    .option('--min-age <time>', 'Spare what is newer than this', '10m')
    .option('--gone-cluster <name>', 'Prune the cluster of this name, which no longer exists. Needs only a token')
    .option('--allow-no-match', 'Succeed if nothing has the name of the gone cluster, as on a second run')
    .addHelpText('after', NOTES)
    .action(async (flags: PruneFlags) => (await import('../run/prune.ts')).prune(flags, process.env));
  addFlags(command, LOOKUP_FLAGS, INSTALLED_NAME_FLAGS);
}
