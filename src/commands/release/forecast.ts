// What becomes of the balancers once `release` has let their Services go.
import { LOAD_BALANCER_CLASS } from '../../core/api/names.ts';
import { hasWardenClass, type Service, serviceKey } from '../../core/api/service.ts';
import { forecastHccm, type HccmForecast, isForHccm } from '../../core/forecast/hccm.ts';
import { errorMessage, listSome } from '../../core/text.ts';
import type { CloudClient } from '../../hetzner/client.ts';
import type { KubeClient } from '../../kube/client.ts';
import { findHccmWorkload, readHccmSettings } from '../../state/hccm-settings.ts';
import { clusterInputs } from '../../state/resources.ts';
import type { ReleaseInput } from './records.ts';

interface ForecastSources {
  readonly client: KubeClient;
  readonly cloud: CloudClient | undefined;
  readonly namespace: string;
}

export interface ReleaseForecast {
  readonly forecasts: readonly HccmForecast[];
  readonly warnings: readonly string[];
}

/** A forecast that cannot be made becomes a warning, because the release itself needs none of what it reads. */
export async function forecastRelease(
  released: readonly Service[],
  { services, project }: ReleaseInput,
  { client, cloud, namespace }: ForecastSources,
): Promise<ReleaseForecast> {
  const warnings = classWarnings(released);
  const forHccm = released.filter(isForHccm);
  if (forHccm.length === 0) return { forecasts: [], warnings };
  try {
    if (!cloud || !project) throw new Error('there is no Hetzner token');
    const nodeLists = clusterInputs(namespace).nodes.resources.map(({ path, transform }) =>
      client.list(path, transform),
    );
    const [nodes, workload, catalogue] = await Promise.all([
      Promise.all(nodeLists),
      findHccmWorkload(client, namespace),
      cloud.readCatalogue(),
    ]);
    const { settings, assumptions } = await readHccmSettings(client, workload, cloud);
    const input = { ...project, hccm: settings, services, nodes: nodes.flat(), catalogue };
    const forecasts = forHccm.map((service) => forecastHccm(service, input));
    return { forecasts, warnings: [...warnings, ...assumptions] };
  } catch (error) {
    const unknown = `What HCCM will then do to the balancers is unknown: ${errorMessage(error)}.`;
    return { forecasts: [], warnings: [...warnings, unknown] };
  }
}

function classWarnings(released: readonly Service[]): string[] {
  const classed = released.filter((service) => hasWardenClass(service) && !service.metadata.deletionTimestamp);
  if (classed.length === 0) return [];
  return [
    `Nothing will run the balancers of ${listSome(classed.map(serviceKey), 20)}. HCCM ignores a Service with ` +
      `"loadBalancerClass: ${LOAD_BALANCER_CLASS}", and Kubernetes does not let a class be removed. To give one to ` +
      `HCCM, delete the Service after the release, and create it again with no class and the balancer's name in its ` +
      'name annotation. The addresses stay, and traffic stops in between.',
  ];
}
