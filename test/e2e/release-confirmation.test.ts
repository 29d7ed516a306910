// The question that `release` asks needs a terminal, so these tests answer it in-process.
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { type Sandbox, startSandbox } from '../../dev/sandbox/sandbox.ts';
import { readPolicy } from '../../src/cli/config/policy.ts';
import { releaseResources } from '../../src/commands/release/release.ts';
import { CloudClient } from '../../src/hetzner/client.ts';
import { connect } from '../../src/kube/connect.ts';
import { createLog } from '../../src/runtime/log.ts';

const MANAGED = { 'hcloud-warden/cluster': 'prod' };

let sandbox: Sandbox;

beforeAll(async () => {
  sandbox = await startSandbox();
});
afterAll(() => sandbox?.stop());

function addBalancer(name, labels) {
  sandbox.hetzner.addBalancer({ name, labels });
  onTestFinished(() => void sandbox.hetzner.deleteBalancer(name));
}

/** Answers each question with the next function, and returns the outcome and how many removals each proposal had. */
async function release(...answers) {
  const { cluster, hetzner } = sandbox;
  const { client } = await connect({ kubeconfig: cluster.kubeconfig, env: {} });
  onTestFinished(() => client.close());
  const log = createLog('silent');
  const shown = [];
  const { outcome } = await releaseResources({
    client,
    cloud: new CloudClient({ endpoint: hetzner.endpoint, token: () => hetzner.token, version: 'test', log }),
    policy: readPolicy({ clusterName: 'prod' }, {}),
    show: ({ removals }) => shown.push(removals.length),
    confirm: async () => answers.shift()(),
  });
  return { outcome, shown };
}

test('a label that was added while the question was open is kept', async () => {
  const { hetzner } = sandbox;
  addBalancer('web', MANAGED);
  const labelThenAgree = async () => {
    const response = await fetch(`${hetzner.endpoint}/load_balancers/${hetzner.balancer('web').id}`, {
      method: 'PUT',
      headers: { authorization: `Bearer ${hetzner.token}`, 'content-type': 'application/json' },
      body: JSON.stringify({ labels: { ...MANAGED, team: 'shop' } }),
    });
    return response.ok;
  };
  expect(await release(labelThenAgree)).toEqual({ outcome: 'released', shown: [1] });
  expect(hetzner.balancer('web').labels).toEqual({ team: 'shop' });
});

test('it asks again if there is more to remove than was agreed to, and a no changes nothing', async () => {
  addBalancer('first', MANAGED);
  sandbox.hetzner.clearRequests();
  const addThenAgree = () => {
    addBalancer('second', MANAGED);
    return true;
  };
  expect(await release(addThenAgree, () => false)).toEqual({ outcome: 'declined', shown: [1, 2] });
  expect(sandbox.hetzner.writes()).toEqual([]);
});
