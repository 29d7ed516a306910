import { join } from 'node:path';
import { parseAllDocuments, stringify } from 'yaml';
import { GO_SETTINGS, outputOf, run } from './processes.ts';
import { CHART, PROJECT_ROOT } from './product.ts';
import { findTool } from './tools.ts';

export const MANIFESTS = join(PROJECT_ROOT, 'manifests');

export interface RenderOptions {
  namespace?: string;
  kubeVersion?: string;
}

const HEADER = '# Generated from chart/ by `npm run generate:manifests`. Change it with a kustomize overlay.\n';

/** The objects of `helm template`, which needs no cluster. Rejects with helm's complaint. */
export async function renderChart(values: object = {}, options: RenderOptions = {}) {
  const { namespace = 'kube-system', kubeVersion = '1.30.0' } = options;
  const helm = await findTool('helm', { onProgress: console.error });
  const args = ['template', 'hcloud-warden', CHART, '--namespace', namespace, '--kube-version', kubeVersion];
  const output = await run(helm, [...args, '--values', '-'], { input: JSON.stringify(values), env: GO_SETTINGS });
  return parseAllDocuments(outputOf(output)).map((document) => document.toJS());
}

/** The files of `manifests/`, by name. Objects are sorted and printed here, so every helm version gives the same. */
export async function renderPlainManifests(): Promise<Map<string, string>> {
  const objects = await renderChart();
  const sortKey = ({ kind, metadata }: (typeof objects)[number]): string => {
    // The webhooks come last, so that a failed apply does not leave them with nothing behind them.
    return `${kind.endsWith('WebhookConfiguration') ? 1 : 0} ${kind} ${metadata.name}`;
  };
  objects.sort((a, b) => (sortKey(a) < sortKey(b) ? -1 : 1));
  const [image, tag] = objects
    .find(({ kind }) => kind === 'Deployment')
    .spec.template.spec.containers[0].image.split(':');
  const kustomization = {
    apiVersion: 'kustomize.config.k8s.io/v1beta1',
    kind: 'Kustomization',
    resources: ['hcloud-warden.yaml'],
    images: [{ name: image, newTag: tag }],
  };
  // kubectl reads YAML 1.1, where more plain words are booleans and numbers.
  const print = (object: object): string => stringify(object, { lineWidth: 0, version: '1.1' });
  return new Map([
    ['hcloud-warden.yaml', HEADER + objects.map(print).join('---\n')],
    ['kustomization.yaml', HEADER + print(kustomization)],
  ]);
}
