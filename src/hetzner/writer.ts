import type {
  Balancer,
  Certificate,
  Listener,
  NewBalancer,
  NewManagedCertificate,
  NodeTarget,
} from '../core/api/hetzner.ts';
import type { StringMap } from '../core/api/service.ts';
import type { ActionPoller } from './actions.ts';
import { decode, decodeBalancer, decodeCertificate } from './decode.ts';
import { HetznerError, hasCode, invalidResponse } from './errors.ts';
import type { Body, CloudApi, WriteGuard } from './requests.ts';

type NoBody = Readonly<Record<string, never>> | undefined;

export interface ActionBodies {
  readonly add_service: Listener;
  readonly update_service: Listener;
  readonly delete_service: { readonly listen_port: number };
  readonly add_target: NodeTarget;
  readonly remove_target: NodeTarget;
  readonly attach_to_network: { readonly network: number; readonly ip?: string; readonly ip_range?: string };
  readonly detach_from_network: { readonly network: number };
  readonly change_algorithm: { readonly type: string };
  readonly change_type: { readonly load_balancer_type: string };
  readonly change_protection: { readonly delete: boolean };
  readonly change_dns_ptr: { readonly ip: string; readonly dns_ptr: string | null };
  readonly enable_public_interface: NoBody;
  readonly disable_public_interface: NoBody;
}

export type ActionVerb = keyof ActionBodies;

export interface NameAndLabels {
  readonly name?: string;
  /** Replaces the whole set. */
  readonly labels?: StringMap;
}

/** The verbs whose body on the wire differs from ours. */
const SHAPES: { readonly [Verb in ActionVerb]?: (body: ActionBodies[Verb]) => object | undefined } = {
  update_service: withExplicitTls,
  add_target: targetToAdd,
  remove_target: targetReference,
  enable_public_interface: () => undefined,
  disable_public_interface: () => undefined,
};

/** Every write that we make. One that rejects as transient may still have been applied. */
export class CloudWriter {
  readonly #api: CloudApi;
  readonly #actions: ActionPoller;
  readonly #guard: WriteGuard;

  constructor(api: CloudApi, actions: ActionPoller, guard: WriteGuard) {
    this.#api = api;
    this.#actions = actions;
    this.#guard = guard;
  }

  /** Returns the balancer as the reply had it, which may be before it got its addresses and targets. */
  async createBalancer(body: NewBalancer): Promise<Balancer> {
    const path = '/load_balancers';
    const reply = await this.#send('POST', path, { ...body, targets: body.targets?.map(targetToAdd) });
    await this.#finish(path, reply);
    return decode(this.#api.describe('POST', path), reply.load_balancer, decodeBalancer);
  }

  async updateBalancer(id: number, { name, labels }: NameAndLabels): Promise<void> {
    await this.#send('PUT', `/load_balancers/${id}`, { name, labels });
  }

  async deleteBalancer(id: number): Promise<void> {
    await this.#delete(`/load_balancers/${id}`);
  }

  async act<Verb extends ActionVerb>(id: number, verb: Verb, body: ActionBodies[Verb]): Promise<void> {
    const path = `/load_balancers/${id}/actions/${verb}`;
    const shape = SHAPES[verb];
    try {
      await this.#finish(path, await this.#send('POST', path, shape ? shape(body) : body));
    } catch (error) {
      if (verb !== 'remove_target' || !isAbsentTarget(error)) throw error;
    }
  }

  /** Does not wait for issuance, which takes minutes. */
  async createManagedCertificate({ name, domain_names, labels }: NewManagedCertificate): Promise<Certificate> {
    const path = '/certificates';
    const reply = await this.#send('POST', path, { type: 'managed', name, domain_names, labels });
    return decode(this.#api.describe('POST', path), reply.certificate, decodeCertificate);
  }

  /** Does not wait for issuance. */
  async retryCertificate(id: number): Promise<void> {
    await this.#send('POST', `/certificates/${id}/actions/retry`);
  }

  async updateCertificate(id: number, { name, labels }: NameAndLabels): Promise<void> {
    await this.#send('PUT', `/certificates/${id}`, { name, labels });
  }

  async deleteCertificate(id: number): Promise<void> {
    await this.#delete(`/certificates/${id}`);
  }

  #send(method: string, path: string, body?: object): Promise<Body> {
    return this.#api.write(method, path, body, this.#guard);
  }

  async #finish(path: string, reply: Body): Promise<void> {
    const what = this.#api.describe('POST', path);
    const end = await this.#actions.wait(what, reply.action, this.#guard.signal);
    if (end === 'vanished') throw invalidResponse(what, 'its action vanished before it was seen to end');
  }

  async #delete(path: string): Promise<void> {
    try {
      const { action } = await this.#send('DELETE', path);
      if (action) await this.#actions.wait(this.#api.describe('DELETE', path), action, this.#guard.signal);
    } catch (error) {
      if (!hasCode(error, 'not_found')) throw error;
    }
  }
}

/** Hetzner may keep the nested fields that an update omits, so a change from https to http must clear them. */
function withExplicitTls(listener: Listener): Listener {
  if (!listener.http) return listener;
  const { certificates = [], redirect_http = false } = listener.http;
  return { ...listener, http: { ...listener.http, certificates, redirect_http } };
}

function targetReference(target: NodeTarget): object {
  if (target.type === 'ip') return { type: 'ip', ip: { ip: target.ip.ip } };
  return { type: 'server', server: { id: target.server.id, ip: target.server.ip } };
}

function targetToAdd(target: NodeTarget): object {
  return { ...targetReference(target), ...(target.type === 'server' && { use_private_ip: target.use_private_ip }) };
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
