import { readFileSync } from 'node:fs';
import type { Logger } from 'pino';
import manifest from '../../package.json' with { type: 'json' };
import { errorMessage } from '../core/text.ts';
import { CloudClient } from '../hetzner/client.ts';
import { RobotClient } from '../hetzner/robot.ts';
import { tokenFromFile, tokenFromValue } from '../hetzner/token.ts';
import type { ResponseEvent } from '../hetzner/transport.ts';
import { TIMINGS, type Timings } from '../runtime/timings.ts';
import { UsageError } from '../runtime/usage-error.ts';
import { CloudCache } from '../state/cloud-cache.ts';
import type { HetznerSettings, SecretSource } from './config/hetzner.ts';

/** With a token file, `token.current()` is undefined until the file appears. */
export type HetznerClients = NonNullable<ReturnType<typeof connectHetzner>>;

interface HetznerOptions {
  readonly onResponse?: (event: ResponseEvent) => void;
  readonly timings?: Pick<Timings, 'hetzner' | 'cloudCache'>;
}

function readSecret(source: SecretSource): string {
  try {
    return 'value' in source ? source.value : readFileSync(source.file, 'utf8').trim();
  } catch (error) {
    throw new UsageError(`${source.variable}: ${errorMessage(error)}`);
  }
}

/**
 * Creates the Hetzner clients and their cache without sending a request. Returns undefined if no token variable is set.
 */
export function connectHetzner(
  { token: source, endpoint, proxy, network, robot: robotSettings }: HetznerSettings,
  log: Logger,
  { onResponse, timings = TIMINGS }: HetznerOptions = {},
) {
  if (source === undefined) return undefined;
  const token = 'value' in source ? tokenFromValue(source.value) : tokenFromFile(source.file, log);
  const common = { version: manifest.version, log, onResponse, timings: timings.hetzner };
  const cloud = new CloudClient({ ...common, endpoint, proxy, token: () => token.current() });
  const robot =
    robotSettings?.credentials &&
    new RobotClient({
      ...common,
      endpoint: robotSettings.endpoint,
      proxy: robotSettings.proxy,
      user: readSecret(robotSettings.credentials.user),
      password: readSecret(robotSettings.credentials.password),
    });
  return { cloud, token, cloudCache: new CloudCache({ cloud, robot, network, log, timings: timings.cloudCache }) };
}
