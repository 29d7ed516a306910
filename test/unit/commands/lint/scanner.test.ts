import { mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { temporaryFolder } from '../../../../dev/sandbox/reaper.ts';
import { KEY } from '../../webhook/client.ts';
import { lint, manifest, report } from './command.ts';

const K = `${KEY}location`;
const ESCAPED = K.replaceAll('.', '\\\\.');

function folderWith(files) {
  const cwd = temporaryFolder('lint-scanner');
  for (const [name, text] of Object.entries(files)) {
    mkdirSync(dirname(join(cwd, name)), { recursive: true });
    writeFileSync(join(cwd, name), text as string);
  }
  return cwd;
}

test.each([
  ['main.tf', `annotations = {\n  "${KEY}name" = var.name\n  "${K}" = "NBG1" # near us\n}`],
  ['main.tf', `set {\n  name  = "services[0].annotations.${ESCAPED}"\n  type  = "string"\n  value = "NBG1"\n}`],
  ['main.tf', `values = <<-EOT\n  name: \${var.name}\n  annotations:\n    ${K}: NBG1\nEOT`],
  ['service.yaml.j2', `{% if edge %}\nannotations:\n  "${K}": NBG1\n{% endif %}`],
  ['ansible.yml', `{% for site in sites %}\n- name: ${ESCAPED}\n  value: NBG1\n{% endfor %}`],
  ['service.yaml', `${manifest()}---\nname: {{ .Release.Name }}\nannotations: { ${K}: NBG1, a: b }`],
  ['values.tftpl', `%{ if edge ~}\n${K}: 'NBG1'\n%{ endif ~}`],
  ['setup', `#!/bin/sh\nkubectl annotate service web \\\n  --overwrite ${K}=NBG1 a=b`],
  ['setup.sh', `helm install web . --set service.annotations."${ESCAPED}"=NBG1,a=b`],
  ['setup.sh', `kubectl patch service web -p "{\\"metadata\\":{\\"annotations\\":{\\"${K}\\":\\"NBG1\\"}}}"`],
  [
    'Makefile',
    `web:\n\tkubectl patch service web -p '[{"path":"/metadata/annotations/${K.replace('/', '~1')}","value":"NBG1"}]'`,
  ],
  ['index.ts', `const annotations = { '${K}': 'NBG1' };`],
  ['wrapped.ts', `const annotations = {\n  '${K}':\n    'NBG1',\n};`],
  ['all.sh', `kubectl get service -o name | grep web | xargs -I{} kubectl annotate {} ${K}=NBG1`],
  ['clean.sh', `rm -f \\\n  /*.tmp\nkubectl annotate service web ${K}=NBG1`],
  ['stack.py', `annotations["${K}"] = "NBG1"`],
  ['main.go', `Annotations: pulumi.StringMap{\n\t"${K}": pulumi.String("NBG1"),\n},`],
  ['Stack.java', `annotations.put("${K}", "NBG1");`],
  ['Stack.cs', `Annotations = { { "${K}", "NBG1" } },`],
  ['service.rb', `{ "${K}" => "NBG1" }`],
  ['service.jsonnet', `/* The edge. */\n{ annotations+: { '${K}': 'NBG1' } }`],
  ['service.cue', `#Service: annotations: {\n\t"${K}": "NBG1"\n}`.replace('#Service', 'service')],
  ['service.nix', `{ annotations."${K}" = "NBG1"; }`],
])('%s: the literal value is judged at its place in %j', async (name, text) => {
  const cwd = folderWith({ [name]: text.replaceAll('\n', '\r\n') });
  for (const path of ['.', name]) {
    const { code, findings } = await report([path], { cwd });
    expect({ code, findings }).toMatchObject({ code: 1, findings: [{ code: 'not-offered', file: name }] });
    expect(text.split('\n')[findings[0].line - 1].slice(findings[0].column - 1)).toMatch(
      /^(pulumi.String\()?\\?["']?NBG1/,
    );
  }
});

test.each([
  `"${K}" = var.location`,
  `"${K}"=location;`,
  `"${K}": location,`,
  `"${K}": location`,
  `"${K}" = "\${var.city}1"`,
  `"${K}" = "nbg" + number`,
  `"${K}": "nbg" if near else "hel"`,
  `"${K}": "nbg%d" % number`,
  `"${K}": f"{city}1"`,
  `"${K}": "#{city}1"`,
  `"${K}": "\\(city)1"`,
  `"${K}": string | *"nbg1"`,
  `"${K}": "Where the balancer is created"`,
  `"${KEY}ipv6-disabled" = 1 == count`,
  `${K}: {{ site }}`,
  `${K}: nbg{{ number }}`,
  `${K}: <%= site %>`,
  `${K}: MY_LOCATION`,
  `"${K}":\n"other": "NBG1"`,
  `kubectl annotate service web ${K}=$1 ${KEY}type="$2" ${KEY}protocol=\`cat protocol\``,
  `kubectl annotate service web ${K}=nbg"$NUMBER"`,
  `run("kubectl annotate service web ${K}=nbg" + number)`,
  `run("kubectl annotate service web ${K}=" + site + " --overwrite")`,
  `helm upgrade web . --set service.annotations.${ESCAPED}=null`,
])('the expression in %j is not judged, and its key is', async (text) => {
  const cwd = folderWith({ good: text, misspelt: text.replace(/location|ipv6-disabled/, 'nope') });
  expect((await report(['good'], { cwd })).findings).toEqual([]);
  const expected = text.endsWith('null') ? [] : ['unknown-annotation'];
  expect((await report(['misspelt'], { cwd })).findings.map(({ code }) => code)).toEqual(expected);
});

test.each([
  `# "${K}" = "NBG1"`,
  `a = 1 // "${K}" = "NBG1"`,
  `/*\n"${K}" = "NBG1"\n*/`,
  `{{- /*\n${K}: NBG1\n*/}}`,
  `{#\n${K}: NBG1\n#}`,
  `echo "Do not set ${K}=NBG1 here"`,
  `throw new Error("${K}: missing")`,
  `Write \`${K}: NBG1\` there`,
  `kubectl get service -o yaml | grep "${K}=NBG1"`,
  `kubectl annotate service web ${K}-`,
  `if annotations["${K}"] == "NBG1":`,
  `if key == "${KEY}ipv4":`,
  `if annotations["${KEY}ipv4"]: return`,
  `case "${KEY}id": return id`,
  `name = annotations["${K}"]\nvalue = "NBG1"`,
  `The Service is invalid: metadata.annotations[${KEY}id]: denied`,
  `keys = ["${KEY}id", "${KEY}ipv4"]`,
  `key = byZone ? "${KEY}network-zone" : "${K}"`,
  `site = annotations.get("${K}", "unknown")`,
])('%j sets nothing', async (text) => {
  const cwd = folderWith({ 'file.txt': text });
  expect(await report(['.'], { cwd })).toMatchObject({ code: 0, findings: [], checkedInPart: [] });
});

test('a constant is named as not checked', async () => {
  const cwd = folderWith({ 'keys.go': `package keys\n\nconst ID = "${KEY}id"\n` });
  const unchecked = [{ file: 'keys.go', line: 3, reason: 'unreadable-string' }];
  expect(await report(['.'], { cwd })).toMatchObject({ code: 0, findings: [], unchecked });
});

test.each(['README.md', 'terraform.tfstate', 'stack_test.go', 'test_stack.py'])(
  '%s gets only warnings',
  async (name) => {
    const cwd = folderWith({ [name]: `\`\`\`\n"${K}": "NBG1"\n\`\`\`\n` });
    expect(await report(['.'], { cwd })).toMatchObject({ code: 0, brief: ['not-offered 2:41'] });
  },
);

test.each([
  ['@SECONDS@', []],
  ['%SECONDS%', []],
  ['%C3%A9', ['invalid-value']],
])('the value %s in a manifest gives %j', async (value, codes) => {
  const { findings } = await report(['-'], { input: manifest(`${KEY}health-check-interval: "${value}"`) });
  expect(findings.map(({ code }) => code)).toEqual(codes);
});

test('a log that is too large fails the run only if it is named', async () => {
  const cwd = folderWith({ 'apply.log': `${K}: nbg1\n`.padEnd(17 * 2 ** 20) });
  expect([(await lint(['.'], { cwd })).code, (await lint(['apply.log'], { cwd })).code]).toEqual([0, 2]);
});

test('an unquoted boolean draws a warning in a template, and none in Terraform', async () => {
  const key = `${KEY}ipv6-disabled`;
  const cwd = folderWith({ 'a.yaml': `{{ if .a }}\n${key}: true\n{{ end }}`, 'b.tf': `"${key}" = true` });
  expect((await report(['.'], { cwd })).findings).toMatchObject([{ file: 'a.yaml', code: 'unquoted-value' }]);
});

test.each(['service.yaml.tmpl', 'service.txt'])('a manifest in %s is checked whole', async (name) => {
  expect(await report(['.'], { cwd: folderWith({ [name]: manifest() }) })).toMatchObject({ code: 0, checked: 1 });
});

test('a template that is piped in is refused as a template, and its literals are checked', async () => {
  const { code, findings } = await report(['-'], { input: `{% if a %}\n${K}: NBG1\n{% endif %}\n` });
  expect([code, ...findings.map((found) => found.code)]).toEqual([2, 'not-offered', 'parse-error']);
  expect(findings[1].message).toContain('template');
});

describe('a folder', () => {
  const unrelated = {
    'dashboard.json': '{ "link": "https://docs.hetzner.com/cloud", ',
    'chart/templates/service.yaml': '{{- if eq .Values.type "LoadBalancer" }}\nkind: Service\n{{- end }}\n',
    'chart/templates/namespace.yaml': 'kind: Namespace\nmetadata:\n  name: {{ .Values.name }}\n',
    'logo.png': `\x89PNG\0\0${K}=NBG1`,
    '.terraform/modules/edge/main.tf': `"${K}" = "NBG1"`,
  };

  test('draws no word about files that hold no balancer', async () => {
    const cwd = folderWith({ ...unrelated, 'web.yaml': manifest() });
    symlinkSync('gone', join(cwd, 'link.yaml'));
    expect(await report(['.'], { cwd })).toMatchObject({ code: 0, checked: 1, findings: [], unchecked: [] });
    const named = await lint(['--skip-templates', ...Object.keys(unrelated).slice(0, -1), 'web.yaml'], { cwd });
    expect(named).toMatchObject({ code: 0, stdout: expect.stringMatching(/^Checked 1 Service[^\n]*\n$/) });
  });

  test.each([
    ['far into a large file', `${'# padding\n'.repeat(50_000)}${manifest(`${KEY}nope: x`)}`, 'unknown-annotation'],
    ['across two reads', `${'#'.repeat(2 ** 16 - 10)}\n${K}: NBG1`, 'not-offered'],
    ['in UTF-16', Buffer.from(`\ufeff${K}: NBG1`, 'utf16le'), 'not-offered'],
    ['with a misspelt prefix', 'loadbalancer.hetzer.cloud/location: nbg1', 'unknown-annotation'],
    ['with no annotations', manifest().replace(/ +(annotations|load-).*\n/g, ''), 'missing-name'],
    ['in a broken file', `${manifest()}a: b: c`, 'parse-error'],
  ])('gives a balancer %s', async (_, text, code) => {
    const { findings } = await report(['.'], { cwd: folderWith({ 'web.yaml': text }) });
    expect(findings[0]).toMatchObject({ code });
  });
});
