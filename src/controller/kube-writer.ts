import { ADOPTIONS_CONFIG_MAP, PRODUCT, READY_CONDITION } from '../core/api/names.ts';
import { adoptionsPath, servicePath } from '../core/api/paths.ts';
import { type Condition, type Ingress, readyCondition, type Service, serviceKey } from '../core/api/service.ts';
import type { DesiredStatus, PlanOutcome } from '../core/plan/status.ts';
import { finalizerPatchOf, isReported } from '../core/plan/status.ts';
import type { KubernetesStep } from '../core/plan/steps.ts';
import type { KubeClient } from '../kube/client.ts';
import { hasStatus } from '../kube/error.ts';
import type { ClusterCache } from '../state/cluster-cache.ts';
import type { RawConfigMap } from '../state/resources.ts';

type Finalize = Extract<PlanOutcome, { kind: 'finalize' }>;

/** The Service is no longer the one that was planned for. It is planned again, and that is no failure. */
export class ServiceChanged extends Error {}

/** The reconciler's writes to Kubernetes. Each names the version that it was planned on, and updates the cache. */
export class KubeWriter {
  readonly #client: KubeClient;
  readonly #clusterCache: ClusterCache;
  readonly #namespace: string;

  constructor(client: KubeClient, clusterCache: ClusterCache, namespace: string) {
    this.#client = client;
    this.#clusterCache = clusterCache;
    this.#namespace = namespace;
  }

  /** A watch can lag or die unnoticed, and a balancer must not be made or deleted on its word alone. */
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

  async apply(service: Service, step: KubernetesStep): Promise<void> {
    if (step.kind === 'take-service') {
      const annotations = Object.keys(step.annotations).length > 0 ? step.annotations : undefined;
      await this.#patch(service, '', { annotations, finalizers: step.finalizers });
      return;
    }
    const path = adoptionsPath(this.#namespace);
    const patch = { data: { [step.balancerId]: step.record ? JSON.stringify(step.record) : null } };
    const written = await this.#client.mergePatch<RawConfigMap>(path, patch).catch(async (error: unknown) => {
      if (!hasStatus(error, 404)) throw error;
      // Unlike a POST, an apply can be granted for this one name.
      const metadata = { name: ADOPTIONS_CONFIG_MAP, labels: { 'app.kubernetes.io/managed-by': PRODUCT } };
      await this.#client.apply(path, { apiVersion: 'v1', kind: 'ConfigMap', metadata });
      return this.#client.mergePatch<RawConfigMap>(path, patch);
    });
    this.#clusterCache.adoptions.accept(written);
  }

  async report(service: Service, report: DesiredStatus): Promise<void> {
    if (isReported(service, report)) return;
    const before = readyCondition(service);
    const status = report.ready ? 'True' : 'False';
    const lastTransitionTime =
      before?.status === status ? before.lastTransitionTime : new Date().toISOString().replace(/\.\d+/, '');
    const condition = {
      type: READY_CONDITION,
      status,
      reason: report.reason,
      message: report.message,
      lastTransitionTime,
    };
    await this.#patchStatus(service, condition, report.ingress);
  }

  async finalize(service: Service, outcome: Finalize): Promise<void> {
    const { status, finalizers } = finalizerPatchOf(service, outcome);
    const current = status ? await this.#patchStatus(service, undefined, status.ingress) : service;
    if (finalizers) await this.#patch(current, '', { finalizers });
  }

  #patchStatus(
    service: Service,
    ours: Condition | undefined,
    ingress: readonly Ingress[] | undefined,
  ): Promise<Service> {
    const others = service.status?.conditions?.filter(({ type }) => type !== READY_CONDITION) ?? [];
    const status = { conditions: ours ? [...others, ours] : others, ...(ingress && { loadBalancer: { ingress } }) };
    return this.#patch(service, '/status', {}, { status });
  }

  async #patch(service: Service, subresource: string, metadata: object, rest: object = {}): Promise<Service> {
    const patch = { metadata: { ...metadata, resourceVersion: service.metadata.resourceVersion }, ...rest };
    try {
      const written = await this.#client.mergePatch<Service>(servicePath(service) + subresource, patch);
      this.#clusterCache.services.accept(written);
      return written;
    } catch (error) {
      if (hasStatus(error, 409)) await this.assertCurrent(service);
      throw error;
    }
  }
}
