import { isDeepStrictEqual } from 'node:util';
import type { AdoptionRecord } from '../api/adoption-record.ts';
import type { Balancer } from '../api/hetzner.ts';
import { stateLabels } from '../api/labels.ts';
import { tcpPorts } from '../api/service.ts';
import { directTargets, targetKey } from '../api/targets.ts';
import type { HolderRights } from '../ownership/rights.ts';
import type { PlanBuilder } from './builder.ts';
import { isSameListener } from './listeners.ts';
import type { Step } from './steps.ts';

/**
 * Puts the adoption record round a draft's steps: it gains each addition before the write and loses each removal after
 * it, so that a crash at any point leaves nothing of ours unrecorded.
 */
export function recordedSteps(builder: PlanBuilder, rights: HolderRights): Step[] {
  if (!rights.record) return builder.steps;
  const wantedPorts = new Set(tcpPorts(rights.service).map(({ port }) => port));
  const ahead = builder.steps.reduce((record, step) => recordStep(record, step, wantedPorts), rights.record);
  const behind = dropUndone(ahead, builder.balancer, wantedPorts);
  const write = (before: AdoptionRecord | undefined, record: AdoptionRecord): Step[] =>
    isDeepStrictEqual(before, record) ? [] : [{ kind: 'record-adoption', balancerId: builder.balancer.id, record }];
  return [
    ...write(rights.snapshot.owners.recordOf(builder.balancer), ahead),
    ...builder.steps,
    ...write(ahead, behind),
  ];
}

function recordStep(record: AdoptionRecord, step: Step, wantedPorts: ReadonlySet<number>): AdoptionRecord {
  const { listeners, targets, replaced, original } = record;
  switch (step.kind) {
    case 'add-listener':
      return { ...record, listeners: [...new Set([...listeners, step.listener.listen_port])] };
    case 'update-listener': {
      const port = step.before.listen_port;
      if (listeners.includes(port) || !wantedPorts.has(port)) return record;
      return { ...record, listeners: [...listeners, port], replaced: [...replaced, step.before] };
    }
    case 'add-target':
      return { ...record, targets: [...new Set([...targets, targetKey(step.target)])] };
    case 'attach-network':
      return { ...record, network: step.network };
    case 'change-algorithm':
      return { ...record, original: { algorithm: step.before, ...original } };
    case 'change-type':
      return { ...record, original: { type: step.before.name, ...original } };
    case 'change-public-interface':
      return { ...record, original: { publicInterface: !step.enabled, ...original } };
    case 'change-rdns':
      return { ...record, original: { [`${step.family}Rdns`]: step.before, ...original } };
    default:
      return record;
  }
}

function dropUndone(record: AdoptionRecord, balancer: Balancer, wantedPorts: ReadonlySet<number>): AdoptionRecord {
  const { network, labels: _, ...rest } = record;
  const labels = stateLabels(balancer.labels);
  const isStillOurs = (port: number): boolean => {
    const live = balancer.services.find(({ listen_port }) => listen_port === port);
    const original = record.replaced.find(({ listen_port }) => listen_port === port);
    if (!original) return live !== undefined;
    return wantedPorts.has(port) || (live !== undefined && !isSameListener(live, original));
  };
  const present = new Set(directTargets(balancer).map(targetKey));
  const now: Readonly<Record<string, unknown>> = {
    algorithm: balancer.algorithm.type,
    type: balancer.load_balancer_type.name,
    publicInterface: balancer.public_net.enabled,
    ipv4Rdns: balancer.public_net.ipv4.dns_ptr,
    ipv6Rdns: balancer.public_net.ipv6.dns_ptr,
  };
  return {
    ...rest,
    listeners: record.listeners.filter(isStillOurs),
    replaced: record.replaced.filter(({ listen_port }) => isStillOurs(listen_port)),
    targets: record.targets.filter((key) => present.has(key)),
    original: Object.fromEntries(Object.entries(record.original).filter(([setting, value]) => value !== now[setting])),
    ...(Object.keys(labels).length > 0 && { labels }),
    ...(balancer.private_net.some((net) => net.network === network) && { network }),
  };
}
