import { annotationText, type ParsedAnnotations } from '../annotations/parse.ts';
import { keyOf } from '../annotations/table.ts';
import { isLocation } from '../api/catalogue.ts';
import { clusterFinding, finding } from '../api/codes.ts';
import type { Finding } from '../api/findings.ts';
import type { Balancer } from '../api/hetzner.ts';
import { MOVING_GUIDE } from '../api/names.ts';
import { lacksClusterName } from '../desired/name-template.ts';
import { needsConsent } from '../ownership/lookup.ts';
import type { HolderOwnership } from '../ownership/resolve.ts';
import type { ParsedService } from '../snapshot/parsed-service.ts';
import { quote } from '../text.ts';
import { type RuleInput, yamlLine } from './input.ts';

/** The rules for how a Service names its balancer, and for the read-only keys that look as if they chose one. */

export function checkReadOnly(input: RuleInput): Finding[] {
  const findings: Finding[] = [];
  const id = annotationText(input.service, 'id');
  if (id !== undefined) findings.push(readOnlyId(input, id));
  for (const name of ['ipv4', 'ipv6'] as const) {
    const address = input.values[name];
    if (address === undefined) continue;
    const message = `This key is read-only, so ${quote(address)} would not become the balancer's address.`;
    const remedy = `Remove it. To choose the address, give a Primary IP's ID in ${keyOf(`public-net-${name}`)}.`;
    findings.push(finding('read-only-annotation', keyOf(name), message, remedy));
  }
  return findings;
}

/** Returns the balancer whose ID the `id` annotation gives, if it is known. */
export function balancerWithId({ values, context }: RuleInput): Balancer | undefined {
  if (values.id === undefined) return undefined;
  return context.balancer?.id === values.id ? context.balancer : context.balancers?.find(({ id }) => id === values.id);
}

/** The remedy for an `id` annotation when the Service gets the `wanted` balancer without it. */
export function removeIdRemedy(wanted: Balancer): string {
  return `Remove it: the Service gets the balancer ${quote(wanted.name, 128)} without it.`;
}

/** The remedy that asks for the `wanted` balancer by name instead of by `id`. The sentence calls it `subject`. */
export function replaceIdRemedy(wanted: Balancer, { values, defaulted }: ParsedAnnotations, subject: string): string {
  const { location } = values;
  const misplaced = location && !defaulted.has(keyOf('location')) && !isLocation(wanted.location, location);
  const move = misplaced ? ` and ${yamlLine(keyOf('location'), wanted.location.name)}` : '';
  return `To use ${subject}, replace this line with ${yamlLine(keyOf('name'), wanted.name)}${move}`;
}

export function checkName({ service, context }: RuleInput): Finding[] {
  // A Service with an `id` has a finding already, whose remedy is to write `name`.
  if (annotationText(service, 'name') !== undefined || annotationText(service, 'id') !== undefined) return [];
  const { namespace, name } = service.metadata;
  const suggestion = yamlLine(
    keyOf('name'),
    context.balancer?.name ?? [namespace, name].filter(Boolean).join('-').slice(0, 128),
  );
  if (lacksClusterName(context.policy)) {
    const message = "The name template needs the cluster's name, which is unknown here.";
    return [finding('name-not-filled', keyOf('name'), message, `Set --cluster-name, or add ${suggestion}`)];
  }
  const template = context.policy.nameTemplate
    ? ' The name template fills in a name only for a new Service that does not use generateName.'
    : ' If a controller makes this Service, hcloud-warden can fill in a name (--name-template).';
  const problem = context.balancer
    ? 'The Service does not name its balancer, so the balancer'
    : 'The balancer has no name, so it would get a random one and';
  const message = `${problem} could not be found again if the Service is recreated.${template}`;
  const remedy = `Add ${suggestion}${context.policy.nameTemplate ? '' : ", or set nameTemplate in hcloud-warden's chart."}`;
  return [finding('missing-name', keyOf('name'), message, remedy)];
}

/** HCCM renames a balancer too, and fails every sync while the name is taken. */
export function checkRename({ parsed, snapshot }: ParsedService, { balancer, origin }: HolderOwnership): Finding[] {
  const { name } = parsed.values;
  if (!balancer || name === undefined || name === balancer.name) return [];
  if (origin === 'adopted') {
    const message = `This Service keeps the adopted balancer ${quote(balancer.name)}. hcloud-warden renames only the balancers that it created, so ${quote(name)} is ignored.`;
    const remedy = 'To move to another balancer, recreate the Service.';
    return [clusterFinding('adopted-name-stays', keyOf('name'), message, remedy)];
  }
  if (!snapshot.owners.balancerNamed(name)) return [];
  const message = `A new name renames this Service's balancer ${quote(balancer.name)}, but another balancer is already called ${quote(name)}.`;
  const remedy = `Choose a free name. To move to that balancer, recreate the Service, which loses its present address (${MOVING_GUIDE}).`;
  return [clusterFinding('name-held', keyOf('name'), message, remedy)];
}

function readOnlyId(input: RuleInput, text: string): Finding {
  const { service, values, parsed, context } = input;
  const wanted = balancerWithId(input);
  const cause = `This key is read-only, so ${quote(text)} is ignored.`;
  const deny = (outcome: string, remedy: string): Finding =>
    finding('read-only-annotation', keyOf('id'), cause + outcome, remedy);

  if (wanted && wanted.id !== context.balancer?.id && needsConsent(wanted, service.metadata.namespace)) {
    const remedy = `Remove it, and give the Service a balancer of its own: write a new name in ${keyOf('name')}.`;
    return deny(' That balancer has listeners of its own, and its owner has not agreed to its use.', remedy);
  }
  if (wanted && (wanted.id === context.balancer?.id || wanted.name === values.name))
    return deny('', removeIdRemedy(wanted));
  const outcome = context.balancer
    ? ` The Service would get the balancer ${quote(context.balancer.name)} instead.`
    : ' A second paid balancer would be created.';
  if (wanted) return deny(outcome, replaceIdRemedy(wanted, parsed, 'that balancer'));
  if (context.balancers && values.id !== undefined) {
    return deny(
      ' This Hetzner project has no balancer with that ID.',
      `Remove it, and choose the balancer by ${keyOf('name')}. To see the names: hcloud load-balancer list`,
    );
  }
  const command = values.id === undefined ? 'list' : `describe ${values.id} -o format='{{.Name}}'`;
  return deny(outcome, `Replace it with ${keyOf('name')}, set to the name from: hcloud load-balancer ${command}`);
}
