/** The rules for a Service with no class, beside a controller that takes all of those. */

import { keysAsking } from '../annotations/other-clouds.ts';
import { keyOf } from '../annotations/table.ts';
import { clusterFinding } from '../api/codes.ts';
import type { Finding } from '../api/findings.ts';
import { HETZNER_PREFIX } from '../api/names.ts';
import { hasWardenClass } from '../api/service.ts';
import { describeOther, type OtherController, remedyBeside } from '../snapshot/other-controllers.ts';
import type { ParsedService } from '../snapshot/parsed-service.ts';
import { openToAll } from './exposure.ts';

const CLASS = 'spec.loadBalancerClass';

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

/** A managed Service meets such a controller if it was there first. */
export function checkSecondController({ service, snapshot }: ParsedService): Finding[] {
  const { otherController: other, policy } = snapshot;
  if (!other || policy.manage !== 'auto' || hasWardenClass(service)) return [];
  const message = `${describeOther(other)}, so this one may get a second balancer or the wrong addresses.`;
  return [clusterFinding('two-controllers', CLASS, message, remedyBeside(other))];
}
