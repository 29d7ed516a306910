import { keyOf } from '../annotations/table.ts';
import { nearest } from '../annotations/value-types.ts';
import { BUILT_IN_CATALOGUE, findLocation, isLocation } from '../api/catalogue.ts';
import { clusterFinding, finding } from '../api/codes.ts';
import type { Finding } from '../api/findings.ts';
import type { Location } from '../api/hetzner.ts';
import { MOVING_GUIDE } from '../api/names.ts';
import { desiredBalancer, hccmTargetSettings } from '../desired/balancer.ts';
import type { TargetCandidate } from '../nodes/node-index.ts';
import type { ParsedService } from '../snapshot/parsed-service.ts';
import { listSome, quote } from '../text.ts';
import { type RuleInput, yamlLine } from './input.ts';
import { balancerWithId } from './name.ts';

/** The rules for the location, the network zone and the type, which must be among those that Hetzner offers. */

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

export function cannotMove(name: 'location' | 'network-zone', wanted: string, where: string, remedy: string): Finding {
  return finding(
    'location-fixed',
    keyOf(name),
    `The balancer is in ${where} and Hetzner cannot move it, so ${quote(wanted)} would be ignored.`,
    `${remedy} A balancer elsewhere has another address, and this one is lost with its Service (${MOVING_GUIDE}).`,
  );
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
  return finding(
    'not-offered',
    keyOf(name),
    `${quote(value)} is a ${NOUNS[rightName]}, not a ${NOUNS[name]}, so Hetzner would refuse the balancer.`,
    `Replace this line with ${yamlLine(keyOf(rightName), rightValue)}`,
  );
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
    return [
      finding('unrecognised-value', keyOf(name), message, `Unless Hetzner has just added it, write one of ${choices}.`),
    ];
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
