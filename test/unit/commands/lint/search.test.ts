import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { stringify } from 'yaml';
import { temporaryFolder } from '../../../../dev/sandbox/reaper.ts';
import { KEY } from '../../webhook/client.ts';
import { lint, manifest, report } from './command.ts';

const BAD = `${KEY}location: NBG1`;
const POINTER = '/metadata/annotations/load-balancer.hetzner.cloud~1location';
const HELM_PATH = String.raw`service.annotations.load-balancer\.hetzner\.cloud/location`;

const run = (input, options = {}) => report(['-'], { input, ...options });
const codesOf = ({ findings }) => findings.map(({ severity, code }) => `${severity} ${code}`);
const indented = (text) => text.replace(/^/gm, '  ');
const object = (apiVersion, kind, rest) => `apiVersion: ${apiVersion}\nkind: ${kind}\n${rest}`;
const annotated = (...lines) => `metadata:\n  annotations:\n    ${lines.join('\n    ')}\n`;

/** The text of the input from where the finding points. */
const textAt = (input, { line, column }) => input.split(/\r?\n/)[line - 1].slice(column - 1);

describe('a repository', () => {
  test('is checked whole, in part and not at all, and says which', async () => {
    const { findings, checked, checkedInPart, unchecked, code } = await report(['repository']);
    const place = ({ file, line, column }) => `${file.replace('repository/', '')}:${line}:${column}`;
    expect(findings.map((found) => `${place(found)} ${found.severity} ${found.code}`)).toEqual([
      'argo-application.yaml:11:49 error not-offered',
      'argo-application.yaml:16:58 warning unquoted-value',
      'argo-application.yaml:19:20 error invalid-value',
      'chart/values.yaml:4:52 error invalid-value',
      'chart/values.yaml:6:5 warning no-effect',
      'production/kustomization.yaml:14:16 error invalid-value',
      'talos.yaml:9:11 error missing-location',
    ]);
    expect([code, checked, checkedInPart.length]).toEqual([1, 2, 7]);
    expect(unchecked.map((each) => `${place(each)} ${each.reason}`)).toEqual([
      'chart/templates/service.yaml:4:9 template',
      'chart/values.yaml:6:5 no-effect',
    ]);
  });

  test('a patch that is passed alone is still known by its kustomization', async () => {
    expect(await report(['repository/production/ports.yaml'])).toMatchObject({ findings: [], checked: 0 });
  });

  test('a base is denied for what no overlay in the run gives it', async () => {
    expect(codesOf(await report(['repository/base']))).toEqual(['error missing-name', 'error missing-location']);
  });

  test.each([
    [0, ['--strict', 'repository/chart/templates']],
    [1, ['--fail-on-empty', 'repository/chart/templates']],
    [2, ['repository/chart/templates/service.yaml']],
    [2, ['--fail-on-empty', 'repository/chart/templates/service.yaml']],
    [0, ['--skip-templates', 'repository/chart/templates/service.yaml']],
    [0, ['--fail-on-empty', 'repository/production/ports.yaml']],
    [1, ['--fail-on-empty', '-']],
  ])('exits %i with %j', async (code, args) => {
    expect((await lint(args, { input: '' })).code).toBe(code);
  });
});

describe('a value is found, with its position, in', () => {
  test.each([
    ['any map', `a:\n  - b:\n      ${BAD}`],
    ['JSON', `{"a": {"${KEY}location": "NBG1"}}`],
    ['a literal block', `a: |2 # ${BAD}\n\n   b:\n     ${BAD}`],
    ['a folded block', `a: >-\n  {b: 1,\n  ${BAD}}`],
    ['single quotes', `a: '{''b'': ''it''''s'',\n\n  ${BAD}}'`],
    ['double quotes', `a: "b: \\"\\u00e9\\U0001F600\\x41\\\\\\\\\\"\\nc:\\n\\\n  \\ \\x20${BAD}\\n"`],
    ['JSON in JSON', JSON.stringify({ a: JSON.stringify({ b: '😀', [`${KEY}location`]: 'NBG1' }) })],
    ['a string in a string', `a: |\n  b: |\n    c: "${BAD}"`],
    ['a JSON patch', `- op: replace\n  path: ${POINTER}\n  value: NBG1`],
    ['a JSON patch of the whole map', `- op: add\n  path: /metadata/annotations\n  value:\n    ${BAD}`],
    ['an inline JSON patch', `patches:\n- patch: '[{"op": "add", "path": "${POINTER}", "value": "NBG1"}]'`],
    [
      'an inline strategic patch',
      `patchesStrategicMerge:\n- |\n${indented(
        manifest()
          .replace('nbg1', 'NBG1')
          .replace(/.*\/name.*\n/, ''),
      )}`,
    ],
    ['a key that a policy adds', `mutate:\n  annotations:\n    +(${KEY}location): NBG1`],
    ['a Helm path as a key', `set:\n  ${HELM_PATH}: NBG1`],
    ['a field path', `patches:\n- path: metadata.annotations.[${KEY}location]\n  value: NBG1`],
    [
      'a parameter that a patch adds',
      `- op: add\n  path: /spec/parameters/-\n  value:\n    name: ${HELM_PATH}\n    value: NBG1`,
    ],
    ['Terraform in a string', `a: |\n  annotations = {\n    "${KEY}location" = "NBG1"\n  }`],
    ['a command', `- shell: helm install x --set a=b,${HELM_PATH}=NBG1,c=d --wait`],
    ['a here document', `run: |\n  kubectl apply -f - <<EOF\n  metadata:\n    annotations:\n      ${BAD}\n  EOF`],
    [
      'a template in a string',
      `values: |\n  name: {{ .cluster }}\n  annotations:\n    ${KEY}name: {{ .cluster }}\n    ${BAD}`,
    ],
    ['an anchor that is used twice', `a: &a\n  ${BAD}\nb: *a\nc:\n  <<: *a\n  ${KEY}name: c`],
    [
      "an Istio Gateway's own annotations",
      object('gateway.networking.k8s.io/v1', 'Gateway', `${annotated(BAD)}spec: {gatewayClassName: istio}`),
    ],
    [
      'an Ingress that is said to pass them on',
      object('networking.k8s.io/v1', 'Ingress', annotated(BAD, 'hcloud-warden/accept: no-effect')),
    ],
  ])('%s', async (_, text) => {
    for (const input of [text, `\ufeff${text.replaceAll('\n', '\r\n')}`]) {
      const result = await run(input);
      expect(codesOf(result)).toEqual(['error not-offered']);
      expect(textAt(input.replace('\ufeff', ''), result.findings[0])).toMatch(/^(\\?")?NBG1/);
    }
  });

  test('strings of any style inside each other', async () => {
    const style = fc.record({
      defaultStringType: fc.constantFrom('BLOCK_LITERAL', 'BLOCK_FOLDED', 'QUOTE_DOUBLE', 'QUOTE_SINGLE'),
      lineWidth: fc.constantFrom(0, 40, 80),
      noise: fc.string({ unit: fc.constantFrom('a', ' ', '"', "'", '\\', '\n', '\t', 'é', '😀', '#', '\u00a0') }),
    });
    const property = fc.asyncProperty(fc.array(style, { minLength: 1, maxLength: 3 }), async (styles) => {
      const input = styles.reduce(
        (inner, { noise, ...options }) =>
          stringify({ inner: `a: ${JSON.stringify(noise)}\n${inner}` }, { ...options, defaultKeyType: 'PLAIN' }),
        `${KEY}location: Z\n`,
      );
      const { findings } = await run(input);
      expect(findings.map((found) => textAt(input, found)[0])).toEqual(['Z']);
    });
    await fc.assert(property, { numRuns: 200 });
  });
});

test.each([
  ['an Ingress', object('networking.k8s.io/v1', 'Ingress', annotated(BAD))],
  ['a HelmRelease itself', object('helm.toolkit.fluxcd.io/v2', 'HelmRelease', annotated(BAD))],
  [
    "a Gateway's own annotations",
    object('gateway.networking.k8s.io/v1', 'Gateway', `${annotated(BAD)}spec: {gatewayClassName: eg}`),
  ],
  ['a pod template', object('apps/v1', 'Deployment', `spec:\n  template:\n${indented(indented(annotated(BAD)))}`)],
  ['labels', `service:\n  labels:\n    ${BAD}`],
  ['the wrong level of a Service', manifest().replace('spec:', `  ${BAD}\nspec:`)],
  ['a NodePort Service', manifest().replace('LoadBalancer', 'NodePort')],
  ['a Service with no type', manifest().replace('type: LoadBalancer', 'selector: {app: web}')],
  ['a map that a later one replaces', `a:\n  ${BAD}\na: {}`],
  [
    'a patch for an Ingress',
    `patches:\n- target: {kind: Ingress}\n  patch: |\n    - {op: add, path: ${POINTER}, value: NBG1}`,
  ],
])('annotations on %s have no effect', async (_, input) => {
  expect(codesOf(await run(input))).toEqual(['warning no-effect']);
});

test.each([
  [
    'a Gateway patch',
    object(
      'gateway.networking.k8s.io/v1',
      'Gateway',
      `spec:\n  infrastructure:\n    annotations:\n      ${KEY}type: lb21`,
    ),
  ],
  ['a patch that sets the type', object('v1', 'Service', 'spec: {type: LoadBalancer}')],
  [
    'a patch with a directive',
    object('v1', 'Service', 'spec: {type: LoadBalancer, ports: [{$patch: replace}, {port: 80}]}'),
  ],
  [
    'what needs the rest of the Service',
    `a:\n  ${KEY}protocol: https\n  hcloud-warden/port.443.http-redirect-http: "true"`,
  ],
  [
    'a key that is removed',
    `a:\n  ${KEY}id: null\nb:\n- {op: remove, path: ${POINTER}x}\n- {op: test, path: ${POINTER}, value: x}`,
  ],
  ["hcloud-warden's labels", 'namespaceLabels:\n  hcloud-warden/ignore: "true"'],
  ['a pattern of a policy', `validate:\n  pattern:\n    annotations:\n      ${KEY}protocol: "?*"`],
  ['a schema', `properties:\n  ${KEY}protocol: {type: string}`],
  [
    "kubectl's copies",
    manifest(`kubectl.kubernetes.io/last-applied-configuration: '{"${KEY}id": "1"}'`).replace(
      'spec:',
      `  managedFields: [{"f:${KEY}name": {}}]\nspec:`,
    ),
  ],
  ['prose and comments', `a: "Set ${KEY}protocol: it matters"\nb: |\n  # ${BAD}\n  c: d`],
  ['a variable for a port', manifest().replace('80', `\${PORT}`)],
  ['a variable for the type', manifest().replace('LoadBalancer', '"{{ type }}"')],
  [
    'a variable for all annotations',
    object('v1', 'Service', 'metadata: {annotations: "{{ all }}"}\nspec: {type: LoadBalancer, ports: [{port: 80}]}'),
  ],
  ['what depends on a variable', manifest(`${KEY}protocol: \${PROTOCOL}`, `${KEY}http-redirect-http: "true"`)],
])('finds nothing wrong with %s', async (_, input) => {
  expect((await run(input)).findings).toEqual([]);
});

test.each([`\${A}`, `a.\${A:=b}`, '$A', '$(A)', '"{{ a }}"', '<path:a#b>', '__A__', 'ref+vault://a'])(
  'does not judge %s, but the rest of its Service',
  async (value) => {
    const result = await run(manifest(`${KEY}hostname: ${value}`, `${KEY}nope: ${value}`, `${KEY}protocol: https`));
    expect(codesOf(result)).toEqual(['warning unknown-annotation', 'error missing-certificate']);
    expect([result.checked, result.checkedInPart.length]).toEqual([0, 1]);
  },
);

test.each([
  ['annotations', `service:\n  annotations:\n  ${KEY}location: nbg1`],
  ['serviceAnnotations', `serviceAnnotations: {}\n${KEY}location: nbg1`],
  ['annotations', `values: |\n  service:\n    annotations:\n    ${KEY}location: nbg1`],
])('an annotation beside an empty %s has no effect', async (key, input) => {
  const remedy = `Indent the annotations under "${key}".`;
  expect(await run(input)).toMatchObject({ findings: [{ code: 'no-effect', remedy }], checkedInPart: [] });
});

test('a JSON patch needs ~1 for the slash of a key', async () => {
  const { findings } = await run(`- {op: add, path: ${POINTER.replace('~1', '/')}, value: nbg1}`);
  expect(findings).toMatchObject([{ code: 'wrong-type', remedy: expect.stringContaining('cloud~1location') }]);
});

test('an invalid type is not taken for ClusterIP', async () => {
  const input = manifest().replace('type: LoadBalancer', 'type: Balancer\n  selector: {app: web}');
  expect(codesOf(await run(input))).toEqual(['error wrong-type']);
});

test('the summary says what was checked whole, in part and not at all', async () => {
  expect((await lint(['repository'])).stdout.split('\n').slice(-6, -1)).toEqual([
    'Checked 7 files: 5 errors, 2 warnings.',
    'Checked whole: 2 Services.',
    'Checked in part: 7 sets of annotations (values, patches, unfilled variables).',
    'Not checked (a template): repository/chart/templates/service.yaml:4:9',
    'Not checked (no effect): repository/chart/values.yaml:6:5',
  ]);
});

test.each([
  [0, 'a: b\n{% if c %}\nd: e\n{% endif %}\n'],
  [0, `ports: [{ port: \${PORT} }]`],
  [0, `a: |\n\${values}\nb: c`],
  [2, 'alert: |\n  {{ $labels.pod }}\na: b: c\n'],
])('a folder exits %i with the file %j', async (code, text) => {
  const cwd = temporaryFolder('lint-template');
  writeFileSync(join(cwd, 'file.yaml'), `type: LoadBalancer\n${text}`);
  const unchecked = code === 0 ? [{ file: 'file.yaml', reason: 'template' }] : [];
  expect(await report(['.'], { cwd })).toMatchObject({ code, unchecked });
});

test('accepts warnings in a Service and in values, and no error under any enforcement', async () => {
  const accept = 'hcloud-warden/accept: unknown-annotation,unquoted-value,not-offered';
  expect(codesOf(await run(manifest(accept, `${KEY}nope: 1`)))).toEqual(['error unquoted-value']);
  expect(codesOf(await run(`a:\n  ${accept}\n  ${KEY}nope: 1\n  ${BAD}`))).toEqual(['error not-offered']);
  const softened = await run(`a:\n  ${accept}\n  ${BAD}`, { flags: { enforcement: 'warn' } });
  expect(codesOf(softened)).toEqual(['warning not-offered']);
});

const inStrings = (depth) => Array.from({ length: depth }).reduce((inner) => `a: |\n${indented(inner)}`, BAD);
const aliasChain = (count, write) =>
  Array.from({ length: count }, (_, at) => `a${at + 1}: &a${at + 1} ${write(`*a${at}`)}`).join('\n');

test.each([
  ['5 levels', inStrings(6)],
  ['aliases expand', `a: |\n${indented(`a0: &a0 {${BAD}}\n${aliasChain(30, (alias) => `[${alias}, ${alias}]`)}`)}`],
  ['200 levels', `a: "${BAD}\\nb: ${'['.repeat(10_000)}"`],
  ['With this alias', `a0: &a0 x\n${aliasChain(60, (alias) => `${'['.repeat(150)}${alias}${']'.repeat(150)}`)}`],
])('refuses what passes the limit: %s', async (words, input) => {
  const findings = [{ code: 'parse-error', message: expect.stringContaining(words) }];
  expect(await run(input)).toMatchObject({ code: 2, findings });
});

test('reads strings down to the limit', async () => {
  expect(codesOf(await run(inStrings(5)))).toEqual(['error not-offered']);
});
