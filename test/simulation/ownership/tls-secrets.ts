import fc from 'fast-check';
import { expect } from 'vitest';
import { hetznerAnnotations } from '../../../dev/sandbox/objects.ts';
import { pemOf, rsaKey, writeTlsSecret } from '../../../dev/sandbox/tls-secrets.ts';
import { one } from '../script.ts';
import { tlsPairsFor } from '../world/tls-pairs.ts';
import { type Subject, service } from './subject.ts';

const SECRETS = ['default/front', 'default/back', 'tenant/front', 'tenant/back'];
const KEY = 'hcloud-warden/tls-secret';

const [a1, a2, b1, WITHOUT_KEY] = await tlsPairsFor(
  'a.example.org',
  'a.example.org',
  'b.example.org',
  'no.example.org',
);
const PAIRS = { a1, a2, b1 };
const CONTENTS = {
  ...PAIRS,
  'wrong key': { cert: WITHOUT_KEY.cert, key: pemOf(rsaKey(1)) },
  malformed: { cert: 'not PEM', key: PAIRS.a1.key },
  deleted: undefined,
};

const content = one(...Object.keys(PAIRS), ...Object.keys(CONTENTS));

async function setTlsSecret({ secret, content }, { cluster, secrets }) {
  await writeTlsSecret(cluster, secret, CONTENTS[content]);
  secrets.set(secret, content);
  return true;
}

async function nameTlsSecrets({ service: key, names }, { k, services }) {
  const ports = (await k.service(key))?.spec.ports.filter(({ port }) => port !== 443);
  if (!ports) return false;
  const https = { 'hcloud-warden/port.443.protocol': names && 'https', 'certificate-type': null, [KEY]: names };
  const spec = { ports: [...ports, { name: 'tcp-443', port: 443 }] };
  return services.patch(key, { metadata: { annotations: hetznerAnnotations(https) }, spec });
}

/** The other two changes seldom meet by chance, so this one makes both for a Service that has an address. */
async function renewTlsSecret({ pick, content }, world) {
  const running = [...(await world.services.list()).values()].filter(
    ({ metadata, status }) => metadata.namespace !== 'kube-system' && status?.loadBalancer?.ingress,
  );
  if (running.length === 0) return false;
  const { namespace, name, annotations } = running[pick % running.length].metadata;
  const names = annotations[KEY] ?? 'front';
  await setTlsSecret({ secret: `${namespace}/${names.split(',')[0]}`, content }, world);
  await nameTlsSecrets({ service: `${namespace}/${name}`, names }, world);
  return true;
}

/** Secrets, and the Services that name them. */
export const tlsSecrets: Subject = {
  changes: {
    setTlsSecret: { weight: 2, fields: { secret: one(...SECRETS), content }, apply: setTlsSecret },
    nameTlsSecrets: {
      weight: 2,
      fields: { service, names: one('front', 'back', 'front,back', null) },
      apply: nameTlsSecrets,
    },
    renewTlsSecret: { weight: 4, fields: { pick: fc.nat(11), content }, apply: renewTlsSecret },
  },

  setUp(world) {
    world.secrets = new Map();
  },

  expectSettled({ hetzner, secrets, balancers }, services) {
    const certificates = hetzner.certificates();
    const uploads = certificates.filter(({ labels }) => labels[KEY]);
    const fingerprints = uploads.map(({ fingerprint }) => fingerprint);
    expect(new Set(fingerprints).size, 'no certificate is uploaded twice').toBe(uploads.length);
    expect(fingerprints, 'no certificate is uploaded without its key').not.toContain(WITHOUT_KEY.fingerprint);

    const named = new Set();
    for (const { metadata, spec, status } of services.values()) {
      const { annotations = {}, namespace, name } = metadata;
      const pairs =
        annotations[KEY]?.split(',').flatMap((each) => PAIRS[secrets.get(`${namespace}/${each}`)] ?? []) ?? [];
      for (const { fingerprint } of pairs) named.add(fingerprint);
      const ready = status?.conditions?.find(({ type }) => type === 'LoadBalancerReady');
      const usesSecrets =
        annotations['hcloud-warden/port.443.protocol'] === 'https' &&
        annotations['load-balancer.hetzner.cloud/certificate-type'] !== 'managed' &&
        spec.ports?.some(({ port }) => port === 443);
      if (ready?.status !== 'True' || !usesSecrets) continue;
      const { services: listeners } = hetzner.balancer(Number(/\(ID (\d+)\)/.exec(ready.message)[1]));
      const ids = listeners.find(({ listen_port }) => listen_port === 443).http.certificates;
      expect(
        certificates.filter(({ id }) => ids.includes(id)).map(({ fingerprint }) => fingerprint),
        `${name} serves each valid Secret that it names`,
      ).toEqual(expect.arrayContaining(pairs.map(({ fingerprint }) => fingerprint)));
    }
    const stray = uploads.filter(
      ({ id, used_by, fingerprint }) =>
        used_by.length === 0 && !named.has(fingerprint) && !balancers.abandonedCertificates.has(id),
    );
    expect(
      stray.map(({ name }) => name),
      'no upload is left behind',
    ).toEqual([]);
  },
};
