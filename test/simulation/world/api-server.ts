// The API server in memory: requests, watches, the calls to the Service webhooks, and its faults.
import jsonPatch from 'fast-json-patch';
import { ApiStore, parseUrl, Refusal, selectorOf, sorted } from './api-store.ts';
import { sleep } from './clock.ts';

/** A watch can resume from this many changes ago. Leases are not counted, since nothing watches them. */
const HISTORY = 500;

export class ApiServer {
  readonly store = new ApiStore();
  readonly events: { name: string; reason: string; message: string }[] = [];
  /** Set it to an array to get each request that reached the store, with its answer. */
  journal: object[] | undefined;
  /** Gives the handlers of a ready replica. Without this function no webhook is registered. */
  webhooks: (() => Record<'mutate' | 'validate', (request) => unknown> | undefined) | undefined;
  failurePolicy: 'Fail' | 'Ignore' = 'Fail';
  /** Writes of hcloud-warden to a path that matches get a 403. */
  forbidden: RegExp | undefined;
  onChange = (_resource: string, _before, _after) => {};
  #isDown = false;
  #refusesEvents = false;
  #toLose: { skip: number; wasLost: boolean }[] = [];
  #history: { revision: number; resource: string; before; after }[] = [];
  #compactedAt = 0;
  readonly #watches = new Set<{ response; send(change): void }>();

  constructor() {
    this.store.onChange = (resource, before, after) => {
      if (resource === 'leases') return;
      const change = { revision: this.store.revision, resource, before, after };
      if (this.#history.push(change) > HISTORY) this.#compactedAt = this.#history.shift().revision;
      for (const watch of this.#watches) {
        if (watch.response.isClosed) this.#watches.delete(watch);
        else watch.send(change);
      }
      this.onChange(resource, before, after);
    };
  }

  /** Sends a request as the administrator. It has the signature of the sandbox's `cluster.api`. */
  api = async (method: string, url: string, body?, { contentType = '', skipsAdmission = false } = {}) => {
    const text = JSON.stringify(await this.#answer(method, url, body && clone(body), contentType, skipsAdmission));
    return JSON.parse(text);
  };

  /** Answers a client on the network. */
  handle = async ({ method, url, headers, body }, response) => {
    if (this.#isDown) return response.writeHead(503).end();
    if (url.includes('watch=true')) return this.#watch(url, response);
    const isWrite = method !== 'GET' && !/\/(events|leases)\b/.test(url);
    const lost = isWrite ? this.#toLose.filter((fault) => fault.skip-- === 0) : [];
    for (const fault of lost) fault.wasLost = true;
    const reply =
      isWrite && this.forbidden?.test(url)
        ? { status: 403, body: { message: 'exceeded quota' } }
        : await this.#answer(method, url, body && JSON.parse(body), headers['content-type']);
    if (lost.length > 0) response.writeHead(504).end();
    else response.writeHead(reply.status).end(JSON.stringify(reply.body));
  };

  /** The write after the next `skip` is applied, and answered with a 504. Gives a function that says if it came. */
  loseReply(skip: number) {
    const fault = { skip, wasLost: false };
    this.#toLose.push(fault);
    return () => fault.wasLost;
  }

  /** Cuts every watch, and refuses requests for a while. After a restart no watch can resume. */
  async interrupt(seconds: number, { restarts = false } = {}) {
    this.#isDown = true;
    for (const { response } of this.#watches) response.destroy();
    this.#watches.clear();
    await sleep(seconds);
    if (restarts) [this.#history, this.#compactedAt] = [[], this.store.revision];
    this.#isDown = false;
  }

  async refuseEvents(seconds: number) {
    this.#refusesEvents = true;
    await sleep(seconds);
    this.#refusesEvents = false;
  }

  async #answer(method: string, url: string, body, contentType: string, skipsAdmission = false) {
    if (url.includes('/selfsubjectaccessreviews')) return { status: 201, body: { status: { allowed: true } } };
    if (url.includes('/events')) {
      if (this.#refusesEvents) return { status: 403, body: { message: 'exceeded quota' } };
      this.events.push({ name: body.involvedObject.name, reason: body.reason, message: body.message });
      return { status: 201, body };
    }
    let request = { method, url, body, contentType };
    const note = (reply) => {
      this.journal?.push({ request, reply });
      return reply;
    };
    try {
      if (method === 'GET') return note({ status: 200, body: this.store.read(url) });
      if (method === 'DELETE') return note({ status: 200, body: this.store.delete(url) });
      for (;;) {
        let { old, object } = this.store.propose(method, url, body, contentType);
        if (this.webhooks && !skipsAdmission && isReviewed(url, old, object)) {
          const admitted = await this.#admit(old, object);
          if (admitted instanceof Refusal) return { status: admitted.status, body: { message: admitted.message } };
          // The API server starts again if another write came first.
          if (this.store.get('services', object.metadata.namespace, object.metadata.name) !== old) continue;
          if (admitted !== object) request = { method: old ? 'PUT' : 'POST', url, body: admitted, contentType: '' };
          object = admitted;
        }
        return note({ status: old ? 200 : 201, body: this.store.write(url, object) });
      }
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      return note({ status: error.status, body: { message: error.message } });
    }
  }

  async #admit(oldObject, asked) {
    const handlers = this.webhooks();
    if (!handlers) return this.failurePolicy === 'Ignore' ? asked : new Refusal(500, 'failed calling webhook');
    const { name, namespace } = asked.metadata;
    const operation = oldObject ? 'UPDATE' : 'CREATE';
    const review = (object) => {
      const metadata = { uid: oldObject?.metadata.uid, ...object.metadata };
      return clone({ uid: '', operation, name, namespace, userInfo: {}, object: { ...object, metadata }, oldObject });
    };
    const { patch } = await handlers.mutate(review(asked));
    const object = patch ? jsonPatch.applyPatch(clone(asked), patch).newDocument : asked;
    const { allowed, message } = await handlers.validate(review(object));
    return allowed ? object : new Refusal(400, message);
  }

  #watch(url: string, response) {
    const target = parseUrl(url);
    const selects = selectorOf(target);
    const emit = (type: string, object) => response.write(`${JSON.stringify({ type, object })}\n`);
    const since = Number(target.query.get('resourceVersion'));
    response.writeHead(200);
    if (since < this.#compactedAt) return emit('ERROR', { code: 410, reason: 'Expired' });
    const send = ({ revision, resource, before, after }) => {
      if (resource !== target.resource) return;
      if (selects(after)) emit(selects(before) ? 'MODIFIED' : 'ADDED', after);
      else if (selects(before))
        emit('DELETED', { ...before, metadata: { ...before.metadata, resourceVersion: `${revision}` } });
    };
    for (const change of this.#history) if (change.revision > since) send(change);
    const watch = { response, send };
    this.#watches.add(watch);
    setTimeout(
      () => {
        if (!this.#watches.delete(watch)) return;
        emit('BOOKMARK', { metadata: { resourceVersion: `${this.store.revision}` } });
        response.end();
      },
      1000 * Number(target.query.get('timeoutSeconds')),
    );
  }
}

const clone = (value) => JSON.parse(JSON.stringify(value));

/** The match conditions of the chart's Service webhooks. */
function isReviewed(url: string, old, { metadata, spec }) {
  const { resource, subresource } = parseUrl(url);
  if (resource !== 'services' || subresource || spec.type !== 'LoadBalancer') return false;
  if (metadata.labels?.['hcloud-warden/ignore'] === 'true' || old?.metadata.deletionTimestamp) return false;
  return !old || sorted([old.spec, old.metadata.annotations]) !== sorted([spec, metadata.annotations]);
}
