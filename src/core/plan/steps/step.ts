import type { Balancer, BalancerType, Listener, NodeTarget } from '../../api/hetzner.ts';
import type { CloudWrite, Naming, NewBalancer, NewManagedCertificate } from '../../api/hetzner-writes.ts';
import type { AdoptionRecord, BalancerRecord } from '../../api/records.ts';
import type { Ingress, Service, StringMap } from '../../api/service.ts';
import type { FieldChange } from './field-changes.ts';

interface BeforeAndAfter<Value> {
  readonly before: Value;
  readonly after: Value;
}

/**
 * One change that a plan makes. The kinds appear in the JSON of `plan`, so their spelling is public. A step that does
 * not name its object acts on the plan's balancer, which an earlier step of the same plan may have created.
 *
 * To add a kind, add it here. The compiler then asks for its row in the table of steps.
 */
export type Step =
  | { readonly kind: 'take-service'; readonly annotations: StringMap; readonly finalizers: readonly string[] }
  | { readonly kind: 'set-ip-mode'; readonly ingress: readonly Ingress[] }
  | { readonly kind: 'set-traffic-distribution'; readonly value: string | null }
  | { readonly kind: 'set-cluster-policy' }
  | { readonly kind: 'record-rollback'; readonly serviceUid: string; readonly record: string | undefined }
  | { readonly kind: 'record-adoption'; readonly balancerId: number; readonly record: AdoptionRecord | undefined }
  | { readonly kind: 'record-balancer'; readonly balancerId: number; readonly record: BalancerRecord | undefined }
  | { readonly kind: 'record-create'; readonly serviceUid: string; readonly unanswered: number; readonly name?: string }
  | { readonly kind: 'create-balancer'; readonly balancer: NewBalancer }
  | { readonly kind: 'delete-balancer' }
  | ({ readonly kind: 'update-balancer' } & BeforeAndAfter<Naming>)
  | ({ readonly kind: 'change-type' } & BeforeAndAfter<BalancerType>)
  | ({ readonly kind: 'change-algorithm' } & BeforeAndAfter<string>)
  | { readonly kind: 'change-protection'; readonly enabled: boolean }
  | { readonly kind: 'change-public-interface'; readonly enabled: boolean }
  | ({ readonly kind: 'change-rdns'; readonly family: 'ipv4' | 'ipv6' } & BeforeAndAfter<string | null>)
  | { readonly kind: 'attach-network'; readonly network: number; readonly ip?: string; readonly ipRange?: string }
  | { readonly kind: 'detach-network'; readonly network: number; readonly ip: string; readonly dropsTargets: boolean }
  | { readonly kind: 'add-listener'; readonly listener: Listener }
  | ({ readonly kind: 'update-listener' } & BeforeAndAfter<Listener>)
  | { readonly kind: 'delete-listener'; readonly listener: Listener }
  | { readonly kind: 'add-target'; readonly node: string; readonly target: NodeTarget }
  | { readonly kind: 'remove-target'; readonly target: NodeTarget }
  | ({
      readonly kind: 'convert-target';
      readonly node: string;
      readonly isOnlyTarget: boolean;
    } & BeforeAndAfter<NodeTarget>)
  | { readonly kind: 'create-certificate'; readonly certificate: NewManagedCertificate }
  | {
      readonly kind: 'upload-certificate';
      /** The Secret's name. The controller takes the chain and the key from there, so that no plan holds them. */
      readonly secret: string;
      readonly chainDigest: string;
      readonly certificate: Naming;
    }
  | ({ readonly kind: 'update-certificate'; readonly id: number } & BeforeAndAfter<Naming>)
  | { readonly kind: 'retry-certificate'; readonly id: number; readonly name: string }
  | { readonly kind: 'delete-certificate'; readonly id: number; readonly name: string };

/** The kinds that write to the cluster. All others write to Hetzner. */
export type KubeKind = Extract<Step['kind'], 'take-service' | `set-${string}` | `record-${string}`>;

export type StepOf<Kind extends Step['kind']> = Extract<Step, { kind: Kind }>;

/** A merge patch of the plan's Service, or of one of the two ConfigMaps that hold records. */
export type KubeWrite = { readonly api: 'kubernetes'; readonly method: 'PATCH'; readonly path: string } & (
  | { readonly object: 'service'; readonly body: ServicePatch }
  | { readonly object: 'adoptions' | 'records'; readonly body: { readonly data: RecordChanges } }
);

export interface ServicePatch {
  readonly metadata?: object;
  readonly spec?: { readonly trafficDistribution?: string | null; readonly externalTrafficPolicy?: string };
  readonly status?: object;
}

/** New values for keys of a ConfigMap. Null removes a key. */
export type RecordChanges = Readonly<Record<string, string | null>>;

type StepRequest = CloudWrite | KubeWrite;

/** The objects that a plan's steps act on. */
export interface StepContext {
  readonly service: Service;
  /** Undefined until the balancer has been created. */
  readonly balancer: Balancer | undefined;
  /** The namespace that hcloud-warden runs in. */
  readonly namespace: string;
}

/** Everything that is known about one kind of step. */
export interface StepDefinition<S extends Step> {
  /** What the step changes. `balancer` is the object itself, with its name and labels. */
  readonly resource: 'service' | 'record' | 'balancer' | 'setting' | 'network' | 'listener' | 'target' | 'certificate';
  /** One line in the imperative, for Events, logs and `plan`. */
  describe(step: S): string;
  /** The requests that carry the step out, in order. `plan` prints them, and the controller sends them. */
  requests(step: S, context: StepContext): readonly [StepRequest, ...StepRequest[]];
  /** Returns the balancer as the step leaves it, so that later steps of the plan see the effect. */
  after(step: S, balancer: Balancer): Balancer;
  /** Returns the adoption record with what is needed to undo the step. `ports` are the Service's TCP ports. */
  record(step: S, record: AdoptionRecord, ports: ReadonlySet<number>): AdoptionRecord;
  /** The details that `plan` prints below the description. `nodes` are the Nodes that the plan makes targets. */
  changes(step: S, service: Service, nodes: readonly string[]): FieldChange[];
  costsMoney(step: S): boolean;
  interruptsTraffic(step: S): boolean;
  /** Whether the step removes a target or the network, which a later write adds again. It gets top priority. */
  opensGap(step: S): boolean;
  /** Whether the results of the health checks so far say nothing about the balancer that the step leaves. */
  resetsHealth(step: S): boolean;
  /** Whether the step can be left for later at no cost in traffic or exposure. `isServed` says that no port needs help. */
  mayWait(step: S, isServed: boolean): boolean;
  /** The names that the step gives to a balancer or an upload. Each is locked, since another Service may want it. */
  locks(step: S): string[];
}

type RequiredColumn = 'resource' | 'describe' | 'requests';

/** Rows of the table. A column that a row leaves out has its value in `DEFAULTS`. */
export type StepDefinitions<Kinds extends Step['kind']> = {
  readonly [Kind in Kinds]: Pick<StepDefinition<StepOf<Kind>>, RequiredColumn> & Partial<StepDefinition<StepOf<Kind>>>;
};

export const always = (): boolean => true;
const never = (): boolean => false;

export const DEFAULTS: Omit<StepDefinition<Step>, RequiredColumn> = {
  after: (_step, balancer) => balancer,
  record: (_step, record) => record,
  changes: () => [],
  costsMoney: never,
  interruptsTraffic: never,
  opensGap: never,
  resetsHealth: never,
  mayWait: never,
  locks: () => [],
};
