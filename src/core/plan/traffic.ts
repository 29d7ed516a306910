import { trustedAfterSeconds, type Verdict, verdictsOf } from '../health/assess.ts';
import { type ParsedService, parseService } from '../snapshot/parsed-service.ts';
import type { PlanBuilder } from './steps/builder.ts';

/** What one target does for one port. */
interface Role {
  /** Whether the balancer sends the port's traffic to the target, and a pod answers it. */
  readonly serves: boolean;
  /** Whether it serves, or may turn out to: an update of the listener can reset the verdicts, or fail every target. */
  readonly mayServe: boolean;
  /** Whether the target can be relied on to go on serving: its verdict is no early one, and its pod is not stopping. */
  readonly isReliable: boolean;
  /** Whether the target is expected to become reliable without anyone's help. */
  readonly isPending: boolean;
  /** Whether the last leader may have added the target so lately that Hetzner has yet to check it. */
  readonly mayBeNew: boolean;
  /** Whether its pod is stopping or its Node is being drained, so that to keep it would soon lose requests. */
  readonly isGoing: boolean;
}

/**
 * Which targets carry the traffic of a balancer's holder and guests, as Hetzner's verdicts and the endpoints show it.
 * Targets are named by their keys.
 */
export class Traffic {
  /** For each port, the role of each target that the balancer had when it was read. */
  #roles: readonly ReadonlyMap<string, Role>[] | undefined;
  readonly #holder: ParsedService;
  readonly #builder: PlanBuilder;

  constructor(holder: ParsedService, builder: PlanBuilder) {
    // V8 puts a closure that is assigned to a field in the old generation, where it would keep each review alive.
    this.#holder = holder;
    this.#builder = builder;
  }

  /** Most plans change no target, so the roles are worked out only when they are first needed. */
  get #ports(): readonly ReadonlyMap<string, Role>[] {
    this.#roles ??= rolesOn(this.#holder, this.#builder);
    return this.#roles;
  }

  serves(key: string): boolean {
    return this.#ports.some((roles) => roles.get(key)?.serves);
  }

  mayServe(key: string): boolean {
    return this.#portsServedBy(key).length > 0;
  }

  /** Whether every port that the target may serve has a reliable target among `others`. */
  isReplaced(key: string, others: readonly string[]): boolean {
    return this.#portsServedBy(key).every((roles) =>
      others.some((other) => {
        const role = roles.get(other);
        return role?.isReliable && (!role.mayBeNew || roles.get(key)?.isGoing);
      }),
    );
  }

  /** Whether one of `others` may soon replace the target. A target that was not there yet at the read may. */
  hasPendingReplacement(key: string, others: readonly string[]): boolean {
    return this.#portsServedBy(key).some((roles) => others.some((other) => roles.get(other)?.isPending ?? true));
  }

  #portsServedBy(key: string): ReadonlyMap<string, Role>[] {
    return this.#ports.filter((roles) => roles.get(key)?.mayServe);
  }
}

function rolesOn(holder: ParsedService, { live, history, changes, steps }: PlanBuilder): Map<string, Role>[] {
  const { secondsSinceAdded, secondsSinceChange, secondsSinceStart } = history;
  const departing = new Set(holder.snapshot.nodeIndex.departing.map(({ name }) => name));
  const guests = holder.snapshot.owners.activeGuestsOf(live).map((guest) => parseService(guest, holder.snapshot));
  const ports = [holder, ...guests].flatMap((input) => verdictsOf(input, live));
  return ports.map(({ listener, verdicts }) => {
    const port = listener.listen_port;
    const trustedAfter = trustedAfterSeconds(listener.health_check);
    const isJustChanged = (secondsSinceChange ?? trustedAfter) < trustedAfter;
    const mayBeNew = (secondsSinceStart ?? trustedAfter) < trustedAfter;
    // A check that is being tried, or has only just been rolled back, may fail targets that work.
    const doubtsFailures =
      changes.some((change) => change.kind === 'check' && change.port === port) &&
      (isJustChanged || steps.some((step) => step.kind === 'update-listener' && step.after.listen_port === port));
    // The endpoints may name no Node at all, as when they are kept by hand. Then only Hetzner's verdict counts.
    const knowsPods = verdicts.some(({ pod }) => pod === 'ready' || pod === 'serving');
    const roleOf = ({ key, target, status, pod }: Verdict): Role => {
      const isNew = (secondsSinceAdded?.get(key) ?? trustedAfter) < trustedAfter;
      const hasReadyPod = !knowsPods || pod === 'ready' || pod === 'unknown';
      const hasPod = hasReadyPod || pod === 'serving';
      const isInDoubt =
        status === 'unknown' ? isJustChanged || doubtsFailures : status === 'unhealthy' && doubtsFailures;
      return {
        serves: hasPod && status === 'healthy',
        mayServe: hasPod && (status === 'healthy' || isInDoubt),
        isReliable: status === 'healthy' && hasReadyPod && !isNew,
        isPending: hasReadyPod && (isNew || mayBeNew || isInDoubt || status === 'unknown'),
        mayBeNew,
        isGoing: !hasReadyPod || departing.has(target),
      };
    };
    return new Map(verdicts.map((verdict) => [verdict.key, roleOf(verdict)]));
  });
}
