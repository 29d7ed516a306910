import { Agent, request } from 'node:https';
import { text } from 'node:stream/consumers';

export interface ApiOptions {
  /** By default JSON, and a merge patch for PATCH. */
  contentType?: string;
  token?: string;
  /** The user to act as. `system:node:NAME` is that Node's kubelet. */
  as?: string;
}

export interface ApiResponse {
  status: number;
  // biome-ignore lint/suspicious/noExplicitAny: tests read raw JSON of every kind
  body: any;
  warnings: string[];
}

export type Api = (method: string, path: string, body?: unknown, options?: ApiOptions) => Promise<ApiResponse>;

const REQUEST_TIMEOUT_MS = 60_000;

/** The groups that go with a user's name. The API server adds a ServiceAccount's by itself. */
export function groupsOf(user: string): string[] {
  return user.startsWith('system:node:') ? ['system:nodes'] : [];
}

/** A client that sends raw JSON over kept-alive connections. A call takes a few milliseconds, and kubectl a hundred. */
export function createApi(server: string, ca: string, adminToken: string): Api {
  const agent = new Agent({ ca, keepAlive: true, timeout: REQUEST_TIMEOUT_MS });
  return (method, path, body, { contentType, token = adminToken, as } = {}) =>
    new Promise((resolve, reject) => {
      const headers = {
        authorization: `Bearer ${token}`,
        'content-type': contentType ?? (method === 'PATCH' ? 'application/merge-patch+json' : 'application/json'),
        ...(as && { 'impersonate-user': as, 'impersonate-group': groupsOf(as) }),
      };
      const signal = AbortSignal.timeout(REQUEST_TIMEOUT_MS);
      const outgoing = request(server + path, { method, agent, headers, signal }, (response) => {
        const isJson = response.headers['content-type']?.includes('json');
        const warnings = (response.headersDistinct.warning ?? []).map(warningText);
        text(response)
          .then((raw) => resolve({ status: response.statusCode ?? 0, body: isJson ? JSON.parse(raw) : raw, warnings }))
          .catch(reject);
      });
      outgoing.on('error', reject);
      const payload = body === undefined || typeof body === 'string' ? body : JSON.stringify(body);
      // Node sends a DELETE's body unframed unless it is told the length.
      if (payload !== undefined) outgoing.setHeader('content-length', Buffer.byteLength(payload));
      outgoing.end(payload);
    });
}

/** Node reads header bytes as Latin-1; the API server sends `299 - "quoted UTF-8"`. */
function warningText(header: string): string {
  const quoted = Buffer.from(header, 'latin1').toString();
  return quoted.replace(/^299 - "(.*)"$/, '$1').replace(/\\(.)/g, '$1');
}
