import type { AdoptionRecord } from '../../api/adoption-record.ts';
import type { Balancer } from '../../api/hetzner.ts';
import { type BalancerId, type CloudWrite, UNKNOWN_ID } from '../../api/hetzner-writes.ts';
import type { Service } from '../../api/service.ts';
import type { FieldChange } from './field-changes.ts';
import type { Step, StepOf } from './step.ts';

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

export function balancerIdIn({ balancer }: StepContext): BalancerId {
  return balancer?.id ?? UNKNOWN_ID;
}
