import { isDeepStrictEqual } from 'node:util';
import type { AdoptionRecord } from '../../api/adoption-record.ts';
import { type Balancer, listenerOn } from '../../api/hetzner.ts';
import { backedUpLabels, labelsOf } from '../../api/labels.ts';
import { ADOPTIONS_CONFIG_MAP } from '../../api/names.ts';
import { tcpPorts } from '../../api/service.ts';
import { directTargets, targetKey } from '../../api/targets.ts';
import type { Snapshot } from '../../snapshot/snapshot.ts';
import { listSome, quote } from '../../text.ts';
import type { Draft } from '../builder/types.ts';
import { isSameListener } from '../steps/listeners.ts';
import type { Step } from '../steps/step.ts';
import { balancerAfter, definitionOf } from '../steps/table.ts';

/**
 * The writes of the adoption record around a plan's steps. The record gains each addition before it is made, and loses
 * each removal after it is made. A crash at any point therefore leaves no change to the balancer unrecorded.
 */
export function adoptionSteps({ balancer, steps, rights }: Draft): Record<'before' | 'after', Step[]> {
  if (!balancer || !rights?.record) return { before: [], after: [] };
  const ports = new Set(tcpPorts(rights.service).map(({ port }) => port));
  const before = steps.reduce((sofar, step) => definitionOf(step).record(step, sofar, ports), rights.record);
  const after = dropUndone(before, balancerAfter(balancer, steps), ports);
  const write = (stored: AdoptionRecord | undefined, record: AdoptionRecord): Step[] =>
    isDeepStrictEqual(stored, record) ? [] : [{ kind: 'record-adoption', balancerId: balancer.id, record }];
  return { before: write(rights.snapshot.owners.recordOf(balancer), before), after: write(before, after) };
}

/** Drops each entry whose change `balancer` no longer has, and renews the record's copy of the balancer's labels. */
function dropUndone(record: AdoptionRecord, balancer: Balancer, ports: ReadonlySet<number>): AdoptionRecord {
  const { network, labels: _, ...rest } = record;
  const labels = backedUpLabels(balancer.labels);
  const isListenerChanged = (port: number): boolean => {
    const live = listenerOn(balancer, port);
    const original = record.replaced.find(({ listen_port }) => listen_port === port);
    if (!original) return live !== undefined;
    return ports.has(port) || (live !== undefined && !isSameListener(live, original));
  };
  const targetKeys = new Set(directTargets(balancer).map(targetKey));
  const settings: Readonly<Record<string, unknown>> = {
    algorithm: balancer.algorithm.type,
    type: balancer.load_balancer_type.name,
    publicInterface: balancer.public_net.enabled,
    ipv4Rdns: balancer.public_net.ipv4.dns_ptr,
    ipv6Rdns: balancer.public_net.ipv6.dns_ptr,
  };
  return {
    ...rest,
    listeners: record.listeners.filter(isListenerChanged),
    replaced: record.replaced.filter(({ listen_port }) => isListenerChanged(listen_port)),
    targets: record.targets.filter((key) => targetKeys.has(key)),
    original: Object.fromEntries(Object.entries(record.original).filter(([name, value]) => value !== settings[name])),
    ...(Object.keys(labels).length > 0 && { labels }),
    ...(balancer.private_net.some((net) => net.network === network) && { network }),
  };
}

/** Whether hcloud-warden adopted the balancer and no longer knows everything that it changed there. */
export function isAdoptionLost(balancer: Balancer, { owners }: Snapshot): boolean {
  if (labelsOf(balancer).origin !== 'adopted') return false;
  const hasRecord = owners.adoptions.has(balancer.id) || owners.recordOf(balancer) !== undefined;
  return !hasRecord || owners.records.balancers.get(balancer.id)?.adoptionLost === true;
}

/** Says what may be left of an adoption whose record was lost, while the Service `stays` or after it has `left`. */
export function explainLostAdoption(
  balancer: Balancer,
  { nodeIndex, policy }: Snapshot,
  service: 'stays' | 'left',
): string {
  const { id, name, services, private_net } = balancer;
  const targets = new Set(directTargets(balancer).map(targetKey));
  const nodes = nodeIndex.resolved.filter(({ keys }) => keys.some((key) => targets.has(key)));
  const ports = service === 'left' ? services.map(({ listen_port }) => `${listen_port}`) : [];
  const suspects = [
    ports.length > 0 &&
      `the listeners on port ${listSome(ports, 30)} (hcloud load-balancer delete-service ${id} --listen-port PORT)`,
    nodes.length > 0 &&
      `the targets ${listSome(nodes.map(({ node }) => node.name).sort(), 20)} (hcloud load-balancer remove-target ${id} --server NAME)`,
    ...private_net.map(
      ({ network }) => `the network (hcloud load-balancer detach-from-network ${id} --network ${network})`,
    ),
    "any setting that the Service's annotations changed",
  ];
  return (
    `The record of what hcloud-warden changed on the adopted balancer ${quote(name, 128)} was lost from the ConfigMap ` +
    `${policy.namespace}/${ADOPTIONS_CONFIG_MAP}. ` +
    (service === 'left'
      ? "This Service's listeners are removed, and a listener that they had replaced is not restored. Undo by hand whichever of these the balancer did not have before: "
      : 'Deleting the Service will remove its listeners. Restore the ConfigMap, or afterwards undo by hand whichever of these the balancer did not have before: ') +
    `${suspects.filter(Boolean).join('; ')}.`
  );
}
