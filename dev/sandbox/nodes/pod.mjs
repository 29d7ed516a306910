// A pod: node pod.mjs NAME ADDRESS PORT. It answers an HTTP request with its name, with or without a PROXY line before it.
import { createServer } from 'node:net';

const [name, address, port] = process.argv.slice(2);

createServer((socket) => {
  let request = '';
  socket.on('error', () => {});
  socket.on('data', (chunk) => {
    request += chunk;
    if (request.endsWith('\r\n\r\n')) socket.end(`HTTP/1.1 200 OK\r\nContent-Length: ${name.length}\r\n\r\n${name}`);
  });
}).listen(Number(port), address, () => console.log('listening'));
