/**
 * Applies the policy file to one Service: the limits of its namespace, and `deny`. Admission, the reconciler, `lint`,
 * `plan` and `doctor` all use it.
 */

import { certificateRequest, type ManagedRequest } from '../annotations/listener.ts';
import { isControlPlane } from '../annotations/parse.ts';
import { type AnnotationName, API_DEFAULTS, keyOf } from '../annotations/table.ts';
import { finding } from '../api/codes.ts';
import { type Finding, isError } from '../api/findings.ts';
import { type Balancer, type BalancerType, type Certificate, isLocation, type Location } from '../api/hetzner.ts';
import { LABEL, labelsOf, originOf } from '../api/labels.ts';
import { matchesAny, type NamespaceLimits, type Policy } from '../api/policy.ts';
import { readyCondition, type Service, tcpPorts } from '../api/service.ts';
import { wantsRetained } from '../desired/balancer.ts';
import { findReferenced, isSameSet } from '../ownership/certificates.ts';
import { byAge, type Ownership, resolveOwnership } from '../ownership/resolve.ts';
import { scopeOf } from '../ownership/scope.ts';
import { balancersIn, unansweredCreatesBeside } from '../ownership/use.ts';
import { type ParsedService, parseService } from '../snapshot/parsed-service.ts';
import { findType, type Snapshot } from '../snapshot/snapshot.ts';
import { listSome, plural, quote } from '../text.ts';
import { type RuleContext, sourceKey, yamlLine } from './input.ts';
import {
  grantedBalancer,
  isFromOtherNamespace,
  isGuest,
  isRunning,
  type PolicySubject,
  subjectInCluster,
  subjectOffline,
} from './policy-subject.ts';

export interface Excess {
  readonly key: string;
  /** Completes "The rule allows". */
  readonly allows: string;
  /** Completes "This Service asks for". */
  readonly asks: string;
  readonly remedy: string;
  /** Whether it goes further than what the Service has at Hetzner. Only then is it refused. */
  readonly isNew: boolean;
  /** Set if it cannot be told whether the limit is exceeded. It says what would have to be known. */
  readonly unknown?: string;
  /** The annotations that the reconciler plans with in place of the refused ones. Undefined removes a key. */
  readonly instead?: Partial<Record<AnnotationName, string | undefined>>;
  /** The entry of `http-certificates` that the excess is about, or `MANAGED_CERTIFICATE`. */
  readonly certificate?: string;
}

/** No entry of `http-certificates` is empty. */
export const MANAGED_CERTIFICATE = '';

interface PolicyResult {
  readonly excesses: readonly Excess[];
  readonly findings: readonly Finding[];
}

const WITHIN_LIMITS: PolicyResult = { excesses: [], findings: [] };
const ASK_FOR_RULE = "Ask the cluster's administrator for a rule that covers this namespace.";
const AWAIT_LABELS = 'Wait until hcloud-warden has seen the namespace. It sets up nothing more before then.';
const GIVE_NAMESPACE = 'Write metadata.namespace. For a namespaceSelector, give lint the Namespace object too.';
/** Only this many Services without a balancer are looked at, so that a flood of them stays cheap to refuse. */
const MOST_WAITING = 100;

export function judgeInCluster(input: ParsedService, ownership: Ownership): PolicyResult {
  const subject = subjectOf(input, ownership);
  if (!subject) return WITHIN_LIMITS;
  const excesses = excessesOf(subject, othersCounted(subject, input.snapshot));
  return { excesses, findings: policyFindings(subject, excesses, AWAIT_LABELS) };
}

/** With no cluster to read, the namespace counts as having no other balancer. */
export function judgeOffline(service: Service, context: RuleContext, limits: NamespaceLimits | undefined): Finding[] {
  if (!limits) return [];
  const subject = subjectOffline(service, context, limits);
  return policyFindings(subject, excessesOf(subject, []), GIVE_NAMESPACE);
}

/** The certificates that no listener of the Service may gain, as `Excess.certificate` names them. */
export function refusedCertificatesOf(input: ParsedService): ReadonlySet<string | undefined> {
  const { service, snapshot } = input;
  if (!snapshot.limitsOf(service.metadata.namespace)?.certificates) return new Set();
  const subject = subjectOf(input, resolveOwnership(service, snapshot));
  const refused = subject ? certificateExcesses(subject).filter(({ isNew }) => isNew) : [];
  return new Set(refused.map(({ certificate }) => certificate));
}

/** Turns each warning that `deny` names into an error. This must come before `hcloud-warden/accept` is applied. */
export function withDenials<T extends Finding>(findings: readonly T[], { tenantPolicy }: Policy): T[] {
  const deny = tenantPolicy?.deny ?? [];
  return findings.map((found) =>
    isError(found) || !deny.includes(found.code)
      ? found
      : { ...found, severity: 'error', message: `${found.message} The policy denies ${found.code}.` },
  );
}

function subjectOf(input: ParsedService, ownership: Ownership): PolicySubject | undefined {
  const { service, snapshot } = input;
  const limits = snapshot.limitsOf(service.metadata.namespace);
  if (!limits || ownership.role === 'conflict') return undefined;
  const { kind } = scopeOf(service, snapshot);
  return kind === 'out-of-scope' ? undefined : subjectInCluster(input, ownership, limits, kind === 'managed');
}

/** Names what takes up the namespace's `maxBalancers`, if that leaves no room for the Service's own balancer. */
function othersCounted(subject: PolicySubject, snapshot: Snapshot): string[] {
  const { service, balancer, limits } = subject;
  if (!limits.maxBalancers || isGuest(subject)) return [];
  const existing = balancersIn(service.metadata.namespace, snapshot).filter(({ id }) => id !== balancer?.id);
  const isDecided = grantedBalancer(subject) || existing.length >= limits.maxBalancers;
  const coming = isDecided
    ? []
    : [...new Set([...unansweredCreatesBeside(service, snapshot), ...waitingAheadOf(service, snapshot)])];
  if (existing.length + coming.length < limits.maxBalancers) return [];
  return [
    ...existing.map(({ name }) => quote(name, 32)),
    ...coming.map(({ metadata }) => `that of the Service ${metadata.name}`),
  ];
}

/**
 * The earlier Services of the namespace that are about to get a balancer. Counting them lets admission deny the last of
 * several Services that are applied together. It only adds to the count, so a tenant gains nothing by gaming it.
 */
function waitingAheadOf(service: Service, snapshot: Snapshot): Service[] {
  const { owners } = snapshot;
  const { namespace, name, uid } = service.metadata;
  const isStored = owners.serviceWithUid(uid) !== undefined && owners.isActive(owners.serviceWithUid(uid) ?? service);
  const earlier = owners
    .activeServicesIn(namespace)
    .filter((other) => other.metadata.name !== name && (!isStored || byAge(other, service) < 0))
    .filter((other) => !owners.bindingOf(other).held && readyCondition(other)?.reason !== 'InvalidService');
  return earlier.slice(0, MOST_WAITING).filter((other) => {
    if (scopeOf(other, snapshot).kind === 'skipped') return false;
    const subject = subjectOf(parseService(other, snapshot), resolveOwnership(other, snapshot));
    const isAboutTo = subject?.acquisition === 'create' || subject?.acquisition === 'adopt';
    return isAboutTo && subject.parsed.values.name !== undefined && excessesOf(subject, []).length === 0;
  });
}

/** `ifUnknown` is the remedy for a namespace whose rule cannot be told. */
function policyFindings(subject: PolicySubject, excesses: readonly Excess[], ifUnknown: string): Finding[] {
  const { rule } = subject.limits;
  if (typeof rule === 'number') return excesses.map((excess) => underRule(rule, excess));
  const further = isRunning(subject) ? excesses.filter(({ isNew }) => isNew) : undefined;
  if (rule === 'unknown') {
    if (further?.length === 0) return [];
    const message = "The namespace or its labels are not known, so neither is the policy's rule for this Service.";
    return [finding('policy-not-checked', '', message, ifUnknown)];
  }
  const cause = `No rule of the policy matches the namespace ${quote(subject.service.metadata.namespace)}`;
  const refusal = (key: string, effect: string): Finding =>
    finding('refused-by-policy', key, `${cause}, so this Service ${effect}.`, ASK_FOR_RULE);
  if (!further) return [refusal('metadata.namespace', 'gets no balancer')];
  return [
    ...further.map(({ key, asks }) => refusal(key, `does not get ${asks}`)),
    finding('exceeds-policy', 'metadata.namespace', `${cause}. This Service keeps what it has.`, ASK_FOR_RULE),
  ];
}

function underRule(rule: number, { key, allows, asks, remedy, isNew, unknown }: Excess): Finding {
  const limit = `Rule ${rule} of the policy allows ${allows}`;
  if (unknown) return finding('policy-not-checked', key, `${limit}, and ${unknown} is not known.`, remedy);
  if (isNew) return finding('refused-by-policy', key, `${limit}, and this Service asks for ${asks}.`, remedy);
  // The remedy takes something from a balancer that works, so it must not read as an order.
  const choice = `If it can do without that, ${remedy.replace(/^./, (letter) => letter.toLowerCase())}`;
  return finding('exceeds-policy', key, `${limit}. This Service already has ${asks}, and keeps that.`, choice);
}

/** `others` names what takes up the namespace's `maxBalancers`, apart from the Service's own balancer. */
function excessesOf(subject: PolicySubject, others: readonly string[]): Excess[] {
  const ofHolder = isGuest(subject)
    ? []
    : [adoption(subject), count(subject, others), type(subject), location(subject), ...retention(subject)];
  return [...ofHolder, publicInterface(subject), ...certificateExcesses(subject)].filter((each) => each !== undefined);
}

/** Whether the balancer's labels show that it was set to outlive the Service with this UID. */
export function isRetainedFor(balancer: Balancer, uid: string | undefined): boolean {
  const { serviceUid: holderUid, hccm: hccmUid } = labelsOf(balancer);
  if (holderUid === undefined) return hccmUid === undefined && originOf(balancer) !== 'created';
  return hccmUid === undefined && holderUid === uid;
}

function adoption({ limits, isAdopted, balancer, acquisition, service }: PolicySubject): Excess | undefined {
  if (!limits.adopt || !isAdopted || !balancer) return undefined;
  const { namespace } = service.metadata;
  if (limits.adopt === 'labelled' && labelsOf(balancer).adopt === namespace) return undefined;
  const consent = `, or ask its owner to run: hcloud load-balancer add-label ${balancer.id} ${LABEL.adopt}=${namespace}`;
  return {
    key: keyOf('name'),
    allows: limits.adopt === 'never' ? 'no adoption' : `adopting only a balancer that is labelled ${LABEL.adopt}`,
    asks: `the existing balancer ${quote(balancer.name)}`,
    remedy: `Choose another name${limits.adopt === 'never' ? '.' : consent}`,
    isNew: acquisition === 'adopt' || isFromOtherNamespace({ acquisition, balancer }, service),
  };
}

function count(subject: PolicySubject, others: readonly string[]): Excess | undefined {
  const { maxBalancers: most } = subject.limits;
  if (most === undefined || others.length < most) return undefined;
  const share = `Share the balancer of a Service that has ${keyOf('share-with')}`;
  return {
    key: keyOf('name'),
    allows: `${most === 0 ? 'no balancer' : plural(most, 'balancer')} in this namespace`,
    asks: others.length === 0 ? 'one' : `one beside ${listSome(others, 4)}`,
    remedy: most === 0 ? `${share}.` : `${share}, or delete another balancer. Retained ones count.`,
    isNew: grantedBalancer(subject) === undefined,
  };
}

function type(subject: PolicySubject): Excess | undefined {
  const { limits, parsed, balancer, catalogue } = subject;
  const { types } = limits;
  if (!types) return undefined;
  const live = balancer?.load_balancer_type;
  const asked = parsed.values.type ?? live?.name ?? API_DEFAULTS.type;
  const wanted = live?.name === asked ? live : findType(catalogue, asked);
  const isAllowed = ({ name, id }: BalancerType): boolean => types.includes(name) || types.includes(`${id}`);
  if (wanted ? isAllowed(wanted) : types.includes(asked)) return undefined;
  const had = grantedBalancer(subject)?.load_balancer_type;
  // A balancer that is already too large may shrink, even if that does not yet bring it within the limit.
  const shrinks = had !== undefined && wanted !== undefined && !isAllowed(had) && wanted.max_targets < had.max_targets;
  const [first] = types;
  return {
    key: keyOf('type'),
    allows: only('type', types),
    asks: quote(wanted?.name ?? asked),
    remedy: first ? `Write ${quote(findType(catalogue, first)?.name ?? first)}.` : 'Share a balancer instead.',
    isNew: !shrinks && (had === undefined || had.name !== wanted?.name),
    instead: { type: had?.name },
  };
}

function location(subject: PolicySubject): Excess | undefined {
  const { limits, parsed, balancer, catalogue } = subject;
  const { locations } = limits;
  if (!locations) return undefined;
  const { location: named, 'network-zone': zone } = parsed.values;
  const asked = balancer?.location.name ?? (named || zone);
  if (!asked) return undefined;
  const isAllowed = (each: Location): boolean =>
    locations.some((entry) => isLocation(each, entry) || each.network_zone === entry);
  // Hetzner chooses among all the locations of a zone, so each of them must be allowed.
  const possible = balancer
    ? [balancer.location]
    : catalogue.locations.filter((each) => (named ? isLocation(each, named) : each.network_zone === zone));
  if (possible.length > 0 ? possible.every(isAllowed) : locations.includes(asked)) return undefined;
  const isZone = !balancer && !named;
  const choice = (possible.find(isAllowed) ?? catalogue.locations.find(isAllowed))?.name ?? locations[0];
  let remedy = 'Share a balancer instead.';
  if (balancer) remedy = 'Create a Service with another name in an allowed location, since a balancer cannot move.';
  else if (choice) remedy = `${isZone ? 'Replace it with' : 'Write'} ${yamlLine(keyOf('location'), choice)}`;
  return {
    key: keyOf(isZone ? 'network-zone' : 'location'),
    allows: only('location', locations),
    asks: isZone ? `any location in ${quote(asked)}` : quote(possible[0]?.name ?? asked),
    remedy,
    isNew: grantedBalancer(subject) === undefined,
  };
}

function retention(subject: PolicySubject): Excess[] {
  const { limits, parsed, managed, acquisition } = subject;
  if (limits.retain !== false || managed === false) return [];
  const had = grantedBalancer(subject);
  const excess = (name: AnnotationName, asks: string, isGranted: boolean): Excess => ({
    key: keyOf(name),
    allows: 'nothing that outlives its Service',
    asks,
    remedy: `Write ${yamlLine(keyOf(name), 'false')}`,
    isNew: !isGranted,
    instead: { [name]: 'false' },
  });
  const isRetained = had !== undefined && (acquisition === 'reclaim' || isRetainedFor(had, labelsOf(had).serviceUid));
  const wantsProtected = parsed.values.protect ?? isControlPlane(parsed);
  return [
    ...(wantsRetained(subject) ? [excess('retain', 'a retained balancer', isRetained)] : []),
    ...(wantsProtected ? [excess('protect', 'delete protection', had?.protection.delete === true)] : []),
  ];
}

function publicInterface(subject: PolicySubject): Excess | undefined {
  if (subject.limits.public !== false || !subject.wantsPublic) return undefined;
  const had = grantedBalancer(subject);
  // A retained balancer that has no listener publishes nothing, so a Service that reclaims it would go further.
  const isIdle = subject.acquisition === 'reclaim' && had?.services.length === 0;
  const excess = { allows: 'only private balancers', isNew: !had?.public_net.enabled || isIdle };
  if (isGuest(subject)) {
    return { ...excess, key: keyOf('name'), asks: 'a share of a public one', remedy: 'Name a private balancer.' };
  }
  return {
    ...excess,
    key: keyOf('disable-public-network'),
    asks: 'a public one',
    remedy: excess.isNew ? `Write ${yamlLine(keyOf('disable-public-network'), 'true')}` : 'Write "true".',
    instead: {
      'disable-public-network': 'true',
      'use-private-ip': 'true',
      'disable-private-ingress': undefined,
      'public-net-ipv4': undefined,
      'public-net-ipv6': undefined,
    },
  };
}

type CertificateExcess = Omit<Excess, 'key' | 'allows'>;

const USE_ANOTHER = `Name an allowed certificate, or use ${keyOf('tls-secret')}.`;

/** A certificate from a Secret needs no limit, since its key shows that it is the tenant's own. */
function certificateExcesses(subject: PolicySubject): Excess[] {
  const { service, parsed, limits } = subject;
  const patterns = limits.certificates;
  if (!patterns) return [];
  const allows =
    patterns.length === 0
      ? "none of the Hetzner project's certificates"
      : `only certificates named ${listSome(patterns, 8)}`;
  const excesses = new Map<string, Excess>();
  for (const port of tcpPorts(service)) {
    const request = certificateRequest(service, parsed, port);
    if (!request) continue;
    const name = request.kind === 'managed' ? 'http-managed-certificate-name' : 'http-certificates';
    const key = sourceKey(subject, port.port, name);
    const found =
      request.kind === 'managed'
        ? ofManaged(subject, patterns, request)
        : request.references.flatMap((reference) => ofReference(subject, patterns, reference));
    for (const excess of found) excesses.set(`${key} ${excess.certificate}`, { ...excess, key, allows });
  }
  return [...excesses.values()];
}

function ofReference(
  { certificates, certificatesHeld }: PolicySubject,
  patterns: readonly string[],
  reference: string,
): CertificateExcess[] {
  const found = certificates && findReferenced(certificates, reference);
  const isUnknownId = !certificates && /^\d+$/.test(reference);
  const name = found?.name ?? reference;
  if (isUnknownId ? patterns.includes('*') : matchesAny(patterns, name)) return [];
  const isNew = !certificatesHeld.has(found?.id ?? Number(reference));
  const excess = { asks: quote(name), remedy: USE_ANOTHER, isNew, certificate: reference };
  if (!isUnknownId || patterns.length === 0) return [excess];
  return [{ ...excess, unknown: `the name of certificate ${reference}`, remedy: 'Write its name instead of its ID.' }];
}

function ofManaged(
  { certificates = [], certificatesHeld }: PolicySubject,
  patterns: readonly string[],
  request: ManagedRequest,
): CertificateExcess[] {
  const alike = certificates.filter((each) => each.type === 'managed' && isSameSet(each.domain_names, request.domains));
  const isHeld = ({ id }: Certificate): boolean => certificatesHeld.has(id);
  const isNew = !alike.some(isHeld);
  // A project has one managed certificate for a set of domains, so the Service would get that one whatever it calls it.
  const existing = isNew ? alike.find(({ name }) => !matchesAny(patterns, name)) : undefined;
  const excess = { isNew, certificate: MANAGED_CERTIFICATE };
  if (existing) return [{ ...excess, asks: `the domains of ${quote(existing.name)}`, remedy: USE_ANOTHER }];
  if (matchesAny(patterns, request.name)) return [];
  const remedy = patterns.length > 0 ? 'Give the managed certificate an allowed name.' : `Use ${keyOf('tls-secret')}.`;
  return [{ ...excess, asks: `a managed certificate named ${quote(request.name)}`, remedy }];
}

function only(noun: string, names: readonly string[]): string {
  return names.length === 0 ? `no ${noun}` : `only the ${noun}${names.length > 1 ? 's' : ''} ${listSome(names, 8)}`;
}
