import { API_DEFAULTS } from '../annotations/table.ts';
import { isLocation } from '../api/catalogue.ts';
import type { Balancer, Location, NewBalancer } from '../api/hetzner.ts';
import { wantsPublicInterface } from '../desired/balancer.ts';
import type { HolderRights } from '../ownership/rights.ts';
import { findType } from '../snapshot/snapshot.ts';
import type { PlanBuilder } from './builder.ts';
import { intentLabels } from './labels.ts';
import { describeStep, type Step } from './steps.ts';

/**
 * The balancer as a bare creation would leave it, with the ID 0. Planning on it as on any other gives the steps that
 * `creationSteps` folds into the one call. Undefined when the catalogue lacks its place or its type.
 */
export function plannedBalancer(rights: HolderRights): Balancer | undefined {
  const { values } = rights.parsed;
  const location = placeOf(rights);
  const type = findType(rights.snapshot, values.type ?? API_DEFAULTS.type);
  if (!location || !type || values.name === undefined) return undefined;
  const noAddress = { ip: null, dns_ptr: null };
  const bare: Balancer = {
    id: 0,
    name: values.name,
    labels: {},
    location,
    load_balancer_type: type,
    algorithm: { type: values['algorithm-type'] ?? API_DEFAULTS.algorithm },
    protection: { delete: false },
    public_net: { enabled: wantsPublicInterface(undefined, rights), ipv4: noAddress, ipv6: noAddress },
    private_net: [],
    services: [],
    targets: [],
  };
  return { ...bare, labels: intentLabels(bare, rights) };
}

function placeOf({ parsed: { values }, snapshot }: HolderRights): Location | undefined {
  return snapshot.cloud.catalogue?.locations.find((location) =>
    values.location ? isLocation(location, values.location) : location.network_zone === values['network-zone'],
  );
}

/** No steps at all when the balancer, which costs money, would be of no use or cannot be created. */
export function creationSteps(planned: Balancer, builder: PlanBuilder, rights: HolderRights): Step[] {
  if (builder.problems.some(({ reason, blocking }) => blocking && reason.startsWith('Network'))) return [];
  const bare: Step = { kind: 'create-balancer', balancer: bareCreation(planned, rights) };
  const whole = foldedCreation(bare.balancer, builder.steps);
  if (whole && builder.rejectionOf(whole[0]) === undefined) return whole;
  const rejection = builder.rejectionOf(bare);
  if (rejection === undefined) return [bare, ...builder.steps];
  builder.problems.length = 0;
  builder.report('HetznerRefused', `Hetzner refused to ${describeStep(bare)}: ${rejection}`, true);
  return [];
}

function bareCreation(planned: Balancer, { parsed: { values } }: HolderRights): NewBalancer {
  const ipv4 = values['public-net-ipv4'];
  const ipv6 = values['public-net-ipv6'];
  return {
    name: planned.name,
    load_balancer_type: planned.load_balancer_type.name,
    labels: planned.labels,
    algorithm: planned.algorithm,
    public_interface: planned.public_net.enabled,
    ...(values.location ? { location: planned.location.name } : { network_zone: planned.location.network_zone }),
    ...((ipv4 ?? ipv6) !== undefined && { public_net: { ...(ipv4 && { ipv4 }), ...(ipv6 && { ipv6 }) } }),
  };
}

/** Undefined when a private address is chosen, which the call cannot carry. */
function foldedCreation(bare: NewBalancer, steps: readonly Step[]): [Step, ...Step[]] | undefined {
  const attach = steps.find((step) => step.kind === 'attach-network');
  if (attach?.ip !== undefined || attach?.ipRange !== undefined) return undefined;
  const balancer: NewBalancer = {
    ...bare,
    ...(attach && { network: attach.network }),
    services: steps.filter((step) => step.kind === 'add-listener').map(({ listener }) => listener),
    targets: steps.filter((step) => step.kind === 'add-target').map(({ target }) => target),
  };
  const rest = steps.filter(
    ({ kind }) => kind !== 'attach-network' && kind !== 'add-listener' && kind !== 'add-target',
  );
  return [{ kind: 'create-balancer', balancer }, ...rest];
}
