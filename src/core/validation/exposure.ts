/** The rules that keep a Service which asks to be closed off a public balancer, ours or another controller's. */

import { isPrivateAddress } from '../address.ts';
import { annotationText } from '../annotations/parse.ts';
import { keyOf, type Values } from '../annotations/table.ts';
import { keysAsking } from '../annotations/unknown-keys.ts';
import { clusterFinding, finding } from '../api/codes.ts';
import type { Finding } from '../api/findings.ts';
import type { Balancer } from '../api/hetzner.ts';
import { HETZNER_PREFIX } from '../api/names.ts';
import type { Policy } from '../api/policy.ts';
import { hasWardenClass, type Service, serviceKey } from '../api/service.ts';
import { desiredBalancer } from '../desired/balancer.ts';
import { describeOther, type OtherController, remedyBeside } from '../snapshot/other-controllers.ts';
import { type ParsedService, parseService } from '../snapshot/parsed-service.ts';
import { listSome } from '../text.ts';
import { type RuleInput, yamlLine } from './input.ts';

const OPEN_TO_ALL = 'open-to-all';
const PRIVATE_KEY = keyOf('disable-public-network');
const CLASS = 'spec.loadBalancerClass';
const EVERY_SOURCE = '0.0.0.0/0';

/** A field or key with which a Service limits who can connect. `cause` says why that has no effect. */
interface Restriction {
  readonly key: string;
  readonly cause: string;
}

/** The rule for a holder. `checkGuestExposure` has the one for a guest. */
export function checkExposure({ service, parsed, context, desired }: RuleInput): Finding[] {
  if (!desired.publicInterface) {
    const message = 'Hetzner balancers do not filter by source, so every client on the private network can connect.';
    const remedy = 'Filter in your ingress or application, with uses-proxyprotocol to see client addresses.';
    return sourceRangesOf(service).map(({ key }) => finding('no-effect', key, message, remedy));
  }
  const isInvalid = parsed.invalid.has(PRIVATE_KEY) && annotationText(service, 'disable-public-network') !== undefined;
  if (context.guest || isInvalid) return [];
  const privateTargets = desired.privateTargets
    ? ''
    : ` and ${yamlLine(keyOf('use-private-ip'), 'true')}, which need a private network`;
  const fix = `To make it private, write ${yamlLine(PRIVATE_KEY, 'true')}${privateTargets}.`;
  const findings = openToAll(service, parsed.values, context.policy, fix);
  // Only the cluster's records show that a deleted balancer was private, as its replacement will be.
  const rights = findings.length > 0 ? context.rights?.() : undefined;
  return rights && !desiredBalancer(parsed, context.balancer, undefined, rights).publicInterface ? [] : findings;
}

/** Call this only for a guest whose balancer is public. */
export function checkGuestExposure({ service, parsed, snapshot }: ParsedService): Finding[] {
  return openToAll(service, parsed.values, snapshot.policy, 'Name a balancer that is private.');
}

/** A holder may not open its private balancer under a guest that asks to be closed. */
export function checkOpening({ parsed, snapshot }: ParsedService, balancer: Balancer): Finding[] {
  if (balancer.public_net.enabled || parsed.values['disable-public-network'] !== false) return [];
  const closed = snapshot.owners
    .activeGuestsOf(balancer)
    .filter((guest) => checkGuestExposure(parseService(guest, snapshot)).length > 0);
  if (closed.length === 0) return [];
  const message = `This would also open ${listSome(closed.map(serviceKey), 3)} to the internet, which shares the balancer and asks to be closed.`;
  const remedy = `Write "true". Or first move that Service, or give it ${yamlLine(keyOf('accept'), OPEN_TO_ALL)}`;
  return [finding(OPEN_TO_ALL, PRIVATE_KEY, message, remedy)];
}

/** The rule itself reads `hcloud-warden/accept`, so that the reconciler and admission agree on what is accepted. */
function openToAll(
  service: Service,
  values: Values,
  { tenantPolicy }: Policy,
  fix: string,
  restrictions: readonly Restriction[] = restrictionsOf(service, values),
): Finding[] {
  if (restrictions.length === 0) return [];
  const { accept = [] } = values;
  const isDenied = tenantPolicy?.deny.includes(OPEN_TO_ALL);
  if (accept.includes(OPEN_TO_ALL) && !isDenied) return [];
  const denial = isDenied ? ` The policy denies ${OPEN_TO_ALL}.` : '';
  const acceptance = yamlLine(keyOf('accept'), [...accept, OPEN_TO_ALL].join());
  const remedy = isDenied ? fix : `${fix} If you mean it to be public, write ${acceptance}`;
  return restrictions.map(({ key, cause }) =>
    finding(OPEN_TO_ALL, key, `${cause}, so the Service is open to the whole internet.${denial}`, remedy),
  );
}

/** A manifest for several clouds repeats one request in several spellings, and one finding for each is enough. */
function restrictionsOf(service: Service, values: Values): Restriction[] {
  const restrictions = sourceRangesOf(service);
  const [key] = keysAsking(service, 'internal');
  if (key) restrictions.push({ key, cause: 'Hetzner does not know this key' });
  if (service.spec.loadBalancerIP && isPrivateAddress(service.spec.loadBalancerIP))
    restrictions.push({ key: 'spec.loadBalancerIP', cause: 'Hetzner ignores this private address' });
  if (values['disable-public-network'])
    restrictions.push({ key: PRIVATE_KEY, cause: 'The shared balancer has its public interface on' });
  return restrictions;
}

function sourceRangesOf(service: Service): Restriction[] {
  const restricts = (ranges: readonly string[] = []): boolean =>
    ranges.length > 0 && !ranges.some((range) => range.trim() === EVERY_SOURCE);
  const key = restricts(service.spec.loadBalancerSourceRanges)
    ? 'spec.loadBalancerSourceRanges'
    : keysAsking(service, 'source-ranges').find((each) => restricts(service.metadata.annotations?.[each]?.split(',')));
  return key ? [{ key, cause: 'Hetzner balancers do not filter by source' }] : [];
}

/** These are the only findings of a Service that `other` takes. One that does not ask for a Hetzner balancer has none. */
export function checkLeftToOther({ service, parsed, snapshot }: ParsedService, other: OtherController): Finding[] {
  const isAsked = (key: string): boolean => key.startsWith(HETZNER_PREFIX) && !parsed.defaulted.has(key);
  if (!Object.keys(service.metadata.annotations ?? {}).some(isAsked)) return [];
  const cause = `${describeOther(other)} and ignores Hetzner's annotations`;
  const key = parsed.values['disable-public-network']
    ? keyOf('disable-public-network')
    : keysAsking(service, 'internal')[0];
  const errors = openToAll(service, parsed.values, snapshot.policy, remedyBeside(other), key ? [{ key, cause }] : []);
  return errors.length > 0 ? errors : [clusterFinding('left-to-other', CLASS, `${cause}.`, remedyBeside(other))];
}

/** A managed Service meets a controller that takes every Service with no class, if it was there first. */
export function checkSecondController({ service, snapshot }: ParsedService): Finding[] {
  const { otherController: other, policy } = snapshot;
  if (!other || policy.manage !== 'auto' || hasWardenClass(service)) return [];
  const message = `${describeOther(other)}, so this one may get a second balancer or the wrong addresses.`;
  return [clusterFinding('two-controllers', CLASS, message, remedyBeside(other))];
}
