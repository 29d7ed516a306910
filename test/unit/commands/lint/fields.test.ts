import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { stringify } from 'yaml';
import { temporaryFolder } from '../../../../dev/sandbox/reaper.ts';
import { KEY } from '../../webhook/client.ts';
import { report } from './command.ts';

const NAMED = { [`${KEY}name`]: 'edge', [`${KEY}location`]: 'nbg1' };
const LARGE = { [`${KEY}type`]: 'lb21' };

async function codesIn(documents, env = {}) {
  const input = documents.map((document) => stringify(document)).join('---\n');
  const { findings } = await report(['-'], { input, env });
  return findings.map(({ severity, code }) => `${severity} ${code}`);
}

describe("a Gateway's six listeners", () => {
  const apiVersion = 'gateway.networking.k8s.io/v1';
  const parametersRef = { kind: 'EnvoyProxy', name: 'proxy' };
  const listeners = [80, 443, 443, 22, 25, 587, 993].map((port) => ({ port, protocol: 'TCP' }));
  const gateway = (spec = {}, metadata = {}) => ({
    apiVersion,
    kind: 'Gateway',
    metadata: { name: 'edge', namespace: 'web', ...metadata },
    spec: { gatewayClassName: 'envoy', listeners, ...spec },
  });
  const own = (annotations, more = {}) => gateway({ infrastructure: { annotations, ...more } });
  const gatewayClass = { apiVersion, kind: 'GatewayClass', metadata: { name: 'envoy' }, spec: { parametersRef } };
  const proxy = (annotations) => ({
    apiVersion: 'gateway.envoyproxy.io/v1alpha1',
    kind: 'EnvoyProxy',
    metadata: { name: 'proxy', namespace: 'web' },
    spec: { provider: { kubernetes: { envoyService: { annotations } } } },
  });

  test.each([
    ['its own annotations', [own(NAMED)]],
    ['its parameters', [own({}, { parametersRef }), proxy(NAMED)]],
    ["its class's parameters", [gateway(), gatewayClass, proxy(NAMED)]],
    ['its own type, whatever its parameters say', [own({ [`${KEY}type`]: 'lb11' }, { parametersRef })]],
    ["Istio's annotations", [gateway({ gatewayClassName: 'istio' }, { annotations: NAMED })]],
  ])('are too many for %s', async (_, documents) => {
    expect(await codesIn(documents)).toEqual(['error too-many-ports']);
  });

  test.each([
    ['a larger type in its parameters', [own({}, { parametersRef }), proxy({ ...NAMED, ...LARGE })]],
    ["a larger type in its class's parameters", [own(NAMED), gatewayClass, proxy(LARGE)]],
    ['parameters that are not in the input', [own(NAMED, { parametersRef })]],
    ['a variable for the type', [gateway(), gatewayClass, proxy({ [`${KEY}type`]: '$TYPE' })]],
    ['no sign of a balancer', [gateway()]],
  ])('pass with %s', async (_, documents) => {
    expect(await codesIn(documents)).toEqual([]);
  });

  test('pass with a larger default type', async () => {
    expect(await codesIn([gateway(), gatewayClass, proxy(NAMED)], { HCLOUD_LOAD_BALANCERS_TYPE: 'lb21' })).toEqual([]);
  });
});

describe('source ranges in Helm values', () => {
  const ranges = { loadBalancerSourceRanges: ['192.0.2.0/24'] };
  const closed = { [`${KEY}disable-public-network`]: 'true' };

  test.each([
    ['beside annotations', { annotations: NAMED, ...ranges }, ['error open-to-all']],
    ['under spec', { annotations: NAMED, spec: ranges }, ['error open-to-all']],
    ['with no annotations', ranges, ['warning open-to-all']],
    ['of a private balancer', { annotations: closed, ...ranges }, ['warning no-effect']],
    ['that are accepted', { annotations: { 'hcloud-warden/accept': 'open-to-all' }, ...ranges }, []],
    ['that are empty', { annotations: NAMED, loadBalancerSourceRanges: [] }, []],
    ['that admit everyone', { annotations: NAMED, loadBalancerSourceRanges: ['0.0.0.0/0'] }, []],
    ['of another type', { type: 'ClusterIP', ...ranges }, []],
    ['of another class', { loadBalancerClass: 'tailscale', ...ranges }, []],
    ['of a Service that is off', { enabled: false, ...ranges }, []],
  ])('%s', async (_, service, codes) => {
    expect(await codesIn([{ controller: { service } }])).toEqual(codes);
  });

  test('draw only a warning if other values in the folder may make the balancer private', async () => {
    const cwd = temporaryFolder('lint-ranges');
    writeFileSync(join(cwd, 'values.yaml'), stringify({ service: { annotations: closed } }));
    writeFileSync(join(cwd, 'production.yaml'), stringify({ service: { annotations: NAMED, ...ranges } }));
    expect(await report(['.'], { cwd })).toMatchObject({ code: 0, brief: ['open-to-all 5:3'] });
  });

  test('are not open under a private default', async () => {
    const env = { HCLOUD_LOAD_BALANCERS_DISABLE_PUBLIC_NETWORK: 'true' };
    expect(await codesIn([{ service: { annotations: NAMED, ...ranges } }], env)).toEqual(['warning no-effect']);
  });
});
