/** The shortest scripts for the faults that random scripts have found. */

const NODE = { kind: 'addNode', node: 'n1', server: {}, id: 'hcloud', labels: {} };
const service = 'default/a';
const add = (name = 'one', ...settings) => ({ kind: 'addService', service, ports: [80], name, shares: true, settings });
const annotate = (settings) => ({ kind: 'annotate', service, settings });
const SETTLE = { ...NODE, node: 'n2', when: 'at rest' };

const STEPS = {
  'a token that changes in the middle of a plan': [
    NODE,
    add(),
    SETTLE,
    {
      kind: 'wrongToken',
      when: { write: 1 },
      cause: annotate({ type: 'lb21', protocol: 'http', 'ipv4-rdns': 'lb.example.com' }),
    },
  ],
  'a guest that loses its finalizer while its holder leaves': [
    NODE,
    add(),
    { ...add(), service: 'default/b', ports: [81], when: 'at rest' },
    SETTLE,
    { kind: 'removeFinalizer', service: 'default/b', when: { write: 1 }, cause: { kind: 'deleteService', service } },
  ],
  'a new name while a create is unanswered': [
    NODE,
    { ...add(), kind: 'addDuringLateCreate', when: 'at rest', meanwhile: 'rename' },
  ],
};

export const REGRESSIONS = Object.fromEntries(
  Object.entries(STEPS).map(([name, steps]) => [name, { seed: 1, setUp: {}, steps }]),
);
