/** Says which limits of the policy a Service exceeds, for admission, the reconciler, `lint`, `plan` and `doctor`. */

import { isControlPlane } from '../annotations/control-plane.ts';
import { type AnnotationName, API_DEFAULTS, keyOf } from '../annotations/table.ts';
import { isLocation } from '../api/catalogue.ts';
import type { Balancer, BalancerType, Location } from '../api/hetzner.ts';
import { LABEL, labelsOf, originOf } from '../api/labels.ts';
import { wantsRetained } from '../desired/balancer.ts';
import { findType } from '../snapshot/snapshot.ts';
import { listSome, plural, quote } from '../text.ts';
import { yamlLine } from './input.ts';
import { certificateExcesses } from './policy-certificates.ts';
import { type Excess, only } from './policy-excess.ts';
import { grantedBalancer, isFromOtherNamespace, isGuest, type PolicySubject } from './policy-subject.ts';

/** `others` names what takes up the namespace's `maxBalancers`, apart from the Service's own balancer. */
export function excessesOf(subject: PolicySubject, others: readonly string[]): Excess[] {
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
