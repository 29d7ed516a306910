import type { Command } from 'commander';
import { addFlags, CLUSTER_FLAGS, flagGroup } from '../config/flags.ts';
import type { ControlPlaneFlags } from '../run/control-plane.ts';

const ADDRESS_FLAGS = flagGroup('Addresses:', {
  externalFqdn: { value: 'name', help: 'DNS name of the public address' },
  externalPort: { value: 'port', help: 'Its port (default: the listen port)' },
  internalFqdn: { value: 'name', help: 'DNS name of the private address' },
  internalPort: { value: 'port', help: 'Its port (default: the listen port)' },
  listenPort: { value: 'port', help: "The API servers' own port", default: '6443' },
});

const SERVICE_NOTES = `
With no --internal-* flag the balancer is external, and with those alone it has
no public address. This command needs no cluster.

Example:
  hcloud-warden control-plane service --location nbg1 \\
    --external-fqdn kubeapi.example.com | kubectl apply -f -`;

const CHECK_NOTES = `
The names and ports come from the Service. With address flags, only those
addresses are checked, and a name needs no cluster. No credentials are sent to
the addresses.

Exit code: 0 when every address works, 1 when one does not, 2 on bad usage.`;

const FIND_BY_NAME = 'The Service or its balancer (default: the only one)';

function collect(value: string, earlier: readonly string[] = []): string[] {
  return [...earlier, value];
}

export function registerControlPlane(program: Command): void {
  const group = program.command('control-plane').description('A balancer in front of the API servers');

  const service = group
    .command('service')
    .description('Print the Service that makes the balancer')
    .option('--name <name>', 'Name of the balancer and the Service (default: kube-api)')
    .option('--location <name>', "The balancer's location, such as nbg1")
    .option('--extra-port <port[:host-port]>', "Forward this too, such as RKE2's 9345 (repeatable)", collect)
    .addHelpText('after', SERVICE_NOTES)
    .action(async (flags: ControlPlaneFlags) => (await import('../run/control-plane.ts')).printService(flags));
  addFlags(service, ADDRESS_FLAGS);

  const check = group
    .command('check')
    .description("Check each address's DNS, port and certificates")
    .option('--name <name>', FIND_BY_NAME)
    .option('--resolve <name:address>', 'Use this address for the name, in place of DNS (repeatable)', collect)
    .addHelpText('after', CHECK_NOTES)
    .action(async (flags: ControlPlaneFlags) => (await import('../run/control-plane.ts')).check(flags));
  addFlags(check, ADDRESS_FLAGS, CLUSTER_FLAGS);

  const kubeconfig = group
    .command('kubeconfig')
    .description('Print the current context with the balanced address')
    .option('--name <name>', FIND_BY_NAME)
    .option('--internal', 'Use the private address, for Nodes')
    .option('-o, --output <file>', 'Write to this new file, readable by you alone')
    .option('--force', 'Replace that file if it exists')
    .action(async (flags: ControlPlaneFlags) => (await import('../run/control-plane.ts')).printKubeconfig(flags));
  addFlags(kubeconfig, ADDRESS_FLAGS, CLUSTER_FLAGS);
}
