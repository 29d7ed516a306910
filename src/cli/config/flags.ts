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

type UnnamedFlags = Readonly<Record<string, Omit<Flag, 'name'>>>;

interface FlagGroup<Flags = UnnamedFlags> {
  readonly heading: string;
  readonly flags: { readonly [Key in keyof Flags]: Flags[Key] & Flag };
}

/** Names each flag after its key, as Commander names the parsed option: `metricsPort` is `--metrics-port`. */
export function flagGroup<Flags extends UnnamedFlags>(heading: string, flags: Flags): FlagGroup<Flags> {
  const nameOf = (key: string): string => key.replace(/[A-Z]/g, '-$&').toLowerCase();
  const named = Object.entries(flags).map(([key, flag]) => [key, { ...flag, name: nameOf(key) }]);
  return { heading, flags: Object.fromEntries(named) };
}

export const SERVER_FLAGS = flagGroup('Server:', {
  host: { value: 'address', help: 'Address of both ports (default: all)' },
  port: { value: 'port', help: 'HTTPS port of the webhooks', default: '9443' },
  metricsPort: { value: 'port', help: 'HTTP port of /healthz, /readyz and /metrics', default: '8080' },
  standalone: { help: 'Run the webhooks only, with no cluster' },
  resyncPeriod: { value: 'time', help: 'How often changes made at Hetzner are looked for and undone', default: '60s' },
  logLevel: { value: 'level', help: 'debug, info, warn or error', default: 'info' },
});

export const CERTIFICATE_FLAGS = flagGroup('Certificate (self-managed by default):', {
  tlsCertFile: { value: 'file', help: 'Serve this certificate, and reload it on change' },
  tlsKeyFile: { value: 'file', help: 'Its private key' },
  certDir: { value: 'folder', help: 'Where --standalone generates one', default: './certs' },
});

export const CLUSTER_FLAGS = flagGroup('Cluster:', {
  kubeconfig: { value: 'file', help: "Kubeconfig (default: kubectl's, or in-cluster)" },
  context: { value: 'name', help: 'Context in it (default: the current one)' },
  namespace: {
    value: 'name',
    help: "Namespace of hcloud-warden's Secret and Lease (default: the pod's, else kube-system)",
  },
});

export const POLICY_FLAGS = flagGroup('Services:', {
  enforcement: { value: 'mode', help: 'deny, or warn to turn every denial into a warning', default: 'deny' },
  manage: {
    value: 'mode',
    help: 'Which Services with no class to run balancers for: auto (all, unless another controller does), all, or class (none)',
    default: 'auto',
  },
  clusterName: { value: 'name', help: 'Owner label on the balancers (default: the UID of kube-system)' },
  nameTemplate: { value: 'text', help: 'Fills a missing balancer name, from {cluster}, {namespace} and {name}' },
  balancerLabels: {
    value: 'labels',
    help: 'Labels for every balancer that is not adopted, such as team=shop,env=prod',
  },
  graceful: {
    value: 'true|false',
    isSwitch: true,
    help: 'Give new Services hcloud-warden/graceful, so that their rollouts lose no request',
    default: 'true',
  },
});

export const NODE_FLAGS = flagGroup('Nodes:', {
  writeProviderIds: {
    value: 'true|false',
    isSwitch: true,
    help: 'Give Nodes provider IDs. They are targets either way',
    default: 'true',
  },
});

export const WRITE_IDS_FLAG = NODE_FLAGS.flags.writeProviderIds;

export const POLICY_FILE_FLAGS = flagGroup('Policy for tenants:', {
  policyFile: { value: 'file', help: 'YAML that limits what each namespace may have, and turns warnings into denials' },
});

export const POLICY_FILE_FLAG = POLICY_FILE_FLAGS.flags.policyFile;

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

export const OUTPUT_FLAGS = flagGroup('Output:', { format: { value: 'name', help: 'text or json', default: 'text' } });

export const LOOKUP_FLAGS = flagGroup(CLUSTER_FLAGS.heading, {
  ...CLUSTER_FLAGS.flags,
  namespace: {
    ...CLUSTER_FLAGS.flags.namespace,
    help: 'Where hcloud-warden runs. Services of every namespace are read (default: where it is found, else kube-system)',
  },
});

export const INSTALLED_NAME_FLAGS = flagGroup(CLUSTER_FLAGS.heading, {
  clusterName: { ...POLICY_FLAGS.flags.clusterName, help: 'Owner label on the balancers (default: as installed)' },
});
