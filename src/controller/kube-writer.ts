import { ADOPTIONS_CONFIG_MAP, PRODUCT } from '../core/api/names.ts';
import { adoptionsPath, servicePath } from '../core/api/paths.ts';
import { type Service, serviceKey } from '../core/api/service.ts';
import { type StatusDiff, statusPatch } from '../core/plan/status-diff.ts';
import type { KubeWrite } from '../core/plan/steps/definition.ts';
import type { KubeClient } from '../kube/client.ts';
import { hasStatus } from '../kube/error.ts';
import type { ClusterCache } from '../state/cluster-cache.ts';
import type { RawConfigMap } from '../state/resources.ts';

/** Thrown when the Service has changed since it was planned. That is no failure: the Service is planned again. */
export class ServiceChanged extends Error {}

/**
 * The controller's writes to Services and to the adoption records. A patch of a Service carries the resourceVersion that
 * was planned on, and every reply goes into the cache, so that the next plan need not wait for the watch.
 */
export class KubeWriter {
  readonly #client: KubeClient;
  readonly #clusterCache: ClusterCache;
  readonly #namespace: string;

  constructor(client: KubeClient, clusterCache: ClusterCache, namespace: string) {
    this.#client = client;
    this.#clusterCache = clusterCache;
    this.#namespace = namespace;
  }

  /** Throws unless the API server has this version of the Service. A watch can lag or die without a sign. */
  async assertCurrent(service: Service): Promise<void> {
    const live = await this.#client.get<Service>(servicePath(service));
    if (live?.metadata.resourceVersion === service.metadata.resourceVersion) return;
    if (!live) throw new Error(`${serviceKey(service)} is gone, and its watch has yet to say so`);
    this.#clusterCache.services.accept(live);
    throw new ServiceChanged();
  }

  async reloadAdoptions(): Promise<void> {
    const live = await this.#client.get<RawConfigMap>(adoptionsPath(this.#namespace));
    if (live) this.#clusterCache.adoptions.accept(live);
  }

  /** Sends the request of a step in the plan of `service`. */
  async send(service: Service, { object, path, body }: KubeWrite): Promise<void> {
    if (object === 'service') await this.#patchService(service, 'mergePatch', path, body);
    else await this.#patchAdoptions(path, body);
  }

  /** Returns the Service as it is after the write. */
  writeStatus(service: Service, diff: StatusDiff): Promise<Service> {
    return this.#patchService(
      service,
      'strategicPatch',
      `${servicePath(service)}/status`,
      statusPatch(diff, new Date()),
    );
  }

  async writeFinalizers(service: Service, finalizers: readonly string[]): Promise<void> {
    await this.#patchService(service, 'mergePatch', servicePath(service), { metadata: { finalizers } });
  }

  async #patchService(
    service: Service,
    method: 'mergePatch' | 'strategicPatch',
    path: string,
    body: { readonly metadata?: object },
  ): Promise<Service> {
    const metadata = { ...body.metadata, resourceVersion: service.metadata.resourceVersion };
    try {
      const written = await this.#client[method]<Service>(path, { ...body, metadata });
      this.#clusterCache.services.accept(written);
      return written;
    } catch (error) {
      if (hasStatus(error, 409)) await this.assertCurrent(service);
      throw error;
    }
  }

  async #patchAdoptions(path: string, body: object): Promise<void> {
    const written = await this.#client.mergePatch<RawConfigMap>(path, body).catch(async (error: unknown) => {
      if (!hasStatus(error, 404)) throw error;
      // The ConfigMap is created by server-side apply, because RBAC can limit that to one name and cannot do so for a
      // POST.
      const metadata = { name: ADOPTIONS_CONFIG_MAP, labels: { 'app.kubernetes.io/managed-by': PRODUCT } };
      await this.#client.apply(path, { apiVersion: 'v1', kind: 'ConfigMap', metadata });
      return this.#client.mergePatch<RawConfigMap>(path, body);
    });
    this.#clusterCache.adoptions.accept(written);
  }
}
