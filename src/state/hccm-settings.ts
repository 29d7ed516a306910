// Reads the settings of Hetzner's controller (HCCM) from its workload, for the commands that predict what it will do.

import { ANNOTATIONS, DEFAULT_VARIABLES, type Values } from '../core/annotations/table.ts';
import { BOOLEAN } from '../core/annotations/value-types.ts';
import { type Workload, workloadName } from '../core/api/workload.ts';
import type { HccmSettings } from '../core/forecast/hccm.ts';
import { hccmContainerOf, hccmInstallsIn } from '../core/snapshot/hccm.ts';
import { errorMessage } from '../core/text.ts';
import type { CloudClient } from '../hetzner/client.ts';
import type { KubeClient } from '../kube/client.ts';
import { readVariables, type Variables } from './container-variables.ts';
import { SHARED_VARIABLES } from './installation.ts';
import { withWorkloads } from './read-once.ts';
import { clusterInputs } from './resources.ts';

interface HccmSettingsRead {
  readonly settings: HccmSettings;
  /** A sentence for each setting that is unknown, which says what is assumed in its place. */
  readonly assumptions: readonly string[];
}

const NO_HCCM: HccmSettingsRead = {
  settings: { networkId: undefined, robotEnabled: true, defaults: {} },
  assumptions: [
    "No HCCM was found, so one is assumed that has the balancers' network and no HCLOUD_LOAD_BALANCERS_* variable. Until one runs, nothing keeps these balancers up to date.",
  ],
};

/** Finds HCCM's Deployment or DaemonSet, for a command that has not read the whole cluster. */
export async function findHccmWorkload(client: KubeClient, namespace: string): Promise<Workload | undefined> {
  const { resources } = withWorkloads(clusterInputs(namespace).controllers);
  const found = await Promise.all(resources.map(({ path, transform }) => client.list(path, transform)));
  return hccmInstallsIn(found.flat())[0]?.raw;
}

export function readHccmVariables(
  client: KubeClient,
  workload: Workload,
  wanted: readonly string[],
): Promise<Variables> {
  const container = hccmContainerOf(workload) ?? {};
  return readVariables(client, { workload, container, source: workloadName(workload) }, wanted);
}

export async function readHccmSettings(
  client: KubeClient,
  workload: Workload | undefined,
  cloud: Pick<CloudClient, 'findNetwork'>,
): Promise<HccmSettingsRead> {
  if (!workload) return NO_HCCM;
  const variables = await readHccmVariables(client, workload, SHARED_VARIABLES);
  const assumptions = [...variables].flatMap(([name, { unreadable }]) =>
    unreadable ? `HCCM's ${name} could not be read, and is assumed to change nothing: ${unreadable}.` : [],
  );
  const network = variables.get('HCLOUD_NETWORK');
  const networkName = network?.value?.trim();
  let networkId: HccmSettings['networkId'] = network?.unreadable ? undefined : null;
  if (networkName) {
    const found = await cloud.findNetwork(networkName).catch(errorMessage);
    networkId = typeof found === 'string' ? undefined : found?.id;
    if (networkId === undefined) {
      assumptions.push(`HCCM's network is assumed to be that of the balancers: ${found ?? 'the project lacks it'}.`);
    }
  }
  const robotEnabled = BOOLEAN.parse(variables.get('ROBOT_ENABLED')?.value ?? '') === true;
  return { settings: { networkId, robotEnabled, defaults: defaultsIn(variables) }, assumptions };
}

function defaultsIn(variables: Variables): Values {
  return Object.fromEntries(
    DEFAULT_VARIABLES.flatMap(({ variable, name }) => {
      const text = variables.get(variable)?.value?.trim();
      const value = text ? ANNOTATIONS[name].type.parse(text) : undefined;
      return value === undefined ? [] : [[name, value]];
    }),
  );
}
