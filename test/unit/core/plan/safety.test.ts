import { describe, expect, test } from 'vitest';
import { digest } from '../../../../src/core/api/labels.ts';
import { emptyRecord, parseAdoptions } from '../../../../src/core/api/records.ts';
import { withAnnotations } from '../../../../src/core/api/service.ts';
import { observe } from '../../../../src/core/plan/builder/observe.ts';
import { planService } from '../../../../src/core/plan/plan.ts';
import { rejectionKey } from '../../../../src/core/plan/steps/table.ts';
import { clusterValidator, validateChange } from '../../../../src/core/review/review.ts';
import { findHccm, hccmStateOf } from '../../../../src/core/snapshot/hccm.ts';
import {
  after,
  balancer,
  DELETED,
  heldBy,
  IGNORED,
  LB21,
  listener,
  NBG1,
  ON_NETWORK,
  outcomeOf,
  PUBLISHED,
  RELEASED_WEB,
  service,
  snapshot,
  target,
  UNTAKEN,
  upTo,
  withoutRecordSteps,
} from './snapshot.ts';

const KEY = 'load-balancer.hetzner.cloud/';
const PRIVATE = { private_net: ON_NETWORK, targets: [target(1, true), target(2, true)] };

function planOf(...inputs) {
  const plan = withoutRecordSteps(planService(observe(...inputs)));
  return { ...plan, outcome: outcomeOf(plan) };
}

const kinds = ({ steps }) => steps.map(({ kind }) => kind);
const planAlone = (one, existing, options?) => planOf(one, snapshot([one], existing ? [existing] : [], options));
const codes = (findings) => findings.map(({ severity, code }) => `${severity} ${code}`);

describe('an HCCM that is switched off', () => {
  const container = {
    image: 'hetznercloud/hcloud-cloud-controller-manager:v1',
    env: [{ name: 'HCLOUD_LOAD_BALANCERS_ENABLED', value: 'false' }],
  };
  const stateAt = (status) =>
    hccmStateOf([
      findHccm(
        { metadata: {}, spec: { template: { spec: { containers: [container] } } }, status },
        'Deployment',
        'warden',
      ),
    ]);

  test.each([
    [{ replicas: 1, updatedReplicas: 1 }, 'off'],
    [{ replicas: 2, updatedReplicas: 1 }, 'stopping'],
    [{ replicas: 1 }, 'stopping'],
    [{ currentNumberScheduled: 3, updatedNumberScheduled: 2 }, 'stopping'],
  ])('with the status %j is %s', (status, state) => expect(stateAt(status)).toBe(state));

  test('keeps managed Services managed while it rolls out, and delays only new ones', () => {
    expect(planAlone(service('web'), balancer({ labels: heldBy('web') }), { hccm: 'stopping' })).toMatchObject({
      steps: [],
      outcome: { ready: true },
    });
    expect(planAlone(service('web', {}, UNTAKEN), undefined, { hccm: 'stopping' })).toMatchObject({
      steps: [],
      outcome: { kind: 'untouched', notice: expect.stringContaining('rollout') },
    });
  });
});

describe('an adopted balancer', () => {
  const record = { ...emptyRecord('web'), listeners: [80], targets: ['server:1', 'server:2'] };

  test('keeps its type and location when admission filled the defaults without seeing it', () => {
    const options = { defaults: { type: 'lb11', location: 'fsn1' } };
    const written = service('web', {}, { ...UNTAKEN, ports: [443] });
    delete written.metadata.annotations[`${KEY}location`];
    const admitted = withAnnotations(written, clusterValidator(snapshot([], undefined, options)).defaults(written));
    const plan = planAlone(admitted, balancer({ load_balancer_type: LB21, location: NBG1, services: [] }), options);
    expect(plan.steps[0].annotations).toEqual({ [`${KEY}type`]: 'lb21', [`${KEY}location`]: 'nbg1' });
    expect(kinds(plan)).not.toContain('change-type');
    expect(plan.outcome.ready).toBe(true);
  });

  test("loses its public interface only with its owner's consent", () => {
    const adopter = service(
      'web',
      { 'disable-public-network': 'true', 'use-private-ip': 'true' },
      { ...UNTAKEN, ports: [9999] },
    );
    const findingsWith = (labels) =>
      codes(
        validateChange(
          clusterValidator(snapshot([], [balancer({ ...PRIVATE, labels })], { network: true })),
          undefined,
          adopter,
        ),
      );
    expect(findingsWith({})).toEqual(['error adoption-needs-consent']);
    expect(findingsWith({ 'hcloud-warden/adopt': 'shop' })).toEqual(['warning adopts-balancer']);
    expect(planAlone(adopter, balancer(PRIVATE), { network: true }).steps).toEqual([]);
  });

  test("gains a public interface only with its owner's consent", () => {
    const holder = service('web', { 'disable-public-network': 'false' });
    const internal = balancer({
      ...PRIVATE,
      labels: heldBy('web', 'adopted'),
      services: [listener(80), listener(6443)],
      public_net: { ...balancer().public_net, enabled: false },
    });
    const { steps, outcome } = planAlone(holder, internal, { network: true, record });
    expect(steps).toEqual([]);
    expect(outcome).toMatchObject({
      reason: 'InvalidService',
      message: expect.stringContaining('public interface on'),
    });
  });

  test("is not ready on its owner's targets alone", () => {
    const plan = planAlone(service('web'), balancer({ labels: heldBy('web', 'adopted'), targets: [target(50)] }), {
      record,
      nodes: 0,
    });
    expect(plan.outcome).toMatchObject({ ready: false, reason: 'NoTargets' });
  });

  test("does not move when that would drop its owner's private targets", () => {
    const existing = balancer({
      ...PRIVATE,
      labels: heldBy('web', 'adopted'),
      targets: [...PRIVATE.targets, target(50, true)],
    });
    const mover = service('web', { 'use-private-ip': 'true', 'private-ipv4': '10.0.1.5' });
    const plan = planAlone(mover, existing, { record: { ...record, network: 7 }, network: true });
    expect(plan.steps).toEqual([]);
    expect(plan.outcome.message).toContain('private targets that someone else added');
  });

  test('is found by a record of the first stored format', () => {
    const stored =
      '{"version":1,"serviceUid":"web","listeners":[80],"targets":["server:1"],"replaced":[],"original":{"algorithm":"round_robin"}}';
    const plan = planAlone(service('web', {}, DELETED), balancer({ algorithm: { type: 'least_connections' } }), {
      record: parseAdoptions({ 1: stored }).get(1),
    });
    expect(after(plan.balancer, plan.steps)).toEqual(balancer({ services: [], targets: [target(2)] }));
  });

  test.each(['{"version":2}', '{', 'null'])('is not touched under the record %s', (stored) => {
    const options = { record: parseAdoptions({ 1: stored }).get(1) };
    for (const metadata of [{}, DELETED]) {
      const plan = planAlone(
        service('web', {}, { ports: [443], ...metadata }),
        balancer({ labels: heldBy('web', 'adopted') }),
        options,
      );
      expect(plan).toMatchObject({ steps: [], outcome: { ready: false } });
    }
  });
});

describe('a shared balancer', () => {
  const holder = (metadata?) => service('web', { 'hcloud-warden/share-with': '*' }, metadata);
  const guest = (metadata?) => service('guest', {}, { ports: [443], ...metadata });
  const guestPort = { 'hcloud-warden/guest-port.443': `guest.${digest('web')}` };
  const shared = balancer({ labels: { ...heldBy('web'), ...guestPort }, services: [listener(80), listener(443)] });
  const settle = (services, existing) =>
    services.reduce((one, each) => after(one, planOf(each, snapshot(services, [one])).steps), existing);
  const ports = ({ services }) => services.map(({ listen_port }) => listen_port);

  test('keeps the listener of a guest that is released', () => {
    expect(ports(settle([guest(IGNORED), holder()], shared))).toEqual([80, 443]);
  });

  test('loses the listener of a guest whose holder is released, and then every label of ownership', () => {
    const left = settle([holder(IGNORED), guest()], shared);
    expect(ports(left)).toEqual([80]);
    expect(left.labels).toEqual(RELEASED_WEB);
  });

  test('loses that listener once consent goes', () => {
    expect(ports(settle([guest(IGNORED), service('web')], shared))).toEqual([80]);
  });

  test("loses only a deleted guest's listener after its holder is released", () => {
    const left = settle([holder(IGNORED), guest(DELETED)], shared);
    expect([ports(left), left.labels]).toEqual([[80], RELEASED_WEB]);
  });

  test('is not adopted from under a released holder', () => {
    const services = [holder({ ...IGNORED, ...PUBLISHED, ...UNTAKEN }), guest()];
    expect(planOf(guest(), snapshot(services, [balancer()]))).toMatchObject({
      steps: [],
      outcome: { reason: 'BalancerHeld' },
    });
  });

  test('stays retained when its holder was deleted without cleanup', () => {
    const { 'hcloud-ccm/service-uid': _, ...labels } = shared.labels;
    const plan = planAlone(guest(DELETED), { ...shared, labels });
    expect(kinds(plan)).toEqual(['delete-listener', 'delete-listener', 'update-balancer']);
  });
});

test('a rejected change to a smaller type is retried without the targets coming back', () => {
  const smaller = service('web', { type: 'lb11' });
  const large = balancer({
    labels: heldBy('web'),
    load_balancer_type: LB21,
    targets: upTo(60).map((id) => target(id)),
  });
  const { steps } = planAlone(smaller, large, { nodes: 60 });
  const history = { rejections: new Map([[rejectionKey(steps.at(-1)), 'no']]), retriesCertificates: false };
  const plan = planOf(smaller, snapshot([smaller], [after(large, steps.slice(0, -1))], { nodes: 60 }), history);
  expect(plan.steps).toEqual([]);
  expect(plan.outcome.message).toContain('refused to change the type');
});

describe('a subnet that does not hold the private address', () => {
  const inSubnet = (range, metadata?) =>
    service('web', { 'use-private-ip': 'true', 'private-subnet-ip-range': range }, metadata);
  const options = { network: true, manage: 'all' };

  test('moves nothing at or after a hand-over', () => {
    const hccms = balancer({ ...PRIVATE, labels: { 'hcloud-ccm/service-uid': 'web' } });
    const plan = planAlone(inSubnet('10.0.1.0/24', UNTAKEN), hccms, options);
    expect(kinds(plan)).toEqual(['take-service', 'update-balancer']);
    expect(planAlone(inSubnet('10.0.1.0/24'), after(hccms, plan.steps), options).steps).toEqual([]);
  });

  test('moves the balancer when it is newly written, with a warning', () => {
    const held = balancer({ ...PRIVATE, labels: heldBy('web') });
    const [before, now] = [inSubnet('10.0.0.0/24'), inSubnet('10.0.1.0/24')];
    expect(codes(validateChange(clusterValidator(snapshot([before], [held], options)), before, now))).toEqual([
      'warning private-address-change',
    ]);
    expect(kinds(planAlone(now, held, options))).toEqual([
      'detach-network',
      'attach-network',
      'add-target',
      'add-target',
    ]);
  });
});

test.each([
  ['buys no second balancer', undefined],
  ['adopts no balancer of the same name', balancer({ services: [] })],
])("another project's token %s, and the Service keeps its address", (_, existing) => {
  const plan = planAlone(service('web', {}, PUBLISHED), existing, { servers: 0 });
  expect(plan).toMatchObject({ steps: [], outcome: { reason: 'WrongProject', ingress: undefined } });
});
