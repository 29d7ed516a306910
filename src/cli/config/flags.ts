import { type Command, Option } from 'commander';

/** A flag, and the WARDEN_* variable of the same name. */
export interface Flag {
  readonly name: string;
  /** What the help calls the flag's value. Undefined for a flag that takes no value. */
  readonly value?: string;
  /** Whether the flag alone means true, so that its value is needed only to write false. */
  readonly isSwitch?: boolean;
  readonly help: string;
  readonly default?: string;
}

export interface FlagGroup {
  readonly heading: string;
  readonly flags: Readonly<Record<string, Flag>>;
}

export const SERVER_FLAGS = {
  heading: 'Server:',
  flags: {
    host: { name: 'host', value: 'address', help: 'Address of both ports (default: all)' },
    port: { name: 'port', value: 'port', help: 'HTTPS port of the webhooks', default: '9443' },
    metricsPort: {
      name: 'metrics-port',
      value: 'port',
      help: 'HTTP port of /healthz, /readyz and /metrics',
      default: '8080',
    },
    standalone: { name: 'standalone', help: 'Run the webhooks only, with no cluster' },
    resyncPeriod: {
      name: 'resync-period',
      value: 'time',
      help: 'How often changes made at Hetzner are looked for and undone',
      default: '60s',
    },
    logLevel: { name: 'log-level', value: 'level', help: 'debug, info, warn or error', default: 'info' },
  },
} as const satisfies FlagGroup;

export const CERTIFICATE_FLAGS = {
  heading: 'Certificate (self-managed by default):',
  flags: {
    tlsCertFile: { name: 'tls-cert-file', value: 'file', help: 'Serve this certificate, and reload it on change' },
    tlsKeyFile: { name: 'tls-key-file', value: 'file', help: 'Its private key' },
    certDir: { name: 'cert-dir', value: 'folder', help: 'Where --standalone generates one', default: './certs' },
  },
} as const satisfies FlagGroup;

export const CLUSTER_FLAGS = {
  heading: 'Cluster:',
  flags: {
    kubeconfig: { name: 'kubeconfig', value: 'file', help: "Kubeconfig (default: kubectl's, or in-cluster)" },
    context: { name: 'context', value: 'name', help: 'Context in it (default: the current one)' },
    namespace: {
      name: 'namespace',
      value: 'name',
      help: "Namespace of hcloud-warden's Secret and Lease (default: the pod's, else kube-system)",
    },
  },
} as const satisfies FlagGroup;

export const POLICY_FLAGS = {
  heading: 'Services:',
  flags: {
    enforcement: {
      name: 'enforcement',
      value: 'mode',
      help: 'deny, or warn to turn every denial into a warning',
      default: 'deny',
    },
    manage: {
      name: 'manage',
      value: 'mode',
      help: 'Which Services with no class to run balancers for: auto (all, unless another controller does), all, or class (none)',
      default: 'auto',
    },
    clusterName: {
      name: 'cluster-name',
      value: 'name',
      help: 'Owner label on the balancers (default: the UID of kube-system)',
    },
    nameTemplate: {
      name: 'name-template',
      value: 'text',
      help: 'Fills a missing balancer name, from {cluster}, {namespace} and {name}',
    },
    balancerLabels: {
      name: 'balancer-labels',
      value: 'labels',
      help: 'Labels for every balancer that is not adopted, such as team=shop,env=prod',
    },
    graceful: {
      name: 'graceful',
      value: 'true|false',
      isSwitch: true,
      help: 'Give new Services hcloud-warden/graceful, so that their rollouts lose no request',
      default: 'true',
    },
  },
} as const satisfies FlagGroup;

export const WRITE_IDS_FLAG = {
  name: 'write-provider-ids',
  value: 'true|false',
  isSwitch: true,
  help: 'Give Nodes provider IDs. They are targets either way',
  default: 'true',
} as const satisfies Flag;

export const NODE_FLAGS: FlagGroup = { heading: 'Nodes:', flags: { writeProviderIds: WRITE_IDS_FLAG } };

export const POLICY_FILE_FLAG = {
  name: 'policy-file',
  value: 'file',
  help: 'YAML that limits what each namespace may have, and turns warnings into denials',
} as const satisfies Flag;

export const POLICY_FILE_FLAGS: FlagGroup = { heading: 'Policy for tenants:', flags: { policyFile: POLICY_FILE_FLAG } };

/** Commander is not given the defaults or the variables. `readFlag` applies them, so that it also works alone. */
export function addFlags(command: Command, ...groups: readonly FlagGroup[]): Command {
  for (const { heading, flags } of groups) {
    for (const flag of Object.values(flags)) {
      const value = flag.isSwitch ? `[${flag.value}]` : `<${flag.value}>`;
      const usage = flag.value ? `--${flag.name} ${value}` : `--${flag.name}`;
      const help = flag.default ? `${flag.help} (default: ${flag.default})` : flag.help;
      command.addOption(new Option(usage, help).helpGroup(heading));
    }
  }
  return command;
}
