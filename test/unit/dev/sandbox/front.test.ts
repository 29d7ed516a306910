import { once } from 'node:events';
import { createServer } from 'node:http';
import { connect } from 'node:net';
import { text } from 'node:stream/consumers';
import { afterEach, beforeEach, expect, onTestFinished, test } from 'vitest';
import { type Front, startFront } from '../../../../dev/sandbox/front.ts';
import { freePort } from '../../../../dev/sandbox/ports.ts';

let front: Front;
beforeEach(async () => {
  front = await startFront();
});
afterEach(() => front.stop());

/** A replica that answers with its name. With no `readiness` its probe hangs, as when it is paused. */
async function addReplica(name, readiness) {
  const server = createServer(({ url }, response) => {
    if (url !== '/readyz') response.end(name);
    else if (readiness) response.writeHead(readiness).end();
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => server.close().closeAllConnections());
  const replica = { port: server.address().port, metricsPort: server.address().port };
  front.replicas.add(replica);
  return replica;
}

async function answerer() {
  const socket = connect(Number(new URL(front.url).port), '127.0.0.1');
  socket.write('GET / HTTP/1.0\r\n\r\n');
  return (await text(socket)).split('\r\n').at(-1);
}

test('a connection goes to the replica that is ready and listening', async () => {
  await addReplica('paused', undefined);
  await addReplica('starting', 503);
  (await addReplica('closing', 200)).port = await freePort();
  await addReplica('ready', 200);
  expect([await answerer(), await answerer()]).toEqual(['ready', 'ready']);
});

test('a connection is reset while no replica is ready', async () => {
  await expect(answerer()).rejects.toThrow('ECONNRESET');
  await addReplica('starting', 503);
  await expect(answerer()).rejects.toThrow('ECONNRESET');
});
