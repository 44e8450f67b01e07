// Requests through a preview's link, beside the same through three bare proxies, one for each of Casulo's hops.
import assert from 'node:assert';
import { Agent, get } from 'node:http';
import { newAuthority } from '../test/harness/authority.js';
import { freePort, Program } from '../test/harness/programs.js';
import { readUntil } from '../test/harness/wait.js';
import { atOnce, row, sideBySide, timed } from './measure.js';

const [REQUESTS, VISITORS] = [3000, 6];
const server = (port) =>
  `require("http").createServer((_, response) => response.end("x".repeat(2000))).listen(${port}, "127.0.0.1", () => console.log("up"))`;

/** `tls` is for the hop from this one, if it has `ca`, and for the hop to it, if it has `key`. */
const proxy = (port, next, tls = {}) => `const tls = ${JSON.stringify(tls)};
  const [own, far] = [tls.key, tls.ca].map((secure) => require(secure ? 'https' : 'http'));
  const agent = new far.Agent({ keepAlive: true, ca: tls.ca, servername: 'node.test' });
  own.createServer(tls, (request, response) => {
    const { method, url: path, headers } = request;
    const answered = (answer) => answer.pipe(response.writeHead(answer.statusCode, answer.headers));
    request.pipe(far.request({ host: '127.0.0.1', port: ${next}, agent, method, path, headers }, answered));
  }).listen(${port}, '127.0.0.1', () => console.log('up'));`;

/** As a browser does, over a few connections that it keeps. */
async function visitAll(port, host) {
  const agent = new Agent({ keepAlive: true });
  const visit = async () => {
    const answer = await new Promise((resolve, reject) =>
      get({ host: '127.0.0.1', port, agent, headers: { host } }, resolve).on('error', reject),
    );
    assert.equal(Buffer.concat(await answer.toArray()).length, 2000);
  };
  return timed(() => atOnce(REQUESTS, VISITORS, visit)).finally(() => agent.destroy());
}

export async function previews(cluster) {
  const turn = await cluster.casulo.beginTurn(cluster.conversation());
  await readUntil(await turn.spawn(`exec node -e '${server(3000)}'`, { background: true }), 'up');
  const link = new URL((await turn.exposePort(3000)).url);
  const authority = await newAuthority('Bench');
  const ports = [await freePort(), await freePort(), await freePort(), await freePort()];
  const programs = [
    proxy(ports[0], ports[1], { ca: authority.pem }),
    proxy(ports[1], ports[2], await authority.certify('node.test')),
    proxy(ports[2], ports[3]),
    server(ports[3]),
  ].map((script) => new Program(process.execPath, ['-e', script]));
  try {
    await Promise.all(programs.map((program) => program.says('up')));
    const times = await sideBySide(
      { rounds: 3 },
      () => visitAll(link.port, link.host),
      () => visitAll(ports[0], 'localhost'),
    );
    return [row('Preview requests, beside bare proxies', times, (ms) => `${Math.round((REQUESTS * 1000) / ms)}/s`)];
  } finally {
    await Promise.all(programs.map((program) => program.stop()));
  }
}
