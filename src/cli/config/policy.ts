import { LABEL_WORD } from '../../core/annotations/selector.ts';
import { checkDefault, DEFAULT_VARIABLES, keyOf, LOCATION_VARIABLES } from '../../core/annotations/table.ts';
import { LABEL_WORD_RULE, LABELS } from '../../core/annotations/value-types.ts';
import type { Policy } from '../../core/api/policy.ts';
import type { StringMap } from '../../core/api/service.ts';
import { checkNameTemplate } from '../../core/desired/name-template.ts';
import { CLUSTER_FLAGS, POLICY_FLAGS, WRITE_IDS_FLAG } from './flags.ts';
import { readNetwork } from './hetzner.ts';
import {
  asBoolean,
  asChoice,
  asMatch,
  type Env,
  ensure,
  type Flags,
  readFlag,
  readVariable,
  type Setting,
  SettingError,
} from './setting.ts';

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

/** Two defaults need a cluster, and are left to the caller: the cluster name, and the pod's own namespace. */
export function readPolicy(flags: Flags, env: Env): Policy {
  const { enforcement, manage, clusterName, nameTemplate, balancerLabels, graceful } = POLICY_FLAGS.flags;
  const template = readFlag(flags, env, nameTemplate);
  const labels = readFlag(flags, env, balancerLabels);
  return {
    enforcement: asChoice(readFlag(flags, env, enforcement), ['deny', 'warn']),
    manage: asChoice(readFlag(flags, env, manage), ['auto', 'all', 'class']),
    clusterName: asClusterName(readFlag(flags, env, clusterName)),
    namespace: readClusterSettings(flags, env).namespace ?? DEFAULT_NAMESPACE,
    nameTemplate: template && ensure(template, checkNameTemplate(template.text)),
    balancerLabels: labels && LABELS.parse(ensure(labels, LABELS.explain?.(labels.text))),
    graceful: asBoolean(readFlag(flags, env, graceful)),
    writeProviderIds: asBoolean(readFlag(flags, env, WRITE_IDS_FLAG)),
    network: readNetwork(env),
    defaults: readDefaults(env),
  };
}

export function asClusterName(setting: Setting | undefined): string | undefined {
  return asMatch(setting, LABEL_WORD, `a Hetzner label value: ${LABEL_WORD_RULE}`);
}

/** HCCM takes a zero interval, timeout or retry count to mean that there is no default. */
function isHccmZero(variable: string, text: string): boolean {
  return variable.includes('_HEALTH_CHECK_') && /^0s?$/.test(text);
}

function readDefaults(env: Env): StringMap {
  const defaults: Record<string, string> = {};
  for (const { variable, name } of DEFAULT_VARIABLES) {
    const setting = readVariable(env, variable);
    if (setting === undefined || isHccmZero(variable, setting.text)) continue;
    defaults[keyOf(name)] = ensure(setting, checkDefault(name, setting.text));
  }
  const [location, zone] = LOCATION_VARIABLES;
  if (env[location] && env[zone]) throw new SettingError(location, 'set only one of them', zone);
  return defaults;
}
