// Which Services a problem affects, and the Service that `doctor NAMESPACE/NAME` asks about.

import { parseAnnotations } from '../../core/annotations/parse.ts';
import { type Service, serviceKey } from '../../core/api/service.ts';
import { listSome, quote } from '../../core/text.ts';
import { UsageError } from '../../runtime/usage-error.ts';
import type { ClusterRead } from '../../state/read-once.ts';
import type { ListedFinding } from './causes.ts';
import type { ServiceReport } from './services.ts';

/** These keep doctor from seeing any balancer, or the API server from changing any Service. */
const OF_EVERY_SERVICE = ['token-rejected', 'wrong-project', 'webhook-down', 'webhook-certificate'];
const OF_MANAGED_SERVICES = ['token-missing', 'hccm-still-on', 'webhook-missing', 'budget-low'];

/** Whether a problem of the cluster or of a Node affects the Service, even if it shows no effect yet. */
export function affects({ code, objects }: Pick<ListedFinding, 'code' | 'objects'>, report: ServiceReport): boolean {
  if (OF_EVERY_SERVICE.includes(code)) return report.owner !== 'out-of-scope';
  if (code === 'network-not-found') return report.isManaged && !report.balancer;
  if (code !== 'server-off') return report.isManaged && OF_MANAGED_SERVICES.includes(code);
  return report.nodes?.some(({ node, isTarget }) => isTarget && objects.includes(`Node/${node}`)) ?? false;
}

/** Returns the Services that can bear on this one: those of its namespace, and those that ask for the same balancer. */
export function servicesAround(key: string, { services, readErrors }: ClusterRead): Service[] {
  const unread = readErrors.all.find(({ category }) => category === 'services');
  if (unread) throw new UsageError(`Cannot read ${unread.what}. ${unread.why}`);
  const service = services.find((one) => serviceKey(one) === key);
  if (!service) {
    const keys = services.filter(({ spec }) => spec.type === 'LoadBalancer').map(serviceKey);
    const known = listSome(keys, 8) || 'none';
    throw new UsageError(`There is no Service ${quote(key)}. The LoadBalancer Services are: ${known}.`);
  }
  const { spec, metadata } = service;
  // A Service that has lost the type may still wait for the cleanup of its balancer.
  if (spec.type !== 'LoadBalancer' && !metadata.deletionTimestamp)
    throw new UsageError(`The Service ${key} is of type ${spec.type}, not LoadBalancer, so it has no balancer.`);
  const { name } = parseAnnotations(service).values;
  const isNear = (one: Service): boolean => one.metadata.namespace === metadata.namespace;
  return services.filter((one) => isNear(one) || (name && parseAnnotations(one).values.name === name));
}
