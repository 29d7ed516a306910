import { expect, test } from 'vitest';
import { run } from '../../../../dev/sandbox/processes.ts';
import { PRODUCT } from '../../../../dev/sandbox/product.ts';
import { otherControllerIn } from '../../../../src/core/snapshot/other-controllers.ts';

test.each(['doctor', 'plan'])('%s refuses a wrong format without a cluster', async (name) => {
  const result = await run(process.execPath, [PRODUCT, name, '--format', 'xml'], { env: process.env });
  expect(result).toMatchObject({ code: 2, stderr: expect.stringContaining('--format') });
});

const on = (name) => ({ name, value: 'true' });

test.each([
  ['MetalLB', { image: 'metallb/speaker:v0.14.9' }],
  [undefined, { image: 'metallb/speaker:v0.14.9', args: ['--lb-class=metallb.io/metallb'] }],
  ['robotlb', { image: 'ghcr.io/intreecom/robotlb:0.0.5' }],
  ['ServiceLB', { image: 'rancher/klipper-lb:v0.4.9' }],
  ['kube-vip', { image: 'kube-vip/kube-vip:v0.8.9', env: [on('svc_enable')] }],
  [undefined, { image: 'kube-vip/kube-vip:v0.8.9', env: [on('svc_enable'), on('lb_class_only')] }],
  [undefined, { image: 'kube-vip/kube-vip:v0.8.9', env: [on('cp_enable')] }],
])('sees %s in %j', (name, container) => {
  const daemonSet = {
    metadata: { name: 'a', namespace: 'b' },
    spec: { template: { spec: { containers: [container] } } },
  };
  expect(otherControllerIn(daemonSet, 'DaemonSet')?.name).toBe(name);
});
