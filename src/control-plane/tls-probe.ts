import type { X509Certificate } from 'node:crypto';
import { isIP } from 'node:net';
import { connect } from 'node:tls';

export interface Dial {
  readonly address: string;
  readonly port: number;
  /** What the client believes it is talking to. */
  readonly host: string;
  readonly ca: string | undefined;
}

export type Handshake =
  /** `distrust` is OpenSSL's code for why the chain does not lead to the CA. */
  | { readonly kind: 'certificate'; readonly certificate: X509Certificate; readonly distrust: string | undefined }
  | { readonly kind: 'no-connection' | 'no-tls'; readonly cause: string };

const TIMEOUT_MS = 5000;

/** Reads the server's certificate and hangs up. It sends no request, and has no credentials to send. */
export function probeTls({ address, port, host, ca }: Dial): Promise<Handshake> {
  return new Promise((resolve) => {
    const socket = connect({
      host: address,
      port,
      ca,
      servername: isIP(host) ? undefined : host,
      // The chain and the name are judged apart, since their cures differ.
      rejectUnauthorized: false,
      checkServerIdentity: () => undefined,
    });
    let kind: 'no-connection' | 'no-tls' = 'no-connection';
    const end = (result: Handshake): void => {
      clearTimeout(timer);
      socket.destroy();
      resolve(result);
    };
    const timer = setTimeout(() => end({ kind, cause: 'timed out' }), TIMEOUT_MS);
    socket.once('connect', () => {
      kind = 'no-tls';
    });
    socket.on('error', (error: NodeJS.ErrnoException) => end({ kind, cause: error.code ?? error.message }));
    socket.once('secureConnect', () => {
      const certificate = socket.getPeerX509Certificate();
      const distrust = ca === undefined || socket.authorized ? undefined : String(socket.authorizationError);
      end(certificate ? { kind: 'certificate', certificate, distrust } : { kind, cause: 'no certificate' });
    });
  });
}

/** As kubectl judges it: the common name does not count. */
export function isValidFor(certificate: X509Certificate, host: string): boolean {
  const match = isIP(host)
    ? certificate.checkIP(host)
    : certificate.checkHost(host, { subject: 'never', partialWildcards: false });
  return match !== undefined;
}
