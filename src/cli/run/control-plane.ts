import { lookup } from 'node:dns/promises';
import { readFile } from 'node:fs/promises';
import { isIP } from 'node:net';
import yaml from 'yaml';
import { type ControlPlaneFlags, readAddressOptions, readFqdn } from '../../control-plane/address-options.ts';
import { certificateFix } from '../../control-plane/certificate-fix.ts';
import { checkEndpoint } from '../../control-plane/checks.ts';
import { endpointOf, sidesOf, urlOf } from '../../control-plane/endpoints.ts';
import { withServer, writePrivately } from '../../control-plane/kubeconfig.ts';
import { DEFAULT_NAME, serviceFor } from '../../control-plane/manifest.ts';
import { probeTls } from '../../control-plane/tls-probe.ts';
import { keyOf } from '../../core/annotations/table.ts';
import { isError } from '../../core/api/findings.ts';
import { addressesOf } from '../../core/api/service.ts';
import { validateOffline } from '../../core/review/review.ts';
import { errorMessage, printable } from '../../core/text.ts';
import { loadKubeconfig } from '../../kube/kubeconfig.ts';
import { UsageError } from '../../runtime/usage-error.ts';
import { readClusterSettings } from '../config/cluster.ts';
import { readPolicy } from '../config/policy.ts';
import { invalid } from '../config/setting.ts';
import { connectCluster } from '../connect.ts';
import { findService } from './control-plane-lookup.ts';

export async function check(flags: ControlPlaneFlags): Promise<void> {
  const request = readAddressOptions(flags);
  const pinned = readPins(flags.resolve ?? []);
  const ca = await readCa(flags);
  const service = await findService(flags, request);
  const endpoints = sidesOf(request, service).map((side) => endpointOf(side, request, service));
  const options = { published: addressesOf(service), pinned, ca, resolve, probeTls };
  for (const name of pinned.keys()) {
    if (!endpoints.some(({ host }) => host === name)) console.error(`Note: --resolve ${name} matches no address here.`);
  }

  const lacking = new Set<string>();
  let hasFailed = false;
  for (const endpoint of endpoints) {
    console.log(`${urlOf(endpoint)} (${endpoint.side})`);
    for (const { verdict, text, fix, lacksName } of await checkEndpoint(endpoint, options)) {
      console.log(`  ${verdict.padEnd(4)}  ${text}${fix ? `\n        ${fix}` : ''}`);
      hasFailed ||= verdict === 'FAIL';
      if (lacksName) lacking.add(endpoint.host);
    }
  }
  if (lacking.size > 0) console.log(`\n${certificateFix([...lacking])}`);
  if (hasFailed) process.exitCode = 1;
}

/** The system's resolver, as kubectl uses it, so that /etc/hosts counts. It has its own deadline. */
async function resolve(name: string): Promise<string[]> {
  return [...new Set((await lookup(name, { all: true })).map(({ address }) => address))];
}

/** Takes curl's name:port:address too. The port makes no difference, since the balancer has one address for all. */
function readPins(texts: readonly string[]): Map<string, string[]> {
  const source = '--resolve';
  const pins = new Map<string, string[]>();
  for (const text of texts) {
    const [, name = '', rest = ''] = /^([^:]*):(.*)$/.exec(text) ?? [];
    const address = isIP(rest) ? rest : rest.replace(/^\d+:/, '').replace(/^\[(.*)\]$/, '$1');
    if (!isIP(address)) throw invalid({ source, text }, 'name:address, like kubeapi.example.com:203.0.113.7');
    const host = isIP(name) ? name : readFqdn(source, name);
    pins.set(host, [...(pins.get(host) ?? []), address]);
  }
  return pins;
}

async function readCa(flags: ControlPlaneFlags): Promise<string | undefined> {
  const settings = readClusterSettings(flags, process.env);
  // A kubeconfig that a flag names must be there. Otherwise a name can be checked without one.
  const connection = await connectCluster(settings).catch((error: unknown) => {
    if (settings.kubeconfig || settings.context) throw error;
  });
  const { caData, caFile } = connection?.config.getCurrentCluster() ?? {};
  if (caData) return Buffer.from(caData, 'base64').toString();
  if (!caFile) return undefined;
  return readFile(caFile, 'utf8').catch((error: unknown) => {
    throw new UsageError(`The kubeconfig's CA cannot be read: ${errorMessage(error)}`);
  });
}

export function printService(flags: ControlPlaneFlags): void {
  const policy = readPolicy({}, process.env);
  const location = flags.location || policy.defaults[keyOf('location')];
  if (!location) throw new UsageError('--location: name where the balancer goes, such as nbg1, fsn1 or hel1');
  const request = readAddressOptions(flags);
  const service = serviceFor(flags.name ?? DEFAULT_NAME, location, request, flags.extraPort ?? []);

  // Whether there is a network is for the cluster's admission to say.
  const findings = validateOffline(service, { ...policy, network: policy.network ?? 'unknown' });
  const error = findings.find(isError);
  if (error) throw new UsageError(`${error.key}: ${error.message} ${error.remedy}`);
  for (const { key, message, remedy } of findings) console.error(`Warning: ${key}: ${message} ${remedy}`);
  if (request.external && request.internal) {
    console.error('Note: each port answers on both interfaces, so the internal port is open to the internet too.');
  }
  // kubectl reads YAML 1.1, in which a name such as "no" needs quotes.
  process.stdout.write(yaml.stringify({ apiVersion: 'v1', kind: 'Service', ...service }, { version: '1.1' }));
}

export async function printKubeconfig(flags: ControlPlaneFlags): Promise<void> {
  if (flags.force && flags.output === undefined) throw new UsageError('--force: it needs --output');
  const request = readAddressOptions(flags);
  const current = await loadKubeconfig({ ...readClusterSettings(flags, process.env), env: process.env }).catch(
    (error: unknown) => Promise.reject(new UsageError(errorMessage(error))),
  );
  const service = await findService(flags, request);
  const [usual = 'external'] = sidesOf(request, service);
  const server = urlOf(endpointOf(flags.internal ? 'internal' : usual, request, service));
  const text = yaml.stringify(withServer(current, server), { version: '1.1', lineWidth: 0 });
  if (flags.output === undefined) {
    process.stdout.write(text);
    return;
  }
  await writePrivately(flags.output, text, flags.force === true);
  console.error(`Wrote ${printable(flags.output)}, for ${server}`);
}
