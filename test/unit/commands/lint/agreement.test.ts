import jsonPatch from 'fast-json-patch';
import { expect, onTestFinished, test } from 'vitest';
import { stringify } from 'yaml';
import { responseFor } from '../../../../src/webhook/response.ts';
import fixture from '../../../fixtures/annotation-sets.json' with { type: 'json' };
import { startStandalone } from '../../cli/standalone.ts';
import { review } from '../../webhook/client.ts';
import { lint } from './command.ts';

const services = fixture.sets.map(({ id, annotations, ports }) => ({
  apiVersion: 'v1',
  kind: 'Service',
  metadata: { name: id, namespace: 'shop', annotations },
  spec: { type: 'LoadBalancer', selector: { app: id }, ports: ports.map((port) => ({ port })) },
}));
const input = services.map((service) => stringify(service, { version: '1.1' })).join('---\n');

/** Calls the mutating webhook and then the validating one, as the API server does. */
async function admit(warden, service) {
  const { patch } = (await warden.post('/mutate/services', review(service))).response;
  const mutated = jsonPatch.applyPatch(
    structuredClone(service),
    patch ? JSON.parse(Buffer.from(patch, 'base64')) : [],
  ).newDocument;
  mutated.spec.ports = mutated.spec.ports.map(({ port }, at) => ({
    port,
    targetPort: port,
    protocol: 'TCP',
    nodePort: 31_000 + at,
  }));
  return (await warden.post('/validate/services', review(mutated))).response;
}

test.each([
  { args: [], env: {} },
  {
    args: ['--name-template', '{namespace}-{name}'],
    env: { HCLOUD_NETWORK: 'net', HCLOUD_LOAD_BALANCERS_LOCATION: 'nbg1' },
  },
  {
    args: ['--manage', 'all'],
    env: { WARDEN_NAME_TEMPLATE: '{cluster}-{name}', HCLOUD_LOAD_BALANCERS_USE_PRIVATE_IP: 'true' },
  },
  { args: ['--manage', 'class'], env: { WARDEN_ENFORCEMENT: 'warn' } },
])('lint and serve --standalone agree on every annotation set under %j', async ({ args, env }) => {
  const warden = await startStandalone({ args, env });
  onTestFinished(() => warden.kill());
  // lint runs as a process here, so that both commands parse the same flags and variables.
  const { findings, checked } = JSON.parse((await lint(['--format', 'json', ...args], { input, env })).stdout);
  expect(checked).toBe(services.length);

  for (const service of services) {
    const { name } = service.metadata;
    const { allowed, status, warnings = [] } = await admit(warden, service);
    const own = findings.filter(({ object }) => object === `Service shop/${name}`);
    expect(allowed, name).toBe(own.every(({ severity }) => severity === 'warning'));

    const causes = status?.details?.causes ?? [];
    const linted = own.map((found) => responseFor([found], 'deny', service));
    const fields = (list) => list.map(({ field, message }) => `${field} ${message.split(']')[0]}`).sort();
    expect(fields(causes), name).toEqual(fields(linted.flatMap((response) => response.causes ?? [])));

    // A reply has room for only so many warnings, and counts the rest.
    const hidden = Number(/(\d+) more warning/.exec(warnings.at(-1))?.[1] ?? 0);
    const keys = (lines) => lines.map((line) => line.split(': ')[1]);
    const shown = keys(hidden ? warnings.slice(0, -1) : warnings);
    const expected = keys(linted.flatMap((response) => response.warnings));
    expect(expected, name).toEqual(expect.arrayContaining(shown));
    expect(expected, name).toHaveLength(shown.length + hidden);
  }
});
