import { readFileSync } from 'node:fs';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { REFERENCE_PAGE, referencePage } from '../../../../scripts/generate-docs.ts';
import { parseDuration } from '../../../../src/core/annotations/duration.ts';
import { parseAnnotations } from '../../../../src/core/annotations/parse.ts';
import { matchesSelector, parseSelector } from '../../../../src/core/annotations/selector.ts';
import {
  ANNOTATION_NAMES,
  ANNOTATIONS,
  checkDefault,
  DEFAULT_VARIABLES,
} from '../../../../src/core/annotations/table.ts';
import { HETZNER_PREFIX } from '../../../../src/core/api/names.ts';
import { full, serviceWith } from './services.ts';

const read = (annotations, options) => parseAnnotations(serviceWith(annotations, options));

describe('the table', () => {
  test("holds Hetzner's 41 keys and HCCM's 13 default variables", () => {
    expect(ANNOTATION_NAMES.filter((name) => ANNOTATIONS[name].prefix === HETZNER_PREFIX)).toHaveLength(41);
    expect(DEFAULT_VARIABLES).toHaveLength(13);
    expect(DEFAULT_VARIABLES).toContainEqual({ variable: 'HCLOUD_LOAD_BALANCERS_DISABLE_IPV6', name: 'ipv6-disabled' });
  });

  test('offers only examples that parse', () => {
    expect(ANNOTATION_NAMES.filter((name) => checkDefault(name, ANNOTATIONS[name].type.example))).toEqual([]);
  });

  test('explains a bad default in one line', () => {
    expect(checkDefault('use-private-ip', 'yes\n')).toBe('"yes\\n" is not "true" or "false"; write "true"');
  });

  test('matches the reference page: run `npm run generate:docs`', () => {
    expect(readFileSync(REFERENCE_PAGE, 'utf8')).toBe(referencePage());
  });
});

describe('values', () => {
  test.each([
    ['use-private-ip', 'T', true],
    ['use-private-ip', '0', false],
    ['protocol', 'HTTPS', 'https'],
    ['certificate-type', 'Uploaded', 'uploaded'],
    ['http-cookie-lifetime', '1.5m', 90],
    ['health-check-port', '+080', 80],
    ['http-certificates', '1,my cert', ['1', 'my cert']],
    ['http-managed-certificate-domains', '*.example.com', ['*.example.com']],
    ['private-subnet-ip-range', '10.0.1.5/24', '10.0.1.0/24'],
    ['name', 'My Balancer', 'My Balancer'],
    ['location', '', ''],
    ['type', '', undefined],
    ['id', 'abc', undefined],
    ['share-with', '*', '*'],
    ['share-with', 'a,b', ['a', 'b']],
  ])('%s: %j is read', (name, text, value) => {
    const parsed = read({ [name]: text });
    expect(parsed.values[name]).toEqual(value);
    expect(parsed.findings).toEqual([]);
  });

  test.each([
    ['use-private-ip', 'yes', 'true'],
    ['use-private-ip', ' true', 'true'],
    ['use-private-ip', '"false"', 'false'],
    ['use-private-ip', 'off', 'false'],
    ['health-check-interval', '15', '15s'],
    ['health-check-interval', '15 seconds', '15s'],
    ['health-check-interval', '1s', '3s'],
    ['http-certificates', 'a, b', 'a,b'],
    ['http-status-codes', '2xx, 401', '2??,401'],
    ['certificate-type', 'Managed', 'managed'],
    ['algorithm-type', 'round-robin', 'round_robin'],
    ['hostname', 'https://LB.example.com/', 'lb.example.com'],
    ['private-ipv4', '10.0.0.5/32', '10.0.0.5'],
    ['public-net-ipv4', '1.234567e+06', '1234567'],
    ['node-selector', 'pool: edge', 'pool=edge'],
    ['share-with', 'a, b', 'a,b'],
    ['name', 'web\n', 'web'],
  ])('%s: %j is answered with %j', (name, text, meant) => {
    const parsed = read({ [name]: text });
    expect(parsed.findings).toMatchObject([{ code: 'invalid-value', key: full(name), remedy: `Write "${meant}".` }]);
    expect(parsed.invalid).toEqual(new Set([full(name)]));
    expect(parsed.values).toEqual({});
  });

  test.each([
    ['name', ''],
    ['name', 'x'.repeat(129)],
    ['hostname', '192.0.2.1'],
    ['health-check-retries', '6'],
    ['health-check-port', '0x50'],
    ['private-ipv4', '010.0.0.1'],
    ['private-subnet-ip-range', '10.0.0.0/33'],
    ['http-status-codes', Array(21).fill('200').join()],
    ['share-with', 'a,*'],
    ['protocol', 'udp'],
  ])('%s: %j is refused with an example', (name, text) => {
    expect(read({ [name]: text }).findings).toMatchObject([{ remedy: expect.stringContaining('such as') }]);
  });

  test('no parser throws, and a value is either read or reported', () => {
    const texts = fc.oneof(
      fc.string({ unit: 'binary' }),
      fc.string({ unit: fc.constantFrom(...'019./,smh-+e *?!=()<"') }),
    );
    const names = ANNOTATION_NAMES.filter((name) => name !== 'id' && name !== 'type');
    fc.assert(
      fc.property(texts, (text) => {
        const parsed = read(Object.fromEntries(names.map((name) => [name, text])));
        expect(Object.keys(parsed.values).length + parsed.findings.length).toBe(names.length);
      }),
      { seed: 1, numRuns: 500 },
    );
  });
});

describe('durations', () => {
  test.each([
    ['0', 0],
    ['+5s', 5],
    ['-5s', -5],
    ['.5m', 30],
    ['5.s', 5],
    ['3999ms', 3],
    ['1h2m3s4ms5us6ns', 3723],
    ['3000000µs', 3],
    ...['', '5', 's', '.s', '-', '1d', '1 s', '1S', '1.2.3s', '1m5', '1e3s', '9999999h'].map((text) => [
      text,
      undefined,
    ]),
  ])('%j is %j', (text, seconds) => expect(parseDuration(text)).toBe(seconds));

  test('terms add up in any order', () => {
    const term = fc.tuple(fc.nat(9999), fc.constantFrom(['ms', 1], ['s', 1000], ['m', 60_000], ['h', 3_600_000]));
    fc.assert(
      fc.property(fc.array(term, { minLength: 1, maxLength: 6 }), (terms) => {
        const milliseconds = terms.reduce((sum, [count, [, scale]]) => sum + count * scale, 0);
        expect(parseDuration(terms.map(([count, [unit]]) => count + unit).join(''))).toBe(
          Math.floor(milliseconds / 1000),
        );
      }),
      { seed: 2 },
    );
  });
});

describe('keys', () => {
  test.each([
    ['http-redirect-https', 'http-redirect-http'],
    ['loadbalancer.hetzner.cloud/type', 'type'],
    ['load-balancer.hetzner.com/location', 'location'],
    ['hcloud-warden/protocol', 'protocol'],
    [`${HETZNER_PREFIX}retain`, 'retain'],
    [`${HETZNER_PREFIX}port.80.protocol`, 'port.80.protocol'],
    ['port.80.protcol', 'port.80.protocol'],
    ['port.80.location', 'location'],
    ['disable-ipv6', 'ipv6-disabled'],
    ['algorithm', 'algorithm-type'],
  ])('%s points to %s', (key, meant) => {
    const parsed = read({ [key]: 'x' });
    expect(parsed.findings).toMatchObject([{ severity: 'warning', remedy: expect.stringContaining(full(meant)) }]);
    expect(parsed.values).toEqual({});
  });

  test("other controllers' keys draw nothing", () => {
    const keys = [
      'csi.hetzner.cloud/location',
      'loadbalancer.openstack.org/hostname',
      'service.beta.kubernetes.io/aws-load-balancer-type',
    ];
    expect(read(Object.fromEntries(keys.map((key) => [key, 'x']))).findings).toEqual([]);
  });

  test('an override applies to its own port', () => {
    const parsed = read(
      { protocol: 'http', 'port.443.protocol': 'https', 'port.8443.protocol': 'bad' },
      { ports: [80, 443] },
    );
    expect([parsed.forPort(80).protocol, parsed.forPort(443).protocol]).toEqual(['http', 'https']);
    expect(parsed.findings).toMatchObject([{ code: 'unknown-port', key: full('port.8443.protocol') }]);
  });
});

test('a selector sees only labels, not what every object inherits', () => {
  expect(matchesSelector(parseSelector('constructor'), {})).toBe(false);
  expect(matchesSelector(parseSelector('!constructor,size>3,zone in (a,b)'), { size: '4', zone: 'b' })).toBe(true);
});
