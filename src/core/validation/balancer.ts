/** The rules for which balancer a Service gets: its name and read-only keys, and its location, zone and type. */

import { annotationText, type ParsedAnnotations } from '../annotations/parse.ts';
import { keyOf } from '../annotations/table.ts';
import { nearest } from '../annotations/value-types.ts';
import { clusterFinding, finding } from '../api/codes.ts';
import type { Finding } from '../api/findings.ts';
import { type Balancer, BUILT_IN_CATALOGUE, findLocation, isLocation, type Location } from '../api/hetzner.ts';
import { MOVING_GUIDE } from '../api/names.ts';
import { desiredBalancer, hccmTargetSettings } from '../desired/balancer.ts';
import { lacksClusterName } from '../desired/name-template.ts';
import type { TargetCandidate } from '../nodes/node-index.ts';
import { needsConsent } from '../ownership/lookup.ts';
import type { HolderOwnership } from '../ownership/resolve.ts';
import type { ParsedService } from '../snapshot/parsed-service.ts';
import { listSome, quote } from '../text.ts';
import { type RuleInput, yamlLine } from './input.ts';

export function checkReadOnly(input: RuleInput): Finding[] {
  const findings: Finding[] = [];
  const id = annotationText(input.service, 'id');
  if (id !== undefined) findings.push(readOnlyId(input, id));
  for (const name of ['ipv4', 'ipv6'] as const) {
    const address = input.values[name];
    if (address === undefined) continue;
    const message = `This key is read-only, so ${quote(address)} would not become the balancer's address.`;
    const remedy = `Remove it. To choose the address, give a Primary IP's ID in ${keyOf(`public-net-${name}`)}.`;
    findings.push(finding('read-only-annotation', keyOf(name), message, remedy));
  }
  return findings;
}

/** Returns the balancer whose ID the `id` annotation gives, if it is known. */
function balancerWithId({ values, context }: RuleInput): Balancer | undefined {
  if (values.id === undefined) return undefined;
  return context.balancer?.id === values.id ? context.balancer : context.balancers?.find(({ id }) => id === values.id);
}

/** The remedy for an `id` annotation when the Service gets the `wanted` balancer without it. */
export function removeIdRemedy(wanted: Balancer): string {
  return `Remove it: the Service gets the balancer ${quote(wanted.name, 128)} without it.`;
}

/** The remedy that asks for the `wanted` balancer by name instead of by `id`. The sentence calls it `subject`. */
export function replaceIdRemedy(wanted: Balancer, { values, defaulted }: ParsedAnnotations, subject: string): string {
  const { location } = values;
  const misplaced = location && !defaulted.has(keyOf('location')) && !isLocation(wanted.location, location);
  const move = misplaced ? ` and ${yamlLine(keyOf('location'), wanted.location.name)}` : '';
  return `To use ${subject}, replace this line with ${yamlLine(keyOf('name'), wanted.name)}${move}`;
}

export function checkName({ service, context }: RuleInput): Finding[] {
  // A Service with an `id` has a finding already, whose remedy is to write `name`.
  if (annotationText(service, 'name') !== undefined || annotationText(service, 'id') !== undefined) return [];
  const { namespace, name } = service.metadata;
  const suggested = context.balancer?.name ?? [namespace, name].filter(Boolean).join('-').slice(0, 128);
  const suggestion = yamlLine(keyOf('name'), suggested);
  if (lacksClusterName(context.policy)) {
    const message = "The name template needs the cluster's name, which is unknown here.";
    return [finding('name-not-filled', keyOf('name'), message, `Set --cluster-name, or add ${suggestion}`)];
  }
  const template = context.policy.nameTemplate
    ? ' The name template fills in a name only for a new Service that does not use generateName.'
    : ' If a controller makes this Service, hcloud-warden can fill in a name (--name-template).';
  const problem = context.balancer
    ? 'The Service does not name its balancer, so the balancer'
    : 'The balancer has no name, so it would get a random one and';
  const message = `${problem} could not be found again if the Service is recreated.${template}`;
  const remedy = `Add ${suggestion}${context.policy.nameTemplate ? '' : ", or set nameTemplate in hcloud-warden's chart."}`;
  return [finding('missing-name', keyOf('name'), message, remedy)];
}

/** HCCM renames a balancer too, and fails every sync while the name is taken. */
export function checkRename({ parsed, snapshot }: ParsedService, { balancer, origin }: HolderOwnership): Finding[] {
  const { name } = parsed.values;
  if (!balancer || name === undefined || name === balancer.name) return [];
  if (origin === 'adopted') {
    const message = `This Service keeps the adopted balancer ${quote(balancer.name)}. hcloud-warden renames only the balancers that it created, so ${quote(name)} is ignored.`;
    const remedy = 'To move to another balancer, recreate the Service.';
    return [clusterFinding('adopted-name-stays', keyOf('name'), message, remedy)];
  }
  if (!snapshot.owners.balancerNamed(name)) return [];
  const message = `A new name renames this Service's balancer ${quote(balancer.name)}, but another balancer is already called ${quote(name)}.`;
  const remedy = `Choose a free name. To move to that balancer, recreate the Service, which loses its present address (${MOVING_GUIDE}).`;
  return [clusterFinding('name-held', keyOf('name'), message, remedy)];
}

function readOnlyId(input: RuleInput, text: string): Finding {
  const { service, values, parsed, context } = input;
  const wanted = balancerWithId(input);
  const cause = `This key is read-only, so ${quote(text)} is ignored.`;
  const deny = (outcome: string, remedy: string): Finding =>
    finding('read-only-annotation', keyOf('id'), cause + outcome, remedy);

  if (wanted && wanted.id !== context.balancer?.id && needsConsent(wanted, service.metadata.namespace)) {
    const remedy = `Remove it, and give the Service a balancer of its own: write a new name in ${keyOf('name')}.`;
    return deny(' That balancer has listeners of its own, and its owner has not agreed to its use.', remedy);
  }
  if (wanted && (wanted.id === context.balancer?.id || wanted.name === values.name))
    return deny('', removeIdRemedy(wanted));
  const outcome = context.balancer
    ? ` The Service would get the balancer ${quote(context.balancer.name)} instead.`
    : ' A second paid balancer would be created.';
  if (wanted) return deny(outcome, replaceIdRemedy(wanted, parsed, 'that balancer'));
  if (context.balancers && values.id !== undefined) {
    return deny(
      ' This Hetzner project has no balancer with that ID.',
      `Remove it, and choose the balancer by ${keyOf('name')}. To see the names: hcloud load-balancer list`,
    );
  }
  const command = values.id === undefined ? 'list' : `describe ${values.id} -o format='{{.Name}}'`;
  return deny(outcome, `Replace it with ${keyOf('name')}, set to the name from: hcloud load-balancer ${command}`);
}

type CatalogueKey = 'location' | 'network-zone' | 'type';

const NOUNS = { location: 'location', 'network-zone': 'network zone', type: 'balancer type' } as const;
const CITIES = new Map([
  ['falkenstein', 'fsn1'],
  ['nuremberg', 'nbg1'],
  ['helsinki', 'hel1'],
  ['ashburn', 'ash'],
  ['hillsboro', 'hil'],
  ['singapore', 'sin'],
]);

export function checkLocationOrZone(input: RuleInput): Finding[] {
  const { values, context } = input;
  const { location, 'network-zone': zone } = values;
  const actual = context.balancer?.location;
  if (location) {
    const findings = actual ? checkSameLocation('location', location, actual) : checkLocation(input, location);
    if (!zone) return findings;
    const message = `${quote(zone)} is ignored, because location is set too.`;
    return [...findings, finding('no-effect', keyOf('network-zone'), message, 'Remove one of the two.')];
  }
  if (input.parsed.invalid.has(keyOf('location'))) return [];
  if (zone) return actual ? checkSameLocation('network-zone', zone, actual) : checkZone(input, zone);
  if (actual || context.guest || balancerWithId(input) || input.parsed.invalid.has(keyOf('network-zone'))) return [];
  const [first = 'fsn1', ...others] = locationsOf(input);
  const message =
    'Neither location nor network-zone is set, so no balancer could be created and the Service would stay pending. If a controller makes this Service, hcloud-warden can fill in a default location (HCLOUD_LOAD_BALANCERS_LOCATION).';
  const remedy = `Add ${yamlLine(keyOf('location'), first)} (or ${listSome(others, 10)}), or set loadBalancers.location in the chart.`;
  return [finding('missing-location', keyOf('location'), message, remedy)];
}

export function checkType(input: RuleInput): Finding[] {
  const { type } = input.values;
  const { catalogue = BUILT_IN_CATALOGUE, balancer } = input.context;
  if (type === undefined || type === balancer?.load_balancer_type.name) return [];
  const names = catalogue.types.map(({ name }) => name);
  return checkOffered(input, 'type', type, names);
}

/** A balancer reaches only the servers of its own network zone, and can never move. */
export function checkZoneHasNodes({ parsed, snapshot }: ParsedService, isManaged: boolean): Finding[] {
  const { location, 'network-zone': statedZone } = parsed.values;
  const zone = location ? findLocation(snapshot.cloud.catalogue, location)?.network_zone : statedZone;
  if (!zone || !snapshot.cloud.catalogue?.locations.some(({ network_zone }) => network_zone === zone)) return [];
  const { nodeFilter } = isManaged ? desiredBalancer(parsed, undefined, undefined) : hccmTargetSettings(parsed);
  const connectivity = { usePrivate: false, networkId: undefined, network: undefined, zone };
  const { candidates, asked } = snapshot.nodeIndex.select(nodeFilter, connectivity);
  const isElsewhere = ({ targetOrReason: reason }: TargetCandidate): boolean =>
    'code' in reason && reason.code === 'other-zone';
  const [first] = candidates;
  if (!first || candidates.length < asked || !candidates.every(isElsewhere)) return [];
  const message = `No Node is in the network zone ${zone}, so a balancer there could never reach one.`;
  const remedy = `Write ${yamlLine(keyOf('location'), first.location)}`;
  return [clusterFinding('location-unreachable', keyOf(location ? 'location' : 'network-zone'), message, remedy)];
}

export function cannotMove(name: 'location' | 'network-zone', wanted: string, where: string, fix: string): Finding {
  const message = `The balancer is in ${where} and Hetzner cannot move it, so ${quote(wanted)} would be ignored.`;
  const remedy = `${fix} A balancer elsewhere has another address, and this one is lost with its Service (${MOVING_GUIDE}).`;
  return finding('location-fixed', keyOf(name), message, remedy);
}

function checkSameLocation(name: 'location' | 'network-zone', wanted: string, actual: Location): Finding[] {
  if (name === 'location' ? isLocation(actual, wanted) : actual.network_zone === wanted) return [];
  const where = name === 'location' ? actual.name : actual.network_zone;
  return [cannotMove(name, wanted, where, `Write ${quote(where)}.`)];
}

function locationsOf({ context }: RuleInput): string[] {
  return (context.catalogue ?? BUILT_IN_CATALOGUE).locations.map(({ name }) => name);
}

function zonesOf({ context }: RuleInput): string[] {
  return [...new Set((context.catalogue ?? BUILT_IN_CATALOGUE).locations.map(({ network_zone }) => network_zone))];
}

function checkLocation(input: RuleInput, location: string): Finding[] {
  const { catalogue } = input.context;
  if (findLocation(catalogue, location) || (!catalogue && /^\d+$/.test(location))) return [];
  const zone = correctSpelling(location, zonesOf(input));
  if (zone) return [wrongKey('location', location, 'network-zone', zone)];
  return checkOffered(input, 'location', location, locationsOf(input));
}

function checkZone(input: RuleInput, zone: string): Finding[] {
  const zones = zonesOf(input);
  if (zones.includes(zone)) return [];
  const location = correctSpelling(zone, locationsOf(input));
  if (location) return [wrongKey('network-zone', zone, 'location', location)];
  return checkOffered(input, 'network-zone', zone, zones);
}

function wrongKey(name: CatalogueKey, value: string, rightName: CatalogueKey, rightValue: string): Finding {
  const message = `${quote(value)} is a ${NOUNS[rightName]}, not a ${NOUNS[name]}, so Hetzner would refuse the balancer.`;
  const remedy = `Replace this line with ${yamlLine(keyOf(rightName), rightValue)}`;
  return finding('not-offered', keyOf(name), message, remedy);
}

function checkOffered(
  { context }: RuleInput,
  name: CatalogueKey,
  value: string,
  offered: readonly string[],
): Finding[] {
  if (offered.includes(value)) return [];
  const meant = correctSpelling(value, offered);
  const guess = meant ?? nearest(value.toLowerCase(), offered, 1);
  const choices = listSome(offered, 10);
  if (!meant && !context.catalogue) {
    const message = `${quote(value)} is not a ${NOUNS[name]} that this release knows, and Hetzner may refuse it.`;
    const remedy = `Unless Hetzner has just added it, write one of ${choices}.`;
    return [finding('unrecognised-value', keyOf(name), message, remedy)];
  }
  const message = `Hetzner has no ${NOUNS[name]} ${quote(value)}, so it would refuse the balancer.`;
  const remedy = meant
    ? `Write ${quote(meant)}.`
    : `Write ${guess ? `${quote(guess)}, or another` : 'one'} of ${choices}.`;
  return [finding('not-offered', keyOf(name), message, remedy)];
}

/**
 * Returns the offered name of which `value` is certainly a misspelling. `nbg2` does not count as a misspelling of
 * `nbg1`, because Hetzner may open such a location.
 */
function correctSpelling(value: string, offered: readonly string[]): string | undefined {
  const lower = value.toLowerCase();
  const stem = CITIES.get(lower) ?? lower.replace(/-dc\d+$/, '');
  // The letters are sorted, so that a name with swapped letters compares equal too. The digits keep their order:
  // `lb12` is as close to `lb11` as to `lb21`, which costs more.
  const letters = (text: string): string => [...text.replace(/[-_\d]/g, '')].sort().join('') + text.replace(/\D/g, '');
  const spellings = [stem, `${stem}1`, stem.replace(/1$/, '')].map(letters);
  return offered.find((name) => name === stem) ?? offered.find((name) => spellings.includes(letters(name)));
}
