import type { Logger } from 'pino';
import { labelsOf } from '../core/api/labels.ts';
import { orphansIn } from '../core/ownership/use.ts';
import { planUnattendedRecords } from '../core/plan/records/write-ahead.ts';
import { recordChange } from '../core/plan/steps/records.ts';
import type { Snapshot } from '../core/snapshot/snapshot.ts';
import { quote } from '../core/text.ts';
import type { KubeWriter } from './kube-writer.ts';

/** Looks after what no Service's reconcile does: deleted ConfigMaps, records with no Service, and orphans. */
export class RecordKeeper {
  readonly #kube: KubeWriter;
  readonly #log: Logger;
  readonly #unansweredMs: number;
  #orphanIds: ReadonlySet<number> = new Set();
  /** By the UID of a Service that went while its request to create a balancer was open, when that was first seen. */
  #abandonedAt: ReadonlyMap<string, number> = new Map();

  constructor(kube: KubeWriter, log: Logger, unansweredMs: number) {
    this.#unansweredMs = unansweredMs;
    this.#kube = kube;
    this.#log = log;
  }

  get orphans(): number {
    return this.#orphanIds.size;
  }

  async restoreConfigMaps(): Promise<void> {
    for (const configMap of await this.#kube.restoreConfigMaps())
      this.#log.warn({ configMap }, 'The ConfigMap was deleted, and has been restored from memory');
  }

  /** Whether the balancers must be read even if no Service needs them. */
  needsBalancers({ owners: { records } }: Snapshot): boolean {
    return records.balancers.size + records.creates.size + this.orphans > 0;
  }

  /** `listedAt` is when the read of the snapshot's balancers began. */
  async run(snapshot: Snapshot, listedAt: number): Promise<void> {
    this.#reportOrphans(snapshot);
    const planned = planUnattendedRecords(snapshot);
    const uids = planned.flatMap((step) => (step.kind === 'record-create' ? step.serviceUid : []));
    this.#abandonedAt = new Map(uids.map((uid) => [uid, this.#abandonedAt.get(uid) ?? performance.now()]));
    // The record of such a request stays until its balancer would have been listed, and so reported as an orphan.
    const mayStillArrive = (uid: string): boolean => listedAt < (this.#abandonedAt.get(uid) ?? 0) + this.#unansweredMs;
    const steps = planned.filter((step) => step.kind !== 'record-create' || !mayStillArrive(step.serviceUid));
    if (steps.length > 0) await this.#kube.writeRecords(Object.fromEntries(steps.map(recordChange)));
  }

  #reportOrphans(snapshot: Snapshot): void {
    const orphans = orphansIn(snapshot);
    for (const { id, name, labels } of orphans.filter(({ id }) => !this.#orphanIds.has(id))) {
      const { namespace } = labelsOf({ labels });
      this.#log.warn(
        { balancer: id, namespace },
        `The balancer ${quote(name, 128)} is an orphan: its Service was deleted without a cleanup, so it still forwards to the old NodePorts and costs money. A Service that names it in the namespace ${quote(namespace ?? '')} reclaims it. Otherwise look at it with: hcloud load-balancer describe ${id}`,
      );
    }
    this.#orphanIds = new Set(orphans.map(({ id }) => id));
  }
}
