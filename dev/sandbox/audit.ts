import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';

export interface AuditedRequest {
  user: string;
  /** Tells the tokens of one ServiceAccount apart, and so its replicas. */
  credential?: string;
  verb: string;
  /** With its subresource, as in RBAC: `services/status`. */
  resource: string;
  namespace?: string;
  name?: string;
  uri: string;
  status: number;
}

export const AUDIT_LOG_SUFFIX = '.audit.log';
export const WRITE_VERBS = ['create', 'update', 'patch', 'delete', 'deletecollection'];

/** Every request of a ServiceAccount, and the writes of everyone but the API server itself. */
export const AUDIT_POLICY = {
  apiVersion: 'audit.k8s.io/v1',
  kind: 'Policy',
  omitStages: ['RequestReceived'],
  rules: [
    { level: 'None', users: ['system:apiserver'] },
    { level: 'Metadata', userGroups: ['system:serviceaccounts'] },
    { level: 'Metadata', verbs: WRITE_VERBS },
  ],
};

/** The requests that the API servers logged into `folder`, oldest first. */
export function readAuditLogs(folder: string): AuditedRequest[] {
  const events = readdirSync(folder)
    .filter((file) => file.endsWith(AUDIT_LOG_SUFFIX))
    // What follows the last newline is still being written.
    .flatMap((file) => readFileSync(join(folder, file), 'utf8').split('\n').slice(0, -1))
    .map((line) => JSON.parse(line))
    .sort((a, b) => a.requestReceivedTimestamp.localeCompare(b.requestReceivedTimestamp));
  // A watch is logged when it starts and again when it ends.
  const requests = new Map(events.map((event) => [event.auditID, event]));
  return [...requests.values()].map(({ user, impersonatedUser, verb, objectRef, requestURI, responseStatus }) => ({
    user: (impersonatedUser ?? user).username,
    credential: user.extra?.['authentication.kubernetes.io/credential-id']?.[0],
    verb,
    resource: [objectRef?.resource, objectRef?.subresource].filter(Boolean).join('/'),
    namespace: objectRef?.namespace,
    name: objectRef?.name,
    uri: requestURI,
    status: responseStatus?.code,
  }));
}
