import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { eventually } from '../../dev/sandbox/eventually.ts';
import { keyOf } from '../../src/core/annotations/table.ts';
import { denial, HCCM, type Rig, startRig } from './balancer-rig.ts';

const SHARE_WITH = keyOf('share-with');

let k: Rig;
let hetzner: Rig['hetzner'];

beforeAll(async () => {
  k = await startRig();
  hetzner = k.hetzner;
  await k.addPool('web', [{ node: { labels: { pods: 'here' } } }, {}]);
  for (const namespace of ['mail', 'stranger']) await k.addNamespace(namespace);
  await k.serve('1h');
});
afterAll(() => k?.stop());

async function serving(key) {
  await k.runPods(key, ['web-1']);
  return k.ready(key);
}

/** A holder on port 80, named as its balancer. */
async function addHolder(name, annotations = {}) {
  await k.expose(name, { [SHARE_WITH]: 'default,mail', ...annotations });
  return serving(name);
}

async function addGuest(balancer, name, port, annotations = {}) {
  await k.addService(name, { name: balancer, ...annotations }, { namespace: 'mail', ports: [port] });
  return serving(`mail/${name}`);
}

const tryGuest = (balancer, ports, annotations = {}, namespace = 'mail') =>
  k.tryService(`${balancer}-applicant`, { name: balancer, ...annotations }, { namespace, ports });
const reaches = async (balancer, port, key) =>
  expect((await k.answer(balancer, port)).body).toBe(`web-1 ${key}:${port}`);
const isHeldBy = (balancer, { metadata }) =>
  eventually(() => expect(hetzner.balancer(balancer).labels['hcloud-warden/service-uid']).toBe(metadata.uid));

describe.concurrent('a shared balancer', () => {
  test(`${HCCM}#68: the documented Services share one, before and after its holder is deleted`, async () => {
    await k.applyPage('guides/sharing.md');
    const holder = await serving('ingress');
    const guest = await serving('mail/smtp');
    expect(guest.status.loadBalancer.ingress).toEqual(holder.status.loadBalancer.ingress);
    await reaches('edge', 80, 'ingress');
    await reaches('edge', 443, 'ingress');
    await reaches('edge', 25, 'mail/smtp');

    const answers = await k.answersDuring('edge', 25, async () => {
      await k.deleteService('ingress');
      await isHeldBy('edge', guest);
    });
    expect(answers).toEqual(['web-1 mail/smtp:25']);
    expect(k.portsOf('edge')).toEqual([25]);
    expect((await k.ready('mail/smtp')).status.loadBalancer).toEqual(holder.status.loadBalancer);
    await k.deleteService('mail/smtp');
    expect(hetzner.balancer('edge')).toBeUndefined();
  });

  test.each(['012', '021', '102', '120', '201', '210'])('outlasts deletions in the order %s', async (order) => {
    const name = `order-${order}`;
    const members = [
      { key: name, port: 80 },
      { key: `mail/${name}-a`, port: 81 },
      { key: `mail/${name}-b`, port: 82 },
    ];
    await addHolder(name);
    await addGuest(name, `${name}-a`, 81);
    await addGuest(name, `${name}-b`, 82);
    const [first, second, last] = [...order].map((at) => members[at]);
    await reaches(name, last.port, last.key);

    const answers = await k.answersDuring(name, last.port, async () => {
      await k.deleteService(first.key);
      expect(k.portsOf(name)).toEqual([second.port, last.port].sort());
      await reaches(name, second.port, second.key);
      await k.deleteService(second.key);
      await isHeldBy(name, await k.ready(last.key));
    });
    expect(answers).toEqual([`web-1 ${last.key}:${last.port}`]);
    const trafficWrites = k.writesTo(name).filter((write) => write !== 'PUT');
    expect(trafficWrites).toEqual(['add_service', 'add_service', 'delete_service', 'delete_service']);
    await k.deleteService(last.key);
    expect(hetzner.balancer(name)).toBeUndefined();
  });

  test("denies a port clash, a namespace without consent and too many ports, with the other Service's name", async () => {
    await addHolder('club');
    await addGuest('club', 'member', 25);
    expect(denial(await tryGuest('club', [80]))).toMatch(/Port 80 .* default\/club/);
    expect(denial(await tryGuest('club', [25]))).toMatch(/Port 25 .* mail\/member/);
    expect(denial(await tryGuest('club', [26], {}, 'stranger'))).toMatch(/default\/club, which does not share/);
    expect(denial(await tryGuest('club', [1, 2, 3, 4]))).toMatch(/default\/club, mail\/member.*5 listeners/);
    const ontoGuestPort = { spec: { ports: [{ port: 25 }] } };
    expect(denial(await k.tryPatch('club', ontoGuestPort))).toMatch(/Port 25 .* mail\/member/);
  });

  test("keeps balancer-wide settings the holder's, and listener settings each Service's own", async () => {
    await addHolder('mixed', { 'algorithm-type': 'least_connections' });
    for (const stated of [{ type: 'lb21' }, { 'algorithm-type': 'round_robin' }, { 'node-selector': 'pool=web' }]) {
      expect(denial(await tryGuest('mixed', [25], stated))).toContain(
        'belongs to the Service that owns it, default/mixed',
      );
    }
    await addGuest('mixed', 'own-ways', 8080, { protocol: 'http', 'algorithm-type': 'least_connections' });
    expect(hetzner.balancer('mixed').services.map(({ protocol }) => protocol)).toEqual(['tcp', 'http']);
  });

  test("loses a guest's listeners when consent is withdrawn, and the guest says so", async () => {
    await addHolder('fickle');
    await addGuest('fickle', 'evicted', 25);
    await k.annotate('fickle', { [SHARE_WITH]: null });
    const guest = await k.notReady('mail/evicted', /default\/fickle, which does not share it with the namespace mail/);
    expect(guest.status.loadBalancer.ingress ?? []).toEqual([]);
    expect(k.portsOf('fickle')).toEqual([80]);
    await k.hasEvent('evicted', 'Warning', /does not share it/);

    await k.annotate('fickle', { [SHARE_WITH]: '*' });
    await reaches('fickle', 25, 'mail/evicted');
  });

  test('gives nothing to a Service that bypassed admission', async () => {
    await addHolder('guarded', { [SHARE_WITH]: 'mail' });
    await k.addService('intruder', { name: 'guarded', [SHARE_WITH]: '*' }, { ports: [25], spec: { type: 'NodePort' } });
    await k.bypassAdmission('intruder', {}, { type: 'LoadBalancer' });
    await k.notReady('intruder', /default\/guarded, which does not share/);
    await k.deleteService('intruder');
    expect(k.writesTo('guarded')).toEqual([]);
  });

  test('passes to the oldest Service that remains, with its type and algorithm but not its selector', async () => {
    await addHolder('estate', { type: 'lb21', 'node-selector': 'pods', 'algorithm-type': 'least_connections' });
    const elder = await addGuest('estate', 'z-elder', 25);
    // Creation times are whole seconds.
    await sleep(1000);
    await addGuest('estate', 'a-younger', 26);
    expect(k.targetsOf('estate')).toEqual(['web-1:private']);
    await k.deleteService('estate');
    await isHeldBy('estate', elder);
    await k.hasTargets('estate', ['web-1:private', 'web-2:private']);
    await k.patchService('mail/z-elder', { spec: { ports: [{ port: 27 }] } });
    await k.hasPorts('estate', [26, 27]);
    expect(hetzner.balancer('estate')).toMatchObject({
      load_balancer_type: { name: 'lb21' },
      algorithm: { type: 'least_connections' },
    });
    await reaches('estate', 26, 'mail/a-younger');
  });

  test.each([
    ['public', { 'use-private-ip': 'false' }],
    ['private-only', { 'disable-public-network': 'true' }],
  ])('stays %s under a successor that states nothing', async (name, annotations) => {
    const holder = await addHolder(name, annotations);
    const successor = await addGuest(name, `${name}-successor`, 25);
    expect(successor.status.loadBalancer).toEqual(holder.status.loadBalancer);
    await k.deleteService(name);
    await isHeldBy(name, successor);
    await k.annotate(`mail/${name}-successor`, { hostname: 'successor.example' });
    await eventually(
      async () => (await k.service(`mail/${name}-successor`)).status.loadBalancer.ingress[0].hostname !== undefined,
    );
    expect(k.writesTo(name).filter((write) => write !== 'PUT')).toEqual(['add_service', 'delete_service']);
  });

  test('keeps its guests when the holder renames it', async () => {
    await addHolder('maiden');
    await addGuest('maiden', 'loyal', 25);
    await k.annotate('maiden', { name: 'married' });
    await k.ready('mail/loyal', /"married"/);
    await reaches('married', 25, 'mail/loyal');
    expect(hetzner.balancer('maiden')).toBeUndefined();
  });

  test('goes when all its Services are deleted at once', async () => {
    await addHolder('party');
    await addGuest('party', 'party-a', 81);
    await addGuest('party', 'party-b', 82);
    await Promise.all(['party', 'mail/party-a', 'mail/party-b'].map(k.deleteService));
    expect(hetzner.balancer('party')).toBeUndefined();
  });
});
