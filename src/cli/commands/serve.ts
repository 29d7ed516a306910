import type { Command } from 'commander';
import {
  addFlags,
  CERTIFICATE_FLAGS,
  CLUSTER_FLAGS,
  NODE_FLAGS,
  POLICY_FILE_FLAGS,
  POLICY_FLAGS,
  SERVER_FLAGS,
} from '../config/flags.ts';

const ENVIRONMENT = `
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

export function registerServe(program: Command): void {
  const command = program
    .command('serve')
    .summary('Run the admission webhooks and the controller')
    .description(
      'Runs the admission webhooks. The replica that is the leader also runs the controller, which keeps the balancers up to date.',
    )
    .addHelpText('after', ENVIRONMENT)
    .action(async (flags: object) => {
      await (await import('../serve/serve.ts')).serve(flags, process.env);
      // A read of Hetzner may still be in flight, and nothing waits for it.
      process.exit(0);
    });
  addFlags(command, SERVER_FLAGS, CERTIFICATE_FLAGS, CLUSTER_FLAGS, POLICY_FLAGS, NODE_FLAGS, POLICY_FILE_FLAGS);
}
