import { EventEmitter } from 'node:events';
import type { Logger } from 'pino';
import type { ClusterNode, RawNode } from '../core/api/node.ts';
import { type Policy, readsNamespaceLabels, type TenantPolicy } from '../core/api/policy.ts';
import type { Adoptions, Records } from '../core/api/records.ts';
import type { Service, StringMap } from '../core/api/service.ts';
import { type HccmInstall, hccmInstallsIn } from '../core/snapshot/hccm.ts';
import {
  type CloudState,
  type ClusterState,
  type EndpointState,
  type Snapshot,
  type SnapshotBuilder,
  snapshotBuilder,
  UNKNOWN_ENDPOINTS,
} from '../core/snapshot/snapshot.ts';
import type { KubeClient } from '../kube/client.ts';
import { Informer, type InformerOptions, type Resource } from '../kube/informer.ts';
import {
  type ClusterInput,
  type ClusterInputs,
  clusterInputs,
  clusterStateBuilder,
  type LabelledNamespace,
  type ListsOf,
  type RawConfigMap,
  type StoredRecords,
} from './resources.ts';
import { secretAccess, TlsSecretCache } from './tls-secrets.ts';

/** What each part of a replica that works with the cluster is given. */
export interface ClusterParts {
  readonly client: KubeClient;
  readonly clusterCache: ClusterCache;
  readonly policy: Policy;
  readonly log: Logger;
}

type ClusterCacheOptions = Omit<ClusterParts, 'clusterCache'> &
  Pick<InformerOptions<never, never>, 'onRestart' | 'timings'>;

interface ClusterCacheEvents {
  service: [before: Service | undefined, after: Service | undefined];
  node: [before: ClusterNode | undefined, after: ClusterNode | undefined];
  /** Something changed that affects every Service: which other controllers run, which namespaces are opted out, or the policy. */
  scope: [];
  /** One of the ConfigMaps of records changed. */
  records: [];
  /** A Secret that this Service names in `tls-secret` has changed. */
  tlsSecret: [serviceKey: string];
}

/** The informers of each input, one for each of its resources. */
type InformersOf<Inputs> = {
  readonly [Name in keyof Inputs]: Inputs[Name] extends ClusterInput<infer Raw, infer Item>
    ? readonly [Informer<Raw, Item>, ...Informer<Raw, Item>[]]
    : never;
};

/**
 * Watches every input that resources.ts lists. Each replica keeps one cache for admission, and the leader's controller
 * reads the same cache.
 */
export class ClusterCache extends EventEmitter<ClusterCacheEvents> {
  readonly services: Informer<Service, Service>;
  readonly nodes: Informer<RawNode, ClusterNode>;
  readonly adoptions: RememberedConfigMap<Adoptions>;
  readonly records: RememberedConfigMap<Records>;
  readonly tlsSecrets: TlsSecretCache;
  readonly secretAccess: ReturnType<typeof secretAccess>;
  readonly #options: ClusterCacheOptions;
  readonly #informers: InformersOf<ClusterInputs>;
  readonly #all: readonly Pick<Informer<never, unknown>, 'run' | 'synced' | 'outdated' | 'whenSynced'>[];
  readonly #buildState = clusterStateBuilder();
  /** Undefined after a change to any list, until the next snapshot. */
  #state: ClusterState | undefined;
  #buildSnapshot: SnapshotBuilder;
  #tenantPolicy: TenantPolicy | undefined;

  constructor(options: ClusterCacheOptions) {
    super();
    this.#options = options;
    this.#buildSnapshot = snapshotBuilder(options.policy);
    this.#tenantPolicy = options.policy.tenantPolicy;
    // A policy may gain a namespaceSelector later, so the labels are watched under any policy.
    this.#informers = this.#informersFor(clusterInputs(options.policy.namespace, this.#tenantPolicy !== undefined));
    this.#all = Object.values(this.#informers).flat();
    [this.services] = this.#informers.services;
    [this.nodes] = this.#informers.nodes;
    this.adoptions = new RememberedConfigMap(this.#informers.adoptions[0]);
    this.records = new RememberedConfigMap(this.#informers.records[0]);
    this.tlsSecrets = new TlsSecretCache({
      namespace: options.policy.namespace,
      informer: (...parameters) => this.informer(...parameters),
      onChange: (key) => this.emit('tlsSecret', key),
    });
    this.secretAccess = secretAccess(options.client);
  }

  get synced(): boolean {
    return this.#all.every((informer) => informer.synced);
  }

  /** Whether any list is known to be from before a restore of etcd. */
  get outdated(): boolean {
    return this.#all.some((informer) => informer.outdated);
  }

  get hccmInstalls(): readonly HccmInstall[] {
    return hccmInstallsIn(this.#lists().controllers);
  }

  async whenSynced(signal: AbortSignal): Promise<void> {
    await Promise.all(this.#all.map((informer) => informer.whenSynced(signal)));
  }

  async run(signal: AbortSignal): Promise<void> {
    await Promise.all(this.#all.map((informer) => informer.run(signal)));
  }

  setTenantPolicy(tenantPolicy: TenantPolicy): void {
    this.#tenantPolicy = tenantPolicy;
    this.#buildSnapshot = snapshotBuilder({ ...this.#options.policy, tenantPolicy });
    this.emit('scope');
  }

  snapshot(cloud: CloudState, endpoints: EndpointState = UNKNOWN_ENDPOINTS): Snapshot {
    this.#state ??= {
      ...this.#buildState(this.#lists(), UNKNOWN_ENDPOINTS),
      tlsSecretOf: this.tlsSecrets.lookUp,
      now: 0,
    };
    const { endpointsOf, endpointNodes } = endpoints;
    return this.#buildSnapshot({ ...this.#state, endpointsOf, endpointNodes, now: Date.now() }, cloud);
  }

  /** Creates an informer with this cache's client, log and timings. The caller runs it. */
  informer<Raw, Item>(
    resource: Resource<Raw, Item>,
    onChange?: InformerOptions<Raw, Item>['onChange'],
    onAccess?: InformerOptions<Raw, Item>['onAccess'],
  ): Informer<Raw, Item> {
    const { client, log, onRestart, timings } = this.#options;
    return new Informer({ ...resource, client, log, onRestart, timings, onChange, onAccess });
  }

  #informersFor(inputs: ClusterInputs): InformersOf<ClusterInputs> {
    const informers: Record<string, unknown> = {};
    for (const [name, { category, resources }] of Object.entries<ClusterInput<never, unknown>>(inputs)) {
      const onChange = (before: unknown, after: unknown): void => {
        this.#state = undefined;
        if (name === 'services') this.emit('service', before as Service | undefined, after as Service | undefined);
        if (name === 'nodes') this.emit('node', before as ClusterNode | undefined, after as ClusterNode | undefined);
        if (category === 'scope') this.emit('scope');
        if (name === 'namespaces') this.#onNamespace(after as LabelledNamespace | undefined);
        if (name === 'adoptions' || name === 'records') {
          this[name].remember();
          this.emit('records');
        }
      };
      informers[name] = resources.map((resource) => this.informer(resource, onChange));
    }
    return informers as InformersOf<ClusterInputs>;
  }

  #onNamespace(namespace: LabelledNamespace | undefined): void {
    if (!namespace || !readsNamespaceLabels(this.#tenantPolicy) || !this.synced) return;
    const isAffected = ({ metadata, spec }: Service): boolean =>
      metadata.namespace === namespace.name && spec.type === 'LoadBalancer';
    if (this.services.values().some(isAffected)) this.emit('scope');
  }

  #lists(): ListsOf<ClusterInputs> {
    const lists: Record<string, readonly unknown[]> = {};
    for (const [name, informers] of Object.entries(this.#informers)) {
      // A single informer's array is not copied, because a Snapshot keeps its indexes while that array stays the same.
      lists[name] = informers.length === 1 ? informers[0].values() : informers.flatMap<unknown>((one) => one.values());
    }
    return { ...(lists as ListsOf<ClusterInputs>), adoptions: this.adoptions.values, records: this.records.values };
  }
}

/** A watched ConfigMap whose last content outlives its deletion, so that the leader can restore it. */
class RememberedConfigMap<Parsed> {
  readonly informer: Informer<RawConfigMap, StoredRecords<Parsed>>;
  /** The ConfigMap as it is, or else as it last was. */
  values: readonly StoredRecords<Parsed>[] = [];

  constructor(informer: Informer<RawConfigMap, StoredRecords<Parsed>>) {
    this.informer = informer;
  }

  /** Whether the ConfigMap has been deleted while it held something. */
  get isLost(): boolean {
    return this.informer.values().length === 0 && Object.keys(this.data).length > 0;
  }

  get data(): StringMap {
    return this.values[0]?.data ?? {};
  }

  /** Must be called after each change that the informer reports. */
  remember(): void {
    const live = this.informer.values();
    if (live.length > 0) this.values = live;
  }
}
