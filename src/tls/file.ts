import { readFile } from 'node:fs/promises';
import { createSecureContext } from 'node:tls';
import { errorMessage, printable } from '../core/text.ts';
import { expiryOf, type KeyPair, matchingPair, parseCertificate } from './inspect.ts';
import { pollingSource } from './polling.ts';
import type { CertificateSource, SourceOptions } from './source.ts';

interface FileCertificateOptions extends SourceOptions {
  certFile: string;
  keyFile: string;
  pollMs: number;
}

/**
 * Serves a pair that another tool, such as cert-manager, keeps in two files. The files are polled, because the kubelet
 * updates a mounted Secret by swapping a symlink, which file watches miss.
 */
export function fileCertificate(options: FileCertificateOptions): Promise<CertificateSource> {
  let known: KeyPair | undefined;
  const load = async (): Promise<KeyPair> => {
    const cert = await read('certificate', options.certFile);
    const key = await read('key', options.keyFile);
    if (known?.cert !== cert || known.key !== key) known = verified({ cert, key }, options);
    return known;
  };
  return pollingSource(load, options.pollMs, options);
}

async function read(kind: string, file: string): Promise<string> {
  try {
    return await readFile(file, 'utf8');
  } catch (error) {
    throw new Error(printable(`Cannot read the TLS ${kind} ${file}: ${errorMessage(error)}`));
  }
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
