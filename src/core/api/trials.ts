/**
 * A trial is a change to a health check, to the route to the targets or to the private address, on a port that serves.
 * It is recorded before it is made, so that any leader can put the old setting back. The record is stored data.
 */

import { normaliseAddress } from '../address.ts';
import { orUndefined, parseObject } from '../json.ts';
import type { HealthCheck } from './hetzner.ts';

export type Trial = CheckChange | Conversion | Move;

interface TrialState {
  /** Whether the old setting is the one in effect. */
  readonly rolledBack: boolean;
  /** Whether the change is tried again because the old setting fails too. */
  readonly retried?: boolean;
  /** The value of `hcloud-warden/retry` that starts the change again. No earlier manifest can have it. */
  readonly retry?: string;
}

export interface CheckChange extends TrialState {
  readonly kind: 'check';
  readonly port: number;
  readonly before: HealthCheck;
  readonly after: HealthCheck;
}

/** A switch of some targets between their public and private addresses. */
export interface Conversion extends TrialState {
  readonly kind: 'conversion';
  /** Whether the targets have passed on the old route since the rollback, which shows that the new one is at fault. */
  readonly confirmed?: boolean;
  readonly toPrivate: boolean;
  /** The keys of the targets. */
  readonly targets: readonly string[];
  /** The ports on which these targets were healthy. */
  readonly ports: readonly number[];
}

/** A change of the balancer's private address, from which its private targets are reached. */
export interface Move extends TrialState {
  readonly kind: 'move';
  readonly before: string;
  /** The address or the subnet that the Service asks for. */
  readonly after: string;
  /** The ports on which a private target was healthy. */
  readonly ports: readonly number[];
}

const VERSION = 1;

/** Returns undefined if there is nothing to record. */
export function formatRollbackRecord(balancerId: number, changes: readonly Trial[]): string | undefined {
  return changes.length === 0 ? undefined : JSON.stringify({ version: VERSION, balancerId, changes });
}

/** A record that is malformed or is about another balancer counts as empty. */
export function parseRollbackRecord(text: string | undefined, balancerId: number): Trial[] {
  if (text === undefined) return [];
  const record = parseObject(text);
  if (record.version !== VERSION || record.balancerId !== balancerId) return [];
  return orUndefined(() => (record.changes as Trial[]).filter(isChange)) ?? [];
}

function isChange(change: Trial): boolean {
  if (typeof change.rolledBack !== 'boolean') return false;
  if (change.kind === 'check') return Number.isInteger(change.port) && [change.before, change.after].every(isCheck);
  if (change.kind === 'move')
    return normaliseAddress(change.before) === change.before && change.ports.every(Number.isInteger);
  return change.kind === 'conversion' && Array.isArray(change.targets) && change.ports.every(Number.isInteger);
}

function isCheck({ protocol, port, interval, timeout, retries }: HealthCheck): boolean {
  return ['tcp', 'http'].includes(protocol) && [port, interval, timeout, retries].every(Number.isInteger);
}
