import { randomBytes } from 'node:crypto';
import type { Logger } from 'pino';
import { PRODUCT } from '../core/api/names.ts';
import type { ClusterNode } from '../core/api/node.ts';
import { EVENT_REASONS, type EventReason } from '../core/api/reasons.ts';
import type { Service } from '../core/api/service.ts';
import { errorMessage, shorten } from '../core/text.ts';
import type { KubeClient } from './client.ts';

interface InvolvedObject {
  readonly kind: 'Service' | 'Node';
  readonly name: string;
  readonly namespace?: string;
  readonly uid: string;
}

interface RecordedEvent {
  readonly reason: EventReason;
  readonly message: string;
  readonly at: number;
}

const MESSAGE_LIMIT = 4000;
/**
 * A lasting state is recorded again after this time, because the API server drops an Event after an hour and
 * `kubectl describe` does not show a Service's conditions.
 */
const REPEAT_AFTER_MS = 50 * 60_000;

export function aboutService({ metadata: { name, namespace, uid = '' } }: Service): InvolvedObject {
  return { kind: 'Service', name, namespace, uid };
}

export function aboutNode({ name, uid }: ClusterNode): InvolvedObject {
  return { kind: 'Node', name, uid };
}

/** Records Events. No caller waits for the write, so a failed Event never delays the removal of a finalizer. */
export class EventRecorder {
  readonly #client: KubeClient;
  readonly #log: Logger;
  /** The latest Event of each topic, by the UID of its object. */
  readonly #latest = new Map<string, Map<string, RecordedEvent>>();

  constructor(client: KubeClient, log: Logger) {
    this.#client = client;
    this.#log = log;
  }

  /** `topic` sets apart the states that an object can be in at the same time, so that none displaces another. */
  record(involved: InvolvedObject, reason: EventReason, message: string, topic: string = ''): void {
    const latest = this.#latest.get(involved.uid) ?? new Map<string, RecordedEvent>();
    const recorded = { reason, message, at: performance.now() };
    this.#latest.set(involved.uid, latest.set(topic, recorded));
    const namespace = involved.namespace ?? 'default';
    const now = new Date().toISOString();
    // kubectl orders the Events of the same second by name, so the names must sort by time.
    const suffix = `${Math.round((performance.timeOrigin + performance.now()) * 1000).toString(16)}${randomBytes(2).toString('hex')}`;
    const event = {
      metadata: { name: `${involved.name.slice(0, 200).replace(/[.-]+$/, '')}.${suffix}`, namespace },
      involvedObject: { apiVersion: 'v1', ...involved },
      type: EVENT_REASONS[reason].type,
      reason,
      message: shorten(message, MESSAGE_LIMIT),
      source: { component: PRODUCT },
      reportingComponent: PRODUCT,
      firstTimestamp: now,
      lastTimestamp: now,
      count: 1,
    };
    this.#client.create(`/api/v1/namespaces/${namespace}/events`, event).catch((error: unknown) => {
      // A state that lasts is then recorded again at the next resync.
      recorded.at = Number.NEGATIVE_INFINITY;
      this.#log.debug({ reason, error: errorMessage(error) }, 'Cannot record an Event');
    });
  }

  /**
   * Records a lasting state once, and again only when its Event is about to expire. Returns whether it recorded one.
   */
  recordState(involved: InvolvedObject, reason: EventReason, message: string, topic: string = ''): boolean {
    const latest = this.#latest.get(involved.uid)?.get(topic);
    const isSame = latest?.reason === reason && latest.message === message;
    if (isSame && performance.now() - latest.at < REPEAT_AFTER_MS) return false;
    this.record(involved, reason, message, topic);
    return true;
  }

  /** Whether the latest Event of this topic on the object is a Warning. */
  hasWarned({ uid }: InvolvedObject, topic: string): boolean {
    const latest = this.#latest.get(uid)?.get(topic);
    return latest !== undefined && EVENT_REASONS[latest.reason].type === 'Warning';
  }

  forget(uid: string): void {
    this.#latest.delete(uid);
  }
}
