import type { X509Certificate } from 'node:crypto';
import { isIP } from 'node:net';
import { connect } from 'node:tls';

export interface ProbeTarget {
  readonly address: string;
  readonly port: number;
  /** The name or address that the client asks for, which is sent as the TLS server name if it is a DNS name. */
  readonly host: string;
  readonly ca: string | undefined;
}

export type Handshake =
  /** `verifyError` is OpenSSL's code for why the certificate could not be verified against the CA. */
  | { readonly kind: 'certificate'; readonly certificate: X509Certificate; readonly verifyError: string | undefined }
  | { readonly kind: 'no-connection' | 'no-tls'; readonly cause: string };

const TIMEOUT_MS = 5000;

/** Reads the server's certificate and closes the connection. It sends no request and no credentials. */
export function probeTls({ address, port, host, ca }: ProbeTarget): Promise<Handshake> {
  return new Promise((resolve) => {
    const socket = connect({
      host: address,
      port,
      ca,
      servername: isIP(host) ? undefined : host,
      // The caller checks the chain and the name separately, because each has a different fix.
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
      const verifyError = ca === undefined || socket.authorized ? undefined : String(socket.authorizationError);
      end(certificate ? { kind: 'certificate', certificate, verifyError } : { kind, cause: 'no certificate' });
    });
  });
}
