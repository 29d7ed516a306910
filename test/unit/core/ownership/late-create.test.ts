import { expect, test } from 'vitest';
import { Scenario, terraformBalancer } from '../plan/scenario.ts';
import { service } from '../plan/snapshot.ts';

/** A Service whose first create Hetzner holds back. `arrive` carries it out. */
function withLateCreate(balancers = []) {
  const scenario = new Scenario([service('web')], balancers);
  const before = [...scenario.project.balancers];
  scenario.applyFirst(Number.POSITIVE_INFINITY);
  const created = scenario.project.balancers.at(-1);
  scenario.project.balancers = before.filter((each) => each !== created);
  return { scenario, arrive: () => scenario.project.balancers.push(created) };
}
const names = ({ project }) => project.balancers.map(({ name }) => name);

test('a new name waits for a create that may still arrive, and is then given to that balancer', () => {
  const { scenario, arrive } = withLateCreate();
  expect(scenario.update({ name: 'other' })).toMatchObject({ steps: [], reason: 'AwaitingAnswer' });
  expect(scenario.plan('web', { createsHaveLapsed: true }).steps).toContain('create-balancer');
  arrive();
  expect([scenario.reconcile().ready, names(scenario)]).toEqual([true, ['other']]);
});

test('an adoption waits for it too', () => {
  const { scenario } = withLateCreate([{ ...terraformBalancer(), name: 'theirs' }]);
  expect(scenario.update({ name: 'theirs' })).toMatchObject({ steps: [], reason: 'AwaitingAnswer' });
});

test('the balancer of a second create keeps its name until the first is too old to arrive', () => {
  const { scenario } = withLateCreate();
  scenario.reconcile();
  const before = names(scenario);
  expect(scenario.update({ name: 'other' }, { ports: [81] })).toMatchObject({ ready: true });
  expect([names(scenario), scenario.balancer.services.map(({ listen_port }) => listen_port)]).toEqual([before, [81]]);
  expect(scenario.plan('web', { createsHaveLapsed: true }).steps).toContain('update-balancer other');
});
