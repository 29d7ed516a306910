// Puts what a release stored into a sandbox. test/fixtures/upgrade/README.md describes the fixtures.
import { readFileSync } from 'node:fs';
import { driverFor } from '../../dev/sandbox/driver.ts';
import type { Sandbox } from '../../dev/sandbox/sandbox.ts';

export const SYSTEM = '/api/v1/namespaces/kube-system';
const UID_OR_LOOPBACK_ADDRESS = /[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}|\b127(\.\d+){3}\b/g;

export const fixture = (name) =>
  JSON.parse(readFileSync(new URL(`../fixtures/upgrade/${name}.json`, import.meta.url), 'utf8'));

export function asInFixture(balancer) {
  if (!balancer) return undefined;
  const { created, outgoing_traffic, ingoing_traffic, included_traffic, ...fields } = balancer;
  return {
    ...fields,
    location: balancer.location.name,
    load_balancer_type: balancer.load_balancer_type.name,
    targets: balancer.targets.map(({ health_status, ...target }) => target),
  };
}

/** Gives the fixtures with this sandbox's UIDs and addresses in place of their own. */
export async function restore(sandbox: Sandbox, fixtures) {
  const { hetzner } = sandbox;
  const k = driverFor(sandbox);
  const pathOf = ({ namespace }) => `/api/v1/namespaces/${namespace}/services`;
  const assigned = new Map([[fixtures.kubeSystemUid, (await k.accepted('GET', SYSTEM)).body.metadata.uid]]);
  for (const { metadata, spec } of fixtures.services) {
    const { body } = await k.accepted('POST', pathOf(metadata), { metadata: { ...metadata, uid: undefined }, spec });
    assigned.set(metadata.uid, body.metadata.uid);
  }
  hetzner.addNetwork(fixtures.network);
  for (const { ipv4, ...server } of fixtures.servers) assigned.set(ipv4, hetzner.addServer(server).public_net.ipv4.ip);
  for (const { id, name, location, load_balancer_type: type, public_net } of fixtures.balancers) {
    assigned.set(public_net.ipv4.ip, hetzner.addBalancer({ id, name, location, type }).public_net.ipv4.ip);
  }
  const stored = JSON.parse(
    JSON.stringify(fixtures).replace(UID_OR_LOOPBACK_ADDRESS, (old) => assigned.get(old) ?? old),
  );

  for (const node of stored.nodes) await k.accepted('POST', '/api/v1/nodes', node);
  for (const { metadata, status } of stored.services)
    await k.accepted('PATCH', `${pathOf(metadata)}/${metadata.name}/status`, { status });
  await k.accepted('POST', `${SYSTEM}/configmaps`, stored.configMap);
  await k.accepted('POST', '/apis/coordination.k8s.io/v1/namespaces/kube-system/leases', stored.lease);
  for (const certificate of stored.certificates) hetzner.addCertificate(certificate);
  for (const { location, load_balancer_type, ...fields } of stored.balancers)
    hetzner.edit(fields.id, (bare) => Object.assign(bare, structuredClone(fields)));
  return stored;
}
