import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { renderChart } from '../../../dev/sandbox/chart.ts';
import { run } from '../../../dev/sandbox/processes.ts';
import { CHART, PRODUCT } from '../../../dev/sandbox/product.ts';
import { temporaryFolder } from '../../../dev/sandbox/reaper.ts';
import { tenantPolicyIn } from '../../../src/cli/config/policy-file.ts';
import { ADMISSION_CODES, CLUSTER_CODES } from '../../../src/core/api/codes.ts';
import { DENIABLE_CODES, limitsFor } from '../../../src/core/api/policy.ts';
import { blocksOf } from '../../e2e/guide.ts';
import { lint, manifest } from '../commands/lint/command.ts';
import { KEY, review, service } from '../webhook/client.ts';
import { LOOPBACK, startStandalone } from './standalone.ts';

const [EXAMPLE] = blocksOf('guides/policy.md', 'Rules', 'yaml');

function fileWith(text) {
  const file = join(temporaryFolder('policy'), 'policy.yaml');
  writeFileSync(file, text);
  return file;
}

describe('the file', () => {
  test.each([
    ['', /p\.yaml: It is empty/],
    ['# deny: []\n', /It is empty/],
    ['{}\n---\nrules: []\n', /line 3: This is a second document/],
    ['rules:\n  - types: [lb11\n', /line 2: This is not valid YAML/],
    ['replicas: 2\npolicy:\n  deny: []\n', /line 2: .* These seem to be the chart's values/],
    ['apiVersion: v1\nkind: ConfigMap\n', /line 1: .* This seems to be a Kubernetes object/],
    ['rule: []\n', /line 1: The policy has no field "rule"\. Write rules/],
    ['rules: []\nmaxBalancers: 1\n', /line 2: The policy has no field "maxBalancers"/],
    ['rules:\n', /line 1: rules has no value/],
    ['deny: [open-to-al]\n', /line 1: "open-to-al" is not a warning that can be denied\. Write open-to-all/],
    ['rules:\n  - types: lb11\n', /line 2: types must be a list/],
    ['rules:\n  - types: ["lb11,lb21"]\n', /line 2: types cannot have "lb11,lb21"/],
    ['rules:\n  - namespaces: [a]\n    namespaces: [b]\n', /line \d: "namespaces" is written twice/],
    ['rules:\n  - {}\n  - maxbalancers: 1\n', /line 3: A rule has no field "maxbalancers"\. Write maxBalancers/],
    ['rules:\n  - maxBalancers: -1\n', /line 2: maxBalancers cannot be "-1"/],
    ['rules:\n  - public: "false"\n', /line 2: public cannot be "false"\. Write true or false, with no quotes/],
    ['rules:\n  - adopt: labeled\n', /line 2: adopt cannot be "labeled"\. Write one of any, labelled, never/],
    ['rules:\n  - namespaceSelector: { tier: gold }\n', /line 2: namespaceSelector has no field "tier"/],
  ])('%j is refused with its line and cause', (text, message) => {
    expect(() => tenantPolicyIn(text, 'p.yaml')).toThrow(message);
  });

  test('stops the start of serve when it is bad', async () => {
    const args = [PRODUCT, 'serve', '--standalone', '--policy-file', fileWith('rules:\n  - type: [lb11]\n')];
    const { code, stderr } = await run(process.execPath, args, { env: LOOPBACK });
    expect([code, stderr]).toEqual([2, expect.stringMatching(/policy\.yaml, line 2: .*Write types/)]);
  });

  test('is enforced by serve --standalone', async () => {
    const warden = await startStandalone({ args: ['--policy-file', fileWith('rules: [{ types: [lb11] }]')] });
    onTestFinished(() => warden.kill());
    const verdictOn = async (type) =>
      (await warden.post('/validate/services', review(service({ [`${KEY}type`]: type })))).response.allowed;
    expect([await verdictOn('lb11'), await verdictOn('lb21')]).toEqual([true, false]);
  });
});

describe('lint', () => {
  const inNamespace = (name, text) => text.replace('  name: web\n', `$&  namespace: ${name}\n`);
  const LARGE = manifest(`${KEY}type: lb31`);

  async function findingsUnder(policy, ...documents) {
    const args = ['--format', 'json', '--policy-file', fileWith(policy)];
    const { code, stdout } = await lint(args, { input: documents.join('---\n') });
    return [code, ...JSON.parse(stdout).findings.map((found) => `${found.code} ${found.line}`)];
  }

  test("applies the manual's example, and points at each line", async () => {
    const input = [inNamespace('team-a', LARGE), inNamespace('ingress', LARGE).replace('/name: web', '/name: edge')];
    expect(await findingsUnder(EXAMPLE, ...input)).toEqual([1, 'refused-by-policy 6', 'refused-by-policy 9']);
  });

  test('finds the labels for a namespaceSelector in its input, and says so when they are not there', async () => {
    const policy = 'rules: [{ namespaceSelector: { matchLabels: { tier: free } }, types: [lb11] }]';
    const namespace = 'apiVersion: v1\nkind: Namespace\nmetadata: { name: shop, labels: { tier: free } }\n';
    expect(await findingsUnder(policy, inNamespace('shop', LARGE), namespace)).toEqual([1, 'refused-by-policy 9']);
    expect(await findingsUnder(policy, inNamespace('shop', LARGE))).toEqual([0, 'policy-not-checked 1']);
  });
});

describe("the chart's value", () => {
  async function mounted(policy) {
    const objects = await renderChart({ policy });
    const { data } = objects.find(({ metadata }) => metadata.name === 'hcloud-warden-policy');
    return {
      policy: tenantPolicyIn(data['policy.yaml'], 'the chart'),
      pods: objects.find(({ spec }) => spec?.template),
    };
  }

  test('reaches the product with its meaning, and changes no pod', async () => {
    const matchExpressions = [
      { key: 'example.com/tier', operator: 'In', values: ['1', ''] },
      { key: 'trusted', operator: 'DoesNotExist' },
    ];
    const namespaceSelector = { matchLabels: { tenant: 'true' }, matchExpressions };
    const limits = { locations: ['fsn1'], maxBalancers: 999999, public: false, adopt: 'never', certificates: [] };
    const rules = [{ namespaces: ['no', '*-x'], namespaceSelector, types: [1, 'lb21'], ...limits }];
    const [none, some] = await Promise.all([mounted(null), mounted({ deny: ['open-to-all'], rules })]);
    expect(none.policy).toEqual({ deny: [], rules: [] });
    const labels = { tenant: 'true', 'example.com/tier': '1' };
    expect(limitsFor(some.policy, 'no', labels)).toEqual({ rule: 1, types: ['1', 'lb21'], ...limits });
    expect(limitsFor(some.policy, 'no', { ...labels, trusted: '' }).rule).toBe('none');
    expect(some.pods).toEqual(none.pods);
  });

  test.each([
    [{ deny: ['open-to-al'] }, 'deny'],
    [{ rules: [{ maxBalancer: 1 }] }, 'maxBalancer'],
    [{ rules: [{ namespaceSelector: { matchExpressions: [{ key: 'a', operator: 'In' }] } }] }, 'values'],
  ])('%j is refused by the schema', (policy, complaint) => expect(renderChart({ policy })).rejects.toThrow(complaint));

  test('may deny every warning that the file may', () => {
    const codes = { ...ADMISSION_CODES, ...CLUSTER_CODES };
    const { properties } = JSON.parse(readFileSync(join(CHART, 'values.schema.json'), 'utf8'));
    const inSchema = properties.policy.properties.deny.items.enum;
    const warnings = DENIABLE_CODES.filter((code) => codes[code].severity === 'warning');
    expect(inSchema, 'the codes under policy.deny in values.schema.json').toEqual(expect.arrayContaining(warnings));
    expect(DENIABLE_CODES).toEqual(expect.arrayContaining(inSchema));
  });
});
