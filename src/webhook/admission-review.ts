/** Decodes an AdmissionReview, and checks the type of every field that the handlers read. */

import { isObject, orUndefined } from '../core/json.ts';

/** The HTTP error that answers a request which cannot be reviewed. The message never repeats the request's content. */
export class HttpError extends Error {
  override readonly name = 'HttpError';
  readonly status: number;

  constructor(status: number, message: string) {
    super(message);
    this.status = status;
  }
}

export function malformed(reason: string): HttpError {
  return new HttpError(400, `Malformed AdmissionReview: ${reason}.`);
}

export function overloaded(): HttpError {
  return new HttpError(429, 'Too many large reviews are in progress. Try again.');
}

/**
 * Checks the type of a value in parsed JSON, and returns undefined if it is right. Otherwise it returns the text to
 * append to the value's path, such as `.ports[0] must be an object`.
 */
type Shape = (value: unknown) => string | undefined;

const NOT_AN_OBJECT = ' must be an object';

export const text: Shape = (value) => (typeof value === 'string' ? undefined : ' must be a string');
const integer: Shape = (value) => (Number.isInteger(value) ? undefined : ' must be an integer');
const flag: Shape = (value) => (typeof value === 'boolean' ? undefined : ' must be true or false');
const integerOrText: Shape = (value) => text(value) && integer(value) && ' must be an integer or a string';

const textMap: Shape = (value) => {
  if (!isObject(value)) return NOT_AN_OBJECT;
  for (const key in value) if (typeof value[key] !== 'string') return ' must hold only strings';
  return undefined;
};

function listOf(item: Shape): Shape {
  return (value) => {
    if (!Array.isArray(value)) return ' must be a list';
    for (let at = 0; at < value.length; at++) {
      const mismatch = item(value[at]);
      if (mismatch !== undefined) return `[${at}]${mismatch}`;
    }
    return undefined;
  };
}

/**
 * Checks only the listed fields. Go writes an unset field as null, which the check replaces with undefined in place.
 */
function objectShape(fields: Readonly<Record<string, Shape>>, required: readonly string[] = []): Shape {
  const checks = Object.entries(fields).map(([key, shape]) => ({ key, shape, isRequired: required.includes(key) }));
  return (value) => {
    if (!isObject(value)) return NOT_AN_OBJECT;
    for (const { key, shape, isRequired } of checks) {
      const field = value[key];
      if (field === undefined || field === null) {
        if (isRequired) return `.${key} is missing`;
        if (field === null) value[key] = undefined;
        continue;
      }
      const mismatch = shape(field);
      if (mismatch !== undefined) return `.${key}${mismatch}`;
    }
    return undefined;
  };
}

/** A CREATE or UPDATE whose objects have the expected shape. A handler never sees any other request. */
export interface AdmissionRequest<T> {
  readonly uid: string;
  readonly operation: 'CREATE' | 'UPDATE';
  readonly namespace: string;
  /** The name is empty when the API server has yet to generate it. */
  readonly name: string;
  readonly dryRun: boolean;
  readonly subResource?: string;
  /** A map or list that arrived as null is undefined here, so a patch must add the whole map when it is missing. */
  readonly object: T;
  /** The old object is set only on an UPDATE. */
  readonly oldObject?: T;
  readonly userInfo: { readonly username?: string };
}

/** A Kubernetes kind that the webhooks review, with the shape that its handlers rely on. */
export interface ObjectKind {
  readonly name: string;
  readonly shape: Shape;
}

interface RawObject {
  readonly kind?: unknown;
  metadata?: { name?: string; namespace?: string };
  spec?: object;
}

/** The `request` of a well-formed AdmissionReview, before the fields of its objects are checked. */
interface RawRequest extends Partial<Omit<AdmissionRequest<RawObject>, 'operation'>> {
  readonly uid: string;
  readonly operation: AdmissionRequest<unknown>['operation'] | 'DELETE' | 'CONNECT';
  readonly kind?: { readonly group?: string; readonly kind?: string };
}

export const API_VERSION = 'admission.k8s.io/v1';
const MAX_UID_LENGTH = 128;
const OPERATIONS = ['CREATE', 'UPDATE', 'DELETE', 'CONNECT'];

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
const PORT = objectShape(
  { name: text, protocol: text, appProtocol: text, port: integer, targetPort: integerOrText, nodePort: integer },
  ['port'],
);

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
      externalTrafficPolicy: text,
      healthCheckNodePort: integer,
      sessionAffinity: text,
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

export const POD: ObjectKind = {
  name: 'Pod',
  shape: objectShape({
    metadata: METADATA,
    spec: objectShape({
      restartPolicy: text,
      terminationGracePeriodSeconds: integer,
      containers: listOf(objectShape({ lifecycle: objectShape({}) })),
    }),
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

/** Returns the request in an AdmissionReview. It throws an `HttpError` for any other body. */
export function parseReview(body: Buffer): RawRequest {
  const review = orUndefined<unknown>(() => JSON.parse(body.toString()));
  if (review === undefined) throw malformed('the body is not JSON');
  const mismatch = REVIEW(review);
  if (mismatch !== undefined) throw malformed(mismatch.startsWith('.') ? mismatch.slice(1) : `the body${mismatch}`);
  return (review as { request: RawRequest }).request;
}

/**
 * Returns undefined unless the request creates or updates this kind. It throws an `HttpError` for a malformed object.
 */
export function requestFor<T>(request: RawRequest, kind: ObjectKind): AdmissionRequest<T> | undefined {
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

function readObject<T>(request: RawRequest, field: 'object' | 'oldObject', kind: ObjectKind): T {
  const object = request[field];
  if (object === undefined) throw malformed(`request.${field} is missing`);
  const mismatch = kind.shape(object);
  if (mismatch !== undefined) throw malformed(`request.${field}${mismatch}`);
  object.spec ??= {};
  object.metadata ??= {};
  object.metadata.name ||= request.name ?? '';
  object.metadata.namespace ||= request.namespace ?? '';
  return object as T;
}
