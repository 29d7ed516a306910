// Declares the commands. Each one's code is loaded only when it runs, so that the others start fast.

import type { Command } from 'commander';
import {
  addFlags,
  CERTIFICATE_FLAGS,
  CLUSTER_FLAGS,
  flagGroup,
  INSTALLED_NAME_FLAGS,
  LOOKUP_FLAGS,
  NODE_FLAGS,
  OUTPUT_FLAGS,
  POLICY_FILE_FLAGS,
  POLICY_FLAGS,
  SERVER_FLAGS,
} from '../config/flags.ts';
import type { ControlPlaneFlags } from '../run/control-plane.ts';
import type { PruneFlags } from '../run/prune.ts';

export function registerCommands(program: Command): void {
  registerServe(program);
  registerLint(program);
  registerDoctor(program);
  registerPlan(program);
  registerList(program);
  registerPrune(program);
  registerRelease(program);
  registerControlPlane(program);
}

const SERVE_NOTES = `
Every flag is also a variable: --name-template is WARDEN_NAME_TEMPLATE.

Hetzner, with the variables of hcloud-cloud-controller-manager:
  HCLOUD_TOKEN                API token. Service admission works without one
  HCLOUD_TOKEN_FILE           A file that holds it, reread when it changes
  HCLOUD_NETWORK              Name or ID of the private network
  HCLOUD_LOAD_BALANCERS_*     Default annotations, such as ..._LOCATION=nbg1
  HCLOUD_ENDPOINT             URL of the Cloud API
  HTTPS_PROXY, HTTP_PROXY     Proxy for Hetzner, unless NO_PROXY lists it
  ROBOT_ENABLED               Also match dedicated servers
  ROBOT_USER, ROBOT_PASSWORD  Robot's webservice user
  ROBOT_ENDPOINT              URL of Robot`;

function registerServe(program: Command): void {
  const command = program
    .command('serve')
    .summary('Run the admission webhooks and the controller')
    .description(
      'Runs the admission webhooks. The replica that is the leader also runs the controller, which keeps the balancers up to date.',
    )
    .addHelpText('after', SERVE_NOTES)
    .action(async (flags: object) => {
      await (await import('../serve/serve.ts')).serve(flags, process.env);
      // A read of Hetzner may still be in flight, and nothing waits for it.
      process.exit(0);
    });
  addFlags(command, SERVER_FLAGS, CERTIFICATE_FLAGS, CLUSTER_FLAGS, POLICY_FLAGS, NODE_FLAGS, POLICY_FILE_FLAGS);
}

const LINT_FLAGS = flagGroup('Output:', {
  format: { value: 'name', help: 'text, json, github or sarif', default: 'text' },
  strict: { help: 'Exit 1 on warnings too' },
  failOnEmpty: { help: 'Exit 1 when nothing was checked' },
  skipTemplates: { help: 'Treat files passed by name like those in a folder' },
});

/** lint has no cluster to ask, so --cluster-name and --namespace have other defaults than they have in `serve`. */
const OFFLINE_POLICY_FLAGS = flagGroup(POLICY_FLAGS.heading, {
  ...POLICY_FLAGS.flags,
  clusterName: { ...POLICY_FLAGS.flags.clusterName, help: 'Fills {cluster} in the name template' },
  namespace: {
    ...CLUSTER_FLAGS.flags.namespace,
    help: 'Where hcloud-warden runs, not where the manifests go (default: kube-system)',
  },
});

const LINT_NOTES = `
For the webhook's verdict, pass hcloud-warden's chart values. The flags above,
their WARDEN_* variables, HCLOUD_NETWORK and HCLOUD_LOAD_BALANCERS_* win.

Exit code: 0 with no findings or only warnings, 1 on errors, 2 when a file
cannot be read or parsed.

Examples:
  hcloud-warden lint --values hcloud-warden-values.yaml .
  helm template ./chart | hcloud-warden lint --strict --fail-on-empty`;

function registerLint(program: Command): void {
  const command = program
    .command('lint')
    .summary('Check manifests, with no cluster or token')
    .description(
      'Runs the admission rules on the Services and Gateways in YAML or JSON files, and checks the annotations in Helm values, patches, templates, Terraform and any other text.',
    )
    .argument('[path...]', 'Files, folders, or - for standard input (the default)')
    .option('--values <file>', "hcloud-warden's own chart values (repeatable)", collect)
    .addHelpText('after', LINT_NOTES)
    .action(async (paths: string[], flags: object) =>
      (await import('../run/lint.ts')).lint(paths, flags, program.version()),
    );
  addFlags(command, LINT_FLAGS, OFFLINE_POLICY_FLAGS, POLICY_FILE_FLAGS);
}

const REPORT_SETTINGS = `
Settings, the policy and the token come from the hcloud-warden Deployment.
Before there is one, the token and network come from the Secret
kube-system/hcloud. Flags and variables given here win: HCLOUD_TOKEN (a
read-only one will do), HCLOUD_NETWORK, and the others of
"hcloud-warden serve --help".
`;

function addReportFlags(command: Command, notes: string): void {
  const policy = { ...POLICY_FLAGS, heading: 'Services (the installed values win over these defaults):' };
  addFlags(command, OUTPUT_FLAGS, LOOKUP_FLAGS, policy, NODE_FLAGS, POLICY_FILE_FLAGS);
  command.addHelpText('after', REPORT_SETTINGS + notes);
}

const DOCTOR_NOTES = `
Exit code: 0 with no findings or only warnings, 1 on errors, 2 when the cluster
or the named Service cannot be read at all. Anything else that cannot be read
is listed in the report, and does not change the exit code.

Examples:
  hcloud-warden doctor
  hcloud-warden doctor default/web
  hcloud-warden doctor --format json | jq .problems`;

function registerDoctor(program: Command): void {
  const command = program
    .command('doctor')
    .summary('Find out why a balancer does not work')
    .description(
      'Examines the Nodes, the LoadBalancer Services and the Hetzner project, and gives the fix for each problem. It changes nothing, and works before hcloud-warden is installed.',
    )
    .argument('[namespace/name]', 'Report only what affects this Service')
    .option('--verbose', 'Add the settings, the tables and whole lists')
    .action(async (key: string | undefined, flags: object) =>
      (await import('../run/doctor.ts')).doctor(key, flags, process.env),
    );
  addReportFlags(command, DOCTOR_NOTES);
}

const PLAN_NOTES = `
Exit code: 0 with a plan, even an empty one, and 2 when something that it
depends on cannot be read.

Examples:
  hcloud-warden plan
  hcloud-warden plan --manage all    # preview taking over HCCM's balancers
  hcloud-warden plan --manage class  # preview giving them back to HCCM`;

function registerPlan(program: Command): void {
  const command = program
    .command('plan')
    .summary('List the changes that hcloud-warden would make')
    .description(
      'Lists the changes that a running hcloud-warden would make, and marks those that cost money or interrupt traffic. It changes nothing.',
    )
    .action(async (flags: object) => (await import('../run/plan.ts')).plan(flags, process.env));
  addReportFlags(command, PLAN_NOTES);
}

const LIST_NOTES = `
HCLOUD_TOKEN is enough, and a read-only one will do. With a cluster it also
shows Services and orphans, and can take the token from the Deployment.

Exit code: 0 with a list, and 2 when the balancers cannot be read.`;

function registerList(program: Command): void {
  const command = program
    .command('list')
    .summary("List the project's balancers, with their owners and prices")
    .description(
      'Lists every balancer in the Hetzner project, with its owner, addresses, health, traffic and monthly price. It changes nothing.',
    )
    .addHelpText('after', LIST_NOTES)
    .action(async (flags: object) => (await import('../run/list.ts')).list(flags, process.env));
  addFlags(command, OUTPUT_FLAGS, LOOKUP_FLAGS, INSTALLED_NAME_FLAGS);
}

const OWNER_FLAGS = flagGroup(POLICY_FLAGS.heading, {
  clusterName: { ...POLICY_FLAGS.flags.clusterName, help: 'Owner label on the balancers (default: as it last ran)' },
});

const RELEASE_NOTES = `
Uninstall or stop hcloud-warden first: a running one takes its Services back.
To remove the labels at Hetzner, set HCLOUD_TOKEN.

Exit code: 0 when all is released, 1 when something is not, 2 on bad usage.`;

function registerRelease(program: Command): void {
  const command = program
    .command('release')
    .summary('Stop managing every Service, and leave the balancers running')
    .description(
      "Removes hcloud-warden's finalizers, conditions, labels of ownership and adoption records. Balancers and addresses stay. It first shows what HCCM will then do to each balancer, and asks.",
    )
    .option('-y, --yes', 'Do not ask first')
    .addHelpText('after', RELEASE_NOTES)
    .action(async (flags: { yes?: true }) => (await import('../run/release.ts')).release(flags));
  addFlags(command, CLUSTER_FLAGS, OWNER_FLAGS);
}

const NOTES = `
The token is HCLOUD_TOKEN, or else the Deployment's. It must be able to write.

Exit code: 0 when all that it listed is deleted, 1 when it refused or something
is not, and 2 on bad usage or when Hetzner cannot be read. With
--gone-cluster it is 0 only if nothing that the cluster created is left.

Examples:
  hcloud-warden prune --dry-run
  hcloud-warden prune --gone-cluster staging --retained && terraform destroy`;

function registerPrune(program: Command): void {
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

function registerControlPlane(program: Command): void {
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
