import { describe, expect, test } from 'vitest';
import { running, terraformBalancer } from './scenario.ts';
import { node, WARDEN_CLASS } from './snapshot.ts';

const controlPlaneNode = (id) => node(id, { labels: { 'node-role.kubernetes.io/control-plane': '' } });
const fields = { ...WARDEN_CLASS, namespace: 'kube-system', ports: [{ name: 'api', port: 443, targetPort: 6443 }] };
const NOT_KEPT = { 'hcloud-warden/retain': 'false', 'hcloud-warden/protect': 'false' };

const controlPlane = (annotations = {}, options = {}) =>
  running(
    { 'hcloud-warden/targets': 'control-plane', ...annotations },
    { fields, nodes: [controlPlaneNode(1), node(2)], ...options },
  );

describe('a control-plane balancer', () => {
  test("forwards to the API servers' host port, and is protected", () => {
    expect(controlPlane().balancer).toMatchObject({
      services: [{ listen_port: 443, destination_port: 6443 }],
      targets: [{ server: { id: 1 } }],
      protection: { delete: true },
      labels: { 'hcloud-warden/api-port': '6443' },
    });
  });

  test('keeps its targets when no control-plane Node is left', () => {
    const scenario = controlPlane();
    scenario.options.nodes = [node(2)];
    expect(scenario.reconcile()).toMatchObject({ steps: [], ready: false });
  });

  test('keeps its listener and targets when the Service loses the annotation', () => {
    expect(controlPlane().update({ 'hcloud-warden/targets': undefined })).toMatchObject({
      steps: [],
      reason: 'InvalidService',
    });
  });

  test.each([
    ['convert its only target', { 'use-private-ip': 'true' }, /is not switched/],
    ['move its private address', { 'private-ipv4': '10.0.1.5' }, /without targets/],
  ])('does not %s', (_, change, why) => {
    const scenario = controlPlane({ 'use-private-ip': 'false' }, { network: true });
    expect(scenario.update(change)).toMatchObject({ steps: [], ready: true, message: expect.stringMatching(why) });
  });

  test.each([
    ['created', []],
    ['adopted', [terraformBalancer({ services: [] })]],
  ])('that was %s outlives its Service with its listener and targets', (_, balancers) => {
    const scenario = controlPlane({}, { balancers });
    expect(scenario.delete()).toMatchObject({ steps: ['update-balancer'], kind: 'finalize' });
    expect(scenario.ports).toEqual([443]);
  });

  test('is deleted, or its adoption undone, when it is neither retained nor protected', () => {
    expect(controlPlane(NOT_KEPT).delete().steps).toEqual(['delete-balancer']);
    const adopted = controlPlane(NOT_KEPT, { balancers: [terraformBalancer()] });
    adopted.delete();
    expect(adopted.balancer).toEqual(terraformBalancer());
  });
});
