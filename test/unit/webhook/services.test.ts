import { pino } from 'pino';
import { afterAll, beforeEach, expect, test } from 'vitest';
import { loadBalancerService } from '../../../dev/sandbox/objects.ts';
import { startHetzner } from '../../../dev/simulator/simulator.ts';
import { readHetznerSettings } from '../../../src/cli/config/hetzner.ts';
import { readPolicy } from '../../../src/cli/config/policy.ts';
import { connectHetzner } from '../../../src/cli/connect-hetzner.ts';
import { serviceHandlers } from '../../../src/webhook/services.ts';

const hetzner = await startHetzner({ dataPlane: false });
beforeEach(() => hetzner.reset());
afterAll(() => hetzner.stop());

function validator(options = {}) {
  const { cloudCache } = connectHetzner(readHetznerSettings(hetzner.env), pino({ level: 'silent' }));
  const { validate } = serviceHandlers({ policy: readPolicy({}, {}), cloudCache, ...options });
  return (annotations) => validate({ operation: 'CREATE', object: loadBalancerService('web', annotations) });
}

test('a missing location is denied when Hetzner has no such balancer, and only warned of when it does not answer', async () => {
  expect(await validator()({ name: 'web' })).toMatchObject({
    allowed: false,
    findings: [{ code: 'missing-location' }],
  });
  hetzner.fault({ status: 503, times: Number.POSITIVE_INFINITY });
  expect(await validator()({ name: 'web' })).toMatchObject({
    allowed: true,
    warnings: [expect.stringContaining('did not answer')],
  });
  expect(await validator()({ name: 'web', protocol: 'udp' })).toMatchObject({ allowed: false });
});

test('while the token has yet to appear, the rules hold and Hetzner is not asked', async () => {
  expect(await validator({ hasToken: () => false })({ name: 'web' })).toMatchObject({ allowed: false });
  expect(hetzner.requests).toEqual([]);
});

test('a denial that needs no Hetzner list is answered from memory', async () => {
  const validate = validator();
  await validate({ name: 'web', location: 'fsn1' });
  hetzner.clearRequests();
  expect(validate({ name: 'web', location: 'fsn1', protocol: 'udp' })).toMatchObject({ allowed: false });
  expect(hetzner.requests).toEqual([]);
});

test('the ignore label written as an annotation draws a warning that points to the labels', async () => {
  const { warnings } = await validator()({ name: 'web', location: 'fsn1', 'hcloud-warden/ignore': 'true' });
  expect(warnings).toEqual([expect.stringContaining('metadata.labels')]);
});

test("the default type is left out while Hetzner does not answer, since the balancer's may be larger", async () => {
  const filledKeys = async () => {
    const { cloudCache } = connectHetzner(readHetznerSettings(hetzner.env), pino({ level: 'silent' }));
    const policy = readPolicy({}, { HCLOUD_LOAD_BALANCERS_TYPE: 'lb11', HCLOUD_LOAD_BALANCERS_LOCATION: 'fsn1' });
    const object = loadBalancerService('web', { name: 'web' });
    const { patch } = await serviceHandlers({ policy, cloudCache }).mutate({ operation: 'CREATE', object });
    return JSON.stringify(patch);
  };
  expect(await filledKeys()).toContain('lb11');
  hetzner.fault({ status: 503, times: Number.POSITIVE_INFINITY });
  const patch = await filledKeys();
  expect([patch.includes('fsn1'), patch.includes('type')]).toEqual([true, false]);
});
