// The checks of `control-plane check`: an endpoint's DNS name, its port, and the certificates behind it.

import type { X509Certificate } from 'node:crypto';
import { lookup } from 'node:dns/promises';
import { isIP, isIPv4 } from 'node:net';
import { connect } from 'node:tls';
import ipaddr from 'ipaddr.js';
import { isPrivateAddress } from '../../core/address.ts';
import { errorMessage, listSome, plural, printable } from '../../core/text.ts';
import { covers } from '../../tls/inspect.ts';
import type { ApiEndpoint } from './endpoints.ts';

interface CheckOptions {
  /** The balancer's addresses. Empty when they are not known. */
  readonly published: readonly string[];
  /** The addresses that --resolve gives for each name. */
  readonly pinned: ReadonlyMap<string, readonly string[]>;
  /** The cluster's CA, when a kubeconfig has it. */
  readonly ca: string | undefined;
  readonly resolve: (name: string) => Promise<readonly string[]>;
  readonly probeTls: (target: ProbeTarget) => Promise<Handshake>;
}

interface CheckResult {
  readonly status: 'ok' | 'skip' | 'FAIL';
  readonly text: string;
  readonly fix?: string;
  /** Set when a certificate does not cover the endpoint's host. */
  readonly lacksName?: true;
}

/** Each API server has its own certificate and the balancer rotates among them, so one connection is not enough. */
const CONNECTIONS = 12;
const NO_ROUTE = ['ENETUNREACH', 'EADDRNOTAVAIL', 'EAFNOSUPPORT'];
const OUT_OF_DATE = ['CERT_HAS_EXPIRED', 'CERT_NOT_YET_VALID'];

interface ProbeTarget {
  readonly address: string;
  readonly port: number;
  /** The name or address that the client asks for, which is sent as the TLS server name if it is a DNS name. */
  readonly host: string;
  readonly ca: string | undefined;
}

type Handshake =
  /** `verifyError` is OpenSSL's code for why the certificate could not be verified against the CA. */
  | { readonly kind: 'certificate'; readonly certificate: X509Certificate; readonly verifyError: string | undefined }
  | { readonly kind: 'no-connection' | 'no-tls'; readonly cause: string };

const TIMEOUT_MS = 5000;

export async function checkEndpoint(endpoint: ApiEndpoint, options: CheckOptions): Promise<CheckResult[]> {
  const { addresses, dnsResult } = await checkDns(endpoint, options);
  const { host, port } = endpoint;
  const hasIPv4 = addresses.some((address) => isIPv4(address));
  const results = await Promise.all(
    addresses.map(async (address): Promise<CheckResult[]> => {
      const target = { address, port, host, ca: options.ca };
      const handshakes = await Promise.all(Array.from({ length: CONNECTIONS }, () => options.probeTls(target)));
      const isUnrouted = handshakes.every((each) => each.kind === 'no-connection' && NO_ROUTE.includes(each.cause));
      if (hasIPv4 && !isIPv4(address) && isUnrouted) {
        return [{ status: 'skip', text: `${address} was not checked: this machine has no IPv6` }];
      }
      return [checkPort(target, handshakes), ...checkCertificates(target, handshakes)];
    }),
  );
  return [...(dnsResult ? [dnsResult] : []), ...results.flat()];
}

/** Uses the system's resolver, as kubectl does, so that /etc/hosts counts. That resolver has its own deadline. */
export async function resolveName(name: string): Promise<string[]> {
  return [...new Set((await lookup(name, { all: true })).map(({ address }) => address))];
}

/** Returns the addresses to probe for an endpoint, and the result of the DNS check if there is one to report. */
async function checkDns(
  { host, side }: ApiEndpoint,
  { published, pinned, resolve }: CheckOptions,
): Promise<{ addresses: readonly string[]; dnsResult?: CheckResult }> {
  const given = pinned.get(host);
  if (given) {
    const text = `DNS was not checked: --resolve gives ${given.join(', ')}`;
    return { addresses: given, dnsResult: { status: 'skip', text } };
  }
  if (isIP(host)) {
    // Every port answers on both interfaces, so the first IPv4 address shows the same certificates as any other.
    const address = published.find((each) => isIPv4(each)) ?? host;
    const text = `${host} itself was not tried: this goes through ${address}`;
    return { addresses: [address], dnsResult: address === host ? undefined : { status: 'skip', text } };
  }
  const expected = published.filter((address) => isPrivateAddress(address) === (side === 'internal'));
  const pointIt = `Point it at ${expected.join(' and ') || "the balancer's address"}.`;
  let addresses: readonly string[];
  try {
    addresses = await resolve(host);
  } catch (error) {
    const text = `${host} does not resolve (${(error as NodeJS.ErrnoException).code ?? errorMessage(error)})`;
    const fix = `${pointIt} To check the rest meanwhile, pass --resolve ${host}:${expected[0] ?? 'ADDRESS'}`;
    return { addresses: [], dnsResult: failure(text, fix) };
  }
  const foreign = foreignAddresses(addresses, published);
  if (foreign.length > 0) {
    const text = `${host} resolves to ${listSome(foreign, 5)}, which is not the balancer`;
    return { addresses: [], dnsResult: failure(text, pointIt) };
  }
  return { addresses, dnsResult: { status: 'ok', text: `${host} resolves to ${listSome(addresses, 5)}` } };
}

/**
 * Returns the addresses that are not the balancer's. It compares only the IP families that the Service's status has,
 * because the status may leave out the balancer's IPv6 address.
 */
function foreignAddresses(addresses: readonly string[], published: readonly string[]): string[] {
  const canonical = (address: string): string => ipaddr.process(address).toString();
  const known = new Set(published.map(canonical));
  const families = new Set(published.map((address) => isIP(address)));
  return addresses.filter((address) => families.has(isIP(address)) && !known.has(canonical(address)));
}

function checkPort({ address, port, host }: ProbeTarget, handshakes: readonly Handshake[]): CheckResult {
  const where = `port ${port} of ${address}`;
  const failures = handshakes.filter((each) => each.kind !== 'certificate');
  const [first] = failures;
  if (!first) return { status: 'ok', text: `${where} answers` };
  const { kind, cause } = first;
  if (failures.length < handshakes.length) {
    const text = `${where} failed ${failures.length} of ${handshakes.length} connections (${cause})`;
    return failure(text, 'An API server may just have gone down. Check again after the health check.');
  }
  if (kind === 'no-tls') {
    return failure(
      `${where} takes connections, but no API server answers behind it (${cause})`,
      "Make sure that the Service's targetPort is the API servers' port, and that their firewall lets the balancer in.",
    );
  }
  if (isPrivateAddress(address)) {
    const fix = `Only the private network reaches it, so run this on a Node, or pass --resolve ${host}:PUBLIC-ADDRESS`;
    return failure(`${where} does not answer from this machine (${cause}): it is a private address`, fix);
  }
  const fix = 'Make sure that the Service has this port, and that its LoadBalancerReady condition is true.';
  return failure(`${where} does not answer (${cause})`, fix);
}

function failure(text: string, fix: string): CheckResult {
  return { status: 'FAIL', text, fix };
}

function checkCertificates({ host, ca }: ProbeTarget, handshakes: readonly Handshake[]): CheckResult[] {
  const answers = handshakes.filter((each) => each.kind === 'certificate');
  const seen = [...new Map(answers.map((each) => [each.certificate.fingerprint256, each])).values()];
  if (seen.length === 0) return [];
  const countOf = (some: readonly unknown[]): string => `${some.length} of ${plural(seen.length, 'certificate')}`;
  const outdated = seen.filter(({ verifyError }) => OUT_OF_DATE.includes(verifyError ?? ''));
  const foreign = seen.filter((each) => each.verifyError !== undefined && !outdated.includes(each));
  // A certificate from another CA is not checked for the name, because adding the name to it would fix nothing.
  const lacking = seen.filter((each) => !foreign.includes(each) && !covers(each.certificate.toString(), [host]));

  const results: CheckResult[] = [];
  if (foreign[0]) {
    const issuer = printable(String(foreign[0].certificate.issuer).replaceAll('\n', ', '));
    const fix = "Make sure that the kubeconfig is this cluster's, and that this port leads to its API servers.";
    results.push(failure(`another CA than the kubeconfig's signed ${countOf(foreign)}: ${issuer}`, fix));
  }
  if (outdated[0]) {
    const { validFrom, validTo } = outdated[0].certificate;
    const text = `out of date: ${countOf(outdated)}, valid from ${validFrom} to ${validTo}`;
    results.push(failure(text, "Renew the API servers' certificates and their CA's, if due."));
  }
  if (lacking.length > 0) {
    results.push({ status: 'FAIL', text: `${host} is missing from ${countOf(lacking)}`, lacksName: true });
  }
  if (results.length === 0) results.push({ status: 'ok', text: `${host} is in ${countOf(seen)}` });
  if (ca === undefined) results.push({ status: 'skip', text: 'the CA was not checked: no kubeconfig gives it' });
  return results;
}

/** Reads the server's certificate and closes the connection. It sends no request and no credentials. */
export function probeTls({ address, port, host, ca }: ProbeTarget): Promise<Handshake> {
  return new Promise((resolve) => {
    const socket = connect({
      host: address,
      port,
      ca,
      servername: isIP(host) ? undefined : host,
      // The caller checks the chain and the name separately, because each has a different fix.
      rejectUnauthorized: false,
      checkServerIdentity: () => undefined,
    });
    let kind: 'no-connection' | 'no-tls' = 'no-connection';
    const end = (result: Handshake): void => {
      clearTimeout(timer);
      socket.destroy();
      resolve(result);
    };
    const timer = setTimeout(() => end({ kind, cause: 'timed out' }), TIMEOUT_MS);
    socket.once('connect', () => {
      kind = 'no-tls';
    });
    socket.on('error', (error: NodeJS.ErrnoException) => end({ kind, cause: error.code ?? error.message }));
    socket.once('secureConnect', () => {
      const certificate = socket.getPeerX509Certificate();
      const verifyError = ca === undefined || socket.authorized ? undefined : String(socket.authorizationError);
      end(certificate ? { kind: 'certificate', certificate, verifyError } : { kind, cause: 'no certificate' });
    });
  });
}

/** Explains, for each Kubernetes distribution, how to add `hosts` to the API servers' certificates. */
export function certificateFix(hosts: readonly string[]): string {
  const list = `[${hosts.map((host) => JSON.stringify(host)).join(', ')}]`;
  return `Add to the certificate of every API server, beside the names that it has:

  kubeadm  In the ClusterConfiguration, and in its copy in the ConfigMap kubeadm-config:
             apiServer:
               certSANs: ${list}
           On each control-plane Node, move /etc/kubernetes/pki/apiserver.{crt,key} away,
           run "kubeadm init phase certs apiserver --config FILE" and restart kube-apiserver.
  k3s      In /etc/rancher/k3s/config.yaml on each server, then "systemctl restart k3s":
             tls-san: ${list}
  RKE2     In /etc/rancher/rke2/config.yaml on each server, then "systemctl restart rke2-server":
             tls-san: ${list}
  RKE      In cluster.yml, then "rke up":
             authentication:
               sans: ${list}
  Talos    In each control-plane machine's configuration, with "talosctl edit machineconfig":
             cluster:
               apiServer:
                 certSANs: ${list}
           If it has a KubeAPIServerConfig document, as those from Talos 1.14 do, in that instead:
             certExtraSANs: ${list}`;
}
