// A Pepr module with the three basic rules and the two defaults. NODE_PATH leads to Pepr.
const { Server } = require('node:net');
const { a, Capability, PeprModule } = require('pepr');

// Pepr takes a port and no host, and would listen on every address.
const { listen } = Server.prototype;
Server.prototype.listen = function listenOnLoopback(port) {
  return listen.call(this, port, '127.0.0.1');
};

const PREFIX = 'load-balancer.hetzner.cloud/';
const isBalanced = (service) => service.Raw.spec.type === 'LoadBalancer';
const has = (service, key) => service.HasAnnotation(PREFIX + key);
const balancers = new Capability({ name: 'balancers', description: 'Hetzner load balancers' });

balancers
  .When(a.Service)
  .IsCreatedOrUpdated()
  .Mutate((service) => {
    if (!isBalanced(service)) return;
    for (const key of ['use-private-ip', 'disable-private-ingress']) {
      if (!has(service, key)) service.SetAnnotation(PREFIX + key, 'true');
    }
  })
  .Validate((service) => {
    if (!isBalanced(service)) return service.Approve();
    if (has(service, 'id')) return service.Deny('id is read-only');
    if (!has(service, 'name')) return service.Deny('name is required');
    if (!has(service, 'location') && !has(service, 'network-zone')) return service.Deny('location is required');
    return service.Approve();
  });

const pepr = { uuid: 'bench', onError: 'reject', alwaysIgnore: { namespaces: [] } };
new PeprModule({ description: 'Benchmark', pepr }, [balancers], { deferStart: true }).start(Number(process.env.PORT));
