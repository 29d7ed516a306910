import type { Operation } from 'fast-json-patch';
import type { Finding } from '../core/api/findings.ts';
import { malformed } from './http-error.ts';
import { flag, integer, integerOrText, listOf, objectShape, type Shape, text, textMap } from './shape.ts';

/** A CREATE or UPDATE whose objects have passed the envelope's checks. Handlers never see anything else. */
export interface AdmissionRequest<T> {
  readonly uid: string;
  readonly operation: 'CREATE' | 'UPDATE';
  readonly namespace: string;
  /** Empty when the API server has yet to generate it. */
  readonly name: string;
  readonly dryRun: boolean;
  readonly subResource?: string;
  /** A null map or list reads as absent, so a patch adds the whole map when it finds none. */
  readonly object: T;
  /** Set on UPDATE only. */
  readonly oldObject?: T;
  readonly userInfo: { readonly username?: string };
}

export interface StatusCause {
  readonly field: string;
  readonly message: string;
}

export interface AdmissionResponse {
  readonly allowed: boolean;
  /** Why it is denied. It must stand alone: only kubectl prints the causes, and then it hides this. */
  readonly message?: string;
  readonly causes?: readonly StatusCause[];
  readonly warnings?: readonly string[];
  readonly patch?: readonly Operation[];
  /** For metrics and the log. They are not sent. */
  readonly findings?: readonly Finding[];
}

/** A handler that can answer from memory returns no promise, and so skips the microtask queue. */
export type Handler<T> = (request: AdmissionRequest<T>) => AdmissionResponse | Promise<AdmissionResponse>;

export const ALLOWED: AdmissionResponse = { allowed: true };

export const API_VERSION = 'admission.k8s.io/v1';
const MAX_UID_LENGTH = 128;
const OPERATIONS = ['CREATE', 'UPDATE', 'DELETE', 'CONNECT'];

/** A kind that we admit, with the shape that its handlers rely on. */
export interface ObjectKind {
  readonly name: string;
  readonly shape: Shape;
}

const METADATA = objectShape({
  name: text,
  namespace: text,
  uid: text,
  resourceVersion: text,
  creationTimestamp: text,
  deletionTimestamp: text,
  labels: textMap,
  annotations: textMap,
  finalizers: listOf(text),
});
const PORT = objectShape({ name: text, protocol: text, port: integer, targetPort: integerOrText, nodePort: integer }, [
  'port',
]);

export const SERVICE: ObjectKind = {
  name: 'Service',
  shape: objectShape({
    metadata: METADATA,
    spec: objectShape({
      type: text,
      loadBalancerClass: text,
      ports: listOf(PORT),
      selector: textMap,
      allocateLoadBalancerNodePorts: flag,
      loadBalancerIP: text,
      loadBalancerSourceRanges: listOf(text),
    }),
    status: objectShape({
      loadBalancer: objectShape({ ingress: listOf(objectShape({ ip: text, hostname: text, ipMode: text })) }),
      conditions: listOf(objectShape({ type: text, status: text, reason: text, message: text })),
    }),
  }),
};

export const NODE: ObjectKind = {
  name: 'Node',
  shape: objectShape({
    metadata: METADATA,
    spec: objectShape({ providerID: text, taints: listOf(objectShape({ key: text })) }),
    status: objectShape({ addresses: listOf(objectShape({ type: text, address: text }, ['address'])) }),
  }),
};

const REVIEW = objectShape(
  {
    apiVersion: (value) => (value === API_VERSION ? undefined : ` must be ${API_VERSION}`),
    kind: (value) => (value === 'AdmissionReview' ? undefined : ' must be AdmissionReview'),
    request: objectShape(
      {
        uid: (value) =>
          typeof value === 'string' && value !== '' && value.length <= MAX_UID_LENGTH
            ? undefined
            : ` must be a string of 1 to ${MAX_UID_LENGTH} characters`,
        operation: (value) =>
          OPERATIONS.includes(value as string) ? undefined : ` must be one of ${OPERATIONS.join(', ')}`,
        kind: objectShape({ group: text, kind: text }),
        namespace: text,
        name: text,
        dryRun: flag,
        subResource: text,
        userInfo: objectShape({ username: text }),
        object: objectShape({}),
        oldObject: objectShape({}),
      },
      ['uid', 'operation'],
    ),
  },
  ['apiVersion', 'kind', 'request'],
);

interface WireObject {
  readonly kind?: unknown;
  metadata?: { name?: string; namespace?: string };
  spec?: object;
}

/** A request that fits `REVIEW`. Its objects are not checked yet. */
export interface WireRequest {
  readonly uid: string;
  readonly operation: AdmissionRequest<unknown>['operation'] | 'DELETE' | 'CONNECT';
  readonly kind?: { readonly group?: string; readonly kind?: string };
  readonly namespace?: string;
  readonly name?: string;
  readonly dryRun?: boolean;
  readonly subResource?: string;
  readonly userInfo?: { readonly username?: string };
  readonly object?: WireObject;
  readonly oldObject?: WireObject;
}

/** Throws a Refusal unless the body is an AdmissionReview. */
export function parseReview(body: Buffer): WireRequest {
  let review: unknown;
  try {
    review = JSON.parse(body.toString());
  } catch {
    throw malformed('the body is not JSON');
  }
  const fault = REVIEW(review);
  if (fault !== undefined) throw malformed(fault.startsWith('.') ? fault.slice(1) : `the body${fault}`);
  return (review as { request: WireRequest }).request;
}

function readObject<T>(request: WireRequest, field: 'object' | 'oldObject', kind: ObjectKind): T {
  const object = request[field];
  if (object === undefined) throw malformed(`request.${field} is missing`);
  const fault = kind.shape(object);
  if (fault !== undefined) throw malformed(`request.${field}${fault}`);
  object.spec ??= {};
  object.metadata ??= {};
  object.metadata.name ||= request.name ?? '';
  object.metadata.namespace ||= request.namespace ?? '';
  return object as T;
}

/** Returns nothing for a request that is none of our business. Throws a Refusal when its objects are malformed. */
export function requestFor<T>(request: WireRequest, kind: ObjectKind): AdmissionRequest<T> | undefined {
  const { operation } = request;
  if (operation !== 'CREATE' && operation !== 'UPDATE') return undefined;
  if (request.kind?.group || (request.kind?.kind ?? request.object?.kind ?? kind.name) !== kind.name) return undefined;
  const object = readObject<T>(request, 'object', kind);
  return {
    uid: request.uid,
    operation,
    namespace: request.object?.metadata?.namespace ?? '',
    name: request.object?.metadata?.name ?? '',
    dryRun: request.dryRun ?? false,
    subResource: request.subResource,
    object,
    oldObject: operation === 'UPDATE' ? readObject<T>(request, 'oldObject', kind) : undefined,
    userInfo: request.userInfo ?? {},
  };
}
