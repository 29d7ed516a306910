import { expect, test } from 'vitest';
import { describeWithChanges } from '../../../../src/core/plan/steps/table.ts';

const listener = (changes = {}, check = {}) => ({
  protocol: 'tcp',
  listen_port: 80,
  destination_port: 30080,
  proxyprotocol: false,
  health_check: { protocol: 'tcp', port: 30080, interval: 3, ...check },
  ...changes,
});
const target = (use_private_ip) => ({ type: 'server', server: { id: 7 }, use_private_ip });
const naming = (name, labels = {}) => ({ name, labels });

test.each([
  [
    { kind: 'update-listener', before: listener({ proxyprotocol: true }, { interval: 60 }), after: listener() },
    'update the listener on port 80 (proxyprotocol from true to false, health_check.interval from 60 to 3)',
  ],
  [
    {
      kind: 'update-listener',
      before: listener({ http: { certificates: [1] } }),
      after: listener({ http: { certificates: [2, 3] } }),
    },
    '(http.certificates from [1] to [2, 3])',
  ],
  [{ kind: 'add-listener', listener: listener() }, 'add the tcp listener 80 -> 30080'],
  [
    { kind: 'delete-listener', listener: listener() },
    'protocol from "tcp" to unset, destination_port from 30080 to unset',
  ],
  [{ kind: 'update-balancer', before: naming('a\n"b'), after: naming('web') }, '(name from "a\\n\\"b" to "web")'],
  [{ kind: 'update-balancer', before: naming('web'), after: naming('web', { team: 'a' }) }, '(team from unset to "a")'],
  [{ kind: 'update-certificate', before: naming('old'), after: naming('new') }, '(name from "old" to "new")'],
  [{ kind: 'change-type', before: { name: 'lb21' }, after: { name: 'lb11' } }, 'the type from lb21 to lb11'],
  [
    { kind: 'change-algorithm', before: 'least_connections', after: 'round_robin' },
    'from "least_connections" to "round_robin"',
  ],
  [{ kind: 'change-protection', enabled: true }, '(protection.delete from false to true)'],
  [{ kind: 'change-public-interface', enabled: false }, '(public_net.enabled from true to false)'],
  [
    { kind: 'change-rdns', family: 'ipv4', before: 'a.example', after: 'b.example' },
    'dns_ptr from "a.example" to "b.example"',
  ],
  [{ kind: 'detach-network', network: 4, ip: '10.0.0.9' }, 'network 4 (private_net.ip from "10.0.0.9" to unset)'],
  [
    { kind: 'convert-target', node: 'a', before: target(false), after: target(true) },
    'from "server 7 (public)" to "server 7 (private)"',
  ],
])('$kind names what it changes, and both values', (step, expected) => {
  expect(describeWithChanges(step, { metadata: {} })).toContain(expected);
});
