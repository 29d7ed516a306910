// Scripts of edits and faults around two Services that have pods. The invariants are checked each second.
import fc from 'fast-check';
import { draw, one, record, type Suite } from '../script.ts';
import { every, now, sleep } from '../world/clock.ts';
import { EDITS } from './edits.ts';
import { EVENTS } from './events.ts';
import { PortMonitor } from './invariants.ts';
import { runWorkloads } from './workloads.ts';
import { startWorld } from './world.ts';

const CHANGES = { ...EDITS, ...EVENTS };
const LENGTH = 12;
const REST_SECONDS = 420;
const SET_UP = record({
  nodes: one(1, 2, 3, 3, 3, 8),
  maxTargets: one(5, 25),
  actionMs: one(200, 200, 1000, 4000),
  behaviour: one('default', 'default', 'default', 'opposite', 'optimistic'),
  isGraceful: one(true, true, true, false),
  policy: one('Cluster', 'Local'),
  isPrivate: fc.boolean(),
  asksPods: fc.boolean(),
  shop: one('public', 'public', 'private', 'guest'),
  hasDeadRobot: one(false, false, false, false, true),
});

/** Each script draws from a few kinds of change, so that those meet each other often. */
function scriptFor(seed: number) {
  const some = (changes, minLength, maxLength) => fc.subarray(Object.keys(changes), { minLength, maxLength });
  const kinds = draw(fc.tuple(some(EDITS, 1, 3), some(EVENTS, 1, 3)), seed, 1)[0].flat();
  const stepOf = (kind) =>
    record({ kind: one(kind), ...CHANGES[kind].fields, after: one(0, 1, 3, 3, 8, 30, 120, 300) });
  // A Service with a selector gets `prefer-same-node`.
  const setUp = { ...draw(SET_UP, seed, 1)[0], hasSelectors: seed % 4 > 0 };
  return { seed, setUp, steps: draw(fc.oneof(...kinds.map(stepOf)), seed, LENGTH) };
}

function startMonitors(world) {
  const { cluster, hetzner, timeline } = world;
  world.monitors = world.apps.map((app) => new PortMonitor(world, app));
  for (const monitor of world.monitors) monitor.allow('fault');
  runWorkloads(world, (app) => {
    timeline.note(`  The pods of ${app.name}: ${app.pods.map(({ node, stopsAt }) => node + (stopsAt ? '-' : ''))}`);
    for (const monitor of world.monitors) if (monitor.app.holder === app.holder) monitor.allow('pods');
  });
  let leader = cluster.leader.controller;
  let forbiddenAt = Number.NEGATIVE_INFINITY;
  every(1, () => {
    const isNew = cluster.leader && cluster.leader.controller !== leader;
    leader = cluster.leader?.controller ?? leader;
    if (cluster.server.forbidden) forbiddenAt = now();
    for (const monitor of world.monitors) {
      if (isNew) monitor.allow('newLeader');
      // A trial that could not be recorded ends with its leader. A refused record is tried again within five minutes.
      if (isNew && now() - forbiddenAt < 300) monitor.forgetTrial();
      const { isServing } = monitor;
      monitor.tick();
      if (monitor.isServing !== isServing)
        timeline.note(`  ${monitor.app.name} is ${monitor.isServing ? 'up' : 'DOWN'}`);
    }
    if (hetzner.requestsLeft() < 360) world.fail('the budget lasts: less than a tenth is left');
  });
}

async function play({ setUp, steps }, base) {
  const world = await startWorld(setUp, base);
  const failure = new Promise<never>((_, reject) => {
    world.fail = (cause) => reject(cause instanceof Error ? cause : new Error(cause));
  });
  const isConverting = () =>
    world.apps.some(
      ({ holder, port }) =>
        new Set(world.hetzner.peek(holder.name, port).targets.map(({ isPrivate }) => isPrivate)).size > 1,
    );
  async function makeChanges() {
    startMonitors(world);
    await sleep(300);
    for (const step of steps) {
      await sleep(step.after);
      let tookEffect: unknown = true;
      world.timeline.note(() => `${tookEffect ? '*' : '-'} ${JSON.stringify(step)}`);
      tookEffect = await CHANGES[step.kind].apply(world, world.apps[step.app], step);
      if (tookEffect) base.count(step.kind);
    }
    await sleep(REST_SECONDS);
    while (now() < world.busyUntil + REST_SECONDS) await sleep(10);
    // A conversion takes a check's time for each batch of targets, and has at most eight.
    for (let batch = 0; batch < 8 && isConverting(); batch++) await sleep(120);
    for (const monitor of world.monitors) monitor.expectSettingsInEffect();
    await world.hetzner.stop();
  }
  await Promise.race([failure, makeChanges()]).finally(() => {
    for (const app of world.apps)
      for (const { reason, message } of app.service.status.conditions ?? [])
        world.timeline.note(`  ${app.name} says ${reason}: ${message}`);
  });
}

export const TRAFFIC: Suite = { scriptFor, play };
