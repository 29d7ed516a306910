import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { parseAllDocuments, stringify } from 'yaml';
import { GO_SETTINGS, outputOf, run } from '../../../../dev/sandbox/processes.ts';
import { CHART } from '../../../../dev/sandbox/product.ts';
import { temporaryFolder } from '../../../../dev/sandbox/reaper.ts';
import { findTool } from '../../../../dev/sandbox/tools.ts';
import { policyWithValues } from '../../../../src/cli/config/chart-values.ts';
import { readPolicy } from '../../../../src/cli/config/policy.ts';
import { parseTenantPolicy } from '../../../../src/cli/config/policy-file.ts';
import { KEY } from '../../webhook/client.ts';
import { lint, manifest } from './command.ts';

const BARE = manifest().replace(/ +(annotations|load-).*\n/g, '');
const INSTALLED = { nameTemplate: 'k8s-{cluster}-{name}', clusterName: 'prod', loadBalancers: { location: 'nbg1' } };
const EVERYTHING = {
  ...INSTALLED,
  enforcement: 'warn',
  manage: 'class',
  graceful: false,
  balancerLabels: { 'example.com/team': 'shop', env: '' },
  hcloud: { network: 12345678 },
  policy: { deny: ['unknown-annotation'], rules: [{ namespaces: ['team-*'], types: ['lb11'] }] },
  loadBalancers: {
    networkZone: 'eu-central',
    type: 'lb21',
    algorithmType: 'least_connections',
    disableIpv6: true,
    disablePublicNetwork: false,
    disablePrivateIngress: true,
    usePrivateIp: true,
    privateSubnetIpRange: '10.0.1.0/24',
    usesProxyprotocol: true,
    healthCheckInterval: '5s',
    healthCheckTimeout: '3s',
    healthCheckRetries: 2,
  },
};

function filesOf(...values) {
  const folder = temporaryFolder('lint-values');
  return values.map((each, at) => {
    writeFileSync(join(folder, `${at}.yaml`), typeof each === 'string' ? each : stringify(each));
    return join(folder, `${at}.yaml`);
  });
}

test.each([
  ['no values', ['']],
  ['every setting', [EVERYTHING]],
  ["YAML 1.1's booleans", ['graceful: no\nloadBalancers: { usePrivateIp: on }']],
  ['a variable', [{ manage: 'all', extraEnv: [{ name: 'HCLOUD_LOAD_BALANCERS_TYPE', value: 'lb31' }] }]],
  [
    'a later file',
    [
      EVERYTHING,
      { manage: 'all', balancerLabels: { env: 'prod' }, loadBalancers: { networkZone: null, location: 'hel1' } },
      { policy: { deny: [] }, hcloud: { network: '' } },
    ],
  ],
])('lint has the settings that the rendered chart gives to serve, with %s', async (_, values) => {
  const files = filesOf(...values);
  const args = ['template', 'hcloud-warden', CHART, '--namespace', 'kube-system', '--kube-version', '1.30.0'];
  const rendered = await run(await findTool('helm'), [...args, ...files.flatMap((file) => ['--values', file])], {
    env: GO_SETTINGS,
  });
  const objects = parseAllDocuments(outputOf(rendered)).map((document) => document.toJS());
  const { env } = objects.find(({ kind }) => kind === 'Deployment').spec.template.spec.containers[0];
  const { data } = objects.find(({ metadata }) => metadata.name === 'hcloud-warden-policy');
  const { tenantPolicy = { deny: [], rules: [] }, ...policy } = await policyWithValues(files, {}, {});
  expect(policy).toEqual(readPolicy({}, Object.fromEntries(env.map(({ name, value }) => [name, value]))));
  expect(tenantPolicy).toEqual(parseTenantPolicy(data['policy.yaml']));
});

test('extraArgs win over the values, and flags and variables over both', async () => {
  const extraArgs = ['--graceful', '--manage', 'all', '--cluster-name=edge'];
  const files = filesOf({ ...INSTALLED, graceful: false, extraArgs });
  expect(await policyWithValues(files, {}, {})).toMatchObject({ graceful: true, manage: 'all', clusterName: 'edge' });
  const env = { WARDEN_CLUSTER_NAME: 'test', HCLOUD_LOAD_BALANCERS_NETWORK_ZONE: 'us-east' };
  const { manage, clusterName, defaults } = await policyWithValues(files, { manage: 'class' }, env);
  expect([manage, clusterName, defaults]).toEqual(['class', 'test', { [`${KEY}network-zone`]: 'us-east' }]);
});

test('a network in a Secret counts as a network', async () => {
  expect((await policyWithValues(filesOf({ hcloud: { networkKey: 'network' } }), {}, {})).network).toBeDefined();
});

test('a Service that the installed defaults complete passes, and the policy applies', async () => {
  const [installed, limited] = filesOf(INSTALLED, { policy: { rules: [{ locations: ['hel1'] }] } });
  expect((await lint([], { input: BARE })).code).toBe(1);
  expect((await lint(['--values', installed], { input: BARE })).code).toBe(0);
  expect((await lint(['--values', installed, '--values', limited], { input: BARE })).code).toBe(1);
});

test.each([
  ['manage: some', /--values, which sets WARDEN_MANAGE: "some" is not one of/],
  ['policy:\n  rule: []', /0\.yaml, line 2: The policy has no field "rule"/],
  ['manage: all\nnameTemplte: x', /0\.yaml, line 2: This is not among the values .* Write nameTemplate\./],
  ['loadBalancers:\n  usePrivateIP: true', /line 2: .* Write usePrivateIp\./],
  ['loadBalancers: nbg1', /line 1: This is not among the values/],
  ['a token', /line 1: This is not among the values of hcloud-warden's chart\. See its values\.yaml\.\n$/],
  ['a: b: c', /0\.yaml, line 1: This is not valid YAML/],
  ['apiVersion: helm.toolkit.fluxcd.io/v2\nkind: HelmRelease', /not among the values of hcloud-warden's chart/],
  ['hcloud-warden: { manage: all }', /not among the values of hcloud-warden's chart/],
])('the values %j are refused', async (text, message) => {
  const { code, stderr } = await lint(['--values', ...filesOf(text)], { input: BARE });
  expect({ code, stderr }).toEqual({ code: 2, stderr: expect.stringMatching(message) });
});
