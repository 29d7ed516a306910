import { isIP, isIPv4 } from 'node:net';
import ipaddr from 'ipaddr.js';
import { errorMessage, listSome, plural, printable } from '../core/text.ts';
import { type ApiEndpoint, isPrivate } from './endpoints.ts';
import { type Dial, type Handshake, isValidFor } from './tls-probe.ts';

export interface CheckOptions {
  /** The balancer's addresses. Empty when they are not known. */
  readonly published: readonly string[];
  /** From `--resolve`. */
  readonly pinned: ReadonlyMap<string, readonly string[]>;
  /** The cluster's CA, when a kubeconfig has it. */
  readonly ca: string | undefined;
  readonly resolve: (name: string) => Promise<readonly string[]>;
  readonly probeTls: (dial: Dial) => Promise<Handshake>;
}

export interface CheckResult {
  readonly verdict: 'ok' | 'skip' | 'FAIL';
  readonly text: string;
  readonly fix?: string;
  /** Set when a certificate does not cover the entrance's host. */
  readonly lacksName?: true;
}

type Failure = Exclude<Handshake, { kind: 'certificate' }>;

/** Each API server has a certificate of its own, and the balancer takes them in turn. */
const CONNECTIONS = 12;
const NO_ROUTE = ['ENETUNREACH', 'EADDRNOTAVAIL', 'EAFNOSUPPORT'];
const OUT_OF_DATE = ['CERT_HAS_EXPIRED', 'CERT_NOT_YET_VALID'];

export async function checkEndpoint(endpoint: ApiEndpoint, options: CheckOptions): Promise<CheckResult[]> {
  const { addresses, observation } = await locate(endpoint, options);
  const { host, port } = endpoint;
  const hasIPv4 = addresses.some((address) => isIPv4(address));
  const results = await Promise.all(
    addresses.map(async (address): Promise<CheckResult[]> => {
      const dial = { address, port, host, ca: options.ca };
      const handshakes = await Promise.all(Array.from({ length: CONNECTIONS }, () => options.probeTls(dial)));
      const isUnrouted = handshakes.every((each) => each.kind === 'no-connection' && NO_ROUTE.includes(each.cause));
      if (hasIPv4 && !isIPv4(address) && isUnrouted) {
        return [{ verdict: 'skip', text: `${address} was not checked: this machine has no IPv6` }];
      }
      return [judgePort(dial, handshakes), ...judgeCertificates(dial, handshakes)];
    }),
  );
  return [...(observation ? [observation] : []), ...results.flat()];
}

async function locate(
  { host, side }: ApiEndpoint,
  { published, pinned, resolve }: CheckOptions,
): Promise<{ addresses: readonly string[]; observation?: CheckResult }> {
  const given = pinned.get(host);
  if (given) {
    const text = `DNS was not checked: --resolve gives ${given.join(', ')}`;
    return { addresses: given, observation: { verdict: 'skip', text } };
  }
  if (isIP(host)) {
    // Every port answers on both interfaces, so the first address will do to see the certificates.
    const address = published.find((each) => isIPv4(each)) ?? host;
    const text = `${host} itself was not tried: this goes through ${address}`;
    return { addresses: [address], observation: address === host ? undefined : { verdict: 'skip', text } };
  }
  const meant = published.filter((address) => isPrivate(address) === (side === 'internal'));
  const record = `Point it at ${meant.join(' and ') || "the balancer's address"}.`;
  let addresses: readonly string[];
  try {
    addresses = await resolve(host);
  } catch (error) {
    const text = `${host} does not resolve (${(error as NodeJS.ErrnoException).code ?? errorMessage(error)})`;
    const fix = `${record} To check the rest meanwhile, pass --resolve ${host}:${meant[0] ?? 'ADDRESS'}`;
    return { addresses: [], observation: { verdict: 'FAIL', text, fix } };
  }
  const strays = straysAmong(addresses, published);
  if (strays.length > 0) {
    const text = `${host} resolves to ${listSome(strays, 5)}, which is not the balancer`;
    return { addresses: [], observation: { verdict: 'FAIL', text, fix: record } };
  }
  return { addresses, observation: { verdict: 'ok', text: `${host} resolves to ${listSome(addresses, 5)}` } };
}

/** The status may leave out the balancer's IPv6 address, and then an AAAA record cannot be called wrong. */
function straysAmong(addresses: readonly string[], published: readonly string[]): string[] {
  const canonical = (address: string): string => ipaddr.process(address).toString();
  const known = new Set(published.map(canonical));
  const families = new Set(published.map((address) => isIP(address)));
  return addresses.filter((address) => families.has(isIP(address)) && !known.has(canonical(address)));
}

function judgePort({ address, port, host }: Dial, handshakes: readonly Handshake[]): CheckResult {
  const where = `port ${port} of ${address}`;
  const failures = handshakes.filter((each): each is Failure => each.kind !== 'certificate');
  const [failure] = failures;
  if (!failure) return { verdict: 'ok', text: `${where} answers` };
  const { kind, cause } = failure;
  if (failures.length < handshakes.length) {
    const text = `${where} failed ${failures.length} of ${handshakes.length} connections (${cause})`;
    return { verdict: 'FAIL', text, fix: 'An API server may just have gone down. Check again after the health check.' };
  }
  if (kind === 'no-tls') {
    return {
      verdict: 'FAIL',
      text: `${where} takes connections, but no API server answers behind it (${cause})`,
      fix: "Make sure that the Service's targetPort is the API servers' port, and that their firewall lets the balancer in.",
    };
  }
  if (isPrivate(address)) {
    return {
      verdict: 'FAIL',
      text: `${where} does not answer from this machine (${cause}): it is a private address`,
      fix: `Only the private network reaches it, so run this on a Node, or pass --resolve ${host}:PUBLIC-ADDRESS`,
    };
  }
  return {
    verdict: 'FAIL',
    text: `${where} does not answer (${cause})`,
    fix: 'Make sure that the Service has this port, and that its LoadBalancerReady condition is true.',
  };
}

function judgeCertificates({ host, ca }: Dial, handshakes: readonly Handshake[]): CheckResult[] {
  const answers = handshakes.filter((each) => each.kind === 'certificate');
  const seen = [...new Map(answers.map((each) => [each.certificate.fingerprint256, each])).values()];
  if (seen.length === 0) return [];
  const share = (some: readonly unknown[]): string => `${some.length} of ${plural(seen.length, 'certificate')}`;
  const outdated = seen.filter(({ distrust }) => OUT_OF_DATE.includes(distrust ?? ''));
  const foreign = seen.filter((each) => each.distrust !== undefined && !outdated.includes(each));
  // Adding a name to some other cluster's certificate would cure nothing.
  const lacking = seen.filter((each) => !foreign.includes(each) && !isValidFor(each.certificate, host));

  const observations: CheckResult[] = [];
  if (foreign[0]) {
    const issuer = printable(String(foreign[0].certificate.issuer).replaceAll('\n', ', '));
    observations.push({
      verdict: 'FAIL',
      text: `another CA than the kubeconfig's signed ${share(foreign)}: ${issuer}`,
      fix: "Make sure that the kubeconfig is this cluster's, and that this port leads to its API servers.",
    });
  }
  if (outdated[0]) {
    const { validFrom, validTo } = outdated[0].certificate;
    const text = `out of date: ${share(outdated)}, valid from ${validFrom} to ${validTo}`;
    observations.push({ verdict: 'FAIL', text, fix: "Renew the API servers' certificates and their CA's, if due." });
  }
  if (lacking.length > 0) {
    observations.push({ verdict: 'FAIL', text: `${host} is missing from ${share(lacking)}`, lacksName: true });
  }
  if (observations.length === 0) observations.push({ verdict: 'ok', text: `${host} is in ${share(seen)}` });
  if (ca === undefined) observations.push({ verdict: 'skip', text: 'the CA was not checked: no kubeconfig gives it' });
  return observations;
}
