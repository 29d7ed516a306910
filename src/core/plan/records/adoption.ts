import { isDeepStrictEqual } from 'node:util';
import type { AdoptionRecord } from '../../api/adoption-record.ts';
import type { Balancer } from '../../api/hetzner.ts';
import { backedUpLabels } from '../../api/labels.ts';
import { tcpPorts } from '../../api/service.ts';
import { directTargets, targetKey } from '../../api/targets.ts';
import type { HolderRights } from '../../ownership/rights.ts';
import { isSameListener } from '../listeners.ts';
import type { PlanBuilder } from '../steps/builder.ts';
import type { Step } from '../steps/step.ts';
import { definitionOf } from '../steps/table.ts';

/**
 * Returns the builder's steps. On an adopted balancer they stand between two writes of the adoption record: the record
 * gains each addition before it is made, and loses each removal after it is made. A crash at any point therefore
 * leaves no change to the balancer unrecorded.
 */
export function recordedSteps(builder: PlanBuilder, { record, service, snapshot }: HolderRights): Step[] {
  if (!record) return builder.steps;
  const { balancer, steps } = builder;
  const ports = new Set(tcpPorts(service).map(({ port }) => port));
  const beforeSteps = steps.reduce((sofar, step) => definitionOf(step).record(step, sofar, ports), record);
  const afterSteps = dropUndone(beforeSteps, balancer, ports);
  const write = (stored: AdoptionRecord | undefined, wanted: AdoptionRecord): Step[] =>
    isDeepStrictEqual(stored, wanted) ? [] : [{ kind: 'record-adoption', balancerId: balancer.id, record: wanted }];
  return [...write(snapshot.owners.recordOf(balancer), beforeSteps), ...steps, ...write(beforeSteps, afterSteps)];
}

/** Drops each entry whose change `balancer` no longer has, and renews the record's copy of the balancer's labels. */
function dropUndone(record: AdoptionRecord, balancer: Balancer, ports: ReadonlySet<number>): AdoptionRecord {
  const { network, labels: _, ...rest } = record;
  const labels = backedUpLabels(balancer.labels);
  const isListenerChanged = (port: number): boolean => {
    const live = balancer.services.find(({ listen_port }) => listen_port === port);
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
