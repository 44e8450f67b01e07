import { once } from 'node:events';
import { connect, createServer } from 'node:net';

/** A way to a loopback server whose answers can be held back, and whose connections can be cut. */
export async function faultyLink(address) {
  const [host, port] = address.split(':');
  const pairs = new Set();
  let down = false;
  const server = createServer((near) => {
    if (down) return near.destroy();
    const far = connect(port, host);
    const pair = { near, far };
    pairs.add(pair);
    const close = () => (pairs.delete(pair), near.destroy(), far.destroy());
    for (const end of [near, far]) end.on('error', close).on('close', close);
    near.pipe(far).pipe(near);
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  const cut = () => ((down = true), pairs.forEach(({ near }) => near.destroy()));
  return {
    url: `http://127.0.0.1:${server.address().port}`,
    holdAnswers: () => pairs.forEach(({ near, far }) => far.unpipe(near)),
    passAnswers: () => pairs.forEach(({ near, far }) => far.pipe(near)),
    cut,
    mend: () => (down = false),
    close: () => (cut(), server.close()),
  };
}
