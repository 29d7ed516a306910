import type { HealthCheck, Listener } from '../../src/core/api/hetzner.ts';
import { balancerAction } from '../../src/core/api/hetzner-writes.ts';
import type { Check, Observation } from './check.ts';
import { connectToRecorder, PORTS, type Report } from './recorder.ts';
import type { Rig } from './rig.ts';

const BOOT_SECONDS = 300;
const CHECK_SECONDS = 90;
const HTTP_REQUEST = { domain: null, path: '/', status_codes: ['2??'], tls: false };
/** How version 1 and version 2 of the header begin. */
const PROXY_SIGNATURES = ['PROXY ', '\r\n\r\n\0\r\nQUIT\n'];

/** A TCP listener whose check asks the server's port of the same number. */
function listener(port: number, fields: Partial<Listener> = {}, check: Partial<HealthCheck> = {}): Listener {
  return {
    protocol: 'tcp',
    listen_port: port,
    destination_port: PORTS.report,
    proxyprotocol: false,
    health_check: { protocol: 'tcp', port, interval: 3, timeout: 2, retries: 1, ...check },
    ...fields,
  };
}

/** Tries once a second, and gives the first result that there is. */
async function within<T>(rig: Rig, seconds: number, attempt: () => Promise<T | undefined>): Promise<T | undefined> {
  const deadline = performance.now() + seconds * 1000;
  for (;;) {
    const result = await attempt();
    if (result !== undefined || performance.now() >= deadline) return result;
    await rig.pause(1000);
  }
}

function askOnce(address: string, port: number): Promise<Report | undefined> {
  const connection = connectToRecorder(address, port);
  return connection.ask().finally(connection.close);
}

/** Gives `observe` the address of a balancer whose only listener leads to the recorder, once that answers. */
function withRecorder(observe: (rig: Rig, address: string) => Promise<Observation>): Check['observe'] {
  return async (rig) => {
    const { id, services, public_net } = await rig.balancer();
    for (const { listen_port } of services.filter((service) => service.listen_port !== PORTS.report)) {
      await rig.writer.send(balancerAction(id, 'delete_service', { listen_port }));
    }
    await rig.put(listener(PORTS.report));
    await rig.connectTarget();
    const address = public_net.ipv4.ip;
    if (await within(rig, BOOT_SECONDS, () => askOnce(address, PORTS.report))) return observe(rig, address);
    const causes = 'The image needs cloud-init and Python 3, and this machine must be able to reach that port';
    return { holds: undefined, happened: `nothing answered at ${address}:${PORTS.report}. ${causes}` };
  };
}

const removeTarget = async (rig: Rig) =>
  rig.writer.send(balancerAction((await rig.balancer()).id, 'remove_target', rig.target));

/** Nothing is sent to these two listeners, so whatever reaches the server's ports is a check. */
async function proxyHeader(rig: Rig, address: string): Promise<Observation> {
  const ports = { 'the destination port': PORTS.destination, 'another port': PORTS.other };
  for (const port of Object.values(ports)) {
    const fields = { proxyprotocol: true, destination_port: PORTS.destination };
    await rig.put(listener(port, fields, { protocol: 'http', http: HTTP_REQUEST }));
  }
  const report = await within(rig, CHECK_SECONDS, async () => {
    const notes = await askOnce(address, PORTS.report);
    return Object.values(ports).every((port) => notes?.[port]) ? notes : undefined;
  });
  if (!report) return { holds: undefined, happened: `the checks did not arrive within ${CHECK_SECONDS} s` };
  const hasHeader = (port: number) => PROXY_SIGNATURES.some((signature) => report[port].startsWith(signature));
  const findings = Object.entries(ports).map(
    ([name, port]) =>
      `on ${name} it had ${hasHeader(port) ? 'the' : 'no'} header, and began ${JSON.stringify(report[port].slice(0, 16))}`,
  );
  return { holds: !Object.values(ports).some(hasHeader), happened: findings.join('; ') };
}

/** The check can never pass and takes minutes to fail, so any reply has come before a verdict. */
async function trafficBeforeVerdict(rig: Rig, address: string): Promise<Observation> {
  await removeTarget(rig);
  await rig.put(listener(PORTS.closed, {}, { interval: 60, retries: 5 }));
  await rig.connectTarget();
  const answer = await within(rig, rig.watchSeconds, () => askOnce(address, PORTS.closed));
  const [target] = (await rig.balancer()).targets;
  const health =
    target.type === 'server' && target.health_status?.find(({ listen_port }) => listen_port === PORTS.closed);
  const fate = answer ? 'got traffic' : `got no traffic in ${rig.watchSeconds} s`;
  return { holds: !answer, happened: `the new target ${fate}, and the API called it ${health?.status ?? 'nothing'}` };
}

async function connectionAfterRemoval(rig: Rig, address: string): Promise<Observation> {
  const connection = connectToRecorder(address, PORTS.report);
  try {
    if (!(await connection.ask())) return { holds: undefined, happened: 'no connection could be opened' };
    await removeTarget(rig);
    const removedAt = performance.now();
    const cutAt = await within(rig, rig.watchSeconds, async () =>
      (await connection.ask()) ? undefined : performance.now(),
    );
    if (cutAt === undefined) return { holds: true, happened: `it still answered ${rig.watchSeconds} s later` };
    return { holds: false, happened: `it was cut within ${Math.ceil((cutAt - removedAt) / 1000)} s` };
  } finally {
    connection.close();
  }
}

/** Each assumption is the simulator's default. The traffic tests run under the opposite one too. */
export const TRAFFIC_CHECKS: Check[] = [
  {
    name: 'PROXY header on a check',
    assumption: 'the health check of a listener with the PROXY protocol is sent without the header',
    harmless: "such a listener's check is never aimed at a health port of Kubernetes unless the Service says so",
    observe: withRecorder(proxyHeader),
  },
  {
    name: 'traffic before the first verdict',
    assumption: 'a new target gets no traffic until a check has passed',
    harmless: 'with hcloud-warden/graceful, a Node becomes a target of a live balancer only when it can serve',
    observe: withRecorder(trafficBeforeVerdict),
  },
  {
    name: 'open connection to a removed target',
    assumption: 'a connection stays open when its target is removed',
    harmless: 'only the connections that are open at that moment end, and new ones go to the other targets',
    observe: withRecorder(connectionAfterRemoval),
  },
];
