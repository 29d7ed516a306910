import { afterAll, beforeAll, expect, test } from 'vitest';
import { renderChart } from '../../dev/sandbox/chart.ts';
import { driverFor } from '../../dev/sandbox/driver.ts';
import { eventuallyPasses } from '../../dev/sandbox/eventually.ts';
import { type Sandbox, startSandbox } from '../../dev/sandbox/sandbox.ts';

let sandbox: Sandbox;
let rules: { alert: string; expr: string }[];

beforeAll(async () => {
  sandbox = await startSandbox({ hetzner: { dataPlane: false } });
  const objects = await renderChart({ metrics: { prometheusRule: { enabled: true } } });
  rules = objects.find(({ kind }) => kind === 'PrometheusRule').spec.groups[0].rules;
});
afterAll(() => sandbox?.stop());

/** The values of the series that a selector such as `name{a="b"}` matches. */
function valuesOf(selector: string, metrics: string): number[] {
  const [name, ...labels] = selector.split(/[{},]/).filter(Boolean);
  const matches = (line) => line.startsWith(`${name}{`) && labels.every((label) => line.includes(label));
  return metrics
    .split('\n')
    .filter(matches)
    .map((line) => Number(line.split(' ').at(-1)));
}

test('each counter whose rise an alert reads has a series at zero before anything has happened', async () => {
  const warden = await sandbox.startWarden({ wait: 'ready' });
  const metrics = await warden.metrics();
  await warden.stop();
  const selectors = rules.flatMap(({ expr }) =>
    [...expr.matchAll(/(?:increase|rate)\(([^[]+)\[/g)].map(([, one]) => one),
  );
  expect(selectors.length).toBeGreaterThanOrEqual(4);
  for (const selector of selectors) expect(valuesOf(selector, metrics), selector).toContain(0);
});

test("the alert on credentials reads the count of Robot's one refusal, and not its rise", async () => {
  const { expr } = rules.find(({ alert }) => alert === 'HcloudWardenCredentialsRejected');
  const [, selector] = /^sum by \(api\) \((\w+\{.*?\})\) > 0\s+or /.exec(expr);
  const env = { ROBOT_ENABLED: 'true', ROBOT_USER: sandbox.hetzner.robotUser, ROBOT_PASSWORD: 'mistyped' };
  const warden = await sandbox.startWarden({ env });
  await driverFor(sandbox).addNode({ name: 'metal' });
  await eventuallyPasses(async () => expect(valuesOf(selector, await warden.metrics())).toEqual([1]));
});
