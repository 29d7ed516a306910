import { connectHetzner, type HetznerClients } from '../connect-hetzner.ts';
import type { ServeContext } from './cluster.ts';

const WITHOUT_TOKEN = 'provider IDs, balancers and checks against Hetzner are off. Service admission still works';
const CATALOGUE_MAX_AGE_MS = 60_000;

/** Creates the Hetzner clients with their metrics, and warns about each feature that lacks its credentials. */
export function startHetzner({ settings, timings, metrics, log }: ServeContext): HetznerClients | undefined {
  const { token, robot } = settings.hetzner;
  if (token === undefined) {
    log.warn(`HCLOUD_TOKEN is not set, so ${WITHOUT_TOKEN}`);
    return undefined;
  }
  if (robot && !robot.credentials) {
    log.warn(
      'ROBOT_USER and ROBOT_PASSWORD are not set, so a dedicated server is a target only with an hrobot:// ID and an InternalIP',
    );
  }
  const hetzner = connectHetzner(settings.hetzner, log, {
    timings,
    onResponse: ({ api, method, status }) => {
      metrics.hetznerRequests.inc({ api, method, status: status === 0 ? 'none' : status });
    },
  });
  metrics.trackRateLimit(() => hetzner?.cloud.budget.remaining);
  if (hetzner?.token.current() === undefined) {
    log.warn(`HCLOUD_TOKEN_FILE holds no token yet. Until it does, ${WITHOUT_TOKEN}`);
  } else {
    // Admission needs the catalogue anyway, and reading it now tests the token. The cache logs a failure.
    hetzner.cloudCache.catalogue.readWithin(CATALOGUE_MAX_AGE_MS).catch(() => undefined);
  }
  return hetzner;
}
