// The sources that keep the serving certificate in files: the user's own pair, or one that is generated in a folder.
import { mkdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { createSecureContext } from 'node:tls';
import { errorMessage, printable } from '../core/text.ts';
import { writeAtomically } from '../runtime/atomic-write.ts';
import {
  covers,
  expiryOf,
  hasBegun,
  isDue,
  isIssuedBy,
  type KeyPair,
  matchingPair,
  parseCertificate,
} from './inspect.ts';
import { AUTHORITY_NAME, issueAuthority, issueLeaf, LIFETIMES, type Lifetimes } from './issue.ts';
import { type CertificateSource, pollingSource, type SourceOptions } from './source.ts';

interface FileCertificateOptions extends SourceOptions {
  certFile: string;
  keyFile: string;
  pollMs: number;
}

interface GeneratedCertificateOptions extends SourceOptions {
  directory: string;
  /** Names and addresses to cover besides the loopback ones. */
  hosts: readonly string[];
  pollMs: number;
  lifetimes?: Lifetimes;
}

const LOOPBACK = ['localhost', '127.0.0.1', '::1'];
const ALL_INTERFACES = ['', '0.0.0.0', '::'];

/**
 * Serves a pair that another tool, such as cert-manager, keeps in two files. The files are polled, because the kubelet
 * updates a mounted Secret by swapping a symlink, which file watches miss.
 */
export function fileCertificate(options: FileCertificateOptions): Promise<CertificateSource> {
  const { certFile, keyFile, pollMs } = options;
  let known: KeyPair | undefined;
  const load = async (): Promise<KeyPair> => {
    const cert = await readFile(certFile, 'utf8').catch(cannot(`read the TLS certificate ${certFile}`));
    const key = await readFile(keyFile, 'utf8').catch(cannot(`read the TLS key ${keyFile}`));
    if (known?.cert !== cert || known.key !== key) known = verified({ cert, key }, options);
    return known;
  };
  return pollingSource(load, pollMs, options);
}

function verified(pair: KeyPair, options: FileCertificateOptions): KeyPair {
  const [certFile, keyFile] = [printable(options.certFile), printable(options.keyFile)];
  if (!parseCertificate(pair.cert)) throw new Error(`${certFile} holds no PEM certificate`);
  if (!matchingPair(pair.cert, pair.key)) {
    throw new Error(`${keyFile} is not the unencrypted PEM key of the certificate in ${certFile}`);
  }
  const expiry = new Date(expiryOf(pair.cert));
  if (expiry.getTime() <= Date.now())
    throw new Error(`The certificate in ${certFile} expired at ${expiry.toISOString()}`);
  try {
    createSecureContext(pair);
  } catch (error) {
    throw new Error(`Cannot serve the certificate in ${certFile}: ${errorMessage(error)}`);
  }
  return pair;
}

/**
 * Keeps a CA and a serving pair in a directory. The CA's key stays there too, so a renewal breaks no client's trust.
 */
export function generatedCertificate(options: GeneratedCertificateOptions): Promise<CertificateSource> {
  const { directory, log, pollMs, lifetimes = LIFETIMES } = options;
  const hosts = [...new Set([...LOOPBACK, ...options.hosts])].filter((host) => !ALL_INTERFACES.includes(host));

  async function load(): Promise<KeyPair> {
    const now = Date.now();
    let authority = await readPair(directory, 'ca');
    const leaf = await readPair(directory, 'tls');
    if (!authority || isDue(authority.cert, now, lifetimes.authorityMs)) {
      authority = await writePair(directory, 'ca', await issueAuthority(now, lifetimes));
      log.info({ file: join(directory, 'ca.crt') }, 'Generated a CA for clients to trust');
    }
    const isCurrent = leaf && hasBegun(leaf.cert, now) && !isDue(leaf.cert, now, lifetimes.leafMs);
    if (isCurrent && covers(leaf.cert, hosts) && isIssuedBy(leaf.cert, authority.cert)) return leaf;
    return writePair(directory, 'tls', await issueLeaf(authority, hosts, now, lifetimes));
  }

  return pollingSource(load, pollMs, options);
}

async function readPair(directory: string, name: string): Promise<KeyPair | undefined> {
  const certFile = join(directory, `${name}.crt`);
  const cert = await readIfPresent(certFile);
  if (parseCertificate(cert)?.issuer.includes(AUTHORITY_NAME) === false) {
    const remedy = 'Serve your own certificate with --tls-cert-file and --tls-key-file, or choose another --cert-dir';
    throw new Error(`${printable(certFile)} was not generated here and will not be overwritten. ${remedy}`);
  }
  return matchingPair(cert, await readIfPresent(join(directory, `${name}.key`)));
}

function readIfPresent(file: string): Promise<string | undefined> {
  return readFile(file, 'utf8').catch((error: NodeJS.ErrnoException) =>
    error.code === 'ENOENT' ? undefined : cannot(`read ${file}`)(error),
  );
}

async function writePair(directory: string, name: string, pair: KeyPair): Promise<KeyPair> {
  const write = (file: string, text: string, mode: number): Promise<void> =>
    mkdir(directory, { recursive: true })
      .then(() => writeAtomically(file, text, mode))
      .catch(cannot(`write ${file}`));
  await write(join(directory, `${name}.key`), pair.key, 0o600);
  await write(join(directory, `${name}.crt`), pair.cert, 0o644);
  return pair;
}

function cannot(what: string): (error: unknown) => never {
  return (error) => {
    throw new Error(printable(`Cannot ${what}: ${errorMessage(error)}`));
  };
}
