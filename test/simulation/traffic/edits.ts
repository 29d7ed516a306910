// What users and their tools do to Services.
import fc from 'fast-check';
import { hetznerAnnotations } from '../../../dev/sandbox/objects.ts';
import { writeTlsSecret } from '../../../dev/sandbox/tls-secrets.ts';
import { one } from '../script.ts';
import { sleep } from '../world/clock.ts';
import { tlsPairsFor } from '../world/tls-pairs.ts';
import { App, KEY, REFUSED_ADDRESS } from './workloads.ts';

export const PAIRS = await tlsPairsFor(...Array(3).fill('shop.example.org'));
const BOGUS = `${KEY}algorithm-type`;
const app = one(0, 0, 0, 1);

const pathOf = ({ name }: App) => `/api/v1/namespaces/default/services/${name}`;
const monitorsOn = (world, { holder }: App) => world.monitors.filter(({ app }) => app.holder === holder);
export const isInvalid = (app: App) => app.service.metadata.annotations[BOGUS] === 'bogus';

/** Sends a write, and allows each port of the balancer the outage that the difference in its settings may cost. */
async function edit(world, app: App, method: string, body: object, options = {}) {
  if (isInvalid(app) || isInvalid(app.holder)) return false;
  const monitors = monitorsOn(world, app);
  const before = monitors.map((each) => ({ ...each.app.settings, isLocal: each.app.isLocal }));
  if ((await world.cluster.api(method, pathOf(app), body, options)).status >= 300) return false;
  for (const [at, monitor] of monitors.entries()) {
    const [old, { path, isPrivate, address }] = [before[at], monitor.app.settings];
    if (address !== old.address) monitor.allow('move');
    // The first target to be converted may be one that the new route does not reach.
    if (isPrivate !== old.isPrivate) for (const cause of ['newCheck', 'badEdit']) monitor.allow(cause);
    const isSeamless = monitor.isServing && !world.hetzner.updateResetsHealth && world.hetzner.actionMs < 2000;
    if (path !== old.path) monitor.allow(!monitor.couldServe() ? 'badEdit' : isSeamless ? 'seamlessEdit' : 'newCheck');
    if (path !== old.path) monitor.forgetFailingCheck();
    if (monitor.app.isLocal === old.isLocal) continue;
    monitor.forgetFallback();
    monitor.allow(monitor.app.isLocal ? 'pods' : isSeamless ? 'seamlessEdit' : 'newCheck');
  }
  return true;
}

const annotate = (world, app: App, annotations) =>
  edit(world, app, 'PATCH', { metadata: { annotations: hetznerAnnotations(annotations) } });

const setCheck = (world, app: App, path: string | null) => annotate(world, app, App.checkOn(path, app.isGraceful));

/** An update of the listener may make Hetzner start its checks afresh. */
export async function renewSecret(world, pair: number) {
  await writeTlsSecret(world.cluster, 'default/front', PAIRS[pair % PAIRS.length]);
  if (world.hetzner.updateResetsHealth) world.monitors[1].allow('newCheck');
}

/** Each takes the world, one of its Services and the step. It returns something truthy if it took effect. */
export const EDITS = {
  goodCheck: {
    fields: { app, asksPods: fc.boolean() },
    apply: (world, app, { asksPods }) => setCheck(world, app, asksPods ? app.page : null),
  },
  badCheck: { fields: { app: one(0, 1) }, apply: (world, app) => setCheck(world, app, '/missing') },
  /** The pods move their health page together with the edit, and are broken for a while. */
  release: {
    fields: { app, brokenSeconds: one(0, 60, 200) },
    async apply(world, app, { brokenSeconds }) {
      const page = app.page === '/a' ? '/b' : '/a';
      if (!(await setCheck(world, app, page))) return false;
      app.page = page;
      world.during(brokenSeconds, monitorsOn(world, app), (isOn) => (app.isBroken = isOn));
      return true;
    },
  },
  convert: {
    fields: { app },
    apply: (world, { holder }) =>
      !holder.service.metadata.annotations[`${KEY}disable-public-network`] &&
      annotate(world, holder, { 'use-private-ip': `${!holder.settings.isPrivate}` }),
  },
  move: {
    fields: { app, host: one(10, 20, 66) },
    apply(world, { holder, port }, { host }) {
      const address = host === 66 && holder === world.apps[0] ? REFUSED_ADDRESS : `10.0.${port % 100}.${host}`;
      return holder.settings.isPrivate && annotate(world, holder, { 'private-ipv4': address });
    },
  },
  flipPolicy: {
    fields: { app, editsBefore: one(0, 0, 12) },
    async apply(world, app, { editsBefore }) {
      for (let count = 0; count < editsBefore; count++) {
        await annotate(world, app.holder, { 'algorithm-type': count % 2 ? 'round_robin' : 'least_connections' });
        await annotate(world, app.holder, { 'ipv4-rdns': `lb${count}.example.org` });
        await sleep(4);
      }
      return edit(world, app, 'PATCH', { spec: { externalTrafficPolicy: app.isLocal ? 'Cluster' : 'Local' } });
    },
  },
  /** `kubectl replace` with the manifest, which lacks what hcloud-warden added. */
  replace: {
    fields: { app },
    apply(world, app) {
      const { annotations } = app.service.metadata;
      const added = ['defaulted', 'rollback', 'retry'].map((name) => `hcloud-warden/${name}`);
      const written = Object.entries(annotations).filter(([key]) => !added.includes(key));
      return edit(world, app, 'PUT', app.manifest(Object.fromEntries(written), app.service.spec.externalTrafficPolicy));
    },
  },
  /** The live Service is exported, and the export is applied later. */
  reapplyExport: {
    fields: { app, seconds: one(40, 200) },
    apply(world, app, { seconds }) {
      const { annotations } = app.service.metadata;
      if (isInvalid(app)) return false;
      return world.later(seconds, () => {
        const removed = Object.keys(app.service.metadata.annotations).map((key) => [key, null]);
        return annotate(world, app, { ...Object.fromEntries(removed), ...annotations });
      });
    },
  },
  /** An edit gets past admission, and is corrected later. */
  invalidEdit: {
    fields: { app, seconds: one(30, 300) },
    async apply(world, app, { seconds }) {
      const write = (value) =>
        world.cluster.api(
          'PATCH',
          pathOf(app),
          { metadata: { annotations: { [BOGUS]: value } } },
          { skipsAdmission: true },
        );
      if (isInvalid(app)) return false;
      await write('bogus');
      return world.later(seconds, async () => {
        await write(null);
        for (const monitor of monitorsOn(world, app)) monitor.allow('fault');
      });
    },
  },
  /** The user runs the command in the condition's message. */
  retry: {
    fields: { app },
    async apply(world, app) {
      const command = /kubectl annotate [^"]* (hcloud-warden\/\w+)(?:-|=(\w+))"/;
      const [, key, value = null] = command.exec(app.condition('LoadBalancerReady')?.message) ?? [];
      if (!key || !(await annotate(world, app, { [key]: value }))) return false;
      for (const monitor of monitorsOn(world, app)) for (const cause of ['move', 'badEdit']) monitor.allow(cause);
      if (app.holder === app && monitorsOn(world, app).length === 1) monitorsOn(world, app)[0].noteRetry();
      return true;
    },
  },
  renewSecret: {
    fields: { times: one(1, 30) },
    async apply(world, _, { times }) {
      for (let count = 0; count < times; count++) world.later(6 * count, () => renewSecret(world, count + 1));
      return true;
    },
  },
};
