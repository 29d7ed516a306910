import { errorMessage } from '../../core/text.ts';
import type { Timings } from '../../runtime/timings.ts';
import { UsageError } from '../../runtime/usage-error.ts';
import { fileCertificate } from '../../tls/file.ts';
import { generatedCertificate } from '../../tls/generated.ts';
import { managedCertificate } from '../../tls/managed.ts';
import type { CertificateSource, SourceOptions } from '../../tls/source.ts';
import type { ServeSettings } from '../config/serve.ts';
import type { ClusterRuntime } from './cluster.ts';

function usageErrorFor(flags: string): (error: unknown) => never {
  return (error) => {
    throw new UsageError(`${flags}: ${errorMessage(error)}`);
  };
}

/** Chooses the source of the serving certificate: the given files, else the TLS Secret, else --cert-dir. */
export async function openCertificate(
  { tlsFiles, certDir, host }: ServeSettings,
  cluster: ClusterRuntime | undefined,
  timings: Timings,
  options: SourceOptions & { readonly onWatchRestart: (resource: string, count: number) => void },
): Promise<CertificateSource> {
  if (tlsFiles) {
    return fileCertificate({ ...options, ...tlsFiles, pollMs: timings.tls.filePollMs }).catch(
      usageErrorFor('--tls-cert-file, --tls-key-file'),
    );
  }
  if (cluster) {
    return managedCertificate({ ...options, timings, client: cluster.client, namespace: cluster.policy.namespace });
  }
  const hosts = host === undefined ? [] : [host];
  return generatedCertificate({ ...options, directory: certDir, hosts, pollMs: timings.tls.generatedPollMs }).catch(
    usageErrorFor('--cert-dir'),
  );
}
