import { HEALTHY_CONDITION, IGNORE_LABEL, LOAD_BALANCER_CLASS, PRODUCT, READY_CONDITION } from './names.ts';
import { PROGRESS_REASONS, type ProgressReason } from './reasons.ts';

export const SAME_NODE = 'PreferSameNode';

export type StringMap = Readonly<Record<string, string>>;

export interface ServicePort {
  readonly name?: string;
  readonly protocol?: string;
  readonly appProtocol?: string;
  readonly port: number;
  readonly targetPort?: number | string;
  readonly nodePort?: number;
}

export interface Ingress {
  readonly ip?: string;
  readonly hostname?: string;
  readonly ipMode?: string;
  readonly ports?: readonly { readonly port: number; readonly protocol: string; readonly error?: string }[];
}

interface Condition {
  readonly type: string;
  readonly status: string;
  readonly reason: string;
  readonly message: string;
  readonly lastTransitionTime: string;
}

interface FieldManager {
  readonly manager?: string;
  readonly subresource?: string;
  readonly fieldsV1?: { readonly 'f:spec'?: StringMap; readonly 'f:metadata'?: StringMap };
}

/** The fields of a Service that hcloud-warden reads, in the API's own shape. */
export interface Service {
  readonly metadata: {
    readonly name: string;
    readonly namespace: string;
    /** The UID is absent in the mutating phase of a create, and in manifest files. */
    readonly uid?: string;
    readonly resourceVersion?: string;
    readonly creationTimestamp?: string;
    readonly deletionTimestamp?: string;
    readonly labels?: StringMap;
    readonly annotations?: StringMap;
    readonly finalizers?: readonly string[];
    /** The cache keeps only the managers of `spec.trafficDistribution`, and hcloud-warden if it manages annotations. */
    readonly managedFields?: readonly FieldManager[];
  };
  readonly spec: {
    readonly type?: string;
    readonly loadBalancerClass?: string;
    readonly ports?: readonly ServicePort[];
    readonly selector?: StringMap;
    readonly allocateLoadBalancerNodePorts?: boolean;
    readonly loadBalancerIP?: string;
    readonly loadBalancerSourceRanges?: readonly string[];
    readonly externalTrafficPolicy?: string;
    /** The API server allocates this port under `externalTrafficPolicy: Local`. */
    readonly healthCheckNodePort?: number;
    readonly sessionAffinity?: string;
    readonly trafficDistribution?: string;
  };
  readonly status?: {
    readonly loadBalancer?: { readonly ingress?: readonly Ingress[] };
    readonly conditions?: readonly Condition[];
  };
}

export function serviceKey(service: Service): string {
  return `${service.metadata.namespace}/${service.metadata.name}`;
}

export function hasWardenClass(service: Service): boolean {
  return service.spec.loadBalancerClass === LOAD_BALANCER_CLASS;
}

/**
 * Whether the Service is a LoadBalancer with no other controller's class and no ignore label. The ignore label may also
 * be on the Service's namespace, which only `OwnerIndex.isInScope` checks.
 */
export function isInScope(service: Service): boolean {
  return (
    service.spec.type === 'LoadBalancer' &&
    (!service.spec.loadBalancerClass || hasWardenClass(service)) &&
    service.metadata.labels?.[IGNORE_LABEL] !== 'true'
  );
}

/** Whether a Node forwards the Service's traffic only to the pods that run on that Node. */
export function hasLocalPolicy(service: Service): boolean {
  return service.spec.externalTrafficPolicy === 'Local';
}

export function tcpPorts(service: Service): ServicePort[] {
  return (service.spec.ports ?? []).filter((port) => (port.protocol ?? 'TCP') === 'TCP');
}

/** Returns the IP addresses in the Service's status. */
export function addressesOf(service: Service | undefined): string[] {
  return service?.status?.loadBalancer?.ingress?.flatMap(({ ip }) => ip ?? []) ?? [];
}

/** New texts for annotations. Null removes a key. */
export type AnnotationChanges = Readonly<Record<string, string | null>>;

export function withAnnotations(service: Service, changes: AnnotationChanges): Service {
  const annotations = { ...service.metadata.annotations };
  for (const [key, text] of Object.entries(changes)) {
    if (text === null) delete annotations[key];
    else annotations[key] = text;
  }
  return { ...service, metadata: { ...service.metadata, annotations } };
}

/** Whether this is hcloud-warden's entry, and has a field that a manifest could state too. */
export function managesWardenFields({ manager, fieldsV1 }: FieldManager): boolean {
  return manager === PRODUCT && Boolean(fieldsV1?.['f:spec'] ?? fieldsV1?.['f:metadata']?.['f:annotations']);
}

export function hasFinalizer(service: Service, finalizer: string): boolean {
  return service.metadata.finalizers?.includes(finalizer) ?? false;
}

export function readyCondition(service: Service): Condition | undefined {
  return service.status?.conditions?.find(({ type }) => type === READY_CONDITION);
}

export function healthyCondition(service: Service): Condition | undefined {
  return service.status?.conditions?.find(({ type }) => type === HEALTHY_CONDITION);
}

/** Other controllers may write `Reconciling` and `Stalled` too, so hcloud-warden's are known by their reasons. */
export function isProgress({ type, reason }: Pick<Condition, 'type' | 'reason'>): boolean {
  return PROGRESS_REASONS[reason as ProgressReason]?.type === type;
}

/** Returns the Service's conditions that hcloud-warden has written. */
export function wardenConditions({ status }: Service): Condition[] {
  return (
    status?.conditions?.filter(
      (each) => [READY_CONDITION, HEALTHY_CONDITION].includes(each.type) || isProgress(each),
    ) ?? []
  );
}

export function hasWardenConditions(service: Service): boolean {
  return wardenConditions(service).length > 0;
}

/** Whether admission reviews the Service. A Service that is being deleted always passes. */
export function isReviewed(service: Service): boolean {
  return isInScope(service) && service.metadata.deletionTimestamp === undefined;
}

export function hasIngress(service: Service): boolean {
  return Boolean(service.status?.loadBalancer?.ingress?.length);
}

export function selects({ spec: { selector = {} } }: Service, labels: StringMap = {}): boolean {
  const wanted = Object.entries(selector);
  return wanted.length > 0 && wanted.every(([key, value]) => labels[key] === value);
}

export function servicePath({ metadata }: Service): string {
  return `/api/v1/namespaces/${metadata.namespace}/services/${metadata.name}`;
}
