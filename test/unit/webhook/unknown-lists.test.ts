import { pino } from 'pino';
import { afterAll, beforeEach, describe, expect, test } from 'vitest';
import { startHetzner } from '../../../dev/simulator/simulator.ts';
import { readHetznerSettings } from '../../../src/cli/config/hetzner.ts';
import { readPolicy } from '../../../src/cli/config/policy.ts';
import { connectHetzner } from '../../../src/cli/connect-hetzner.ts';
import { examineService } from '../../../src/commands/doctor/services.ts';
import { isError } from '../../../src/core/api/findings.ts';
import { snapshotBuilder } from '../../../src/core/snapshot/snapshot.ts';
import { ReadErrors } from '../../../src/state/read-errors.ts';
import { serviceHandlers } from '../../../src/webhook/services.ts';
import { heldBy, service, upTo } from '../core/plan/snapshot.ts';

const hetzner = await startHetzner({ dataPlane: false });
afterAll(() => hetzner.stop());
beforeEach(async () => {
  await hetzner.reset();
  for (const name of CERTIFICATES) hetzner.addCertificate({ name });
  hetzner.addNetwork({ name: 'k8s', ip_range: '10.0.0.0/16' });
  hetzner.addNetwork({ name: 'other', ip_range: '10.9.0.0/16' });
});

const CERTIFICATES = upTo(11).map((number) => `certificate-${number}`);
const ELEVEN_CERTIFICATES = { protocol: 'https', 'http-certificates': CERTIFICATES.join() };
const SHARED = { 'hcloud-warden/share-with': '*' };
const NETWORK = { HCLOUD_NETWORK: 'k8s' };

const web = (annotations = {}, options = {}) => service('web', annotations, { finalizers: [], ...options });
const older = (annotations = {}) => service('older', annotations, { creationTimestamp: '2025-01-01T00:00:00Z' });
const fail = (path = undefined) => hetzner.fault({ path, status: 503, times: Number.POSITIVE_INFINITY });
const errorsOf = (findings = []) => findings.filter(isError).map(({ code }) => code);

/** Admission and doctor for a cluster that has these Services. The simulator is the Hetzner project. */
function clusterWith({ services = [], env = {}, adoptions = new Map() } = {}) {
  const policy = { ...readPolicy({}, env), clusterName: 'prod' };
  const cluster = {
    nodes: [],
    hccm: 'off',
    ignoredNamespaces: new Set(),
    adoptions,
    endpointsOf: () => undefined,
    endpointNodes: () => undefined,
  };
  const snapshot = (cloud, added = []) =>
    snapshotBuilder(policy)({ ...cluster, services: [...services, ...added] }, cloud);
  const { cloudCache } = connectHetzner(readHetznerSettings({ ...hetzner.env, ...env }), pino({ level: 'silent' }));
  const { validate } = serviceHandlers({
    policy,
    cloudCache,
    clusterCache: { synced: true, snapshot, secretAccess: { isForbidden: () => false } },
  });
  return {
    validate: (object) => validate({ operation: 'CREATE', object }),
    /** The codes that doctor reports for a stored Service, from the lists that admission has been able to read. */
    diagnose(stored) {
      const lists = ['balancers', 'catalogue', 'certificates', 'network'];
      const cloud = Object.fromEntries(lists.map((list) => [list, cloudCache[list]?.current?.value]));
      const readErrors = new ReadErrors();
      readErrors.add('hetzner', 'the Hetzner project', 'It did not answer');
      const read = { snapshot: snapshot(cloud, [stored]), services: [stored], install: 'unknown', readErrors };
      return examineService(stored, read).problems.map(({ code }) => code);
    },
  };
}

// In each case the Service is valid because of `balancers`, and invalid if those balancers are taken to be absent.
// biome-ignore format: one case to a row
describe.each([
  { code: 'missing-location', object: web({ location: '' }), balancers: [{ name: 'web' }] },
  { code: 'no-network', object: web({ 'use-private-ip': 'true' }), balancers: [{ name: 'web', network: 'other' }] },
  { code: 'too-many-ports', object: web({}, { ports: upTo(6) }), balancers: [{ name: 'web', type: 'lb21' }] },
  { code: 'too-many-ports', when: ' with an empty type', object: web({ type: '' }, { ports: upTo(6) }),
    balancers: [{ name: 'web', type: 'lb21' }] },
  { code: 'too-many-certificates', object: web(ELEVEN_CERTIFICATES), balancers: [{ name: 'web', type: 'lb21' }] },
  { code: 'unknown-subnet', object: web({ 'private-subnet-ip-range': '10.9.0.0/16' }), env: NETWORK,
    balancers: [{ name: 'web', network: 'other' }], path: /load_balancers/ },
  { code: 'address-outside-subnet', object: web({ 'private-ipv4': '10.9.0.5' }), env: NETWORK,
    balancers: [{ name: 'web', network: 'other' }], path: /load_balancers/ },
  { code: 'shared-balancer-full', object: web({}, { ports: upTo(5) }), services: [older(SHARED)],
    balancers: [{ name: 'web', type: 'lb21', labels: heldBy('older') }], path: /load_balancers/ },
  { code: 'guest-setting-differs', object: web({ type: 'lb21' }, { ports: [81] }), services: [older(SHARED)],
    balancers: [{ name: 'web', type: 'lb21', labels: heldBy('older') }] },
].map((row) => [row.code + (row.when ?? ''), row]))('%s', (_, { code, object, balancers, path, ...cluster }) => {
  test('is only a warning while Hetzner does not answer, and doctor does not report it', async () => {
    for (const balancer of balancers) hetzner.addBalancer(balancer);
    expect(errorsOf((await clusterWith(cluster).validate(object)).findings)).toEqual([]);

    fail(path);
    const { validate, diagnose } = clusterWith(cluster);
    const { allowed, findings } = await validate(object);
    expect(allowed).toBe(true);
    const message = expect.stringContaining('(Hetzner did not answer): ');
    expect(findings).toContainEqual(expect.objectContaining({ code, severity: 'warning', message }));
    expect(diagnose(object)).not.toContain(code);
  });

  test('is denied when Hetzner answers that there is no such balancer', async () => {
    // The holder states no type here, so its new balancer would have the default type.
    const services = cluster.services && [older(SHARED)];
    const { allowed, findings } = await clusterWith({ ...cluster, services }).validate(object);
    expect({ allowed, errors: errorsOf(findings) }).toEqual({ allowed: false, errors: [code] });
  });
});

test.each([
  ['too-many-ports', web({ type: 'lb11' }, { ports: upTo(6) })],
  ['too-many-certificates', web({ ...ELEVEN_CERTIFICATES, type: 'lb11' })],
  ['address-outside-subnet', web({ 'private-ipv4': '10.9.0.5', 'private-subnet-ip-range': '10.0.0.0/16' })],
])('%s is denied and reported without Hetzner when the annotations alone prove it', async (code, object) => {
  fail();
  const { validate, diagnose } = clusterWith({ env: NETWORK });
  const { allowed, findings } = await validate(object);
  expect({ allowed, errors: errorsOf(findings) }).toEqual({ allowed: false, errors: [code] });
  expect(diagnose(object)).toContain(code);
});

test.each([
  ['name-held', older(), false],
  ['sharing-not-allowed', older({ 'hcloud-warden/share-with': 'elsewhere' }), true],
  ['shared-port-clash', older(SHARED), true],
])('%s is denied without Hetzner, since the other Service is in the cluster', async (code, other, isInDoctor) => {
  fail();
  const { validate, diagnose } = clusterWith({ services: [other] });
  const { allowed, findings } = await validate(web());
  expect({ allowed, errors: errorsOf(findings) }).toEqual({ allowed: false, errors: [code] });
  expect(diagnose(web()).includes(code)).toBe(isInDoctor);
});

test('a shared balancer that is known to be full is denied although the catalogue cannot be read again', async () => {
  hetzner.addBalancer({ name: 'web', labels: heldBy('older') });
  const { validate } = clusterWith({ services: [older(SHARED)] });
  const guest = web({}, { ports: upTo(5) });
  expect(errorsOf((await validate(guest)).findings)).toEqual(['shared-balancer-full']);
  hetzner.fault({ path: /load_balancer_types/, status: 503, times: Infinity });
  expect(errorsOf((await validate(guest)).findings)).toEqual(['shared-balancer-full']);
});

test('doctor does not hold a Service to a default type that its unread balancer would replace', () => {
  const { diagnose } = clusterWith({ env: { HCLOUD_LOAD_BALANCERS_TYPE: 'lb11' } });
  expect(diagnose(web({}, { ports: upTo(6) }))).not.toContain('too-many-ports');
});

test('the balancers are read again before too many certificates are denied', async () => {
  const { validate } = clusterWith();
  expect(errorsOf((await validate(web(ELEVEN_CERTIFICATES))).findings)).toEqual(['too-many-certificates']);
  hetzner.addBalancer({ name: 'web', type: 'lb21' });
  expect((await validate(web(ELEVEN_CERTIFICATES))).allowed).toBe(true);
});

test('the balancers are read again before an unreadable adoption record is denied', async () => {
  const { id } = hetzner.addBalancer({ name: 'web' });
  const { validate } = clusterWith({ adoptions: new Map([[id, 'unreadable']]) });
  expect(errorsOf((await validate(web())).findings)).toEqual(['adoption-record-unreadable']);
  hetzner.deleteBalancer('web');
  expect((await validate(web())).allowed).toBe(true);
});
