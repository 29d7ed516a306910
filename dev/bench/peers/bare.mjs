// The least that a webhook can do in Node: parse the review and allow it. With PATCH, it mutates by that JSON Patch.
import { readFileSync } from 'node:fs';
import { createServer } from 'node:https';

const { PATCH, PORT, SSL_KEY_PATH, SSL_CERT_PATH } = process.env;
const options = { key: readFileSync(SSL_KEY_PATH), cert: readFileSync(SSL_CERT_PATH), keepAliveTimeout: 120_000 };
const mutation = PATCH && { patchType: 'JSONPatch', patch: Buffer.from(PATCH).toString('base64') };

createServer(options, (request, response) => {
  const chunks = [];
  request.on('data', (chunk) => chunks.push(chunk));
  request.on('end', () => {
    const { apiVersion, kind, request: review } = JSON.parse(Buffer.concat(chunks).toString());
    response.setHeader('content-type', 'application/json');
    const verdict = { uid: review.uid, allowed: true };
    if (mutation && request.url.startsWith('/mutate')) Object.assign(verdict, mutation);
    response.end(JSON.stringify({ apiVersion, kind, response: verdict }));
  });
}).listen(Number(PORT), '127.0.0.1');
