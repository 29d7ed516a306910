import { join, relative, resolve } from 'node:path';
import { Readable } from 'node:stream';
import { run } from '../../../../dev/sandbox/processes.ts';
import { PRODUCT, PROJECT_ROOT } from '../../../../dev/sandbox/product.ts';
import { readPolicy } from '../../../../src/cli/config/policy.ts';
import { jsonReport } from '../../../../src/cli/output/lint.ts';
import { exitCodeOf } from '../../../../src/cli/run/lint.ts';
import { inputsAt, STDIN } from '../../../../src/commands/lint/inputs.ts';
import { lintFiles } from '../../../../src/commands/lint/lint.ts';
import { KEY } from '../../webhook/client.ts';

export const FIXTURES = join(PROJECT_ROOT, 'test/fixtures/lint');

/** Runs the command as a process, for the tests of its flags, exit codes and pipes. */
export function lint(args, { env, ...options } = {}) {
  return run(process.execPath, [PRODUCT, 'lint', ...args], {
    cwd: FIXTURES,
    ...options,
    env: { ...process.env, ...env },
  });
}

/** Lints in this process. Files are named relative to `cwd`, and `input` is what standard input holds. */
export function lintInProcess(paths, { input = '', cwd = FIXTURES, flags = {}, env = {} } = {}) {
  const absolute = paths.map((path) => (path === '-' ? path : resolve(cwd, path)));
  const inputs = [...inputsAt(absolute, () => Readable.from([Buffer.from(input)]))];
  const named = inputs.map(({ file, ...rest }) => ({ ...rest, file: file === STDIN ? file : relative(cwd, file) }));
  return lintFiles(named, readPolicy(flags, env));
}

/** The JSON report of `lintInProcess`, with the exit code and each finding as `code line:column`. */
export async function report(paths, options) {
  const result = await lintInProcess(paths, options);
  const json = JSON.parse(jsonReport(result));
  const code = exitCodeOf(result, false);
  return { ...json, code, brief: json.findings.map((found) => `${found.code} ${found.line}:${found.column}`) };
}

/** A valid Service, whose further annotations start at line 8, column 5. */
export function manifest(...annotations) {
  return `apiVersion: v1
kind: Service
metadata:
  name: web
  annotations:
    ${[`${KEY}name: web`, `${KEY}location: nbg1`, ...annotations].join('\n    ')}
spec:
  type: LoadBalancer
  ports:
    - port: 80
`;
}
