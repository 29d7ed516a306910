// The controllers beside hcloud-warden: HCCM, and those that give addresses to Services with no class.

import { ANNOTATIONS, DEFAULT_VARIABLES } from '../../core/annotations/table.ts';
import { BOOLEAN } from '../../core/annotations/value-types.ts';
import { competesWithHccm } from '../../core/snapshot/hccm.ts';
import {
  describeOther,
  type OtherController,
  remedyBeside,
  serviceLbOn,
} from '../../core/snapshot/other-controllers.ts';
import type { Snapshot } from '../../core/snapshot/snapshot.ts';
import { quote, shellWord } from '../../core/text.ts';
import { readHccmVariables } from '../../state/hccm-settings.ts';
import { SHARED_VARIABLES } from '../../state/installation.ts';
import type { ClusterRead, HccmWorkload } from '../../state/read-once.ts';
import { type DoctorFinding, type Fix, kubectl, problem } from './findings.ts';

/** Checks that HCCM and hcloud-warden do not both run the balancers, and that their shared settings agree. */
export async function checkHccm(clusterRead: ClusterRead): Promise<DoctorFinding[]> {
  const { hccm, snapshot, readErrors } = clusterRead;
  if (!hccm) return [];
  const competes = competesWithHccm(snapshot.policy, snapshot.hccm);
  // The settings are compared for the HCCM that is left after the fix below.
  const staying = { ...hccm, runsBalancers: hccm.runsBalancers && !competes };
  const differences = readErrors.hasRead('settings') ? await checkSettings(staying, clusterRead) : [];
  if (!competes) return differences;
  const conflict = problem('hccm-still-on', undefined, {
    message: 'Under --manage all, HCCM and hcloud-warden both write to the same balancers.',
    remedy: "Switch HCCM's balancer controller off, and keep that in its chart's values:",
    commands: [kubectl('set env', hccm.resource, hccm.raw, 'HCLOUD_LOAD_BALANCERS_ENABLED=false')],
  });
  return [conflict, ...differences];
}

async function checkSettings(hccm: HccmWorkload, clusterRead: ClusterRead): Promise<DoctorFinding[]> {
  const { client, readErrors, services, settings, snapshot, install } = clusterRead;
  // HCCM's balancer defaults have no effect once its balancer controller is off.
  const wanted = SHARED_VARIABLES.filter((name) => hccm.runsBalancers || !name.includes('_LOAD_BALANCERS_'));
  const variables = await readHccmVariables(client, hccm.raw, wanted);
  return wanted.flatMap((name) => {
    const { value, unreadable, source } = variables.get(name) ?? {};
    if (unreadable) readErrors.add('extras', `HCCM's settings in the ${source}`, unreadable);
    const hccmValue = value?.trim() || undefined;
    const wardenValue = settings.find((setting) => setting.name === name)?.value;
    // With a network, hcloud-warden's own defaults turn these two on.
    const byDefault = snapshot.policy.network && /_PRIVATE_(IP|INGRESS)$/.test(name) ? 'true' : undefined;
    if (isSameValue(name, snapshot, hccmValue, wardenValue ?? byDefault)) return [];
    // A default that only hcloud-warden has does no harm: it is written on each Service, where HCCM reads it too.
    const isHarmless = hccmValue === undefined && (name !== 'HCLOUD_NETWORK' || !hccm.runsBalancers);
    // Before the install, the advised command carries each of HCCM's settings over.
    const isAdvised = install === 'absent' && wardenValue === undefined;
    if (unreadable || isHarmless || isAdvised) return [];
    const format = (text: string | undefined): string => (text === undefined ? 'unset' : quote(text));
    const setting = hccmValue === undefined ? `${name}-` : `${name}=${hccmValue}`;
    const message = `It is ${format(hccmValue)} for HCCM and ${format(wardenValue)} for hcloud-warden.`;
    const differs = (fix: Fix): DoctorFinding =>
      problem('hccm-setting-differs', undefined, { key: name, message, ...fix });
    if (name === 'HCLOUD_NETWORK' && services.some((service) => snapshot.owners.bindingOf(service).held)) {
      // Following HCCM could take the network away from balancers that reach their targets over it.
      return differs({ remedy: "Give both the network that the Nodes are on, in their charts' values." });
    }
    if (typeof install === 'string') {
      const wording = hccmValue === undefined ? `no ${name}` : shellWord(setting);
      return differs({ remedy: `Give both the same value. To follow HCCM, run hcloud-warden with ${wording}.` });
    }
    const commands = [kubectl('set env', 'deployment', install, setting)];
    return differs({ remedy: "Give both the same value, in their charts' values too. To follow HCCM:", commands });
  });
}

function isSameValue(name: string, { cloud }: Snapshot, hccmValue?: string, wardenValue?: string): boolean {
  if (name === 'ROBOT_ENABLED') return BOOLEAN.parse(hccmValue ?? 'false') === BOOLEAN.parse(wardenValue ?? 'false');
  if (hccmValue === wardenValue || hccmValue === undefined || wardenValue === undefined)
    return hccmValue === wardenValue;
  const annotation = DEFAULT_VARIABLES.find(({ variable }) => variable === name)?.name;
  if (annotation)
    return ANNOTATIONS[annotation].type.parse(hccmValue) === ANNOTATIONS[annotation].type.parse(wardenValue);
  const { network } = cloud;
  if (network) return hccmValue === network.name || hccmValue === `${network.id}`;
  // If the network could not be read, a name and an ID may well mean the same network.
  return network === undefined && /^\d+$/.test(hccmValue) !== /^\d+$/.test(wardenValue);
}

type PoolList = { readonly items?: readonly { metadata: { name: string }; spec?: { disabled?: boolean } }[] };

/** Finds other controllers that give addresses to Services with no class. It misses any that runs as a static pod. */
export async function findOtherControllers(clusterRead: ClusterRead): Promise<OtherController[]> {
  const { client, readErrors, snapshot } = clusterRead;
  const what = 'other balancer controllers';
  const controllers = [...clusterRead.controllers, serviceLbOn(snapshot.nodeIndex.nodes) ?? []]
    .flat()
    .flatMap(({ name, evidence }): OtherController[] => (name === 'HCCM' ? [] : [{ name, evidence }]));
  for (const version of ['v2', 'v2alpha1']) {
    const path = `/apis/cilium.io/${version}/ciliumloadbalancerippools`;
    const pools = await readErrors.tryRead('extras', what, client.get<PoolList>(path));
    const pool = pools?.items?.find(({ spec }) => !spec?.disabled);
    if (!pool) continue;
    const configPath = '/api/v1/namespaces/kube-system/configmaps/cilium-config';
    const config = client.get<{ data?: Record<string, string> }>(configPath);
    const mode = (await readErrors.tryRead('extras', what, config))?.data?.['default-lb-service-ipam'] ?? 'lbipam';
    if (mode === 'lbipam') controllers.push({ name: 'Cilium LB IPAM', evidence: `the IP pool ${pool.metadata.name}` });
  }
  return controllers.filter(({ name }, at) => controllers.findIndex((controller) => controller.name === name) === at);
}

export function otherControllerProblem(other: OtherController): DoctorFinding {
  return problem('other-controller', undefined, { message: `${describeOther(other)}.`, remedy: remedyBeside(other) });
}
