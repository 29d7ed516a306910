/** Recognises the keys that ask for something which Hetzner will not do: misspelt ones, and those of other clouds. */

import { annotationFinding } from '../api/codes.ts';
import type { Finding } from '../api/findings.ts';
import { LABEL } from '../api/labels.ts';
import { HETZNER_PREFIX, IGNORE_LABEL, WARDEN_PREFIX } from '../api/names.ts';
import type { Service, StringMap } from '../api/service.ts';
import { keepLast } from '../keep-last.ts';
import { ANNOTATION_NAMES, ANNOTATIONS, type AnnotationName, isPerPort, keyOf, nameOf, portKeyOf } from './table.ts';
import { correction, nearest } from './value-types.ts';

const RELATED_WORD = /hetzner|load-?balancer|warden|hcloud/i;
const OTHER_HETZNER_PREFIX = /^(lb|load-?balancers?)\.(hetzner|hcloud)[a-z.-]*\/$/;
const PORT_OVERRIDE = /^ports?[.-](\d{1,5})[.-](.+)$/;
const NETWORK_KEY = /^(private-)?net(work)?s?(-(id|name))?$/;

const LABEL_REMEDIES: ReadonlyMap<string, string> = new Map([
  [IGNORE_LABEL, 'Move it to metadata.labels.'],
  [LABEL.adopt, "The balancer's owner sets it on the balancer, at Hetzner."],
]);

/** Whether a key that is not in the annotation table was probably meant for hcloud-warden or for HCCM. */
export function looksLikeKnownKey(key: string): boolean {
  if (key.startsWith(HETZNER_PREFIX) || key.startsWith(WARDEN_PREFIX)) return true;
  if (!RELATED_WORD.test(key)) return false;
  const prefix = key.slice(0, key.indexOf('/') + 1).toLowerCase();
  return OTHER_HETZNER_PREFIX.test(prefix) || nearest(prefix, [HETZNER_PREFIX, WARDEN_PREFIX], 3) !== undefined;
}

/**
 * The finding for an unknown key. It is only a warning, because Hetzner adds keys over time. The nearest real key is
 * suggested and never applied, because the real key may do harm where the misspelt one did nothing.
 */
export function unknownKey(key: string, annotations: StringMap): Finding {
  const warning = (message: string, remedy: string): Finding =>
    annotationFinding('unknown-annotation', key, message, remedy);
  const labelRemedy = LABEL_REMEDIES.get(key);
  if (labelRemedy) return warning('This is a label, and is ignored as an annotation.', labelRemedy);
  const suffix = key.slice(key.indexOf('/') + 1).toLowerCase();
  const [, port, overridden] = PORT_OVERRIDE.exec(suffix) ?? [];
  const name = nearestName(overridden ?? suffix);
  if (name && port && !isPerPort(name)) {
    return warning(
      'Only listener and health-check keys can be set for one port, so this is ignored.',
      `Use ${keyOf(name)}, which covers the whole Service.`,
    );
  }
  const meant = name && (port ? portKeyOf(Number(port), name) : keyOf(name));
  const remedy = NETWORK_KEY.test(suffix)
    ? 'Remove the line. No annotation chooses the network: HCLOUD_NETWORK does, for the whole cluster.'
    : name && meant && meant !== key
      ? nearestKeyRemedy(name, meant, annotations[key] ?? '', annotations)
      : 'Remove the line, or check its spelling.';
  return warning('This key is unknown, so it is ignored.', remedy);
}

/** Suggests the key `meant` only if writing the value under it would be of use. */
function nearestKeyRemedy(name: AnnotationName, meant: string, text: string, annotations: StringMap): string {
  const { group, type, variable, default: byDefault } = ANNOTATIONS[name];
  if (group === 'read-only' || group === 'record') return 'Remove the line.';
  if (annotations[meant] !== undefined) return `Remove the line: the nearest real key, ${meant}, is set already.`;
  const value = type.parse(correction(type, text) ?? text);
  // "false" does say something where a variable, or the Service-wide key under a port's override, may say "true".
  if (value === false && byDefault === '`false`' && !variable && annotations[keyOf(name)] === undefined)
    return 'Remove the line: "false" asks for nothing.';
  if (value === undefined)
    return `Remove the line, or use the nearest real key, ${meant}, which takes ${type.expects}.`;
  return `The nearest real key is ${meant}${name === 'http-redirect-http' ? ', which needs protocol "https"' : ''}.`;
}

function nearestName(suffix: string): AnnotationName | undefined {
  const maxEdits = Math.min(Math.ceil(suffix.length / 3), 6);
  const close = nearest(suffix, ANNOTATION_NAMES, maxEdits) as AnnotationName | undefined;
  if (close || suffix.length < 4 || suffix.length > 63) return close;
  // This finds a key that has a word left out or out of order, such as `algorithm` or `disable-ipv6`.
  const words = suffix.split(/[-_.]/);
  return ANNOTATION_NAMES.find((name) => words.every((word) => name.includes(word)));
}

type ForeignRequest = 'source-ranges' | 'internal' | 'proxy-protocol' | 'certificate';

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
