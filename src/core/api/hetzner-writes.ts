import type { Listener, NodeTarget } from './hetzner.ts';
import type { StringMap } from './service.ts';

/** One write to the Hetzner Cloud API, as data. `plan` prints it, and `CloudWriter` sends it. */
export interface CloudWrite {
  readonly api: 'hetzner';
  readonly method: 'POST' | 'PUT' | 'DELETE';
  readonly path: string;
  readonly body?: object | undefined;
  /** Whether the write is done only once the action in its reply has ended. */
  readonly waitsForAction: boolean;
  /** Set when the write is one of a balancer's actions. */
  readonly verb?: ActionVerb;
}

/** Stands in a path for the ID of a balancer that does not exist yet. */
export const UNKNOWN_ID = '{id}';

/** Undefined stands for such a balancer. */
type BalancerId = number | undefined;

export interface Naming {
  readonly name: string;
  /** A write replaces the whole set of labels with this one. */
  readonly labels: StringMap;
}

/** The body of `POST /load_balancers`. */
export interface NewBalancer extends Naming {
  readonly load_balancer_type: string;
  readonly location?: string;
  readonly network_zone?: string;
  readonly algorithm?: { readonly type: string };
  readonly public_interface?: boolean;
  readonly public_net?: { readonly ipv4?: number; readonly ipv6?: number };
  readonly network?: number;
  readonly services?: readonly Listener[];
  readonly targets?: readonly NodeTarget[];
}

export interface NewManagedCertificate extends Naming {
  readonly domain_names: readonly string[];
}

/** A certificate with its chain, and its private key, as PEM. */
export interface PemKeyPair {
  readonly certificate: string;
  readonly private_key: string;
}

interface ActionBodies {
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
  readonly change_dns_ptr: { readonly ip: string | null; readonly dns_ptr: string | null };
  readonly enable_public_interface: undefined;
  readonly disable_public_interface: undefined;
}

type ActionVerb = keyof ActionBodies;

/** The actions whose body Hetzner takes in another shape than `ActionBodies` has. */
const ENCODERS: { readonly [Verb in ActionVerb]?: (body: ActionBodies[Verb]) => object } = {
  update_service: withEveryField,
  add_target: targetToAdd,
  remove_target: targetReference,
};

export function createBalancer(balancer: NewBalancer): CloudWrite {
  const body = { ...balancer, targets: balancer.targets?.map(targetToAdd) };
  return { api: 'hetzner', method: 'POST', path: '/load_balancers', body, waitsForAction: true };
}

export function updateBalancer(id: BalancerId, { name, labels }: Partial<Naming>): CloudWrite {
  const path = `/load_balancers/${id ?? UNKNOWN_ID}`;
  return { api: 'hetzner', method: 'PUT', path, body: { name, labels }, waitsForAction: false };
}

export function deleteBalancer(id: BalancerId): CloudWrite {
  return { api: 'hetzner', method: 'DELETE', path: `/load_balancers/${id ?? UNKNOWN_ID}`, waitsForAction: true };
}

export function balancerAction<Verb extends ActionVerb>(
  id: BalancerId,
  verb: Verb,
  body: ActionBodies[Verb],
): CloudWrite {
  const path = `/load_balancers/${id ?? UNKNOWN_ID}/actions/${verb}`;
  return { api: 'hetzner', method: 'POST', path, body: ENCODERS[verb]?.(body) ?? body, waitsForAction: true, verb };
}

/** This write does not wait for the certificate to be issued, which takes minutes. */
export function createManagedCertificate({ name, domain_names, labels }: NewManagedCertificate): CloudWrite {
  const body = { type: 'managed', name, domain_names, labels };
  return { api: 'hetzner', method: 'POST', path: '/certificates', body, waitsForAction: false };
}

/** `plan` leaves `keyPair` out. Only the controller has it, and adds it just before it sends the write. */
export function uploadCertificate({ name, labels }: Partial<Naming>, keyPair?: PemKeyPair): CloudWrite {
  const body = { type: 'uploaded', name, labels, ...keyPair };
  return { api: 'hetzner', method: 'POST', path: '/certificates', body, waitsForAction: false };
}

/** This write starts another attempt to issue or renew a managed certificate, and does not wait for the result. */
export function retryCertificate(id: number): CloudWrite {
  return { api: 'hetzner', method: 'POST', path: `/certificates/${id}/actions/retry`, waitsForAction: false };
}

export function updateCertificate(id: number, { name, labels }: Partial<Naming>): CloudWrite {
  return { api: 'hetzner', method: 'PUT', path: `/certificates/${id}`, body: { name, labels }, waitsForAction: false };
}

export function deleteCertificate(id: number): CloudWrite {
  return { api: 'hetzner', method: 'DELETE', path: `/certificates/${id}`, waitsForAction: true };
}

/**
 * Hetzner may keep the nested fields that an update omits. So the update clears those that the listener lacks: the
 * certificates and redirect of a former https listener, and the text that a former check looked for.
 */
function withEveryField(listener: Listener): Listener {
  const { http, health_check: check } = listener;
  return {
    ...listener,
    ...(check.http && { health_check: { ...check, http: { ...check.http, response: check.http.response ?? '' } } }),
    ...(http && {
      http: { ...http, certificates: http.certificates ?? [], redirect_http: http.redirect_http ?? false },
    }),
  };
}

function targetReference(target: NodeTarget): object {
  if (target.type === 'ip') return { type: 'ip', ip: { ip: target.ip.ip } };
  return { type: 'server', server: { id: target.server.id, ip: target.server.ip } };
}

function targetToAdd(target: NodeTarget): object {
  return { ...targetReference(target), ...(target.type === 'server' && { use_private_ip: target.use_private_ip }) };
}
