import { type Balancer, isLocation, type Location } from '../api/hetzner.ts';
import type { NewBalancer } from '../api/hetzner-writes.ts';
import { desiredBalancer } from '../desired/balancer.ts';
import type { HolderRights } from '../ownership/rights.ts';
import type { ParsedService } from '../snapshot/parsed-service.ts';
import { PLANNED_BALANCER_ID, type PlanBuilder } from './builder/builder.ts';
import { addsCertificate, lacksCertificateForGood } from './certificates/choose.ts';
import { withWantedLabels, writeAheadLabels } from './labels.ts';
import type { Step } from './steps/step.ts';

/**
 * Returns the balancer as it would be just after its creation, with no network, listeners or targets. The planner plans
 * on it as on an existing balancer, and `creationSteps` then merges those steps into the create request. Returns
 * undefined when the Service has no name for it, or the catalogue lacks its location or its type.
 */
export function plannedBalancer(rights: HolderRights): Balancer | undefined {
  const desired = desiredBalancer(rights.parsed, undefined, rights.snapshot.cloud.catalogue, rights);
  const { values } = rights.parsed;
  const location = desiredLocation(rights);
  if (!location || !desired.type || values.name === undefined) return undefined;
  const noAddress = { ip: null, dns_ptr: null };
  const minimal: Balancer = {
    id: PLANNED_BALANCER_ID,
    name: values.name,
    labels: {},
    location,
    load_balancer_type: desired.type,
    algorithm: { type: desired.algorithm },
    protection: { delete: false },
    public_net: { enabled: desired.publicInterface, ipv4: noAddress, ipv6: noAddress },
    private_net: [],
    services: [],
    targets: [],
  };
  return { ...minimal, labels: withWantedLabels(writeAheadLabels(minimal, rights, desired), rights) };
}

/**
 * Returns the steps that create the balancer: in one request if possible, or else an empty balancer first and the other
 * steps after it. A balancer costs money, so there are no steps when it would lack the network that it needs, or a
 * certificate for its only listeners. There are none either when Hetzner has rejected even the empty balancer.
 */
export function creationSteps(planned: Balancer, builder: PlanBuilder, rights: HolderRights): Step[] {
  const lacksNetwork = builder.problems.some(
    ({ reason, blocking }) => blocking && (reason === 'NetworkNotFound' || reason === 'NetworkUnavailable'),
  );
  if (lacksNetwork || lacksCertificateForGood(builder)) return [];
  // Hetzner may refuse a certificate, so it is asked for before the balancer is bought.
  const certificates = builder.steps.filter(addsCertificate);
  const others = builder.steps.filter((step) => !addsCertificate(step));
  const minimal: Step = { kind: 'create-balancer', balancer: minimalRequest(planned, rights) };
  const combined = combinedCreation(minimal.balancer, others);
  if (combined && builder.rejectionOf(combined[0]) === undefined) return [...certificates, ...combined];
  const rejection = builder.rejectionOf(minimal);
  if (rejection === undefined) return [...certificates, minimal, ...others];
  builder.clearProblems();
  builder.reportRejection(minimal, rejection, true);
  return [];
}

export function desiredLocation({ parsed: { values }, snapshot }: ParsedService): Location | undefined {
  return snapshot.cloud.catalogue?.locations.find((location) =>
    values.location ? isLocation(location, values.location) : location.network_zone === values['network-zone'],
  );
}

function minimalRequest(planned: Balancer, { parsed: { values } }: HolderRights): NewBalancer {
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

/**
 * Merges the network, listeners and targets into the create request. Returns undefined when the Service chooses a
 * private address or a subnet, because that request has no field for either.
 */
function combinedCreation(minimal: NewBalancer, steps: readonly Step[]): [Step, ...Step[]] | undefined {
  const attach = steps.find((step) => step.kind === 'attach-network');
  if (attach?.ip !== undefined || attach?.ipRange !== undefined) return undefined;
  const balancer: NewBalancer = {
    ...minimal,
    ...(attach && { network: attach.network }),
    services: steps.filter((step) => step.kind === 'add-listener').map(({ listener }) => listener),
    targets: steps.filter((step) => step.kind === 'add-target').map(({ target }) => target),
  };
  const rest = steps.filter(({ kind }) => !['attach-network', 'add-listener', 'add-target'].includes(kind));
  return [{ kind: 'create-balancer', balancer }, ...rest];
}
