import { readyCondition, type Service, serviceKey } from '../core/api/service.ts';
import { unverified } from '../core/health/condition.ts';
import { scopeOf } from '../core/ownership/scope.ts';
import { diffStatus, type StatusDiff } from '../core/plan/status/diff.ts';
import { notReady } from '../core/plan/status/ready.ts';
import { errorMessage } from '../core/text.ts';
import { aboutService, EventRecorder } from '../kube/events.ts';
import type { ClusterParts } from '../state/cluster-cache.ts';
import { KubeWriter } from './kube-writer.ts';

const MESSAGE =
  'hcloud-warden has no Hetzner token, so it creates and changes no balancer. Put a Read & Write token in the Secret that the chart\'s hcloud.secretName names (by default "hcloud", under the key "token"), or set HCLOUD_TOKEN or HCLOUD_TOKEN_FILE.';

/**
 * Tells the managed Services that there is no token. A replica without one never leads, so every replica does this.
 * Each write carries the Service's resourceVersion, so only one of them succeeds and records the Event.
 * `hasLeader` says whether a replica holds the Lease. That replica has a token, and reports on the Services itself.
 */
export function missingTokenReporter(parts: ClusterParts, hasLeader: () => Promise<boolean>): () => Promise<void> {
  const { client, clusterCache, policy, log } = parts;
  const kube = new KubeWriter(client, clusterCache, policy.namespace);
  const events = new EventRecorder(client, log);
  // This never rejects. What fails is tried again at the next call.
  return async () => {
    const snapshot = clusterCache.snapshot({});
    const writes = clusterCache.services.values().flatMap((service) => {
      const diff = scopeOf(service, snapshot).kind === 'managed' && diffFor(service);
      return diff ? { service, diff } : [];
    });
    if (writes.length === 0 || (await hasLeader().catch(() => true))) return;
    for (const { service, diff } of writes) {
      await kube.writeStatus(service, diff).then(
        () => events.record(aboutService(service), 'SyncLoadBalancerFailed', MESSAGE),
        (error) => log.debug({ service: serviceKey(service), error: errorMessage(error) }, 'Cannot report a failure'),
      );
    }
  };
}

/** A balancer that was working goes on working, so its Service stays ready. */
function diffFor(service: Service): StatusDiff | undefined {
  const ready = readyCondition(service)?.status === 'True' ? [] : notReady('TokenRejected', [MESSAGE]).conditions;
  return diffStatus(service, { conditions: [...ready, unverified(MESSAGE)] });
}
