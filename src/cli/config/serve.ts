import { parseDuration } from '../../core/annotations/duration.ts';
import { isObject, orUndefined } from '../../core/json.ts';
import { quote } from '../../core/text.ts';
import { TIMINGS, type Timings } from '../../runtime/timings.ts';
import { UsageError } from '../../runtime/usage-error.ts';
import { CERTIFICATE_FLAGS, POLICY_FILE_FLAG, SERVER_FLAGS } from './flags.ts';
import { readHetznerSettings } from './hetzner.ts';
import { readClusterSettings, readPolicy } from './policy.ts';
import { asBoolean, asChoice, type Env, type Flags, invalid, readFlag, readVariable, type Setting } from './setting.ts';

const LOG_LEVELS = ['trace', 'debug', 'info', 'warn', 'error', 'fatal', 'silent'] as const;
const DAY_MS = 86_400_000;

export type ServeSettings = ReturnType<typeof readServeSettings>;

function asPort(setting: Setting): number {
  const port = Number(setting.text);
  if (/^\d+$/.test(setting.text) && port <= 65_535) return port;
  // Kubernetes sets WARDEN_PORT like this in every pod beside a Service named "warden".
  const hint = setting.text.startsWith('tcp://') ? '; set enableServiceLinks: false on the pod' : '';
  throw invalid(setting, `a port from 1 to 65535, or 0 for any free one${hint}`);
}

function asPeriodMs(setting: Setting): number {
  // parseDuration rounds down to whole seconds, so parsing a thousand times the duration gives its milliseconds.
  const ms = parseDuration(setting.text.replace(/[\d.]+/g, (number) => String(Number(number) * 1000)));
  if (ms === undefined || ms < 1 || ms > DAY_MS) throw invalid(setting, 'a duration from 1ms to 24h, like 60s or 5m');
  return ms;
}

function readTlsFiles(flags: Flags, env: Env): { certFile: string; keyFile: string } | undefined {
  const cert = readFlag(flags, env, CERTIFICATE_FLAGS.flags.tlsCertFile);
  const key = readFlag(flags, env, CERTIFICATE_FLAGS.flags.tlsKeyFile);
  if (cert && key) return { certFile: cert.text, keyFile: key.text };
  if (cert) throw new UsageError(`${cert.source}: it needs --tls-key-file too`);
  if (key) throw new UsageError(`${key.source}: it needs --tls-cert-file too`);
  return undefined;
}

export function readServeSettings(flags: Flags, env: Env) {
  const { host, port, metricsPort, standalone, resyncPeriod, logLevel } = SERVER_FLAGS.flags;
  const settings = {
    /** The address to listen on, or undefined to listen on all addresses. */
    host: readFlag(flags, env, host)?.text,
    port: asPort(readFlag(flags, env, port)),
    metricsPort: asPort(readFlag(flags, env, metricsPort)),
    standalone: asBoolean(readFlag(flags, env, standalone)),
    certDir: readFlag(flags, env, CERTIFICATE_FLAGS.flags.certDir).text,
    tlsFiles: readTlsFiles(flags, env),
    resyncMs: asPeriodMs(readFlag(flags, env, resyncPeriod)),
    logLevel: asChoice(readFlag(flags, env, logLevel), LOG_LEVELS),
    cluster: readClusterSettings(flags, env),
    policy: readPolicy(flags, env),
    policyFile: readFlag(flags, env, POLICY_FILE_FLAG)?.text,
    hetzner: readHetznerSettings(env),
  };
  if (settings.port !== 0 && settings.port === settings.metricsPort) {
    throw new UsageError(`--port and --metrics-port: both are ${settings.port}, and they must differ`);
  }
  return settings;
}

/**
 * Returns the production timings, unless a test has set WARDEN_TEST_TIMINGS to a JSON object such as
 * `{"scale": 0.1, "election": {"leaseMs": 15000}}`. `scale` multiplies every duration, and any other key replaces the
 * value at the same place in `Timings`. A replaced value is not scaled.
 */
export function readTimings(env: Env): Timings {
  const setting = readVariable(env, 'WARDEN_TEST_TIMINGS');
  if (!setting) return TIMINGS;
  const fail = (path: string, problem: string): never => {
    throw new UsageError(`${setting.source}: ${quote(path)} ${problem}`);
  };
  const json = orUndefined<unknown>(() => JSON.parse(setting.text));
  if (!isObject(json)) throw invalid(setting, 'a JSON object');
  const { scale = 1, ...overrides } = json;
  const factor = isAmount(scale) && scale > 0 ? scale : fail('scale', 'must be a number above 0');

  const adjust = (base: unknown, override: unknown, path: string): unknown => {
    if (isObject(base)) {
      const given = override === undefined ? {} : isObject(override) ? override : fail(path, 'must be an object');
      const pathOf = (key: string): string => (path ? `${path}.${key}` : key);
      for (const key of Object.keys(given)) if (!Object.hasOwn(base, key)) fail(pathOf(key), 'is not a timing');
      return Object.fromEntries(Object.keys(base).map((key) => [key, adjust(base[key], given[key], pathOf(key))]));
    }
    if (Array.isArray(base)) {
      if (override === undefined) return base.map((item) => adjust(item, undefined, path));
      return Array.isArray(override) && override.every(isAmount)
        ? override
        : fail(path, 'must be a list of numbers from 0 up');
    }
    if (override === undefined) return path.endsWith('Ms') ? Math.round(Number(base) * factor) : base;
    return isAmount(override) ? override : fail(path, 'must be a number from 0 up');
  };
  return adjust(TIMINGS, overrides, '') as Timings;
}

function isAmount(value: unknown): value is number {
  return typeof value === 'number' && Number.isFinite(value) && value >= 0;
}
