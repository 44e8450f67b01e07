import { execFileSync } from 'node:child_process';
import { request } from 'node:http';
import { chromium } from 'playwright-core';
import { WebSocket } from 'ws';
import { readUntil } from './wait.js';

/** The person's browser. */
export function launchChromium() {
  const executablePath = execFileSync('sh', ['-c', 'command -v chromium'], { encoding: 'utf8' }).trim();
  return chromium.launch({ executablePath, args: ['--disable-background-networking', '--disable-quic'] });
}

/** Node does not resolve *.localhost as browsers do, so these go to loopback and name the host. */
const viaLoopback = (link, via) => {
  const { host, port, pathname, search } = new URL(link);
  return { host, port: via?.split(':')[1] ?? port, path: pathname + search };
};

/** Resolves with the response once it has begun. `via` is the address to which a load balancer has sent it. */
export function beginVisit(link, { method, headers, body, via } = {}) {
  const { host, port, path } = viaLoopback(link, via);
  return new Promise((resolve, reject) => {
    request({ host: '127.0.0.1', port, path, method, headers: { host, ...headers }, agent: false }, resolve)
      .on('error', reject)
      .end(body);
  });
}

export async function visit(link, options) {
  const response = await beginVisit(link, options);
  const data = Buffer.concat(await response.toArray());
  return { status: response.statusCode, headers: response.headers, data, text: data.toString() };
}

/** Resolves with the open socket, whose messages gather in `received`, or with the status that refused it. */
export function openSocket(link, { via } = {}) {
  const { host, port, path } = viaLoopback(link, via);
  const socket = Object.assign(new WebSocket(`ws://127.0.0.1:${port}${path}`, { headers: { host } }), { received: [] });
  socket.on('message', (data) => socket.received.push(data));
  return new Promise((resolve, reject) => {
    socket.on('open', () => resolve(socket)).on('error', reject);
    socket.on('unexpected-response', (_, { statusCode }) => resolve(statusCode));
  });
}

/** Serves the workspace on port 8000 inside the computer. */
export async function serveFiles(turn, files) {
  for (const [path, text] of Object.entries(files)) await turn.writeFile(path, text);
  const server = await turn.spawn('exec python3 -u -m http.server 8000', { background: true });
  await readUntil(server, 'Serving');
  server.detach();
  return 'http://localhost:8000';
}
