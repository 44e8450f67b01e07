// Runs in a computer, in its guest's place. Its argument says how it misbehaves. It starts as a sound guest would.
const { randomBytes } = process.getBuiltinModule('node:crypto');
const { createServer } = process.getBuiltinModule('node:http2');

const frame = (body) =>
  Buffer.concat([Buffer.from([0, ...Buffer.from(body.length.toString(16).padStart(8, '0'), 'hex')]), body]);
const field = (number, body) => Buffer.concat([Buffer.from([number * 8 + 2, body.length]), body]);
const text = () => Buffer.from(randomBytes(20).toString('hex'));
const EMPTY = frame(Buffer.alloc(0));

function flood(stream, next) {
  const write = () => {
    while (!stream.destroyed && stream.write(next()));
  };
  stream.on('drain', write);
  write();
}

/** Signals, pauses and pages to open. */
const news = () => {
  const one = () => [
    field(3, text()),
    field(4, Buffer.concat([field(1, text()), field(2, text())])),
    field(5, field(1, text())),
  ];
  return frame(Buffer.concat(Array.from({ length: 1000 }, one).flat()));
};

const HABITS = {
  silent: () => {},
  garbage: (stream) => flood(stream, () => frame(Buffer.alloc(1000, 0xff))),
  huge: (stream) => flood(stream, () => frame(Buffer.alloc(4_000_000))),
  empty: (stream) => flood(stream, () => Buffer.concat(Array(1000).fill(EMPTY))),
  chatty: (stream, method) => (method === 'Watch' ? flood(stream, news) : undefined),
  liar(stream, method) {
    if (method === 'Watch') return;
    stream.once('wantTrailers', () =>
      stream.sendTrailers({ 'grpc-status': 16, 'grpc-message': 'x'.repeat(7000), 'casulo-reason': 'UNAUTHENTICATED' }),
    );
    stream.end();
  },
};

createServer()
  .once('stream', () => console.log('called'))
  .on('stream', (stream, headers) => {
    const method = headers[':path'].split('/').pop();
    stream.on('error', () => {}).resume();
    stream.respond({ ':status': 200, 'content-type': 'application/grpc' }, { waitForTrailers: true });
    if (method === 'Watch') stream.write(EMPTY);
    HABITS[process.argv[2]](stream, method);
  })
  .listen('/.casulo/guest.sock', () => console.log('listening'));
