import assert from 'node:assert/strict';
import { balancer, FSN1, LB11, LB21, NBG1 } from './snapshot.ts';

const isPrivate = (target) => target.use_private_ip ?? target.ip.ip.startsWith('10.');
const idOf = (target) => target.server?.id ?? target.ip?.ip ?? target.label_selector.selector;
const usesPort80 = ({ listen_port, http }) => listen_port === 80 || http?.redirect_http;

export const targetName = (target) => `${idOf(target)}${target.use_private_ip ? ' private' : ''}`;

/**
 * A Hetzner project in memory. It applies steps without using the planner's own idea of their effect, and fails the
 * test on a step that Hetzner's API would reject, so a plan in the wrong order cannot pass.
 */
export class Project {
  balancers;
  #certificates;
  #nextId = 100;

  constructor(balancers, certificates) {
    this.balancers = balancers;
    this.#certificates = certificates;
  }

  get certificates() {
    const users = (id) =>
      this.balancers.filter(({ services }) => services.some(({ http }) => http?.certificates?.includes(id)));
    return this.#certificates.map((each) => ({ ...each, used_by: users(each.id).map(({ id }) => ({ id })) }));
  }

  setIssuance(issuance, error = null) {
    const { id } = this.#certificates.at(-1);
    this.#editCertificate(id, { status: { issuance, error } });
  }

  setExpiry(fingerprint, date) {
    const { id } = this.#certificates.find((each) => each.fingerprint === fingerprint);
    this.#editCertificate(id, { not_valid_after: date });
  }

  /** Returns the ID of the balancer that the plan's next step acts on. */
  apply(step, balancerId) {
    switch (step.kind) {
      case 'create-balancer':
        return this.#create(step.balancer);
      case 'create-certificate': {
        const status = { issuance: 'pending', error: null };
        this.#certificates = [
          ...this.#certificates,
          { id: this.#nextId++, type: 'managed', status, ...step.certificate },
        ];
        break;
      }
      case 'upload-certificate': {
        // In these tests a chain's digest is written as `domain/serial/issuer`.
        const [domain, serial] = step.chainDigest.split('/');
        const content = { type: 'uploaded', status: null, domain_names: [domain], fingerprint: `${domain}/${serial}` };
        this.#certificates = [...this.#certificates, { id: this.#nextId++, ...content, ...step.certificate }];
        break;
      }
      case 'update-certificate':
        this.#editCertificate(step.id, step.after);
        break;
      case 'retry-certificate':
        this.#editCertificate(step.id, { status: { issuance: 'pending', error: null } });
        break;
      case 'delete-certificate':
        assert.deepEqual(this.certificates.find(({ id }) => id === step.id).used_by, [], 'the certificate is in use');
        this.#certificates = this.#certificates.filter(({ id }) => id !== step.id);
        break;
      case 'delete-balancer':
        assert(!this.#balancer(balancerId).protection.delete, 'the balancer is protected');
        this.balancers = this.balancers.filter(({ id }) => id !== balancerId);
        break;
      default:
        this.edit(changesOf(step, this.#balancer(balancerId)), balancerId);
    }
    this.#check();
    return balancerId;
  }

  edit(fields, balancerId = this.balancers[0].id) {
    this.balancers = this.balancers.map((each) => (each.id === balancerId ? { ...each, ...fields } : each));
  }

  #balancer(balancerId) {
    return this.balancers.find(({ id }) => id === balancerId) ?? assert.fail(`there is no balancer ${balancerId}`);
  }

  #editCertificate(id, fields) {
    this.#certificates = this.#certificates.map((each) => (each.id === id ? { ...each, ...fields } : each));
  }

  #create({ name, labels, algorithm, location, network, services = [], targets = [], ...request }) {
    const id = this.#nextId++;
    const address = (ip) => ({ ip, dns_ptr: null });
    const created = balancer({
      id,
      name,
      labels,
      algorithm,
      services,
      targets,
      location: location === 'nbg1' ? NBG1 : FSN1,
      load_balancer_type: [LB11, LB21].find((type) => type.name === request.load_balancer_type),
      public_net: { enabled: request.public_interface, ipv4: address(`192.0.2.${id}`), ipv6: address(null) },
      private_net: network ? [{ network, ip: '10.0.0.2' }] : [],
    });
    this.balancers = [...this.balancers, created];
    this.#check();
    return id;
  }

  #check() {
    const assertUnique = (values, what) => assert.equal(new Set(values).size, values.length, `duplicate ${what}`);
    assertUnique(
      this.balancers.map(({ name }) => name),
      'balancer name',
    );
    assertUnique(
      this.#certificates.map(({ name }) => name),
      'certificate name',
    );
    for (const { services, targets, load_balancer_type: type, public_net, private_net } of this.balancers) {
      const reached = targets.flatMap((target) => target.targets ?? target);
      assertUnique(
        services.map(({ listen_port }) => listen_port),
        'port',
      );
      assertUnique(reached.map(idOf), 'target');
      assert(services.filter(usesPort80).length <= 1, 'port 80 is in use');
      assert(services.length <= type.max_services, 'too many listeners');
      assert(reached.length <= type.max_targets, 'too many targets');
      assert(private_net.length > 0 || !targets.some(isPrivate), 'a private target needs a network');
      assert(public_net.enabled || targets.every(isPrivate), 'a public target needs the public interface');
    }
  }
}

function changesOf(step, { services, targets, public_net, private_net }) {
  const without = (items, isGone) => {
    assert(items.some(isGone), `${step.kind} finds nothing to act on`);
    return items.filter((item) => !isGone(item));
  };
  const withoutListener = (gone) => without(services, ({ listen_port }) => listen_port === gone.listen_port);
  const withoutTarget = (gone) => without(targets, (target) => idOf(target) === idOf(gone));
  switch (step.kind) {
    case 'update-balancer':
      return step.after;
    case 'change-type':
      return { load_balancer_type: step.after };
    case 'change-algorithm':
      return { algorithm: { type: step.after } };
    case 'change-protection':
      return { protection: { delete: step.enabled } };
    case 'change-public-interface':
      return { public_net: { ...public_net, enabled: step.enabled } };
    case 'change-rdns':
      return { public_net: { ...public_net, [step.family]: { ...public_net[step.family], dns_ptr: step.after } } };
    case 'attach-network':
      assert.deepEqual(private_net, [], 'the balancer is already on a network');
      return {
        private_net: [{ network: step.network, ip: step.ip ?? step.ipRange?.replace('0/24', '2') ?? '10.0.0.2' }],
      };
    case 'detach-network':
      return { private_net: [], targets: targets.filter((target) => !isPrivate(target)) };
    case 'add-listener':
      return { services: [...services, step.listener] };
    case 'update-listener':
      return {
        services: services.with(
          services.findIndex(({ listen_port }) => listen_port === step.after.listen_port),
          step.after,
        ),
      };
    case 'delete-listener':
      return { services: withoutListener(step.listener) };
    case 'add-target':
      return { targets: [...targets, step.target] };
    case 'remove-target':
      return { targets: withoutTarget(step.target) };
    case 'convert-target':
      return { targets: [...withoutTarget(step.before), step.after] };
    default:
      return assert.fail(`unknown step ${step.kind}`);
  }
}
