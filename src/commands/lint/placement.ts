// Decides whether annotations can reach a Service from where they are written.
import type { KubeObject } from './manifests.ts';
import { textAt } from './tree.ts';

/** The kinds of these API groups pass no annotations on to a Service. */
const BUILT_IN_API = /^(v1|(apps|batch|networking\.k8s\.io)\/\w+)$/;
const OWN_ANNOTATIONS = 'metadata.annotations';

/**
 * Says why annotations at `path` in the object have no effect. Returns undefined if they may have one, since any value
 * of a chart or field of a custom resource may end up on a Service.
 */
export function whyNoEffect(path: string, object: Partial<KubeObject> | undefined): string | undefined {
  if (/(labels|selector)$/i.test(path)) return 'this is a map of labels';
  if (/podAnnotations$/i.test(path)) return 'this map is for pods';
  const { kind, apiVersion = '', tree } = object ?? {};
  if (!kind) return undefined;
  if (kind === 'Service' && !apiVersion.includes('/'))
    return path === OWN_ANNOTATIONS ? undefined : `this map is not ${OWN_ANNOTATIONS}`;
  if (BUILT_IN_API.test(apiVersion) && path.endsWith(`template.${OWN_ANNOTATIONS}`)) return 'this map is for pods';
  if (path !== OWN_ANNOTATIONS) return undefined;
  if (kind !== 'Gateway') return `the ${kind} is not a Service`;
  // Istio copies a Gateway's own annotations to its Service. A patch does not say which class the Gateway has.
  const gatewayClass = textAt(tree, 'spec', 'gatewayClassName') ?? 'istio';
  return gatewayClass.includes('istio') ? undefined : 'a Gateway passes on only spec.infrastructure.annotations';
}
