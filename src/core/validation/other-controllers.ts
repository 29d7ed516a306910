/** The rules for a Service with no class, beside a controller that takes all of those. */

import { keyOf } from '../annotations/table.ts';
import { clusterFinding, finding } from '../api/codes.ts';
import type { Finding } from '../api/findings.ts';
import { HETZNER_PREFIX } from '../api/names.ts';
import { hasWardenClass } from '../api/service.ts';
import { describeOther, type OtherController, remedyBeside } from '../snapshot/other-controllers.ts';
import type { ParsedService } from '../snapshot/parsed-service.ts';

const CLASS = 'spec.loadBalancerClass';

/** These are the only findings of a Service that `other` takes. One that does not ask for a Hetzner balancer has none. */
export function checkLeftToOther({ service, parsed }: ParsedService, other: OtherController): Finding[] {
  const isAsked = (key: string): boolean => key.startsWith(HETZNER_PREFIX) && !parsed.defaulted.has(key);
  if (!Object.keys(service.metadata.annotations ?? {}).some(isAsked)) return [];
  const message = `${describeOther(other)}, so Hetzner's annotations are ignored.`;
  const key = keyOf('disable-public-network');
  return parsed.values['disable-public-network']
    ? [
        finding(
          'open-to-all',
          key,
          `${message} The Service may be open to the internet.`,
          `${remedyBeside(other)} Or remove this key.`,
        ),
      ]
    : [clusterFinding('left-to-other', CLASS, message, remedyBeside(other))];
}

/** A managed Service meets such a controller if it was there first. */
export function checkSecondController({ service, snapshot }: ParsedService): Finding[] {
  const { otherController: other, policy } = snapshot;
  if (!other || policy.manage !== 'auto' || hasWardenClass(service)) return [];
  const message = `${describeOther(other)}, so this one may get a second balancer or the wrong addresses.`;
  return [clusterFinding('two-controllers', CLASS, message, remedyBeside(other))];
}
