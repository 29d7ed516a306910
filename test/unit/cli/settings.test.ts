import { describe, expect, test } from 'vitest';
import { readHetznerSettings } from '../../../src/cli/config/hetzner.ts';
import { readPolicy } from '../../../src/cli/config/policy.ts';
import { readServeSettings } from '../../../src/cli/config/serve.ts';

describe('serve', () => {
  test('has the documented defaults', () => {
    expect(readServeSettings({}, {})).toEqual({
      port: 9443,
      metricsPort: 8080,
      standalone: false,
      certDir: './certs',
      resyncMs: 60_000,
      logLevel: 'info',
      cluster: {},
      policy: {
        enforcement: 'deny',
        manage: 'auto',
        namespace: 'kube-system',
        graceful: true,
        writeProviderIds: true,
        defaults: {},
      },
      hetzner: { endpoint: 'https://api.hetzner.cloud/v1' },
    });
  });

  test('takes a flag before its variable, and an empty variable as unset', () => {
    const env = { WARDEN_PORT: 'bad', WARDEN_METRICS_PORT: '81', WARDEN_MANAGE: '', WARDEN_CLUSTER_NAME: 'prod' };
    expect(readServeSettings({ port: '443', clusterName: '' }, env)).toMatchObject({
      port: 443,
      metricsPort: 81,
      policy: { manage: 'auto', clusterName: undefined },
    });
  });

  test.each([
    ['false', false],
    ['0', false],
    ['', false],
    ['true', true],
    ['1', true],
  ])('reads WARDEN_STANDALONE=%s', (text, standalone) => {
    expect(readServeSettings({}, { WARDEN_STANDALONE: text }).standalone).toBe(standalone);
  });

  test.each([
    ['250ms', 250],
    ['0.5s', 500],
    ['1m30s', 90_000],
    ['24h', 86_400_000],
  ])('reads a resync period of %s', (resyncPeriod, ms) => {
    expect(readServeSettings({ resyncPeriod }, {}).resyncMs).toBe(ms);
  });

  test.each(['60', '0', '0s', '-1s', '25h', '.s', '1.2.3s'])('refuses a resync period of %s', (resyncPeriod) => {
    expect(() => readServeSettings({ resyncPeriod }, {})).toThrow('--resync-period');
  });
});

describe("HCCM's variables", () => {
  test('become defaults by annotation key, where a zero means none', () => {
    const policy = readPolicy(
      {},
      {
        HCLOUD_NETWORK: 'private',
        HCLOUD_LOAD_BALANCERS_LOCATION: 'nbg1',
        HCLOUD_LOAD_BALANCERS_NETWORK_ZONE: '',
        HCLOUD_LOAD_BALANCERS_DISABLE_IPV6: '0',
        HCLOUD_LOAD_BALANCERS_HEALTH_CHECK_RETRIES: '0',
      },
    );
    expect(policy.network).toBe('private');
    expect(policy.defaults).toEqual({
      'load-balancer.hetzner.cloud/location': 'nbg1',
      'load-balancer.hetzner.cloud/ipv6-disabled': '0',
    });
  });

  test('prefer the token to its file, without the newline of a Secret', () => {
    const file = { HCLOUD_TOKEN_FILE: '/token' };
    expect(readHetznerSettings({ ...file, HCLOUD_TOKEN: 'abc\n' }).token).toMatchObject({ value: 'abc' });
    expect(readHetznerSettings({ ...file, HCLOUD_TOKEN: '' }).token).toMatchObject({ file: '/token' });
  });

  test('allow Robot without credentials, and ignore credentials without Robot', () => {
    expect(readHetznerSettings({ ROBOT_ENABLED: 'true' }).robot).toMatchObject({ credentials: undefined });
    expect(readHetznerSettings({ ROBOT_USER: 'user' }).robot).toBeUndefined();
  });
});
