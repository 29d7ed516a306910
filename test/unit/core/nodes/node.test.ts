import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { transformNode } from '../../../../src/core/api/node.ts';
import { parseProviderId } from '../../../../src/core/api/provider-id.ts';

const CSI = 'csi.volume.kubernetes.io/nodeid';

describe('transformNode', () => {
  const raw = {
    metadata: {
      name: 'worker-1',
      uid: 'u1',
      resourceVersion: '1',
      labels: { pool: 'edge' },
      annotations: {
        [CSI]: '{"driver.longhorn.io":"worker-1","csi.hetzner.cloud":"9007199254740991"}',
        'alpha.kubernetes.io/provided-node-ip': '10.0.0.2',
        'k3s.io/external-ip': '203.0.113.9, 2001:DB8:0:0::0001',
        'rke2.io/internal-ip': '10.0.0.3,nonsense,10,0x7f.1,0.0.0.0,::,fe80::1%eth0',
      },
    },
    spec: { providerID: 'k3s://worker-1', taints: [{ key: 'ToBeDeletedByClusterAutoscaler' }, { key: 'dedicated' }] },
    status: {
      addresses: [
        { type: 'Hostname', address: 'worker-1' },
        { type: 'InternalIP', address: '10.0.0.2' },
        { type: 'ExternalIP', address: '::ffff:203.0.113.9' },
      ],
    },
  };

  it('keeps what identity and targets need, with each valid address once', () => {
    expect(transformNode(raw)).toEqual({
      name: 'worker-1',
      uid: 'u1',
      providerId: 'k3s://worker-1',
      labels: { pool: 'edge' },
      deleting: false,
      cordoned: false,
      notReady: false,
      runsServiceLb: false,
      taints: ['ToBeDeletedByClusterAutoscaler'],
      addresses: ['10.0.0.2', '203.0.113.9', '2001:db8::1', '10.0.0.3'],
      internalIps: ['10.0.0.2'],
      csiServerId: Number.MAX_SAFE_INTEGER,
    });
  });

  it('is unchanged by a heartbeat', () => {
    const later = structuredClone(raw);
    later.metadata.resourceVersion = '2';
    later.spec.taints.unshift({ key: 'node.kubernetes.io/memory-pressure' });
    later.status.conditions = [
      { type: 'Ready', status: 'True' },
      { type: 'MemoryPressure', status: 'True' },
    ];
    expect(transformNode(later)).toEqual(transformNode(raw));
  });

  it.each(['False', 'Unknown'])('sees a cordon, and a Ready condition that is %s', (status) => {
    const node = transformNode({ spec: { unschedulable: true }, status: { conditions: [{ type: 'Ready', status }] } });
    expect(node).toMatchObject({ cordoned: true, notReady: true });
  });

  it('sees a deletion', () => {
    expect(transformNode({ metadata: { deletionTimestamp: '2026-01-01T00:00:00Z' } }).deleting).toBe(true);
  });

  it.each(['{"csi.hetzner.cloud":', '{"csi.hetzner.cloud":"1e3"}', '["csi.hetzner.cloud"]', '{"other":"5"}'])(
    'takes no server ID from %s',
    (annotation) => {
      expect(transformNode({ metadata: { annotations: { [CSI]: annotation } } }).csiServerId).toBeUndefined();
    },
  );

  it('gives a well-formed Node for any JSON in any field', () => {
    const junk = fc.jsonValue({ maxDepth: 2 });
    const or = (shape) => fc.oneof(junk, fc.record(shape), fc.record(shape));
    const address = fc.oneof(junk, fc.ipV6(), fc.ipV4Extended(), fc.string({ unit: fc.constantFrom(...':.0f1%,') }));
    const odd = or({
      metadata: or({ name: junk, labels: junk, annotations: or({ [CSI]: junk, 'k3s.io/internal-ip': address }) }),
      spec: or({ providerID: junk, taints: junk }),
      status: or({ addresses: fc.oneof(junk, fc.array(or({ type: junk, address }))) }),
    });
    fc.assert(
      fc.property(odd, (value) => {
        const { name, providerId, labels, addresses } = transformNode(value);
        return [name, providerId, ...Object.values(labels), ...addresses].every((text) => typeof text === 'string');
      }),
      { seed: 1, numRuns: 2000 },
    );
  });
});

describe('parseProviderId', () => {
  const foreign = (weakEvidenceSuffices) => ({ kind: 'foreign', weakEvidenceSuffices });
  it.each([
    ['', { kind: 'empty' }],
    ['hcloud://42', { kind: 'cloud', id: 42 }],
    ['hrobot://42', { kind: 'robot', number: 42 }],
    ['hcloud://bm-42', { kind: 'robot', number: 42 }],
    ['42', foreign(true)],
    ['k3s://a', foreign(true)],
    ['rke2://a', foreign(true)],
    ['aws:///eu-west-1a/i-1', foreign(false)],
    ['hcloud://worker-1', foreign(false)],
    ['hcloud://0', foreign(false)],
    ['hcloud://42\n', foreign(false)],
    ['hcloud://9007199254740993', foreign(false)],
    ['hrobot://bm-42', foreign(false)],
  ])('reads %j', (text, expected) => {
    expect(parseProviderId(text)).toEqual(expected);
  });
});

it.each([
  ['k3s', '["server"]', true],
  ['k3s', '["server","--disable","traefik","--servicelb-namespace","lb"]', true],
  ['k3s', '["server","--disable","traefik,servicelb"]', false],
  ['k3s', '["server","--disable","servicelb","--cluster-init","true"]', false],
  ['k3s', '["agent","--server","https://10.0.0.2:6443"]', false],
  ['rke2', '["server"]', false],
  ['rke2', '["server","--enable-servicelb","true"]', true],
  ['rke2', '["server","--enable-servicelb","false"]', false],
])('a Node of %s with the arguments %s runs ServiceLB: %s', (distribution, args, expected) => {
  const annotations = { [`${distribution}.io/node-args`]: args };
  expect(transformNode({ metadata: { annotations } }).runsServiceLb).toBe(expected);
});
