// `release` removes hcloud-warden's labels, records, finalizers and conditions, and leaves the balancers running.

import { isDeepStrictEqual } from 'node:util';
import { PRODUCT } from '../../core/api/names.ts';
import type { Policy } from '../../core/api/policy.ts';
import { adoptionsPath, parseAdoptions, parseRecords, recordsPath } from '../../core/api/records.ts';
import type { Service } from '../../core/api/service.ts';
import { forecastHccm, type HccmForecast, isForHccm } from '../../core/forecast/hccm.ts';
import { errorMessage } from '../../core/text.ts';
import type { CloudClient } from '../../hetzner/client.ts';
import type { KubeClient } from '../../kube/client.ts';
import { leaseHolder } from '../../kube/leader-election.ts';
import type { ObjectMeta } from '../../kube/store.ts';
import { policyInCluster } from '../../state/cluster-name.ts';
import { findHccmWorkload, readHccmSettings } from '../../state/hccm-settings.ts';
import { clusterInputs, type RawConfigMap, SERVICES } from '../../state/resources.ts';
import { classWarnings, listRemovals, listWarnings, noRecordsWarning, stillRunningWarning } from './describe.ts';
import {
  lastClusterName,
  type ManagedResources,
  managedResourcesOf,
  type ReleaseInput,
  WITHOUT_TOKEN,
} from './managed-resources.ts';
import { remove } from './remove.ts';

interface ReleaseOptions {
  readonly client: KubeClient;
  /** Undefined without a token. Only the Services are then released. */
  readonly cloud: CloudClient | undefined;
  readonly policy: Policy;
  readonly show: (proposal: ReleaseProposal) => void;
  /** Asks the user whether to go ahead with the proposal that was shown. Undefined under --yes. */
  readonly confirm: (() => Promise<boolean>) | undefined;
}

export interface ReleaseProposal extends ReleaseForecast {
  readonly resources: ManagedResources;
  /** One line for each object that would change. Empty when there is nothing to release. */
  readonly removals: readonly string[];
}

type ReleaseResult =
  | { readonly outcome: 'unreadable'; readonly reason: string }
  | { readonly outcome: 'nothing-to-release' | 'declined' }
  | { readonly outcome: 'released'; readonly resources: ManagedResources; readonly failures: readonly string[] };

export async function releaseResources(options: ReleaseOptions): Promise<ReleaseResult> {
  const { client, cloud, policy, show, confirm } = options;
  let confirmed: readonly string[] | undefined;
  for (;;) {
    const proposal = await propose(options).catch(errorMessage);
    if (typeof proposal === 'string') return { outcome: 'unreadable', reason: proposal };
    const { resources, removals } = proposal;
    if (!isDeepStrictEqual(removals, confirmed)) {
      show(proposal);
      if (removals.length === 0) return { outcome: 'nothing-to-release' };
      if (confirm) {
        if (!(await confirm())) return { outcome: 'declined' };
        // A write replaces all of an object's labels, and they may have changed while the user was being asked. So
        // everything is read again, and the user is asked again if the list of removals is no longer the same.
        confirmed = removals;
        continue;
      }
    }
    const writer = cloud?.writer({ signal: new AbortController().signal, assertMayWrite: () => undefined });
    const failures = await remove(resources, client, policy.namespace, writer);
    return { outcome: 'released', resources, failures };
  }
}

async function propose(options: ReleaseOptions): Promise<ReleaseProposal> {
  const { client, cloud, policy } = options;
  const { namespace } = policy;
  // This comes first, so that a leader that was just uninstalled has stopped writing before anything is read.
  const leader = await leaseHolder({ client, namespace, name: PRODUCT, untilRenewed: true });
  const [services, configMap, recordsMap, home, project] = await Promise.all([
    client.list(SERVICES.path, SERVICES.transform),
    // The ConfigMaps are read by name, so that the user needs no permission to list ConfigMaps.
    client.get<RawConfigMap>(adoptionsPath(namespace)),
    client.get<RawConfigMap>(recordsPath(namespace)),
    // A namespace that cannot be read counts as present.
    client.get<{ metadata?: ObjectMeta }>(`/api/v1/namespaces/${namespace}`).catch(() => ({ metadata: undefined })),
    cloud && readProject(cloud),
  ]);
  const adoptions = configMap && parseAdoptions(configMap.data);
  const records = parseRecords(recordsMap?.data);
  const name = policy.clusterName ?? lastClusterName(records, services, project?.balancers ?? []);
  const { clusterName } = await policyInCluster(client, { ...policy, clusterName: name });
  const keepsRecords = home !== undefined && !home.metadata?.deletionTimestamp;
  const input = { clusterName, services, project, adoptions, records };
  const resources = { ...managedResourcesOf(input), ...(!keepsRecords && { records: {} }) };
  const forecast = await forecastRelease(resources.services, input, options);
  const warnings = [
    ...listWarnings(input, resources),
    ...forecast.warnings,
    ...(keepsRecords ? [] : [noRecordsWarning(namespace)]),
    ...(leader ? [stillRunningWarning(leader, namespace)] : []),
  ];
  return { resources, removals: listRemovals(resources), forecasts: forecast.forecasts, warnings };
}

async function readProject(cloud: CloudClient): Promise<ReleaseInput['project']> {
  try {
    const [balancers, certificates] = await Promise.all([cloud.listBalancers(), cloud.listCertificates()]);
    return { balancers, certificates };
  } catch (error) {
    throw new Error(`${errorMessage(error)}. ${WITHOUT_TOKEN}`);
  }
}

interface ReleaseForecast {
  readonly forecasts: readonly HccmForecast[];
  readonly warnings: readonly string[];
}

/**
 * What becomes of the balancers once their Services are let go. A forecast that cannot be made becomes a warning, because
 * the release itself needs none of what it reads.
 */
async function forecastRelease(
  released: readonly Service[],
  { services, project }: ReleaseInput,
  { client, cloud, policy: { namespace } }: ReleaseOptions,
): Promise<ReleaseForecast> {
  const warnings = classWarnings(released);
  const forHccm = released.filter(isForHccm);
  if (forHccm.length === 0) return { forecasts: [], warnings };
  try {
    if (!cloud || !project) throw new Error('there is no Hetzner token');
    const nodeLists = clusterInputs(namespace).nodes.resources.map(({ path, transform }) =>
      client.list(path, transform),
    );
    const [nodes, workload, catalogue] = await Promise.all([
      Promise.all(nodeLists),
      findHccmWorkload(client, namespace),
      cloud.readCatalogue(),
    ]);
    const { settings, assumptions } = await readHccmSettings(client, workload, cloud);
    const input = { ...project, hccm: settings, services, nodes: nodes.flat(), catalogue };
    const forecasts = forHccm.map((service) => forecastHccm(service, input));
    return { forecasts, warnings: [...warnings, ...assumptions] };
  } catch (error) {
    const unknown = `What HCCM will then do to the balancers is unknown: ${errorMessage(error)}.`;
    return { forecasts: [], warnings: [...warnings, unknown] };
  }
}
