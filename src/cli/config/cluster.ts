import { CLUSTER_FLAGS } from './flags.ts';
import { asMatch, type Env, type Flags, readFlag } from './setting.ts';

export const DEFAULT_NAMESPACE = 'kube-system';
const DNS_LABEL = /^[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?$/;

export type ClusterSettings = ReturnType<typeof readClusterSettings>;

/** Holds only what the user gave. The defaults come from the kubeconfig or the pod, once there is a connection. */
export function readClusterSettings(flags: Flags, env: Env) {
  const { kubeconfig, context, namespace } = CLUSTER_FLAGS.flags;
  return {
    kubeconfig: readFlag(flags, env, kubeconfig)?.text,
    context: readFlag(flags, env, context)?.text,
    namespace: asMatch(
      readFlag(flags, env, namespace),
      DNS_LABEL,
      'a namespace: up to 63 lower-case letters, digits and inner hyphens',
    ),
  };
}
