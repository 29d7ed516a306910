import { expect } from 'vitest';
import { CLUSTER, HCCM_LABEL } from './balancer-log.ts';
import { hasAnyOf } from './service-log.ts';
import { node, type Subject } from './subject.ts';

const SELECTOR = { type: 'label_selector', label_selector: { selector: 'terraform' } };

function addBalancer(hetzner, name, labels, targets: unknown[] = ['legacy']) {
  const services = [2379, 6443].map((port) => ({ listen_port: port, destination_port: port }));
  return hetzner.balancer(hetzner.addBalancer({ name, labels, services, targets }).id);
}

const addTerraformBalancer = (hetzner) =>
  addBalancer(hetzner, 'terraform', { made: 'elsewhere', 'hcloud-warden/adopt': 'default' }, ['legacy', SELECTOR]);

/** Leaves out what Hetzner derives: the targets' health, and the servers that a label selector covers. */
const asWritten = (balancer) => ({
  ...balancer,
  targets: balancer.targets.map(({ health_status, targets, ...target }) => target),
});

/** The manual says that a release, or the loss of the records, leaves an adoption's additions where they are. */
function mayKeepAdditions({ balancers, services, terraform }) {
  return (
    balancers.hasLostRecords || [...(balancers.users.get(terraform.id) ?? [])].some((uid) => services.released.has(uid))
  );
}

/** An adoption takes over only a port that a Service has, and its end leaves the balancer as it was. */
function expectTerraformsKept(world) {
  const { hetzner, balancers, terraform } = world;
  if (!hetzner.balancer(terraform.id)) return;
  const [current, original] = [hetzner.balancer(terraform.id), terraform].map(asWritten);
  const says = "nothing of another owner changed: Terraform's balancer";
  expect(current, says).toMatchObject({ name: original.name, labels: original.labels });
  expect(current.labels, says).not.toHaveProperty([HCCM_LABEL]);
  expect(current.services, says).toContainEqual(original.services.find(({ listen_port }) => listen_port === 2379));
  expect(current.targets, says).toEqual(expect.arrayContaining(original.targets));
  if (!balancers.labelsOf(current.id)[CLUSTER] && !mayKeepAdditions(world)) expect(current, says).toEqual(original);
}

/** The balancers, the certificates and the project of other owners. */
export const otherOwners: Subject = {
  changes: {
    /** Terraform resets the labels of its balancer, or creates the balancer again. */
    terraformApply: {
      weight: 2,
      apply(_, world) {
        const { hetzner, terraform } = world;
        if (!hetzner.balancer('terraform')) return Object.assign(world, { terraform: addTerraformBalancer(hetzner) });
        if (!hetzner.balancer(terraform.id)?.labels[CLUSTER]) return false;
        return hetzner.edit(terraform.id, (stored) => Object.assign(stored, { labels: { ...terraform.labels } }));
      },
    },
    /** The label selector on Terraform's balancer comes to cover a Node's server, or no longer does. */
    selectServer: {
      weight: 1,
      fields: { node },
      apply({ node }, { hetzner }) {
        const server = hetzner.server(node);
        return server && hetzner.editServer(node, { labels: server.labels.terraform ? {} : { terraform: 'yes' } });
      },
    },
  },

  setUp(world) {
    const { hetzner } = world;
    hetzner.addServer({ name: 'legacy' });
    const leftover = { issuance: 'completed', domain_names: ['hccm.example.com'], labels: { [HCCM_LABEL]: 'theirs' } };
    world.theirCertificates = [{ name: 'uploaded' }, { name: 'of-hccm', ...leftover }].map(hetzner.addCertificate);
    world.terraform = addTerraformBalancer(hetzner);
    world.unmanaged = [
      addBalancer(hetzner, 'of-another-cluster', { [CLUSTER]: 'other', 'hcloud-warden/service-uid': 'theirs' }),
      addBalancer(hetzner, 'of-hccm', { [HCCM_LABEL]: 'theirs' }),
      addBalancer(hetzner, 'without-consent', {}),
    ];
  },

  expectSettled(world) {
    const { hetzner, otherProject, unmanaged, theirCertificates } = world;
    const writes = otherProject.writes().map(({ method, path }) => `${method} ${path}`);
    expect(writes, 'nothing of another owner changed: the other project').toEqual([]);
    for (const balancer of unmanaged)
      expect(asWritten(hetzner.balancer(balancer.id)), `nothing of another owner changed: ${balancer.name}`).toEqual(
        asWritten(balancer),
      );
    for (const { used_by, ...certificate } of theirCertificates)
      expect(hetzner.certificates(), `nothing of another owner changed: ${certificate.name}`).toContainEqual(
        expect.objectContaining(certificate),
      );
    expectTerraformsKept(world);
  },

  /** The owner of a balancer on which additions were left starts afresh, so that the next adoption is checked in full. */
  followUp(world, services) {
    const { hetzner, balancers, terraform } = world;
    const users = [...(balancers.users.get(terraform.id) ?? [])];
    const isLeft = hetzner.balancer(terraform.id) && !balancers.labelsOf(terraform.id)[CLUSTER] && users.length > 0;
    if (!isLeft || !mayKeepAdditions(world) || hasAnyOf(services, users)) return false;
    balancers.deleteInConsole(terraform.id);
    world.terraform = addTerraformBalancer(hetzner);
    return true;
  },
};
