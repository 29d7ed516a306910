import fc from 'fast-check';
import { hetznerAnnotations } from '../../../dev/sandbox/objects.ts';
import { one } from '../script.ts';
import { ignore } from './scope.ts';
import { keyOf } from './service-log.ts';
import { addService, newService } from './services.ts';
import type { Subject } from './subject.ts';

const skip = fc.nat(2);
const isWrite = ({ method }) => method !== 'GET';
const isCreate = ({ method, path }) => method === 'POST' && path === '/load_balancers';
const isListing = ({ method, path }) => method === 'GET' && path === '/load_balancers';

/** Arms a fault for the request after the next `skip` that fit. Gives a function that says whether it has struck. */
function arm(hetzner, effect, fits, skip = 0, onStrike = (_request) => {}) {
  let seen = 0;
  const match = (request) => {
    if (!fits(request) || seen++ !== skip) return false;
    onStrike(request);
    return true;
  };
  hetzner.fault({ ...effect, match });
  return () => seen > skip;
}

/** The connection breaks, and Hetzner carries the write out well within the time that the controller allows for that. */
function late(fits) {
  const delayMs = 30_000;
  return ({ skip }, { hetzner, leader: { lateWrites } }) =>
    arm(hetzner, { cutFirst: true, delayMs }, fits, skip, (request) => {
      lateWrites.add(request);
      // This timer starts after the simulator's, and so ends after it.
      setImmediate(() => setTimeout(() => lateWrites.delete(request), delayMs));
    });
}

/** Faults of Hetzner, of the API server and of the leader. One that is armed waits for its request, however long. */
export const faults: Subject = {
  changes: {
    failedWrite: {
      weight: 1,
      fields: { status: one(500, 503, 423, 429), skip },
      apply: ({ status, skip }, { hetzner }) => arm(hetzner, { status }, isWrite, skip),
    },
    lostReply: {
      weight: 3,
      fields: { skip },
      apply: ({ skip }, { hetzner }) => arm(hetzner, { loseReply: true }, isWrite, skip),
    },
    slowReply: {
      weight: 2,
      fields: { method: one('GET', 'POST', 'PUT'), skip },
      apply: ({ method, skip }, { hetzner }) =>
        arm(hetzner, { method, after() {}, delayMs: 6000 }, method === 'GET' ? isListing : isWrite, skip),
    },
    lateWrite: { weight: 2, fields: { skip }, apply: late(isWrite) },
    lateCreate: { weight: 1, apply: late(isCreate) },
    /** The changes that matter to an unanswered create seldom come in time by chance. */
    addDuringLateCreate: {
      weight: 2,
      fields: { ...newService, meanwhile: one('rename', 'adopt', 'delete', 'ignore'), crashes: fc.boolean() },
      atRest: true,
      async apply(step, world) {
        const { services, leader } = world;
        const hasStruck = late(isCreate)({}, world);
        const added = await addService({ ...step, name: 'late' }, world);
        if (!added) return false;
        await leader.pause();
        const key = keyOf(added);
        const name = { rename: 'renamed', adopt: 'terraform' }[step.meanwhile];
        if (name) await services.patch(key, { metadata: { annotations: hetznerAnnotations({ name }) } });
        if (step.meanwhile === 'delete') await services.remove(key);
        if (step.meanwhile === 'ignore') await ignore({ service: key }, world);
        if (step.crashes) await leader.restart();
        return hasStruck();
      },
    },
    lostApiReply: {
      weight: 2,
      fields: { skip: fc.nat(5) },
      apply: ({ skip }, { cluster }) => cluster.server.loseReply(skip),
    },
    apiOutage: {
      weight: 3,
      fields: { seconds: one(1, 1, 20), restarts: fc.boolean() },
      apply: ({ seconds, restarts }, { cluster }) => cluster.server.interrupt(seconds, { restarts }).then(() => true),
    },
    handOverLease: { weight: 3, apply: (_, { leader }) => leader.isRunning && leader.handOver().then(() => true) },
    crashLeader: { weight: 3, apply: (_, { leader }) => leader.isRunning && leader.restart().then(() => true) },
  },
};
