// Watches one port each second. It judges by the simulated machines and by Hetzner, and asks nothing of the planner.
import { isDeepStrictEqual } from 'node:util';
import { now } from '../world/clock.ts';
import { RESYNC_SECONDS } from '../world/cluster.ts';
import { isInvalid } from './edits.ts';
import { type App, isOpen, KEY, machineWithId, type Settings } from './workloads.ts';

/** While both of a trial's settings fail, or every target of a full balancer does, each choice stays for this long. */
const TURN_SECONDS = 60;

/**
 * The bounds, in seconds for which a port that could serve may be down after each cause. `check` is the time that the
 * health check needs, and `write` that of one write to Hetzner. Causes that overlap add up. Any other outage is a fault.
 */
export const BOUNDS = {
  /** An edit that needs no new result of the check, such as from `Local` to `Cluster`. */
  seamlessEdit: ({ write }) => 3 + 2 * write,
  /** An edit that restarts the check, or a Node that joins while the port is down. */
  newCheck: ({ check, write }) => 5 + check + 5 * write,
  /** One trial: the change fails, is rolled back, and the old setting passes. */
  badEdit: ({ check, write }) => 5 + 2 * check + 3 * write,
  /** A change of the private address, which drops every private target each way. */
  move: ({ check, write }) => 10 + 2 * check + 12 * write,
  pods: ({ check, write }) => 15 + 3 * check + 6 * write,
  /** A fault that only the health checks show, or its end. */
  fault: ({ check, write }) => RESYNC_SECONDS + TURN_SECONDS + 3 * check + 10 * write,
  /** A new leader gives each check its time again. This counts only on top of another cause. */
  newLeader: ({ check }) => 2 * check,
};
const statusBound = ({ check, write }) => RESYNC_SECONDS + 10 + write + check;
const cordonBound = ({ write }) => 6 + 3 * write;

export class PortMonitor {
  /** The seconds with a leader for which the port may still be down. */
  #allowed = 0;
  /** The settings that served until hcloud-warden changed them, and that it must put back if the new ones fail. */
  #fallback: Settings | undefined;
  /** Whether the world has given a reason to roll the latest edit back. */
  #mayRollBack = false;
  #last: { settings: Settings; isServing: boolean; isReported: boolean } | undefined;
  /** For how many seconds each state has lasted. */
  readonly #lasted = new Map<string, number>();
  #wentDownExcused = true;

  constructor(
    readonly world,
    readonly app: App,
  ) {
    world.hetzner.onChange(({ command, id, request }) => {
      const isTrial = request && ['update_service', 'remove_target', 'detach_from_network'].includes(command);
      if (isTrial && id === this.#peek().balancer?.id && this.#lasted.get('serving') > app.checkSeconds)
        this.#fallback ??= this.#last.settings;
    });
  }

  get isServing() {
    return this.#last?.isServing;
  }

  get #pace() {
    const sharing = this.world.apps.filter(({ holder }) => holder === this.app.holder);
    // A write takes its action, the poll of that action, and a read.
    const write = (this.world.hetzner.actionMs / 1000 + 1.5) * sharing.length;
    return { check: Math.max(...sharing.map(({ checkSeconds }) => checkSeconds)), write };
  }

  allow(cause: keyof typeof BOUNDS) {
    if (cause !== 'newLeader' || this.#allowed > 0) this.#allowed += BOUNDS[cause](this.#pace);
    this.#allowed = Math.min(this.#allowed, 3 * BOUNDS.fault(this.#pace));
  }

  /** The old settings no longer fit the Service. */
  forgetFallback() {
    this.#fallback = undefined;
  }

  /** A check that ready pods fail at the time of an edit is nothing to go back to. */
  forgetFailingCheck() {
    if (this.#fallback && !this.isServing && this.app.pods.length > 0 && !this.couldServe(this.#fallback))
      this.forgetFallback();
  }

  /** No leader knows of the trial any more, so the change stays or is tried again. */
  forgetTrial() {
    this.forgetFallback();
    for (const cause of ['move', 'badEdit'] as const) this.allow(cause);
  }

  noteRetry() {
    this.#mayRollBack = false;
  }

  /** Whether the user's settings would serve through one of the Nodes. */
  couldServe(settings: Settings = this.app.settings) {
    return this.#eligible().some((machine) => this.app.wouldServe(machine, settings));
  }

  tick() {
    const { app, world } = this;
    const { balancer, targets, listener } = this.#peek();
    if (!listener) return this.#expectServes(false);
    const address = balancer.private_net[0]?.ip;
    const answers = ({ serverId, isPrivate }) => {
      const machine = machineWithId(world, serverId);
      return isOpen(machine, isPrivate, address) && app.reachesPod(machine);
    };
    const serving = targets.filter((target) => target.isInUse && answers(target));
    const { health_check: check, destination_port } = listener;
    const settings = {
      path: check.port === destination_port ? check.http?.path : undefined,
      isPrivate: serving[0]?.isPrivate ?? app.settings.isPrivate,
      address,
    };
    const isReported = targets.some(({ reported }) => reported === 'healthy');
    if (settings.path !== this.#last?.settings.path) this.#count('serving', false);
    this.#last = { settings, isServing: serving.length > 0, isReported };
    this.#count('serving', serving.length > 0 && isReported && this.couldServe(settings));
    this.#followSettings(targets);
    this.#expectServes(serving.length > 0);
    this.#expectTrueStatus(serving.length > 0, isReported);
    this.#expectCordonsCarriedOut(targets, serving);
    if (app.holder.service.metadata.annotations[`${KEY}disable-public-network`] && balancer.public_net.enabled)
      this.#fail('nothing private turns public', 'has a public address');
  }

  /** Called at rest. */
  expectSettingsInEffect() {
    const { targets } = this.#peek();
    // A conversion waits for a second healthy target, and says so.
    const healthy = targets.filter(({ reported }) => reported === 'healthy');
    const mayWait = this.world.apps.some((each) => each.isLocal) || (targets.length > 1 && healthy.length < 2);
    const mayConvertLater =
      mayWait && /waits for a second/.test(this.app.holder.condition('LoadBalancerReady').message);
    if (this.#mayRollBack || mayConvertLater || !this.couldServe() || this.#isAsAsked(targets)) return;
    this.#fail('nothing waits for ever', `lacks its settings ${JSON.stringify(this.app.settings)}, which would work`);
  }

  #peek() {
    const { balancer, targets } = this.world.hetzner.peek(this.app.holder.name, this.app.port);
    return { balancer, targets, listener: balancer?.services.find(({ listen_port }) => listen_port === this.app.port) };
  }

  /** The machines that the user's settings allow as targets. A cordon is only a preference. */
  #eligible() {
    return this.world.cluster.store
      .list('nodes')
      .filter(({ spec, status }) => !spec.taints && status.conditions?.[0].status === 'True')
      .flatMap(({ metadata }) => this.world.machines.get(metadata.name) ?? []);
  }

  #isAsAsked(targets) {
    const { path, isPrivate, address = this.#last.settings.address } = this.app.settings;
    const isSameRoute = targets.every((target) => target.isPrivate === isPrivate);
    return isSameRoute && isDeepStrictEqual([path, address], [this.#last.settings.path, this.#last.settings.address]);
  }

  #followSettings(targets) {
    const { world } = this;
    const works = (app: App) => {
      const { path, isPrivate, address } = app.settings;
      const isReached = ({ serverId }) => isOpen(machineWithId(world, serverId), isPrivate, address);
      const hasPods = app.pods.every(({ node }) => world.machines.get(node)?.isAlive);
      return targets.every(isReached) && hasPods && (!path || (path === app.page && !app.isBroken));
    };
    if (!world.apps.filter(({ holder }) => holder === this.app.holder).every(works)) this.#mayRollBack = true;
    if (
      this.#count('as asked', this.#isAsAsked(targets) && this.#lasted.get('serving') > 1) <
      3 * this.app.checkSeconds
    )
      return;
    this.#fallback = undefined;
    this.#mayRollBack = false;
  }

  #expectServes(isServing: boolean) {
    if (this.#count('down', !isServing) === 1) this.#wentDownExcused = this.#allowed > 0;
    if (!this.world.cluster.leader) return;
    // While the budget is low, an edit may wait, and its cost comes later.
    if (!isServing || this.world.hetzner.requestsLeft() > 1800) this.#allowed = Math.max(0, this.#allowed - 1);
    if (isServing || this.#allowed > 0) return;
    // The settings of an invalid Service are not applied.
    const isValid = !isInvalid(this.app) && !isInvalid(this.app.holder);
    if ((isValid && this.couldServe()) || (this.#fallback && this.couldServe(this.#fallback))) {
      const invariant = this.#wentDownExcused ? 'service returns' : 'we break nothing';
      this.#fail(invariant, `has been down for ${this.#lasted.get('down')} s, and could serve`);
    }
  }

  #expectTrueStatus(isServing: boolean, isReported: boolean) {
    const controller = this.world.cluster.leader?.controller;
    const isOwn = ({ labels }) => labels.service === this.app.name && labels.state === 'healthy';
    const claims = {
      LoadBalancerHealthy: this.app.condition('LoadBalancerHealthy')?.status === 'True',
      'the gauge': controller?.targetCounts.find(isOwn)?.value > 0,
    };
    for (const [name, saysHealthy] of Object.entries(claims)) {
      const isWrong = controller && (saysHealthy ? !isReported : isReported && isServing);
      // Each change of a pod, a check or a leader may start the wait for a result again.
      const seconds = this.#count(name, isWrong && (saysHealthy || this.#allowed === 0));
      if (seconds > statusBound({ ...this.#pace, ...(saysHealthy && { check: 0 }) }))
        this.#fail(
          'the status is true',
          `is ${saysHealthy ? 'down' : 'up'}, and ${name} has not said so for ${seconds} s`,
        );
    }
  }

  /** Under `Cluster`, a cordoned Node leaves the targets as soon as every port has long been served by another. */
  #expectCordonsCarriedOut(targets, serving) {
    const { world, app } = this;
    const nodeOf = ({ serverId }) => world.cluster.store.get('nodes', undefined, world.machines.names.get(serverId));
    const isCordoned = (target) => nodeOf(target)?.spec.unschedulable;
    const isProven = (target) => serving.includes(target) && !isCordoned(target) && target.reported === 'healthy';
    const others = targets.filter(
      (target) => this.#count(`proven ${target.ip}`, isProven(target)) > 2 * app.checkSeconds,
    );
    for (const key of this.#lasted.keys())
      if (key.startsWith('proven') && !targets.some(({ ip }) => key === `proven ${ip}`)) this.#lasted.delete(key);
    const isAlone = world.apps.every((each) => each === app || each.holder !== app.holder);
    const isDue = isAlone && app.isGraceful && !app.isLocal && others.length > 0 && this.#allowed === 0;
    const seconds = this.#count('cordoned', isDue && world.cluster.leader && serving.some(isCordoned));
    if (seconds > cordonBound(this.#pace) * serving.filter(isCordoned).length)
      this.#fail('nothing waits for ever', `has sent traffic to a cordoned Node for ${seconds} s`);
  }

  #count(state: string, holds: unknown): number {
    const seconds = holds ? (this.#lasted.get(state) ?? 0) + 1 : 0;
    this.#lasted.set(state, seconds);
    return seconds;
  }

  #fail(invariant: string, detail: string) {
    this.world.fail(`${invariant}: ${this.app.name} ${detail}, at ${now().toFixed(0)} s`);
  }
}
