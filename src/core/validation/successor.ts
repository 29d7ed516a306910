/** The rules for `hcloud-warden/replaces`. The rules for a holder apply to a successor too. */

import { occupiedPorts } from '../annotations/listener.ts';
import { keyOf } from '../annotations/table.ts';
import { clusterFinding, finding } from '../api/codes.ts';
import type { Finding } from '../api/findings.ts';
import { serviceKey, tcpPorts } from '../api/service.ts';
import { type HolderOwnership, sharesWith } from '../ownership/resolve.ts';
import { replacedKeyOf } from '../snapshot/owner-index.ts';
import type { ParsedService } from '../snapshot/parsed-service.ts';
import { listSome, quote } from '../text.ts';
import { yamlLine } from './input.ts';

const KEY = keyOf('replaces');

export function checkSuccessor(input: ParsedService, ownership: HolderOwnership): Finding[] {
  const { service, parsed, snapshot } = input;
  const { balancer, replaced } = ownership;
  if (!replaced) return ownership.acquisition === 'create' ? checkPurchase(input) : [];
  const ports = occupiedPorts(service, parsed);
  const closed = tcpPorts(replaced).flatMap(({ port }) => (ports.includes(port) ? [] : `${port}`));
  const closes = closed.length > 0 ? ` Port ${listSome(closed, 3)} then closes.` : '';
  const waits = `This Service buys nothing, and gets the balancer when ${serviceKey(replaced)} is deleted.${closes}`;
  const cutOff = (balancer && parsed.values['share-with'] ? snapshot.owners.activeGuestsOf(balancer) : []).filter(
    ({ metadata }) => metadata.uid !== input.uid && !sharesWith(parsed.values, metadata.namespace),
  );
  return [
    ...cutOff.slice(0, 8).map((guest) => {
      const message = `The Service ${serviceKey(guest)} shares the balancer, and would lose its listeners.`;
      return clusterFinding('sharing-not-allowed', keyOf('share-with'), message, `Add "${guest.metadata.namespace}".`);
    }),
    clusterFinding('waits-to-replace', KEY, waits, 'Delete that Service once the new pods are ready.'),
  ];
}

/** A slip in the name of the balancer or of the Service would otherwise cost the address. */
function checkPurchase({ service, parsed, snapshot: { owners } }: ParsedService): Finding[] {
  const key = replacedKeyOf(service);
  if (!key || owners.bindingOf(service).missing) return [];
  const replaced = owners.partnersOf(service).find((each) => serviceKey(each) === key);
  const { held, hccm } = replaced ? owners.bindingOf(replaced) : {};
  const name = (held ?? hccm)?.name;
  if (name) {
    const message = `${key} has the balancer ${quote(name)}, whose address is lost with it, and this Service would buy another.`;
    return [
      clusterFinding(
        'replaces-other-balancer',
        KEY,
        message,
        `Write ${yamlLine(keyOf('name'), name)}, or remove this key.`,
      ),
    ];
  }
  if (replaced || !parsed.defaulted.has(keyOf('name'))) return [];
  const message = `There is no Service ${key}, so this one gets a new balancer and a new address.`;
  return [finding('no-effect', KEY, message, 'If that is not meant, correct the name.')];
}
