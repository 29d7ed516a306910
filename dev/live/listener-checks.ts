import type { HealthCheck, Listener } from '../../src/core/api/hetzner.ts';
import { balancerAction } from '../../src/core/api/hetzner-writes.ts';
import { type Check, type Observation, rejectedWith, rejectionOf, unless } from './check.ts';
import { listenerFor, type Rig } from './rig.ts';

export const TCP = listenerFor(5000);
export const HTTP = listenerFor(8080, { protocol: 'http', 'health-check-protocol': 'http' });

const TUNED = {
  protocol: 'http',
  'uses-proxyprotocol': 'true',
  'http-sticky-sessions': 'true',
  'http-cookie-name': 'session',
  'http-cookie-lifetime': '600s',
  'http-timeout-idle': '120s',
  'health-check-protocol': 'https',
  'health-check-port': '10254',
  'health-check-http-domain': 'example.com',
  'health-check-http-path': '/healthz?full=1',
  'http-status-codes': '401,2??',
};

export const withHealthCheck = (listener: Listener, fields: Partial<HealthCheck>): Listener => ({
  ...listener,
  health_check: { ...listener.health_check, ...fields },
});

async function putEach(rig: Rig, listeners: Listener[]): Promise<Observation> {
  const differences = [];
  for (const listener of listeners) differences.push(await rig.put(listener));
  return unless(differences, 'each was accepted and read back as sent');
}

/** Gives `observe` an https listener that redirects port 80. */
function withCertificate(observe: (rig: Rig, https: Listener) => Promise<Observation>): Check['observe'] {
  return async (rig) => {
    if (rig.certificate === undefined) {
      return { holds: undefined, happened: `a self-made certificate was refused: ${rig.uploadRejection?.message}` };
    }
    return observe(rig, listenerFor(443, { protocol: 'https', 'http-redirect-http': 'true' }, [rig.certificate]));
  };
}

function refusedHealthChecks(name: string, harmless: string, cases: Partial<HealthCheck>[]): Check {
  return {
    name,
    assumption: `Hetzner refuses ${cases.map((fields) => JSON.stringify(fields)).join(', ')}`,
    harmless,
    async observe(rig) {
      const accepted = [];
      const codes = new Set<string>();
      for (const fields of cases) {
        const rejection = await rejectionOf(() => rig.put(withHealthCheck(HTTP, fields)));
        if (rejection) codes.add(rejection.code);
        else accepted.push(`${JSON.stringify(fields)} was accepted`);
      }
      return unless(accepted, `refused with ${[...codes].join(', ')}`);
    },
  };
}

export const LISTENER_CHECKS: Check[] = [
  {
    name: 'listeners read back',
    assumption: 'a listener reads back as sent, with defaults, tuned and reset, so a converged pass writes nothing',
    observe: (rig) => putEach(rig, [TCP, HTTP, listenerFor(HTTP.listen_port, TUNED), HTTP]),
  },
  {
    name: 'health check at its limits',
    assumption: 'interval 3 to 60, timeout 1 up to the interval and retries 1 to 5 are accepted',
    observe: (rig) =>
      putEach(rig, [
        withHealthCheck(TCP, { interval: 3, timeout: 1, retries: 1 }),
        withHealthCheck(TCP, { interval: 60, timeout: 60, retries: 5 }),
      ]),
  },
  refusedHealthChecks('health check past its limits', 'admission denies values that Hetzner would take', [
    { interval: 2, timeout: 1 },
    { interval: 61 },
    { timeout: 0 },
    { retries: 0 },
    { retries: 6 },
  ]),
  refusedHealthChecks('timeout above the interval', 'we cut the timeout to the interval without need', [
    { interval: 5, timeout: 15 },
  ]),
  refusedHealthChecks('https as a health-check protocol', 'we send http with tls instead', [{ protocol: 'https' }]),
  {
    name: 'http back to tcp',
    assumption: 'one update_service turns an http listener with an http check into plain tcp',
    observe: (rig) => putEach(rig, [HTTP, listenerFor(HTTP.listen_port)]),
  },
  {
    name: 'https back to http and tcp',
    assumption: 'one update_service turns https into http or tcp, which frees the certificate and port 80',
    observe: withCertificate(async (rig, https) => {
      const steps = [https, listenerFor(443, { protocol: 'http' }), https, listenerFor(443), listenerFor(80)];
      const seen = await putEach(rig, steps);
      await rig.writer.send(balancerAction((await rig.balancer()).id, 'delete_service', { listen_port: 80 }));
      const certificate = (await rig.cloud.listCertificates()).find(({ id }) => id === rig.certificate);
      return certificate?.used_by.length ? { holds: false, happened: 'the certificate is still in use' } : seen;
    }),
  },
  {
    name: 'redirect and port 80',
    assumption: 'a redirect is refused with source_port_already_used while a listener has port 80',
    harmless: 'we never ask for both',
    observe: withCertificate(async (rig, https) => {
      await rig.put(listenerFor(80));
      return rejectedWith('source_port_already_used', await rejectionOf(() => rig.put(https)));
    }),
  },
];
