import { isControlPlane } from '../annotations/control-plane.ts';
import { keyOf, type Values } from '../annotations/table.ts';
import type { Balancer } from '../api/hetzner.ts';
import { LABEL } from '../api/labels.ts';
import type { NodeFilter } from '../nodes/node-index.ts';
import type { HolderRights } from '../ownership/rights.ts';
import type { ParsedService } from '../snapshot/parsed-service.ts';

/** A value that cannot be read counts as a wish to retain: a typing error must not cost an address. */
export function wantsRetained({ parsed }: ParsedService): boolean {
  return parsed.values.retain ?? (isControlPlane(parsed) || parsed.invalid.has(keyOf('retain')));
}

export function isPrivateOnly(values: Values, balancer: Balancer | undefined): boolean {
  return values['disable-public-network'] ?? balancer?.public_net.enabled === false;
}

export function wantsPublicInterface(
  balancer: Balancer | undefined,
  { parsed, record, keepsUnstated }: HolderRights,
): boolean {
  const disabled = parsed.values['disable-public-network'];
  if (disabled !== undefined) return !disabled;
  return record?.original.publicInterface ?? (balancer && keepsUnstated ? balancer.public_net.enabled : true);
}

/** Undefined while the Service's endpoints are unknown. */
export function nodeFilterOf(
  { service, parsed, snapshot }: ParsedService,
  controlPlane: boolean,
): NodeFilter | undefined {
  const followsEndpoints = !controlPlane && parsed.values.targets === 'endpoints';
  const endpointNodes = followsEndpoints ? snapshot.endpointNodes(service) : undefined;
  if (followsEndpoints && !endpointNodes) return undefined;
  return {
    controlPlane,
    includeExcluded: parsed.values['include-excluded-nodes'] ?? false,
    selector: parsed.values['node-selector'],
    endpointNodes,
  };
}

/** Whether the balancer should be protected, as far as that is ours to say. */
export function wantsProtection(balancer: Balancer, { parsed, keepsUnstated, origin }: HolderRights): boolean {
  const isOurs = balancer.labels[LABEL.protected] !== undefined;
  if (balancer.protection.delete && !isOurs) return true;
  const unstated = isControlPlane(parsed) || (keepsUnstated && origin !== 'adopted' && isOurs);
  return parsed.values.protect ?? unstated;
}
