import { setTimeout as sleep } from 'node:timers/promises';
import { pino } from 'pino';
import type { StringMap } from '../../src/core/api/service.ts';
import { ActionPoller } from '../../src/hetzner/actions.ts';
import { CloudClient } from '../../src/hetzner/client.ts';
import { errorFromReply, hasCode } from '../../src/hetzner/errors.ts';
import { listAll } from '../../src/hetzner/paging.ts';
import { CloudApi, type ReplyBody } from '../../src/hetzner/requests.ts';
import { HetznerTransport, type ResponseEvent } from '../../src/hetzner/transport.ts';
import { TIMINGS } from '../../src/runtime/timings.ts';

export const NAME = 'hcloud-warden-live-test';
export const LABEL = 'hcloud-warden/live-test';
export const LABELS = { [LABEL]: 'true' };

export interface Resource {
  readonly id: number;
  readonly name: string;
  readonly labels: StringMap;
}

export type Project = ReturnType<typeof openProject>;

export const hasTestLabel = ({ labels }: Resource) => labels[LABEL] === LABELS[LABEL];

/**
 * Returns the product's clients, and the few calls that they lack. `stop` forbids further writes but cancels none that
 * is in flight, since Hetzner could apply a cancelled creation after the clean-up had looked for it.
 */
export function openProject(endpoint: string, token: string, stop?: AbortSignal) {
  const replies: ResponseEvent[] = [];
  const options = {
    endpoint,
    token: () => token,
    version: 'live-test',
    log: pino({ enabled: false }),
    onResponse: (reply: ResponseEvent) => void replies.push(reply),
  };
  const guard = { signal: new AbortController().signal, assertMayWrite: () => stop?.throwIfAborted() };
  const cloud = new CloudClient(options);
  const api = new CloudApi(options);
  const transport = new HetznerTransport('cloud', options, TIMINGS.hetzner.requestMs);
  const actions = new ActionPoller(api);

  async function finish(reply: ReplyBody) {
    const started = [reply.action ?? [], reply.next_actions ?? []].flat();
    for (const action of started) await actions.wait('Hetzner', action, guard.signal);
    return reply;
  }
  const write = async (method: string, path: string, body?: object) =>
    finish(await api.write(method, path, body, guard));

  return {
    cloud,
    writer: cloud.writer(guard),
    replies,
    finish,
    pause: (ms: number) => sleep(ms, undefined, { signal: stop }),
    list: <T extends { id: number } = Resource>(name: string) =>
      listAll<T>(api, { name, decodeItem: (raw) => raw, query: {} }, stop),

    /** Returns the new resource's ID. */
    async create(kind: 'network' | 'server' | 'certificate', body: object) {
      const reply = await write('POST', `/${kind}s`, { name: NAME, labels: LABELS, ...body });
      return (reply[kind] as Resource).id;
    },

    async remove(kind: 'network' | 'server', id: number) {
      await write('DELETE', `/${kind}s/${id}`).catch((error) => {
        if (!hasCode(error, 'not_found')) throw error;
      });
    },

    /** Sends one attempt and does not wait for its action, to see the replies that the writer would retry or ignore. */
    async startAction(id: number, verb: string, body: object) {
      guard.assertMayWrite();
      const path = `/load_balancers/${id}/actions/${verb}`;
      const reply = await transport.send({ method: 'POST', path, body, authorization: `Bearer ${token}` });
      if (reply.status >= 300) throw errorFromReply(transport.describe('POST', path), reply);
      return reply.json as ReplyBody;
    },
  };
}
