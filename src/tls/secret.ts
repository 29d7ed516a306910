import { PRODUCT, TLS_SECRET, WARDEN_PREFIX } from '../core/api/names.ts';
import type { KubeClient } from '../kube/client.ts';
import { type KeyPair, matchingPair, parseCertificate, splitBundle } from './inspect.ts';
import type { Keyring, StoredKeyring } from './keyring.ts';

export interface Secret {
  metadata: { resourceVersion?: string; labels?: Record<string, string>; annotations?: Record<string, string> };
  data?: Record<string, string>;
}

/** An admin sets this annotation to any value to start a CA rollover. It is removed when the rollover begins. */
const ROTATE_ANNOTATION = `${WARDEN_PREFIX}rotate-ca`;
const ROLLOVER_ANNOTATION = `${WARDEN_PREFIX}rollover`;
const FORMAT_ANNOTATION = `${WARDEN_PREFIX}tls-format`;
const FORMAT = 1;

export function secretsPath(namespace: string): string {
  return `/api/v1/namespaces/${encodeURIComponent(namespace)}/secrets`;
}

/**
 * Returns whether a newer release wrote the Secret, as happens during an upgrade or a downgrade. Every format keeps
 * `tls.crt` and `tls.key`, so the certificate can still be served.
 */
export function hasNewerFormat(secret: Secret | undefined): boolean {
  return Number(secret?.metadata.annotations?.[FORMAT_ANNOTATION]) > FORMAT;
}

export function readKeyring(secret: Secret | undefined): StoredKeyring {
  const annotations = secret?.metadata.annotations ?? {};
  const text = (key: string): string => Buffer.from(secret?.data?.[key] ?? '', 'base64').toString();
  const authority = (name: string): KeyPair | undefined => {
    const cert = parseCertificate(text(`${name}.crt`));
    return cert?.ca ? matchingPair(cert.toString(), text(`${name}.key`)) : undefined;
  };
  return {
    authority: authority('ca'),
    leaf: matchingPair(text('tls.crt'), text('tls.key')),
    next: authority('next-ca'),
    retiring: splitBundle(text('retiring-ca.crt')),
    rolloverRequested: ROTATE_ANNOTATION in annotations,
    forced: ROLLOVER_ANNOTATION in annotations,
  };
}

/**
 * Writes the keyring. If another replica has written the Secret since it was read, it returns false or throws a 409.
 */
export async function writeKeyring(
  { client, namespace }: { client: KubeClient; namespace: string },
  read: Secret | undefined,
  keyring: Keyring,
  signal: AbortSignal,
): Promise<boolean> {
  const path = `${secretsPath(namespace)}/${TLS_SECRET}`;
  // RBAC cannot limit a POST to one name, and PUT does not create Secrets. A server-side apply of an empty Secret
  // creates the Secret and never overwrites data.
  const empty = { apiVersion: 'v1', kind: 'Secret', metadata: { name: TLS_SECRET } };
  const secret = read ?? (await client.apply<Secret>(path, empty, signal));
  if (!read && secret.data) return false;
  const files = {
    'ca.crt': keyring.authority.cert,
    'ca.key': keyring.authority.key,
    'tls.crt': keyring.leaf.cert,
    'tls.key': keyring.leaf.key,
    'next-ca.crt': keyring.next?.cert,
    'next-ca.key': keyring.next?.key,
    'retiring-ca.crt': keyring.retiring.join(''),
  };
  const data = Object.fromEntries(
    Object.entries(files).flatMap(([key, text]) => (text ? [[key, Buffer.from(text).toString('base64')]] : [])),
  );
  const annotations = {
    ...secret.metadata.annotations,
    [FORMAT_ANNOTATION]: String(FORMAT),
    [ROLLOVER_ANNOTATION]: keyring.forced ? 'forced' : undefined,
    ...(!keyring.rolloverRequested && { [ROTATE_ANNOTATION]: undefined }),
  };
  const labels = { 'app.kubernetes.io/name': PRODUCT, ...secret.metadata.labels };
  await client.replace(path, { ...secret, metadata: { ...secret.metadata, labels, annotations }, data }, signal);
  return true;
}
