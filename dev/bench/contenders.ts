import { readFileSync, writeFileSync } from 'node:fs';
import { type Agent, request } from 'node:https';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { createAuthority } from '../sandbox/authority.ts';
import type { Cluster } from '../sandbox/cluster.ts';
import { isReady } from '../sandbox/front.ts';
import { freePort } from '../sandbox/ports.ts';
import { type Daemon, type Environment, startDaemon } from '../sandbox/processes.ts';
import { PRODUCT, PROJECT_ROOT } from '../sandbox/product.ts';
import { temporaryFolder } from '../sandbox/reaper.ts';
import { findPepr } from './programs.ts';
import type { Run } from './results.ts';
import { creationReview } from './samples.ts';

const DOCKERFILE = readFileSync(join(PROJECT_ROOT, 'Dockerfile'), 'utf8');
export const IMAGE_NODE_MAJOR = /^FROM node:(\d+)/m.exec(DOCKERFILE)[1];
export const IMAGE_NODE_FLAGS: string[] = JSON.parse(/^ENTRYPOINT (.*)$/m.exec(DOCKERFILE)[1]).slice(1, -1);

export interface Webhook extends Daemon {
  validateUrl: string;
  mutateUrl: string;
}

/**
 * Starts a contender that logs to /dev/null, since reading the logs would take CPU from the contender that logs most.
 */
function startNode(run: Run, args: string[], env: Environment): Daemon {
  const daemon = startDaemon('/bin/sh', ['-c', 'exec "$@" >/dev/null', 'sh', run.node, ...args], {
    env: { NODE_ENV: 'production', ...env },
    cwd: temporaryFolder('bench'),
  });
  run.defer(daemon.kill);
  return daemon;
}

/** Returns a webhook's response to the review. */
export function sendReview(url: string, review: object, agent?: Agent) {
  const headers = { 'content-type': 'application/json' };
  const options = { method: 'POST', headers, agent, rejectUnauthorized: false, signal: AbortSignal.timeout(30_000) };
  return new Promise<{ allowed: boolean; warnings?: string[] }>((resolve, reject) => {
    request(url, options, (reply) => json(reply).then((answer) => resolve(answer.response), reject))
      .on('error', (cause) => reject(new Error(`No answer from ${url}`, { cause })))
      .end(JSON.stringify(review));
  });
}

/** Returns the response of a validating webhook to a new Service with these further annotations. */
export function validateService({ validateUrl }: Pick<Webhook, 'validateUrl'>, annotations = {}) {
  return sendReview(validateUrl, creationReview('000000000000', annotations));
}

export interface ProductOptions {
  port?: number;
  args: string[];
  env: Environment;
  /** By default, those of the image. */
  nodeFlags?: string[];
}

export async function startProduct(run: Run, options: ProductOptions) {
  const { port = await freePort(), args, env, nodeFlags = IMAGE_NODE_FLAGS } = options;
  const metricsPort = await freePort();
  const addresses = ['--host=127.0.0.1', `--port=${port}`, `--metrics-port=${metricsPort}`];
  const daemon = startNode(run, [...nodeFlags, PRODUCT, 'serve', ...addresses, ...args], env);
  await daemon.until('hcloud-warden', () => isReady({ port, metricsPort }));
  return {
    ...daemon,
    validateUrl: `https://127.0.0.1:${port}/validate/services`,
    mutateUrl: `https://127.0.0.1:${port}/mutate/services`,
    urlOf: (path: string) => `https://127.0.0.1:${port}${path}`,
    async reconciles(): Promise<number> {
      const metrics = await (await fetch(`http://127.0.0.1:${metricsPort}/metrics`)).text();
      const counts = [...metrics.matchAll(/^hcloud_warden_reconciles_total\S* (\d+)$/gm)];
      return counts.reduce((sum, [, count]) => sum + Number(count), 0);
    },
  };
}

export type Product = Awaited<ReturnType<typeof startProduct>>;

async function startPeer(run: Run, file: string, env: Environment = {}) {
  const authority = await createAuthority();
  const folder = temporaryFolder('peer');
  const paths = { SSL_KEY_PATH: join(folder, 'tls.key'), SSL_CERT_PATH: join(folder, 'tls.crt') };
  writeFileSync(paths.SSL_KEY_PATH, authority.key);
  writeFileSync(paths.SSL_CERT_PATH, authority.issue(['127.0.0.1']));
  const port = await freePort();
  const script = join(PROJECT_ROOT, 'dev/bench/peers', file);
  const peer = {
    ...startNode(run, [script], { ...env, ...paths, HOME: folder, PORT: String(port) }),
    validateUrl: `https://127.0.0.1:${port}/validate/services`,
    mutateUrl: `https://127.0.0.1:${port}/mutate/services`,
    ca: authority.certificate,
  };
  await peer.until(file, async () => (await validateService(peer)).allowed);
  return peer;
}

export function startBare(run: Run, { patch }: { patch?: object[] } = {}) {
  return startPeer(run, 'bare.mjs', patch ? { PATCH: JSON.stringify(patch) } : {});
}

/** Pepr serves nothing until it has its store, a custom resource in its own namespace. */
export async function startPepr(run: Run, cluster: Cluster) {
  const NODE_PATH = await findPepr();
  const schema = { openAPIV3Schema: { type: 'object', 'x-kubernetes-preserve-unknown-fields': true } };
  await cluster.api('POST', '/api/v1/namespaces', { metadata: { name: 'pepr-system' } });
  await cluster.api('POST', '/apis/apiextensions.k8s.io/v1/customresourcedefinitions', {
    metadata: { name: 'peprstores.pepr.dev' },
    spec: {
      group: 'pepr.dev',
      scope: 'Namespaced',
      names: { kind: 'PeprStore', plural: 'peprstores' },
      versions: [{ name: 'v1', served: true, storage: true, schema }],
    },
  });
  await cluster.kubectl(['wait', '--for=condition=Established', 'crd/peprstores.pepr.dev']);
  return startPeer(run, 'pepr.cjs', { NODE_PATH, KUBECONFIG: cluster.kubeconfig, PEPR_API_PATH: 'services' });
}
