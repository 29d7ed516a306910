/** Recognises the keys that ask for something which Hetzner will not do: those of other clouds, and misspelt ones. */

import type { Service, StringMap } from '../api/service.ts';
import { keepLast } from '../keep-last.ts';
import { nameOf } from './table.ts';
import { looksLikeKnownKey } from './unknown-keys.ts';
import { nearest } from './value-types.ts';

export type ForeignRequest = 'source-ranges' | 'internal' | 'proxy-protocol' | 'certificate';

const ABOUT_BALANCERS = /load-?balancer|\blb\b|allowed-ip-ranges$/;
const OFF = /^(|false|f|no|off|0|none)$/i;
const PRIVATE_KEY = ['disablepublicnetwork'];
/** What people guess in place of that key, under Hetzner's prefix. */
const PRIVATE_IF_ON = /^(disable|no)public(net|interface|ips?|access)?$|^(internal|private)((network)?only)?$/;
const PRIVATE_IF_OFF = /^(enable)?public(net|network|interface|ips?)?$/;

/** Matches by wording and not by a list of keys, because every cloud spells the same few requests in its own way. */
export function foreignRequestOf(key: string, text: string): ForeignRequest | undefined {
  if (nameOf(key)) return undefined;
  const isMisspelt = looksLikeKnownKey(key);
  const isRelated = isMisspelt || ABOUT_BALANCERS.test(key);
  if (!isRelated && !/disable|public/i.test(key)) return undefined;
  const isOn = !OFF.test(text.trim());
  // The real key means the same under any prefix, and in any case or punctuation.
  const letters = key
    .slice(Math.max(key.lastIndexOf('/'), key.search(/disable/i) - 1) + 1)
    .replace(/[^a-z\d]/gi, '')
    .toLowerCase();
  if (isOn && nearest(letters, PRIVATE_KEY, 3)) return 'internal';
  if (isMisspelt && (isOn ? PRIVATE_IF_ON : PRIVATE_IF_OFF).test(letters)) return 'internal';
  if (!isOn || !isRelated) return undefined;
  if (/source-ranges$|(allow|deny)-rules$|allowed-ip-ranges$|firewall-acl$/.test(key)) return 'source-ranges';
  if (isMisspelt) return undefined;
  if (/\binternal\b[^/]*$|-private$/.test(key)) return 'internal';
  if (/(scheme|type|network)$/.test(key) && /^(internal|intranet|private)$/i.test(text.trim())) return 'internal';
  if (/proxy-protocol(-v\d)?$/.test(key)) return 'proxy-protocol';
  return /(ssl-cert|certificate-ids?|cert-id)$/.test(key) ? 'certificate' : undefined;
}

/** One review asks several times about the same annotations. */
const requestsIn = keepLast((annotations: StringMap = {}) => {
  const found: Record<ForeignRequest, string[]> = {
    'source-ranges': [],
    internal: [],
    'proxy-protocol': [],
    certificate: [],
  };
  for (const key in annotations) {
    const request = foreignRequestOf(key, annotations[key] ?? '');
    if (request) found[request].push(key);
  }
  return found;
});

export function keysAsking({ metadata }: Service, wanted: ForeignRequest): readonly string[] {
  return requestsIn(metadata.annotations)[wanted];
}
