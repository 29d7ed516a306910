import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { temporaryFolder } from '../../../../dev/sandbox/reaper.ts';
import { KEY, service } from '../../webhook/client.ts';
import { FIXTURES, manifest, report } from './command.ts';

const INGRESS = readFileSync(join(FIXTURES, 'ingress.yaml'), 'utf8');
const IN_INGRESS = ['not-offered 8:43', 'unquoted-value 9:53', 'unknown-annotation 10:5'];
const JSON_SERVICE = JSON.stringify(service());

test('finds Services and Gateways among other kinds, and points through anchors and merges', async () => {
  expect(await report(['rendered.yaml'])).toMatchObject({
    code: 1,
    checked: 2,
    outOfScope: 1,
    brief: ['invalid-value 27:60', 'not-offered 28:33', 'read-only-annotation 55:7', 'unsupported-protocol 56:3'],
  });
});

test.each([
  ['CRLF', INGRESS.replaceAll('\n', '\r\n')],
  ['CR', INGRESS.replaceAll('\n', '\r')],
  ['a BOM', `\ufeff${INGRESS}`],
  ['UTF-16LE', Buffer.from(`\ufeff${INGRESS}`, 'utf16le')],
  ['UTF-16BE', Buffer.from(`\ufeff${INGRESS}`, 'utf16le').swap16()],
  ['UTF-16 with no BOM', Buffer.from(INGRESS, 'utf16le')],
])('gives the same positions with %s', async (_, input) => {
  expect((await report(['-'], { input })).brief).toEqual(IN_INGRESS);
});

test.each([
  ['JSON objects in a row', `${JSON_SERVICE}${JSON_SERVICE}\n${JSON.stringify(service(), null, '\t')}`, 3],
  ['a JSON array', `[${JSON_SERVICE},${JSON_SERVICE}]`, 2],
  ['a ServiceList', JSON.stringify({ kind: 'ServiceList', items: [{ ...service(), kind: undefined }] }), 1],
  ['directives and end markers', `%YAML 1.1\n---\n${manifest()}...\n---\n\ufeff${manifest()}...\n---\n`, 2],
  ['nothing', '', 0],
])('reads %s', async (_, input, checked) => {
  expect(await report(['-'], { input })).toMatchObject({ code: 0, checked, findings: [] });
});

test('reads as text exactly the values that kubectl does', async () => {
  const others = 'true yes No ON y 12 -1 1.5 1e3 .5 0x1F 0o17 017 089 1_000 .inf'.split(' ');
  const texts = [
    'yEs',
    '1:30',
    '2001-01-01',
    '1.2.3',
    '200,201',
    '1e999',
    '_1',
    '.',
    '0x',
    '!!str 12',
    '"on"',
    '~',
    '',
  ];
  const input = manifest(...[...others, ...texts].map((value, at) => `k${at}: ${value}`));
  const { findings } = await report(['-'], { input });
  expect(findings.map(({ code, remedy }) => `${code} ${remedy}`)).toEqual(
    others.map((value) => `unquoted-value Write "${value}".`),
  );
});

test('finds an unquoted number on a key that does not exist (hetznercloud/hcloud-cloud-controller-manager#78)', async () => {
  const { code, findings } = await report(['-'], { input: manifest(`${KEY}port: 8080`) });
  expect([code, findings.map((found) => found.code).sort()]).toEqual([1, ['unknown-annotation', 'unquoted-value']]);
});

test('gives one fix for a value that is wrong with or without quotes', async () => {
  const { findings } = await report(['-'], { input: manifest(`${KEY}ipv6-disabled: yes`) });
  expect(findings.map(({ remedy }) => remedy)).toEqual(['Write "true".', 'Write "true".']);
});

test.each([
  ['a null value is empty', manifest(`${KEY}protocol:`), ['invalid-value 8:5']],
  ['the last duplicate counts', manifest(`${KEY}location: NBG1`), ['duplicate-key 8:5', 'not-offered 8:43']],
  ['a merge replaces the keys above it', manifest(`<<: {${KEY}location: NBG1}`), ['not-offered 8:48']],
  ['a key replaces the merge above it', manifest(`<<: {${KEY}type: LB11}`, `${KEY}type: lb11`), []],
  ['a missing key belongs under its map', manifest().replace(/.*location.*\n/, ''), ['missing-location 5:3']],
  ['a quoted port is refused', manifest().replace('80', '"80"'), ['wrong-type 11:13']],
  ['a port needs a number', manifest().replace('port: 80', 'name: http'), ['wrong-type 11:7']],
  ['a misspelt type hides no Service', manifest().replace('LoadBalancer', 'loadbalancer'), ['wrong-type 9:9']],
  ['nor does a misspelt kind', manifest().replace('Service', 'service'), ['wrong-type 2:7']],
  ['a list is not text', manifest('ids: [a, b]'), ['wrong-type 8:10']],
  ['a missing --- hides no Service', `${manifest()}kind: ConfigMap\n`, ['duplicate-key 12:1']],
  [
    'the ignore label needs quotes',
    manifest().replace('name: web', 'labels: {hcloud-warden/ignore: true}'),
    ['unquoted-value 4:34'],
  ],
])('%s', async (_, input, brief) => {
  expect((await report(['-'], { input })).brief).toEqual(brief);
});

const BOMB = Array.from({ length: 30 }, (_, at) => `a${at + 1}: &a${at + 1} [*a${at}, *a${at}, *a${at}]`).join('\n');

test.each([
  ['a tab', 'a:\n\tb: c', 'Tabs'],
  ['an open quote', 'a: "b', 'quote'],
  ['an alias inside its anchor', 'a: &a [*a]', 'no complete anchor'],
  ['a template value', 'name: {{ .Release.Name }}', 'helm template'],
  ['a template in quotes', 'name: "{{ include "name" . }}"', 'helm template'],
  ['a non-breaking space', 'a: b\nc:\u00a0d', 'non-breaking'],
  ['an alias bomb', `a0: &a0 x\n${BOMB}`, 'aliases expand'],
  ['deep nesting', '['.repeat(100_000), 'nesting'],
])('refuses %s, and checks what came before it and the other files', async (_, broken, words) => {
  const { code, checked, findings } = await report(['-', 'ingress.yaml'], { input: `${manifest()}---\n${broken}\n` });
  expect({ code, checked }).toEqual({ code: 2, checked: 2 });
  expect(findings[0]).toMatchObject({ code: 'parse-error', file: '<stdin>' });
  expect(findings[0].line).toBeGreaterThan(12);
  expect(findings[0].message + findings[0].remedy).toContain(words);
});

test.each([
  ['no such file', ['missing.yaml'], () => ''],
  ['16 MiB', ['-'], () => '#'.repeat(16 * 2 ** 20 + 1)],
  ['not UTF-8', ['-'], () => 'PK\x03\x04\0\0'],
])('says "%s"', async (words, paths, input) => {
  const findings = [{ code: 'unreadable-file', message: expect.stringContaining(words) }];
  expect(await report(paths, { input: input() })).toMatchObject({ code: 2, findings });
});

test('walks folders in order, each file once, and skips link loops', async () => {
  const cwd = temporaryFolder('lint');
  for (const folder of ['a', '.git', 'node_modules']) mkdirSync(join(cwd, folder));
  for (const file of ['z.YAML', 'a/b.yml', 'c.json', 'notes.txt', '.git/x.yaml', 'node_modules/x.yaml']) {
    writeFileSync(join(cwd, file), manifest(`${KEY}nope: x`));
  }
  symlinkSync('..', join(cwd, 'a/up'));
  symlinkSync('self', join(cwd, 'self'));
  const { code, findings } = await report(['.', 'c.json'], { cwd });
  expect(findings.map(({ file }) => file)).toEqual(['a/b.yml', 'c.json', 'notes.txt', 'z.YAML']);
  expect(code).toBe(0);
});

test('honours the ignore label of a Namespace anywhere in the input', async () => {
  const input = 'kind: Namespace\nmetadata: {name: edge, labels: {hcloud-warden/ignore: "true"}}';
  expect(await report(['ingress.yaml', '-'], { input })).toMatchObject({ code: 0, checked: 0, outOfScope: 1 });
});

test('denies a control-plane Service only for a namespace that it states', async () => {
  const input = `${manifest('hcloud-warden/targets: control-plane').replace('80', '6443')}  loadBalancerClass: hcloud-warden/load-balancer\n`;
  const inEdge = input.replace('name: web', 'namespace: edge');
  expect((await report(['-'], { input })).brief).toEqual([]);
  expect((await report(['-'], { input: inEdge })).brief).toEqual(['control-plane-not-allowed 8:5']);
  expect((await report(['-'], { input: inEdge, flags: { namespace: 'edge' } })).brief).toEqual([]);
});
