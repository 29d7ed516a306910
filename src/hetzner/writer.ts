import type { Balancer } from '../core/api/hetzner.ts';
import { type CloudWrite, createBalancer, type NewBalancer } from '../core/api/hetzner-writes.ts';
import type { ActionPoller } from './actions.ts';
import { decode, decodeBalancer } from './decode.ts';
import { HetznerError, hasCode, invalidResponse } from './errors.ts';
import { type Priority, RequestGroup } from './rate-limit.ts';
import type { CloudApi, ReplyBody, WriteGuard } from './requests.ts';

/** Sends writes to the Cloud API. A write that rejects with a transient error may still have been applied. */
export class CloudWriter {
  readonly #api: CloudApi;
  readonly #actions: ActionPoller;
  readonly #guard: WriteGuard;

  constructor(api: CloudApi, actions: ActionPoller, guard: WriteGuard) {
    this.#api = api;
    this.#actions = actions;
    this.#guard = guard;
  }

  /** Returns a writer that keeps to this token, and so to its project, even if the token is replaced meanwhile. */
  withToken(token: string | undefined): CloudWriter {
    return new CloudWriter(this.#api, this.#actions, { ...this.#guard, token });
  }

  /** Returns a writer for one plan. Its writes wait for the request budget as one group. */
  withPriority(priority: Priority): CloudWriter {
    return new CloudWriter(this.#api, this.#actions, { ...this.#guard, group: new RequestGroup(priority) });
  }

  /** Whether waiting for the request budget has left this writer's plan too old for a further step. */
  get isPlanTooOld(): boolean {
    const { group } = this.#guard;
    if (!group || performance.now() - group.since <= this.#api.timings.budgetWaitMs) return false;
    return group.hasWaited || this.#api.budget.isSpent;
  }

  /** Resolves with the reply once the write is done. Deleting or removing what is already gone succeeds. */
  async send(write: CloudWrite): Promise<ReplyBody> {
    try {
      const reply = await this.#api.write(write.method, write.path, write.body, this.#guard);
      if (write.waitsForAction) await this.waitForAction(write, reply);
      return reply;
    } catch (error) {
      if (write.method === 'DELETE' && hasCode(error, 'not_found')) return {};
      if (write.verb === 'remove_target' && isAbsentTarget(error)) return {};
      throw error;
    }
  }

  /** Returns the balancer as the reply had it, which may be before it got its addresses and targets. */
  async createBalancer(balancer: NewBalancer): Promise<Balancer> {
    const write = createBalancer(balancer);
    const reply = await this.send(write);
    return decode(this.#api.describe(write.method, write.path), reply.load_balancer, decodeBalancer);
  }

  async waitForAction({ method, path }: CloudWrite, { action }: ReplyBody): Promise<void> {
    // A deletion may have no action, and Hetzner may forget its action together with the deleted object.
    const isDeletion = method === 'DELETE';
    if (isDeletion && !action) return;
    const what = this.#api.describe(method, path);
    const result = await this.#actions.wait(what, action, this.#guard.signal, this.#guard.group?.priority);
    if (result === 'vanished' && !isDeletion)
      throw invalidResponse(what, 'Hetzner no longer lists its action, so the result is unknown');
  }
}

/** Deleting a server drops its targets, after which Hetzner calls the server's ID invalid input. */
function isAbsentTarget(error: unknown): boolean {
  if (!(error instanceof HetznerError) || error.kind !== 'refused') return false;
  return (
    error.code === 'load_balancer_target_not_found' ||
    /target not found/i.test(error.message) ||
    (error.code === 'invalid_input' && /server.*(not found|does not exist)/i.test(error.message))
  );
}
