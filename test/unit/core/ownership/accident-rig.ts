import { useOf } from '../../../../src/core/ownership/use.ts';
import { running, terraformBalancer } from '../plan/scenario.ts';
import { createdAt } from '../plan/snapshot.ts';

export const RETAIN = { 'hcloud-warden/retain': 'true' };
export const PROTECT = { 'hcloud-warden/protect': 'true' };
export const SHARED = { 'hcloud-warden/share-with': 'shop,mail' };
export const MAIL = { namespace: 'mail', ports: [25], ...createdAt(1) };
export const ADOPTED = () => ({ balancers: [terraformBalancer()] });
export const KINDS = [
  ['created', {}, () => ({})],
  ['retained', RETAIN, () => ({})],
  ['protected', PROTECT, () => ({})],
  ['adopted', {}, ADOPTED],
];

/** The holder shop/web on port 80, and the guest smtp on port 25. */
export function shared(annotations = {}, options = {}, guest = MAIL) {
  const scenario = running({ ...SHARED, ...annotations }, options);
  scenario.create('smtp', {}, guest);
  scenario.reconcile('web');
  return scenario;
}

export const errorsOf = (findings) => findings.map(({ code }) => code).filter((code) => code.startsWith('error'));
export const standing = (scenario) => useOf(scenario.balancer, scenario.snapshot());
export const deleteInConsole = ({ project }) => Object.assign(project, { balancers: [] });
export const holderOf = ({ balancer }) => balancer.labels['hcloud-warden/service-uid'];
