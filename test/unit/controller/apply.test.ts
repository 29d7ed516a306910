import pino from 'pino';
import { beforeEach, expect, onTestFinished, test } from 'vitest';
import { tlsPair } from '../../../dev/sandbox/tls-secrets.ts';
import { applySteps } from '../../../src/controller/apply.ts';
import { ServiceChanged } from '../../../src/controller/kube-writer.ts';
import { balancerAction } from '../../../src/core/api/hetzner-writes.ts';
import { definitionOf, isKubernetesStep, STEPS } from '../../../src/core/plan/steps/table.ts';
import { PRIORITY } from '../../../src/hetzner/rate-limit.ts';
import { CloudCache } from '../../../src/state/cloud-cache.ts';
import { LB11, LB21, listener, service, target } from '../core/plan/snapshot.ts';
import { cloudClient, hetzner, useSimulator } from '../hetzner/clients.ts';

useSimulator();

const WEB = service('web');
const [BALANCER, NETWORK, CERTIFICATE] = [10, 20, 30];
const [PUBLIC_TARGET, NO_TARGET, OTHER_NO_TARGET] = [1, 2, 3];
const add = (id) => ({ kind: 'add-target', node: `n${id}`, target: target(id) });
const ATTACH = { kind: 'attach-network', network: NETWORK, ip: '10.0.0.50' };
const DETACH = { kind: 'detach-network', network: NETWORK, ip: '10.0.0.50', dropsTargets: false };
const CONVERT = { kind: 'convert-target', node: 'n1', before: target(1), after: target(1, true), isOnlyTarget: true };
const PAIR = tlsPair('example.com');
const UPLOAD = {
  kind: 'upload-certificate',
  secret: 'tls',
  chainDigest: 'current',
  certificate: { name: 'new', labels: {} },
};
const naming = (name) => ({ name, labels: { team: name } });

/** For each kind that writes to Hetzner, a plan that ends in a step of that kind. */
const PLANS = [
  [{ kind: 'create-balancer', balancer: { name: 'new', load_balancer_type: 'lb11', location: 'fsn1', labels: {} } }],
  [{ kind: 'update-balancer', before: naming('web'), after: naming('shop') }],
  [{ kind: 'delete-balancer' }],
  [{ kind: 'change-type', before: LB11, after: LB21 }],
  [{ kind: 'change-algorithm', before: 'round_robin', after: 'least_connections' }],
  [{ kind: 'change-protection', enabled: true }],
  [ATTACH, CONVERT, { kind: 'change-public-interface', enabled: false }],
  [{ kind: 'change-rdns', family: 'ipv4', before: null, after: 'web.example.com' }],
  [ATTACH],
  [ATTACH, CONVERT, { ...DETACH, dropsTargets: true }],
  [{ kind: 'add-listener', listener: listener(443) }],
  [{ kind: 'update-listener', before: listener(80), after: { ...listener(80), proxyprotocol: true } }],
  [{ kind: 'delete-listener', listener: listener(80) }],
  [add(NO_TARGET)],
  [{ kind: 'remove-target', target: target(PUBLIC_TARGET) }],
  [ATTACH, CONVERT],
  [{ kind: 'create-certificate', certificate: { name: 'new', domain_names: ['example.com'], labels: {} } }],
  [UPLOAD],
  [{ kind: 'update-certificate', id: CERTIFICATE, before: naming('old'), after: naming('renamed') }],
  [{ kind: 'retry-certificate', id: CERTIFICATE, name: 'old' }],
  [{ kind: 'delete-certificate', id: CERTIFICATE, name: 'old' }],
];

beforeEach(() => {
  hetzner.actionMs = 0;
  hetzner.addNetwork({ id: NETWORK, name: 'k8s' });
  for (const id of [PUBLIC_TARGET, NO_TARGET, OTHER_NO_TARGET])
    hetzner.addServer({ id, name: `n${id}`, network: 'k8s' });
  hetzner.addBalancer({ id: BALANCER, name: 'web', services: [listener(80)], targets: [PUBLIC_TARGET] });
  hetzner.addCertificate({ id: CERTIFICATE, name: 'old', type: 'managed', issuance: 'failed' });
});

const liveBalancer = async () => (await cloudClient().listBalancers()).find(({ id }) => id === BALANCER);
const sent = () => hetzner.writes().map(({ method, path }) => `${method} ${path}`);
const actionsSent = () => hetzner.writes().map(({ path }) => path.split('/').at(-1));

async function apply(steps, { isRetry = false, timings = {} } = {}) {
  const log = pino({ level: 'silent' });
  const { signal } = new AbortController();
  const client = cloudClient({ timings });
  const cloud = client.writer({ signal, assertMayWrite() {} }).withPriority(PRIORITY.change);
  const keyPair = { certificate: PAIR.cert, private_key: PAIR.key };
  const tlsSecrets = {
    keyPairOf: (_namespace, _name, chainDigest) => (chainDigest === 'current' ? keyPair : undefined),
  };
  const context = { cloud, tlsSecrets, cloudCache: new CloudCache({ cloud: client, log }), signal, log };
  return applySteps(WEB, { balancer: await liveBalancer(), steps }, { isRetry }, context);
}

/** The fields that steps change, without those that only Hetzner fills in. */
const settingsOf = ({ name, labels, load_balancer_type, algorithm, protection, public_net, private_net, ...rest }) => ({
  ...{ name, labels, load_balancer_type, algorithm, protection, public_net, private_net },
  services: rest.services,
  targets: rest.targets.map(({ health_status: _, ...fields }) => fields),
});

test('the plans above cover every kind of step that writes to Hetzner', () => {
  const kinds = Object.keys(STEPS).filter((kind) => !isKubernetesStep({ kind }));
  expect(PLANS.map((steps) => steps.at(-1).kind).sort()).toEqual(kinds.sort());
});

test.each(PLANS.map((steps) => [steps.at(-1).kind, steps]))(
  '%s sends the requests that the table lists, and leaves the balancer as the table predicts',
  async (kind, steps) => {
    const balancer = await liveBalancer();
    const listed = steps.flatMap((step) => definitionOf(step).requests(step, { service: WEB, balancer }));
    const predicted = steps.reduce((sofar, step) => definitionOf(step).after(step, sofar), balancer);

    expect(await apply(steps)).toEqual({ applied: steps, rejected: [] });

    expect(sent()).toEqual(listed.map(({ method, path }) => `${method} ${path}`));
    if (kind === 'delete-balancer') expect(await liveBalancer()).toBeUndefined();
    else expect(settingsOf(await liveBalancer())).toEqual(settingsOf(predicted));
  },
);

test('with the request budget spent, a plan that has grown old stops before its next step', async () => {
  // One request for the list, and one for a write, are left above the reserve.
  hetzner.setRateLimit({ remaining: 12, refillPerSecond: 0 });
  const steps = [add(NO_TARGET), { kind: 'remove-target', target: target(PUBLIC_TARGET) }];
  const result = await apply(steps, { timings: { budgetWaitMs: 0, budgetPeriodMs: 1e12 } });
  expect(result).toEqual({ applied: [steps[0]], rejected: [] });
  expect(actionsSent()).toEqual(['add_target']);
});

test('an upload is not sent if its Secret has changed since the plan was made', async () => {
  const { failure } = await apply([{ ...UPLOAD, chainDigest: 'outdated' }]);
  expect(failure.error).toBeInstanceOf(ServiceChanged);
  expect(sent()).toEqual([]);
});

test('a new kind of step is sent as soon as it has a row in the table', async () => {
  const requests = (_step, { balancer }) => [balancerAction(balancer.id, 'change_protection', { delete: true })];
  STEPS['new-kind'] = { describe: () => 'do something new', requests };
  onTestFinished(() => void delete STEPS['new-kind']);

  await apply([{ kind: 'new-kind' }]);

  expect(hetzner.balancer(BALANCER).protection.delete).toBe(true);
});

test.each([{ kind: 'delete-balancer' }, add(NO_TARGET)])(
  '$kind fails unsent when the plan has no balancer',
  async (step) => {
    hetzner.deleteBalancer(BALANCER);

    const { failure } = await apply([step]);

    expect(failure.error.message).toContain('The plan has no balancer');
    expect(sent()).toEqual([]);
  },
);

test('a rejected target holds up no other new target, but nothing is removed after it', async () => {
  hetzner.fault({ path: /add_target/, status: 422, code: 'invalid_input' });
  const steps = [add(NO_TARGET), add(OTHER_NO_TARGET), { kind: 'remove-target', target: target(PUBLIC_TARGET) }];

  expect(await apply(steps)).toEqual({
    applied: [steps[1]],
    rejected: [{ step: steps[0], message: expect.stringContaining('invalid_input'), interruptedTraffic: false }],
  });
  expect(actionsSent()).toEqual(['add_target', 'add_target']);
});

test('a server error on a new target is a failure at first, and a rejection of that target on a retry', async () => {
  hetzner.fault({ path: /add_target/, status: 500, times: 2 });
  const steps = [add(NO_TARGET), add(OTHER_NO_TARGET)];

  expect(await apply(steps)).toMatchObject({ applied: [], rejected: [], failure: { step: steps[0] } });
  expect(await apply(steps, { isRetry: true })).toMatchObject({ applied: [steps[1]], rejected: [{ step: steps[0] }] });
});

test.each([422, 500])('a conversion that fails with %i puts the old target back, and is held back', async (status) => {
  await apply([ATTACH]);
  hetzner.fault({ path: /add_target/, status });

  expect(await apply([CONVERT])).toMatchObject({
    applied: [],
    rejected: [{ step: CONVERT, interruptedTraffic: true }],
  });
  expect((await liveBalancer()).targets).toMatchObject([target(PUBLIC_TARGET)]);
});

test('a change of private address that fails puts the old address back', async () => {
  await apply([ATTACH]);
  hetzner.fault({ path: /attach_to_network/, status: 422, code: 'invalid_input' });
  const move = { ...ATTACH, ip: '10.0.0.60' };

  expect(await apply([DETACH, move])).toMatchObject({ rejected: [{ step: move, interruptedTraffic: true }] });
  expect((await liveBalancer()).private_net).toEqual([{ network: NETWORK, ip: ATTACH.ip }]);
});
