import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { run } from '../../../../dev/sandbox/processes.ts';
import { PRODUCT } from '../../../../dev/sandbox/product.ts';
import { temporaryFolder } from '../../../../dev/sandbox/reaper.ts';
import { findingText, githubReport, jsonReport, sarifReport } from '../../../../src/cli/output/lint.ts';
import { LOOPBACK } from '../../cli/standalone.ts';
import { KEY, service } from '../../webhook/client.ts';
import { lint, lintInProcess, manifest } from './command.ts';

/** It stands for a credential. Any four characters of it in a row count as a leak. */
const MARK = 'Zq7Zq7Zq7Zq7';
const LEAK = /Zq7Z|q7Zq|7Zq7/;
const FORMATS = ['text', 'json', 'github', 'sarif'];
const cwd = temporaryFolder('lint-secrets');

const textOf = ({ findings }) => findings.map((found) => findingText(found, (_, text) => text)).join('');
const everyFormatOf = (report) => textOf(report) + jsonReport(report) + githubReport(report) + sarifReport(report, '1');
const secretWith = (line) => `apiVersion: v1\nkind: Secret\nmetadata: { name: hcloud }\nstringData:\n  ${line}\n`;

function fileWith(name, text) {
  writeFileSync(join(cwd, name), text);
  return join(cwd, name);
}

test.each([
  `token: ${MARK}: x`,
  `token: "${MARK}`,
  `token: "\\U${MARK}"`,
  `token: |${MARK}`,
  `token: *${MARK}`,
  `token: !${MARK}!`,
  `token: !a!${MARK} x`,
  `token: @${MARK}`,
  `token: [${MARK}`,
  `token: ${MARK}{{ x }}: y`,
  `\ttoken: ${MARK}`,
])('the broken line %j of a Secret is located, and is in no format', async (line) => {
  const report = await lintInProcess(['-'], { input: secretWith(line) });
  expect(report.findings).toMatchObject([{ code: 'parse-error', position: { line: 5 } }]);
  expect(everyFormatOf(report)).not.toMatch(LEAK);
});

describe("a finding's line", () => {
  const items = [{ kind: 'Secret', stringData: { token: MARK } }, service({ [`${KEY}location`]: 'NBG1' })];

  test.each([
    ['JSON on one line', JSON.stringify({ kind: 'List', token: MARK, items })],
    ['a flow map', `a: { token: ${MARK}, ${KEY}location: NBG1 }`],
    ['a command', `run: helm install --set token=${MARK},a.annotations.${KEY}location=NBG1`],
    ['a string of YAML', `values: "token: ${MARK}\\n${KEY}location: NBG1"`],
  ])('is not shown in %s', async (_, input) => {
    const text = textOf(await lintInProcess(['-'], { input }));
    expect(text).toContain('error not-offered');
    expect(text).not.toMatch(/ \| /);
    expect(text).not.toMatch(LEAK);
  });

  test.each([
    [manifest(`${KEY}type: LB11 # ${MARK}`), `8 | ${KEY}type: LB11 ...\n`],
    [`{\n  "${KEY}type": "LB11", "token": "${MARK}"\n}`, `2 | "${KEY}type": "LB11" ...\n`],
    [manifest().replace('80', '"80"'), '11 | - port: "80"\n'],
  ])('ends with the value in %j', async (input, excerpt) => {
    expect(textOf(await lintInProcess(['-'], { input }))).toContain(excerpt);
  });
});

describe('a file of credentials that is passed by mistake', () => {
  const CONTENTS = [MARK, `${MARK}: x`, `${MARK}: x\n${MARK}: y`, `*${MARK}`, `|${MARK}`, `- ${MARK}`];

  async function refusal(...args) {
    const env = { ...process.env, ...LOOPBACK, KUBECONFIG: join(cwd, 'missing') };
    const { code, stdout, stderr } = await run(process.execPath, [PRODUCT, ...args], { env, input: '' });
    expect(stdout + stderr).not.toMatch(LEAK);
    expect(code).toBe(2);
    return stderr;
  }

  test.each(CONTENTS)('is not quoted as a policy when it holds %j', async (text) => {
    expect(await refusal('lint', '--policy-file', fileWith('token', text))).toMatch(/The policy in .*token, line \d/);
  });

  test.each([
    'serve --standalone --policy-file FILE',
    'serve --standalone --tls-cert-file FILE --tls-key-file FILE',
    'serve --kubeconfig FILE',
    'doctor --policy-file FILE',
    'plan --policy-file FILE',
    'list --kubeconfig FILE',
  ])('is named and not quoted by %s', async (command) => {
    const file = fileWith('token', `${MARK}\n`);
    expect(await refusal(...command.split(' ').map((word) => (word === 'FILE' ? file : word)))).toContain(file);
  });
});

test.each(FORMATS)("%s lets no command of GitHub's runner through in a file's name", async (format) => {
  const files = [fileWith('##[error]a.yaml', 'a: b: c'), fileWith('##[error]b.yaml', manifest(`${KEY}nope: x`))];
  const found = await lint(['--format', format, ...files]);
  const refused = await lint(['--format', format, '--policy-file', files[0]], { input: '' });
  for (const { stdout, stderr } of [found, refused]) {
    expect(stderr).toContain('##\\u005berror]a.yaml');
    expect(stdout + stderr).not.toContain('##[');
  }
  if (format === 'json') expect(JSON.parse(found.stdout).findings.map(({ file }) => file)).toEqual(files);
});

test('a key that is pasted in place of the name of a certificate is in no format', async () => {
  const input = manifest(`${KEY}http-certificates: "-----BEGIN PRIVATE KEY-----\\n${MARK}\\n"`);
  const report = await lintInProcess(['-'], { input });
  expect(report.findings).toMatchObject([{ code: 'invalid-value' }]);
  expect(everyFormatOf(report)).not.toMatch(LEAK);
});
