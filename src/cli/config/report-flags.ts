import type { Command } from 'commander';
import { addFlags, CLUSTER_FLAGS, type FlagGroup, NODE_FLAGS, POLICY_FILE_FLAGS, POLICY_FLAGS } from './flags.ts';

export const FORMAT_FLAG = { name: 'format', value: 'name', help: 'text or json', default: 'text' } as const;

export const OUTPUT_FLAGS: FlagGroup = { heading: 'Output:', flags: { format: FORMAT_FLAG } };

export const LOOKUP_FLAGS: FlagGroup = {
  ...CLUSTER_FLAGS,
  flags: {
    ...CLUSTER_FLAGS.flags,
    namespace: {
      ...CLUSTER_FLAGS.flags.namespace,
      help: 'Where hcloud-warden runs. Services of every namespace are read (default: where it is found, else kube-system)',
    },
  },
};

export const INSTALLED_NAME_FLAGS: FlagGroup = {
  heading: CLUSTER_FLAGS.heading,
  flags: {
    clusterName: { ...POLICY_FLAGS.flags.clusterName, help: 'Owner label on the balancers (default: as installed)' },
  },
};

const SETTINGS = `
Settings, the policy and the token come from the hcloud-warden Deployment.
Before there is one, the token and network come from the Secret
kube-system/hcloud. Flags and variables given here win: HCLOUD_TOKEN (a
read-only one will do), HCLOUD_NETWORK, and the others of
"hcloud-warden serve --help".
`;

export function addReportFlags(command: Command, notes: string): void {
  const policy = { ...POLICY_FLAGS, heading: 'Services (the installed values win over these defaults):' };
  addFlags(command, OUTPUT_FLAGS, LOOKUP_FLAGS, policy, NODE_FLAGS, POLICY_FILE_FLAGS);
  command.addHelpText('after', SETTINGS + notes);
}
