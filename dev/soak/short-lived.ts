// A Service that is created, changed and deleted again and again. It shows whether the replicas see every watch event,
// and whether anything is left behind.

import { review, webhookClient } from '../../test/unit/webhook/client.ts';
import type { Driver } from '../sandbox/driver.ts';
import { eventually } from '../sandbox/eventually.ts';
import { loadBalancerService } from '../sandbox/objects.ts';
import type { Sandbox } from '../sandbox/sandbox.ts';
import { WARDEN_NAME } from '../sandbox/warden.ts';
import type { Replicas } from './replicas.ts';

const WEBHOOKS = `/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/${WARDEN_NAME}`;
/** This outlasts the retries after a fault. It ends long before the next full list, which would hide a missed event. */
const SEEN = { timeoutMs: 150_000, intervalMs: 500 };

export async function shortLivedServices({ hetzner }: Sandbox, driver: Driver, replicas: Replicas) {
  const { caBundle, url } = (await driver.accepted('GET', WEBHOOKS)).body.webhooks[0].clientConfig;
  let count = 0;

  async function expectSeen(event: string, check: () => unknown): Promise<void> {
    await eventually(async () => await check(), SEEN).catch((cause) => {
      throw new Error(`A missed watch event: ${event}. ${cause.message}`, { cause });
    });
  }

  /** The standby writes nothing, so its answer to a rival for the balancer's name shows which Services it knows. */
  function codesForRival(name: string): Promise<(string | undefined)[]> {
    const rival = loadBalancerService('rival', { name, location: 'fsn1' }, { namespace: 'other' });
    const ask = async ({ port }) => {
      const { response } = await webhookClient(port, atob(caBundle)).post(
        new URL(url).pathname,
        review(rival, { namespace: 'other', dryRun: true }),
      );
      return response.allowed ? 'allowed' : /\[hcloud-warden ([a-z-]+)/.exec(JSON.stringify(response.status))?.[1];
    };
    return Promise.all([...replicas.running].map(ask));
  }
  const allAnswer = (name: string, code: string) => async () => {
    const answers = await codesForRival(name);
    if (answers.some((answer) => answer !== code)) throw new Error(`The replicas answer ${answers}, and not ${code}`);
    return true;
  };

  /** A write is refused if its review was on the way to a replica as that ended, and a user then tries again. */
  const write = (send: () => Promise<unknown>) => eventually(send, { intervalMs: 1000 });

  return async function liveOnce(): Promise<void> {
    const name = `short-lived-${++count}`;
    await write(() => driver.addService(name, { name, location: 'fsn1' }));
    await expectSeen(`${name} got no balancer`, () => driver.portsOf(name).includes(80));
    await expectSeen(`a replica does not know ${name}`, allAnswer(name, 'name-held'));

    await write(() => driver.annotate(name, { 'algorithm-type': 'least_connections' }));
    const isChanged = () => hetzner.balancer(name).algorithm.type === 'least_connections';
    await expectSeen(`the change to ${name} did not reach its balancer`, isChanged);

    await driver.accepted('DELETE', `/api/v1/namespaces/default/services/${name}`);
    await expectSeen(`${name} was not cleaned up`, async () => !(await driver.service(name)));
    if (hetzner.balancer(name)) throw new Error(`An orphan: ${name} is gone, and its balancer is not`);
    await expectSeen(`a replica still knows ${name}`, allAnswer(name, 'allowed'));
  };
}
