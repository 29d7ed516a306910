import { createInterface } from 'node:readline';
import { parseAdoptions } from '../../core/api/adoption-record.ts';
import { PRODUCT } from '../../core/api/names.ts';
import { adoptionsPath } from '../../core/api/paths.ts';
import type { Policy } from '../../core/api/policy.ts';
import { errorMessage, plural, printable } from '../../core/text.ts';
import type { CloudClient } from '../../hetzner/client.ts';
import type { KubeClient } from '../../kube/client.ts';
import { leaseHolder } from '../../kube/leader-election.ts';
import { isEmpty, type ManagedResources, managedResourcesOf, type Observed } from '../../release/managed-resources.ts';
import { remove } from '../../release/remove.ts';
import { listRemovals, listWarnings, warnOfLeader } from '../../release/warnings.ts';
import { createLog } from '../../runtime/log.ts';
import { UsageError } from '../../runtime/usage-error.ts';
import { policyInCluster } from '../../state/cluster-name.ts';
import { type RawConfigMap, SERVICES } from '../../state/resources.ts';
import { readClusterSettings } from '../config/cluster.ts';
import { readHetznerSettings } from '../config/hetzner.ts';
import { readPolicy } from '../config/policy.ts';
import { connectCluster } from '../connect.ts';
import { connectHetzner } from '../connect-hetzner.ts';

interface Sources {
  readonly client: KubeClient;
  readonly cloud: CloudClient | undefined;
  readonly policy: Policy;
}

interface Proposal {
  readonly resources: ManagedResources;
  readonly removals: readonly string[];
  readonly warnings: readonly string[];
}

export async function release(flags: { readonly yes?: true }): Promise<void> {
  const settings = readClusterSettings(flags, process.env);
  const policy = readPolicy(flags, process.env);
  const cloud = connectHetzner(readHetznerSettings(process.env), createLog('silent'))?.cloud;
  const { client, podNamespace } = await connectCluster(settings);
  const namespace = settings.namespace ?? podNamespace ?? policy.namespace;
  try {
    const resources = await agree({ client, cloud, policy: { ...policy, namespace } }, flags.yes === true);
    if (!resources) {
      process.exitCode = 1;
    } else if (!isEmpty(resources)) {
      const writer = cloud?.writer({ signal: new AbortController().signal, assertMayWrite: () => undefined });
      report(resources, await remove(resources, { client, namespace, cloud: writer }));
    }
  } finally {
    client.close();
  }
}

/** Shows what would go, and gives it once the user has agreed. */
async function agree(sources: Sources, isAgreed: boolean): Promise<ManagedResources | undefined> {
  for (let accepted: string | undefined; ; ) {
    const proposal = await propose(sources).catch((error: unknown) => {
      console.error(`${PRODUCT}: nothing was changed. ${printable(errorMessage(error))}`);
    });
    if (!proposal) return undefined;
    const { resources, removals, warnings } = proposal;
    const listing = isEmpty(resources) ? 'Nothing to release.' : ['To be removed:', ...removals].join('\n  ');
    if (listing === accepted) return resources;
    console.log(listing);
    for (const warning of warnings) console.error(`Warning: ${warning}`);
    if (isAgreed || isEmpty(resources)) return resources;
    if (!process.stdin.isTTY)
      throw new UsageError('nothing was changed: there is no terminal to ask on, so pass --yes');
    if (!(await confirm('Every balancer keeps running. Release? [y/N] '))) {
      console.error('Nothing was changed.');
      return undefined;
    }
    // Labels are written as a whole set, and may have changed while the question was open: read them again.
    accepted = listing;
  }
}

async function propose({ client, cloud, policy }: Sources): Promise<Proposal> {
  const { namespace } = policy;
  const [{ clusterName }, services, records, leader, project] = await Promise.all([
    policyInCluster(client, policy),
    client.list(SERVICES.path, SERVICES.transform),
    client.get<RawConfigMap>(adoptionsPath(namespace)),
    leaseHolder({ client, namespace, name: PRODUCT }),
    cloud && readProject(cloud),
  ]);
  const observed = { clusterName, services, project, adoptions: records && parseAdoptions(records.data) };
  const resources = managedResourcesOf(observed);
  const warnings = [...listWarnings(observed, resources), ...(leader ? [warnOfLeader(leader, namespace)] : [])];
  return { resources, removals: listRemovals(resources), warnings };
}

async function readProject(cloud: CloudClient): Promise<Observed['project']> {
  try {
    const [balancers, certificates] = await Promise.all([cloud.listBalancers(), cloud.listCertificates()]);
    return { balancers, certificates };
  } catch (error) {
    throw new Error(`${errorMessage(error)}. To release the Services alone, run this with no Hetzner token.`);
  }
}

function confirm(question: string): Promise<boolean> {
  const terminal = createInterface({ input: process.stdin, output: process.stderr });
  return new Promise((resolve) => {
    terminal.once('close', () => resolve(false));
    terminal.question(question, (answer) => {
      resolve(/^y(es)?$/i.test(answer.trim()));
      terminal.close();
    });
  });
}

function report({ services, labelled }: ManagedResources, failures: readonly string[]): void {
  if (failures.length === 0) {
    const counts = (['balancer', 'certificate'] as const).map((kind) =>
      plural(labelled.filter((each) => each.kind === kind).length, kind),
    );
    console.log(`Released ${plural(services.length, 'Service')}, ${counts.join(' and ')}.`);
    console.log(
      'The balancers keep their addresses, listeners, targets and protection, and no longer follow the Nodes.',
    );
    return;
  }
  for (const failure of failures) console.error(`Failed: ${printable(failure)}`);
  console.error('The rest was released. Mend the cause and run release again.');
  process.exitCode = 1;
}
