import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect, test } from 'vitest';
import { PRODUCT, PROJECT_ROOT } from '../../../../dev/sandbox/product.ts';
import { temporaryFolder } from '../../../../dev/sandbox/reaper.ts';
import { FINDINGS_PAGE, findingsPage } from '../../../../scripts/generate-docs.ts';
import { githubReport, sarifReport } from '../../../../src/cli/output/lint.ts';
import { KEY } from '../../webhook/client.ts';
import { lint, lintInProcess, manifest } from './command.ts';

const WARNED = manifest(`${KEY}nope: x`);
const MANY = `${WARNED}---\n`.repeat(1000);
const ODD_NAME = 'a, 100%:\n\x1b.yaml';
const cwd = temporaryFolder('lint-output');
writeFileSync(join(cwd, ODD_NAME), manifest(`${KEY}protocol: "5%{0}\u202e" # \x1b[2J`));

test('the manual shows real output and every code', async () => {
  const { stdout } = await lint(['ingress.yaml']);
  expect(readFileSync(join(PROJECT_ROOT, 'docs/reference/lint.md'), 'utf8')).toContain(
    `lint ingress.yaml\n${stdout}\`\`\``,
  );
  expect(readFileSync(FINDINGS_PAGE, 'utf8'), 'run npm run generate:docs').toBe(findingsPage());
});

test.each(['--help', '.'])('lint %s fits in 80 columns', async (arg) => {
  const lines = (await lint([arg])).stdout.split('\n');
  expect(lines.length).toBeGreaterThan(20);
  expect(lines.filter((line) => line.length > 80)).toEqual([]);
});

test.each([
  [0, [], WARNED],
  [1, ['--strict'], WARNED],
  [0, ['--strict'], manifest()],
  [1, [], manifest(`${KEY}id: "1"`)],
  [0, ['--enforcement', 'warn'], manifest(`${KEY}id: "1"`)],
  [1, ['--enforcement', 'warn'], manifest('unquoted: 1')],
  [2, ['--format', 'xml'], manifest()],
  [2, ['missing.yaml'], ''],
])('exits %i with %j', async (code, args, input) => {
  expect((await lint(args, { input })).code).toBe(code);
});

test('says when it checked nothing, and puts a broken file on standard error', async () => {
  const { stdout, stderr } = await lint([], { input: 'a: b: c' });
  expect(stdout).toContain('Checked 0 Services');
  expect(stderr).toContain('<stdin>:1:4: error parse-error');
});

test.each(['text', 'json', 'github', 'sarif'])('%s lets no control character through', async (format) => {
  const { stdout } = await lint(['--format', format, ODD_NAME], { cwd });
  expect(stdout).toContain('invalid-value');
  expect(stdout.replaceAll('\n', '')).not.toMatch(/[\p{Cc}\p{Cf}]/u);
});

test.each(['text', 'json', 'github', 'sarif'])("%s names the template in Helm's # Source:", async (format) => {
  const sourced = (name, text) => `---\n# Source: shop/templates/${name}.yaml\n${text}`;
  const input = `${sourced('first', manifest())}${sourced('second', WARNED)}---\n${WARNED}`;
  const { stdout } = await lint(['--format', format], { input });
  expect(stdout.match(/shop\/templates\/\w+/g)).toEqual(['shop/templates/second']);
});

test('github escapes properties and messages', async () => {
  const [command] = githubReport(await lintInProcess([ODD_NAME], { cwd })).split('\n');
  expect(command).toContain(
    '::error file=a%2C 100%25%3A%0A\\u001b.yaml,line=8,col=43,title=hcloud-warden invalid-value::',
  );
  expect(command).toMatch(/"5%25.*%0AFix: /);
});

test('sarif gives each result a declared rule, a URI and a region', async () => {
  const { version, runs } = JSON.parse(sarifReport(await lintInProcess([ODD_NAME, 'missing'], { cwd }), '1.0.0'));
  const [{ tool, results, invocations }] = runs;
  expect(version).toBe('2.1.0');
  expect(tool.driver.rules.map(({ id }) => id)).toEqual(expect.arrayContaining(results.map(({ ruleId }) => ruleId)));
  expect(results[0].locations[0].physicalLocation).toEqual({
    artifactLocation: { uri: 'a%2C%20100%25%3A%0A%1B.yaml' },
    region: { startLine: 8, startColumn: 43 },
  });
  expect(results[0].message.text).toContain('{{0}}');
  expect(invocations[0].executionSuccessful).toBe(false);
});

test('a long report arrives whole through a pipe', async () => {
  const { stdout } = await lint(['--format', 'json'], { input: MANY });
  expect(JSON.parse(stdout).findings).toHaveLength(1000);
});

test('a reader that leaves early causes no error message', async () => {
  const child = spawn(process.execPath, [PRODUCT, 'lint']);
  child.stdout.destroy();
  child.stdin.end(MANY);
  const [stderr, [code]] = await Promise.all([child.stderr.toArray(), once(child, 'exit')]);
  expect({ stderr, code }).toEqual({ stderr: [], code: 0 });
});

test('reads no token, and loads no server, logger or client', async () => {
  const coverage = temporaryFolder('lint-coverage');
  const env = { NODE_V8_COVERAGE: coverage, HCLOUD_TOKEN_FILE: 'missing' };
  expect((await lint([], { input: manifest(), env })).code).toBe(0);
  const { result } = JSON.parse(readFileSync(join(coverage, readdirSync(coverage)[0]), 'utf8'));
  const bundled = result.filter(({ url }) => url.startsWith('file:'));
  const code = bundled.map(({ url }) => readFileSync(fileURLToPath(url), 'utf8')).join();
  expect(code.includes('node_modules/yaml/')).toBe(true);
  expect(code.match(/node_modules\/(pino|@kubernetes)\/|"node:https?"/g)).toBeNull();
});
