import { EventEmitter } from 'node:events';
import type { Logger } from 'pino';
import type { Adoptions } from '../core/api/adoption-record.ts';
import type { ClusterNode, RawNode } from '../core/api/node.ts';
import type { Policy } from '../core/api/policy.ts';
import type { Service } from '../core/api/service.ts';
import { keepLast } from '../core/keep-last.ts';
import { type HccmInstall, hccmStateOf, type RawWorkload } from '../core/snapshot/hccm.ts';
import {
  type CloudState,
  type ClusterState,
  type Snapshot,
  type SnapshotBuilder,
  snapshotBuilder,
} from '../core/snapshot/snapshot.ts';
import type { KubeClient } from '../kube/client.ts';
import { Informer, type InformerOptions } from '../kube/informer.ts';
import {
  adoptionRecords,
  hccmWorkloads,
  IGNORED_NAMESPACES,
  NODES,
  type RawConfigMap,
  type Resource,
  SERVICES,
} from './resources.ts';

export interface ClusterCacheOptions extends Pick<InformerOptions<unknown, unknown>, 'onRestart' | 'timings'> {
  readonly client: KubeClient;
  readonly policy: Policy;
  readonly log: Logger;
}

interface Changes {
  service: [before: Service | undefined, after: Service | undefined];
  node: [before: ClusterNode | undefined, after: ClusterNode | undefined];
  /** Something that bears on every Service: HCCM's presence, or a namespace's label. */
  scope: [];
}

const NO_ADOPTIONS: Adoptions = new Map();

/** The cluster as our watches show it. Every replica keeps one for admission, and the leader acts on it. */
export class ClusterCache extends EventEmitter<Changes> {
  readonly services: Informer<Service, Service>;
  readonly nodes: Informer<RawNode, ClusterNode>;
  readonly adoptions: Informer<RawConfigMap, Adoptions>;
  readonly #options: ClusterCacheOptions;
  readonly #ignored: Informer<never, string>;
  readonly #workloads: Informer<RawWorkload, HccmInstall>[];
  readonly #all: readonly Pick<Informer<never, unknown>, 'run' | 'synced' | 'whenSynced'>[];
  readonly #ignoredSet = keepLast((names: readonly string[]) => new Set(names));
  readonly #build: SnapshotBuilder;

  constructor(options: ClusterCacheOptions) {
    super();
    this.#options = options;
    this.#build = snapshotBuilder(options.policy);
    const { namespace } = options.policy;
    this.services = this.informer(SERVICES, (before, after) => this.emit('service', before, after));
    this.nodes = this.informer(NODES, (before, after) => this.emit('node', before, after));
    this.adoptions = this.informer(adoptionRecords(namespace));
    this.#ignored = this.informer(IGNORED_NAMESPACES, () => this.emit('scope'));
    this.#workloads = hccmWorkloads(namespace).map((resource) => this.informer(resource, () => this.emit('scope')));
    this.#all = [this.services, this.nodes, this.adoptions, this.#ignored, ...this.#workloads];
  }

  get synced(): boolean {
    return this.#all.every((informer) => informer.synced);
  }

  get hccmInstalls(): HccmInstall[] {
    return this.#workloads.flatMap((informer) => informer.values());
  }

  async whenSynced(signal: AbortSignal): Promise<void> {
    await Promise.all(this.#all.map((informer) => informer.whenSynced(signal)));
  }

  async run(signal: AbortSignal): Promise<void> {
    await Promise.all(this.#all.map((informer) => informer.run(signal)));
  }

  snapshot(cloud: CloudState, endpointNodes: ClusterState['endpointNodes'] = () => undefined): Snapshot {
    const cluster: ClusterState = {
      services: this.services.values(),
      nodes: this.nodes.values(),
      ignoredNamespaces: this.#ignoredSet(this.#ignored.values()),
      hccm: hccmStateOf(this.hccmInstalls),
      adoptions: this.adoptions.values()[0] ?? NO_ADOPTIONS,
      endpointNodes,
    };
    return this.#build(cluster, cloud);
  }

  informer<Raw, Item>(
    resource: Resource<Raw, Item>,
    onChange?: InformerOptions<Raw, Item>['onChange'],
  ): Informer<Raw, Item> {
    const { client, log, onRestart, timings } = this.#options;
    return new Informer({ ...resource, client, log, onRestart, timings, onChange });
  }
}
