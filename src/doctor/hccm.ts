import { SHARED_VARIABLES } from '../cli/config/installed.ts';
import { ANNOTATIONS, DEFAULT_VARIABLES } from '../core/annotations/table.ts';
import { BOOLEAN } from '../core/annotations/value-types.ts';
import { findHccm } from '../core/snapshot/hccm.ts';
import { quote, shellWord } from '../core/text.ts';
import { type Container, containersOf, readVariables } from '../state/installation/workload.ts';
import type { ClusterRead, Hccm } from '../state/read-once.ts';
import { type Problem, problem } from './codes.ts';
import { kubectl } from './kubectl.ts';

export async function checkHccm(clusterRead: ClusterRead): Promise<Problem[]> {
  const { hccm, snapshot, readErrors } = clusterRead;
  if (!hccm) return [];
  const differences = readErrors.sees('settings') ? await checkSettings(hccm, clusterRead) : [];
  if (!hccm.runsBalancers || snapshot.policy.manage !== 'all') return differences;
  const conflict = problem('hccm-still-on', undefined, {
    message: 'Under --manage all, HCCM and hcloud-warden both write to the same balancers.',
    remedy: "Switch HCCM's balancer controller off, and keep that in its chart's values:",
    commands: [kubectl('set env', hccm.resource, hccm.raw, 'HCLOUD_LOAD_BALANCERS_ENABLED=false')],
  });
  return [conflict, ...differences];
}

async function checkSettings(hccm: Hccm, clusterRead: ClusterRead): Promise<Problem[]> {
  const { client, readErrors, settings, install } = clusterRead;
  const workload = hccm.raw;
  const isHccm = (one: Container): boolean =>
    findHccm({ ...workload, spec: { template: { spec: { containers: [one] } } } }) !== undefined;
  const container = containersOf(workload).find(isHccm) ?? {};
  // Its balancer defaults count for nothing once its balancer controller is off.
  const wanted = SHARED_VARIABLES.filter((name) => hccm.runsBalancers || !name.includes('_LOAD_BALANCERS_'));
  const variables = await readVariables(client, { workload, container, source: hccm.workload }, wanted);
  return wanted.flatMap((name) => {
    const { value, unreadable, source } = variables.get(name) ?? {};
    if (unreadable) readErrors.add('extras', `HCCM's settings in the ${source}`, unreadable);
    const theirs = value?.trim() || undefined;
    const ours = settings.find((setting) => setting.name === name)?.value;
    // A default of ours alone is written on each Service, where HCCM reads it.
    const isHarmless = theirs === undefined && (name !== 'HCLOUD_NETWORK' || !hccm.runsBalancers);
    if (unreadable || isHarmless || agree(name, theirs, ours, clusterRead)) return [];
    const format = (text: string | undefined): string => (text === undefined ? 'unset' : quote(text));
    const setting = theirs === undefined ? `${name}-` : `${name}=${theirs}`;
    return problem('hccm-setting-differs', undefined, {
      key: name,
      message: `It is ${format(theirs)} for HCCM and ${format(ours)} for hcloud-warden.`,
      ...(typeof install === 'string'
        ? {
            remedy: `Give both the same value. To follow HCCM, run hcloud-warden with ${theirs === undefined ? `no ${name}` : shellWord(setting)}.`,
          }
        : {
            remedy: "Give both the same value, in their charts' values too. To follow HCCM:",
            commands: [kubectl('set env', 'deployment', install, setting)],
          }),
    });
  });
}

function agree(name: string, theirs: string | undefined, ours: string | undefined, { snapshot }: ClusterRead): boolean {
  if (name === 'ROBOT_ENABLED') return BOOLEAN.parse(theirs ?? 'false') === BOOLEAN.parse(ours ?? 'false');
  if (theirs === ours || theirs === undefined || ours === undefined) return theirs === ours;
  const annotation = DEFAULT_VARIABLES.find(({ variable }) => variable === name)?.name;
  if (annotation) return ANNOTATIONS[annotation].type.parse(theirs) === ANNOTATIONS[annotation].type.parse(ours);
  const { network } = snapshot.cloud;
  if (network) return theirs === network.name || theirs === `${network.id}`;
  // Without the network, a name and an ID cannot be told apart.
  return network === undefined && /^\d+$/.test(theirs) !== /^\d+$/.test(ours);
}
