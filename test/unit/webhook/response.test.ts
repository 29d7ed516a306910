import { expect, test } from 'vitest';
import { ANNOTATION_NAMES } from '../../../src/core/annotations/table.ts';
import { checkService } from '../../../src/core/validation/validate.ts';
import { responseFor } from '../../../src/webhook/response.ts';
import { full, serviceWith } from '../core/annotations/services.ts';
import { policyWith } from '../core/review/context.ts';

const findingsOf = (service) => checkService(service, { policy: policyWith(), managed: true });
const respond = (service, enforcement = 'deny') => responseFor(findingsOf(service), enforcement, service);
const flawed = serviceWith({ name: 'web', location: 'NBG1', 'use-private-ip': 'yes', 'http-redirect-https': 'true' });

test('a denial stands alone as a message and as causes', () => {
  const { allowed, message, causes, warnings } = respond(flawed);
  expect(allowed).toBe(false);
  expect(message.split('\n')).toEqual([
    'hcloud-warden found 2 problems with the Hetzner load balancer of the Service shop/web:',
    `- ${full('location')}: Hetzner has no location "NBG1", so it would refuse the balancer. [not-offered]`,
    '  Fix: Write "nbg1".',
    `- ${full('use-private-ip')}: "yes" would keep the balancer from being set up. It must be "true" or "false". [invalid-value]`,
    '  Fix: Write "true".',
  ]);
  expect(causes).toHaveLength(2);
  expect(causes[0]).toEqual({
    field: `metadata.annotations[${full('location')}]`,
    message:
      '[hcloud-warden not-offered] Hetzner has no location "NBG1", so it would refuse the balancer. Write "nbg1".',
  });
  expect(warnings).toEqual([expect.stringContaining(full('http-redirect-https'))]);
});

test('under warn a denial becomes a warning that keeps its fix', () => {
  const service = serviceWith({ id: '5550001', protocol: 'https', 'disable-public-network': 'true' });
  const { allowed, warnings } = respond(service, 'warn');
  expect(allowed).toBe(true);
  expect(warnings).toHaveLength(4);
  findingsOf(service).forEach(({ key, remedy }, at) => {
    expect(warnings[at]).toContain(`hcloud-warden would deny: ${key}: `);
    expect(warnings[at]).toContain(remedy);
  });
});

test('a warning ends with the code that accepts it', () => {
  expect(respond(flawed).warnings).toEqual([expect.stringMatching(/ \[unknown-annotation\]$/)]);
});

const everyKey = (text) => serviceWith(Object.fromEntries(ANNOTATION_NAMES.map((name) => [name, text])));
const thousands = (entry, options) =>
  serviceWith(Object.fromEntries(Array.from({ length: 3000 }, (_, at) => entry(at + 1))), options);
const ports = Array.from({ length: 3000 }, (_, at) => at + 1);

test.each([
  ['60 kB values', everyKey('a '.repeat(30_000))],
  ['control characters', everyKey('\u001b[2J\n\u202e'.repeat(100))],
  ['wide characters', everyKey('🦆 '.repeat(200))],
  ['unknown keys', thousands((at) => [`x${at}${'\n'.repeat(300)}`, ''])],
  ['bad overrides', thousands((at) => [`port.${at}.protocol`, 'udp'], { ports })],
  ['https ports', thousands((at) => [`port.${at}.protocol`, 'https'], { ports })],
])('the reply to a Service full of %s is small and printable', (_, service) => {
  expect(findingsOf(service).length).toBeLessThan(100);
  for (const enforcement of ['deny', 'warn']) {
    const reply = respond(service, enforcement);
    expect(reply.allowed).toBe(enforcement === 'warn');
    expect(Buffer.byteLength(JSON.stringify(reply))).toBeLessThan(12_000);
    expect(Buffer.byteLength(reply.warnings.join(''))).toBeLessThanOrEqual(4096);
    for (const warning of reply.warnings) expect(warning).toMatch(/^[^\p{Cc}\p{Cf}]{1,256}$/u);
    for (const text of reply.message?.split('\n') ?? []) expect(text).not.toMatch(/[\p{Cc}\p{Cf}]/u);
  }
});
