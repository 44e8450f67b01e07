import { addAbortSignal, Duplex, PassThrough } from 'node:stream';
import { atMost, systemClock } from '../../shared/clock.js';
import { CHUNK_BYTES } from '../../shared/limits.js';
import type { TunnelRequest } from '../../shared/node-protocol.js';
import { firstAndRest } from '../../shared/rpc/streams.js';
import type { Way } from '../visit.js';

/** The port that stands for the screen. */
export const SCREEN_PORT = 0;
/** How long a closed tunnel waits for its server to close too. */
const CLOSE_MS = 1000;

/** A connection into a computer, through its node agent and guest, as a socket. It is destroyed when the signal aborts. */
export async function openTunnel(
  { inside }: Pick<Way, 'inside'>,
  computerId: string,
  port: number,
  signal: AbortSignal,
): Promise<Duplex> {
  const outgoing = new PassThrough().on('error', () => undefined);
  const call = new AbortController();
  const cancel = (): void => {
    call.abort();
    outgoing.destroy();
  };
  signal.addEventListener('abort', cancel);
  if (signal.aborted) cancel();

  async function* requests(): AsyncGenerator<Partial<TunnelRequest>> {
    yield { computerId, port };
    for await (const data of outgoing as AsyncIterable<Buffer>) {
      for (let at = 0; at < data.length; at += CHUNK_BYTES) yield { data: data.subarray(at, at + CHUNK_BYTES) };
    }
  }
  // The channel reads `computerId`, to give each computer its share of the large flow-control windows.
  const messages = Object.assign(requests(), { computerId });
  const [, answers] = await firstAndRest(inside.tunnel(messages, { signal: call.signal }))
    .catch((error: unknown) => {
      cancel();
      throw error;
    })
    .finally(() => signal.removeEventListener('abort', cancel));
  const incoming = answers[Symbol.asyncIterator]();
  const socket = new Duplex({
    allowHalfOpen: false,
    write: (data: Buffer, _, done) => void outgoing.write(data, () => done()),
    final: (done) => void outgoing.end(() => done()),
    read() {
      incoming.next().then(
        (next) => this.push(next.done ? null : next.value.data),
        (error: Error) => this.destroy(error),
      );
    },
    destroy(error, done) {
      // Too many cancelled calls close the gRPC connection, so wait first. Most servers close when their client does.
      outgoing.end();
      const serverClosed = incoming.next().catch(() => undefined);
      void atMost(systemClock, CLOSE_MS, serverClosed).then(cancel);
      done(error);
    },
  });
  socket.on('error', () => undefined);
  return addAbortSignal(signal, socket);
}
