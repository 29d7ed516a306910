// Reads hcloud-warden's own chart values, and gives the variables and the policy that the chart would give to `serve`.
import CHART_SCHEMA from '../../../manifests/chart/values.schema.json' with { type: 'json' };
import { FileFault } from '../../commands/lint/codes.ts';
import { documentsIn } from '../../commands/lint/documents.ts';
import { readFile } from '../../commands/lint/inputs.ts';
import { entriesAt, isNull, itemsAt, type Tree, textAt, valueAt } from '../../commands/lint/tree.ts';
import { LOCATION_VARIABLES } from '../../core/annotations/table.ts';
import { nearest } from '../../core/annotations/value-types.ts';
import type { Policy } from '../../core/api/policy.ts';
import { POLICY_FLAGS } from './flags.ts';
import { readPolicy } from './policy.ts';
import { explained, readTenantPolicy, tenantPolicyOf } from './policy-file.ts';
import { type Env, type Flags, SettingError, variableOf } from './setting.ts';

/** As with Helm, a later file wins over an earlier one. Flags and variables win over them all. */
export async function policyWithValues(files: readonly string[], flags: Flags, env: Env): Promise<Policy> {
  let values: Tree | undefined;
  let tenantPolicy: Policy['tenantPolicy'];
  for (const file of files) {
    let text = '';
    try {
      text = await readFile(file);
      for (const root of documentsIn(text)) if (!isNull(root)) values = merged(values, root);
      const policy = valueAt(values, 'policy');
      tenantPolicy = policy && tenantPolicyOf(policy);
      if (values) checkKeys(values, CHART_SCHEMA);
    } catch (error) {
      throw explained(error, `--values ${file}`, text);
    }
  }
  const inherited = variablesOf(values);
  if (LOCATION_VARIABLES.some((name) => env[name])) for (const name of LOCATION_VARIABLES) delete inherited[name];
  try {
    const policy = readPolicy(flags, { ...inherited, ...env });
    return { ...policy, tenantPolicy: (await readTenantPolicy(flags, env)) ?? tenantPolicy };
  } catch (error) {
    if (error instanceof SettingError && error.source in inherited && !(error.source in env))
      error.message = `--values, which sets ${error.message}`;
    throw error;
  }
}

type Schema = { properties?: Record<string, object>; additionalProperties?: unknown };

/** Helm refuses a key that the chart lacks. None is quoted, since the file may be another by mistake, such as a token's. */
function checkKeys(tree: Tree, { properties = {}, additionalProperties }: Schema): void {
  if (additionalProperties !== false) return;
  const [message, remedy] = ["This is not among the values of hcloud-warden's chart.", 'See its values.yaml.'];
  if (tree.kind !== 'map') throw new FileFault(message, remedy, tree.at);
  for (const [name, { at, value }] of tree.entries) {
    const meant = nearest(name, Object.keys(properties), 3);
    if (meant !== name) throw new FileFault(message, meant ? `Write ${meant}.` : remedy, at);
    checkKeys(value, properties[name] ?? {});
  }
}

/** Maps are merged, anything else is replaced, and null removes a key. */
function merged(earlier: Tree | undefined, later: Tree): Tree {
  if (later.kind !== 'map') return later;
  const entries = new Map(entriesAt(earlier));
  for (const [name, entry] of later.entries) {
    if (isNull(entry.value)) entries.delete(name);
    else entries.set(name, { ...entry, value: merged(valueAt(earlier, name), entry.value) });
  }
  return { ...later, entries };
}

/** Follows the chart's `_environment.tpl`. The rules ask only whether there is a network, so a Secret's key will do. */
function variablesOf(values: Tree | undefined) {
  const textOf = (tree?: Tree): string | undefined => (tree?.kind === 'scalar' ? `${tree.value ?? ''}` : undefined);
  const env: Record<string, string | undefined> = {};
  for (const [name, flag] of Object.entries(POLICY_FLAGS.flags)) env[variableOf(flag)] = textOf(valueAt(values, name));
  const labels = entriesAt(values, 'balancerLabels').map(([key, { value }]) => `${key}=${textAt(value)}`);
  env.WARDEN_BALANCER_LABELS = labels.join();
  env.HCLOUD_NETWORK = textAt(values, 'hcloud', 'network') || textAt(values, 'hcloud', 'networkKey');
  for (const [name, { value }] of entriesAt(values, 'loadBalancers'))
    env[`HCLOUD_LOAD_BALANCERS_${name.replace(/[A-Z]/g, '_$&').toUpperCase()}`] = textOf(value);
  for (const item of itemsAt(values, 'extraEnv')) {
    const name = textAt(item, 'name') ?? '';
    env[name] = textAt(item, 'value') ?? (name === 'HCLOUD_NETWORK' ? name : undefined);
  }
  const args = itemsAt(values, 'extraArgs').map(textOf).join('\n');
  for (const [, name = '', text = 'true'] of args.matchAll(/^--([\w-]+)(?:(?:=|\n(?!--))(.*))?/gm))
    env[variableOf({ name, help: '' })] = text;
  return env;
}
