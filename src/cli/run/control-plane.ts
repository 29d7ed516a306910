import { isIP } from 'node:net';
import yaml from 'yaml';
import { certificateFix, checkEndpoint, probeTls, resolveName } from '../../commands/control-plane/checks.ts';
import {
  type AddressOptions,
  endpointOf,
  readFqdn,
  type Side,
  type SideOptions,
  sidesOf,
  urlOf,
} from '../../commands/control-plane/endpoints.ts';
import { readCa, withServer, writePrivately } from '../../commands/control-plane/kubeconfig.ts';
import {
  DEFAULT_NAME,
  type ExtraPort,
  findService,
  serviceFor,
  validateService,
} from '../../commands/control-plane/service.ts';
import { controlPlaneNamespaces } from '../../core/annotations/control-plane.ts';
import { keyOf } from '../../core/annotations/table.ts';
import { addressesOf, type Service } from '../../core/api/service.ts';
import { errorMessage, printable } from '../../core/text.ts';
import { loadKubeconfig } from '../../kube/kubeconfig.ts';
import { UsageError } from '../../runtime/usage-error.ts';
import { readClusterSettings, readPolicy } from '../config/policy.ts';
import { invalid } from '../config/setting.ts';
import { connectCluster } from '../connect.ts';

export interface ControlPlaneFlags {
  readonly name?: string;
  readonly location?: string;
  readonly externalFqdn?: string;
  readonly externalPort?: string;
  readonly internalFqdn?: string;
  readonly internalPort?: string;
  readonly listenPort?: string;
  readonly extraPort?: readonly string[];
  readonly resolve?: readonly string[];
  readonly internal?: true;
  readonly output?: string;
  readonly force?: true;
}

export function printService(flags: ControlPlaneFlags): void {
  const policy = readPolicy({}, process.env);
  const location = flags.location || policy.defaults[keyOf('location')];
  if (!location) throw new UsageError('--location: name where the balancer goes, such as nbg1, fsn1 or hel1');
  const addresses = readAddressOptions(flags);
  const extraPorts = (flags.extraPort ?? []).map(readExtraPort);
  const service = serviceFor(flags.name ?? DEFAULT_NAME, location, addresses, extraPorts);
  for (const { key, message, remedy } of validateService(service, policy)) {
    console.error(`Warning: ${key}: ${message} ${remedy}`);
  }
  if (addresses.external && addresses.internal) {
    console.error('Note: each port answers on both interfaces, so the internal port is open to the internet too.');
  }
  // kubectl reads YAML 1.1, in which a name such as "no" needs quotes.
  process.stdout.write(yaml.stringify({ apiVersion: 'v1', kind: 'Service', ...service }, { version: '1.1' }));
}

export async function check(flags: ControlPlaneFlags): Promise<void> {
  const addresses = readAddressOptions(flags);
  const pinned = readResolveFlags(flags.resolve ?? []);
  const cluster = readClusterSettings(flags, process.env);
  // A DNS name can be checked without a kubeconfig, so a missing one is an error only if a flag asked for it.
  const connection = await connectCluster(cluster).catch((error: unknown) => {
    if (cluster.kubeconfig || cluster.context) throw error;
    return undefined;
  });
  const ca = connection && (await readCa(connection));
  const service = await lookUpService(flags, addresses);
  const endpoints = sidesOf(addresses, service).map((side) => endpointOf(side, addresses, service));
  const options = { published: addressesOf(service), pinned, ca, resolve: resolveName, probeTls };
  for (const name of pinned.keys()) {
    if (!endpoints.some(({ host }) => host === name)) console.error(`Note: --resolve ${name} matches no address here.`);
  }

  const uncoveredHosts = new Set<string>();
  let hasFailed = false;
  for (const endpoint of endpoints) {
    console.log(`${urlOf(endpoint)} (${endpoint.side})`);
    for (const { status, text, fix, lacksName } of await checkEndpoint(endpoint, options)) {
      console.log(`  ${status.padEnd(4)}  ${text}${fix ? `\n        ${fix}` : ''}`);
      hasFailed ||= status === 'FAIL';
      if (lacksName) uncoveredHosts.add(endpoint.host);
    }
  }
  if (uncoveredHosts.size > 0) console.log(`\n${certificateFix([...uncoveredHosts])}`);
  if (hasFailed) process.exitCode = 1;
}

export async function printKubeconfig(flags: ControlPlaneFlags): Promise<void> {
  if (flags.force && flags.output === undefined) throw new UsageError('--force: it needs --output');
  const addresses = readAddressOptions(flags);
  const current = await loadKubeconfig({ ...readClusterSettings(flags, process.env), env: process.env }).catch(
    (error: unknown) => Promise.reject(new UsageError(errorMessage(error))),
  );
  const service = await lookUpService(flags, addresses);
  const [defaultSide = 'external'] = sidesOf(addresses, service);
  const server = urlOf(endpointOf(flags.internal ? 'internal' : defaultSide, addresses, service));
  const text = yaml.stringify(withServer(current, server), { version: '1.1', lineWidth: 0 });
  if (flags.output === undefined) {
    process.stdout.write(text);
    return;
  }
  await writePrivately(flags.output, text, flags.force === true);
  console.error(`Wrote ${printable(flags.output)}, for ${server}`);
}

async function lookUpService(flags: ControlPlaneFlags, addresses: AddressOptions): Promise<Service | undefined> {
  const namespaces = controlPlaneNamespaces(readPolicy(flags, process.env));
  const connect = () => connectCluster(readClusterSettings(flags, process.env));
  const { service, whyNot } = await findService(connect, { namespaces, name: flags.name, addresses });
  if (!service) console.error(`Note: only the flags are used, and not the Service. ${whyNot}.`);
  return service;
}

function readAddressOptions(flags: ControlPlaneFlags): AddressOptions {
  const read = (side: Side): SideOptions | undefined => {
    const [fqdn, port] = [flags[`${side}Fqdn`], flags[`${side}Port`]];
    if (fqdn === undefined && port === undefined) return undefined;
    return {
      fqdn: fqdn === undefined ? undefined : readFqdn(`--${side}-fqdn`, fqdn),
      port: port === undefined ? undefined : readPort(`--${side}-port`, port),
    };
  };
  return {
    external: read('external'),
    internal: read('internal'),
    listenPort: readPort('--listen-port', flags.listenPort ?? '6443'),
  };
}

/**
 * Reads --resolve into the addresses of each name. It also accepts curl's `name:port:address`, and ignores the port,
 * because a balancer has the same address on all its ports.
 */
function readResolveFlags(texts: readonly string[]): Map<string, string[]> {
  const source = '--resolve';
  const pinned = new Map<string, string[]>();
  for (const text of texts) {
    const [, name = '', rest = ''] = /^([^:]*):(.*)$/.exec(text) ?? [];
    const address = isIP(rest) ? rest : rest.replace(/^\d+:/, '').replace(/^\[(.*)\]$/, '$1');
    if (!isIP(address)) throw invalid({ source, text }, 'name:address, like kubeapi.example.com:203.0.113.7');
    const host = isIP(name) ? name : readFqdn(source, name);
    pinned.set(host, [...(pinned.get(host) ?? []), address]);
  }
  return pinned;
}

function readExtraPort(text: string): ExtraPort {
  const source = '--extra-port';
  const [listen = '', target = listen, ...rest] = text.split(':');
  if (rest.length > 0) throw invalid({ source, text }, 'a port, or port:host-port');
  return { port: readPort(source, listen), targetPort: readPort(source, target) };
}

function readPort(source: string, text: string): number {
  if (/^[1-9]\d{0,4}$/.test(text) && Number(text) <= 65_535) return Number(text);
  throw invalid({ source, text }, 'a port from 1 to 65535');
}
