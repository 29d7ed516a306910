import { isLeaving } from '../../api/node.ts';
import { hasReadyPod, type PortStatus, resultOf, type TargetStatus } from '../../health/assess.ts';
import type { PlanBuilder } from '../builder/builder.ts';
import { TURN_SECONDS, trialOf, updateOf } from '../trials/trials.ts';

/** Which targets carry the traffic of a balancer's holder and guests. Targets are named by their keys. */
export class Traffic {
  readonly #builder: PlanBuilder;
  #byKey: readonly ReadonlyMap<string, TargetStatus>[] | undefined;
  readonly #withPods = new Set<number>();

  constructor(builder: PlanBuilder) {
    this.#builder = builder;
  }

  /** Whether the ports with ready pods are down on every Node that is not cordoned. One dead port is not the Nodes' fault. */
  get needsCordonedNodes(): boolean {
    const others = this.#portsWithPods.flatMap(({ targets }) => targets.filter(({ node }) => !node?.cordoned));
    const isDown = ({ node, status, outdated }: TargetStatus): boolean =>
      node?.notReady || (status === 'unhealthy' && !outdated);
    return others.length > 0 && others.every(isDown);
  }

  /** Whether a port with ready pods has failed on every target for a turn. The turns grow with the outage. */
  get needsOtherNodes(): boolean {
    const turnSeconds = Math.max(TURN_SECONDS, (this.#builder.history.downSeconds ?? 0) / 8);
    return this.#portsWithPods.some(
      ({ targets }) => resultOf(targets) === 'failed' && targets.every(({ age }) => age >= turnSeconds),
    );
  }

  /** Whether the balancer had the target when it was read. */
  has(key: string): boolean {
    return this.#statusesOf(key).length > 0;
  }

  /** Whether the target has passed on every port that works at all. */
  isProven(key: string): boolean {
    const working = this.#ports.filter((port) => resultOf([...port.values()]) !== 'failed');
    return working.length > 0 && working.every((port) => port.get(key)?.result === 'passed');
  }

  /** Whether the balancer sends a port's traffic to the target, and a pod answers it. */
  serves(key: string): boolean {
    return this.#statusesOf(key).some((target) => target.status === 'healthy' && this.#hasPod(target, 'serving'));
  }

  /** Whether it serves, or may turn out to. */
  mayServe(key: string): boolean {
    return this.#portsServedBy(key).length > 0;
  }

  /** Whether every check fails on the target. */
  fails(key: string): boolean {
    const statuses = this.#statusesOf(key);
    return statuses.length > 0 && statuses.every(({ status }) => status === 'unhealthy');
  }

  /** Whether the target has passed on a port, and so proves its route. */
  hasPassed(key: string): boolean {
    return this.#statusesOf(key).some(({ result }) => result === 'passed');
  }

  /**
   * Whether one of `others` has passed on every port that the target may serve, with a pod that is not stopping. A target
   * that is about to go cannot wait for that. For it, a healthy status is enough unless it is less certain than its own.
   */
  isReplaced(key: string, others: readonly string[]): boolean {
    return this.#portsServedBy(key).every((port) => {
      const old = port.get(key);
      const isGoing = old && (!this.#hasPod(old, 'ready') || (old.node && (old.node.cordoned || isLeaving(old.node))));
      return others.some((other) => {
        const target = port.get(other);
        if (target?.status !== 'healthy' || !this.#hasPod(target, 'ready')) return false;
        return target.isSettled || (isGoing && (!target.outdated || target.age >= old.age));
      });
    });
  }

  /** Whether one of `others` may soon replace the target. A target that was not there yet at the read may. */
  hasPendingReplacement(key: string, others: readonly string[]): boolean {
    const isPending = (target: TargetStatus | undefined): boolean =>
      !target ||
      (this.#hasPod(target, 'ready') && (!target.isSettled || target.status === 'unknown' || this.#isInDoubt(target)));
    return this.#portsServedBy(key).some((port) => others.some((other) => isPending(port.get(other))));
  }

  get #portsWithPods(): PortStatus[] {
    return this.#builder.ports.filter(hasReadyPod);
  }

  /** Most plans change no target, so this is worked out only when it is first needed. */
  get #ports(): readonly ReadonlyMap<string, TargetStatus>[] {
    this.#byKey ??= this.#builder.ports.map(({ port, targets }) => {
      if (targets.some(({ pod }) => pod === 'ready' || pod === 'serving')) this.#withPods.add(port.port);
      return new Map(targets.map((target) => [target.key, target]));
    });
    return this.#byKey;
  }

  #statusesOf(key: string): TargetStatus[] {
    return this.#ports.flatMap((port) => port.get(key) ?? []);
  }

  #portsServedBy(key: string): ReadonlyMap<string, TargetStatus>[] {
    return this.#ports.filter((port) => {
      const target = port.get(key);
      return target && this.#hasPod(target, 'serving') && (target.status === 'healthy' || this.#isInDoubt(target));
    });
  }

  /** The endpoints may name no target at all, as when they are kept by hand. Then only Hetzner's status counts. */
  #hasPod({ pod, listen_port }: TargetStatus, least: 'ready' | 'serving'): boolean {
    return !this.#withPods.has(listen_port) || pod === 'ready' || pod === 'unknown' || pod === least;
  }

  /** A status may have been reset or may predate a pod, and a check that is on trial can fail a target that works. */
  #isInDoubt({ status, isSettled, outdated, listen_port: port }: TargetStatus): boolean {
    if (!trialOf(this.#builder, 'check', port)) return status === 'unknown' ? !isSettled : outdated === 'awaited';
    return !isSettled || updateOf(this.#builder, port) !== undefined;
  }
}
