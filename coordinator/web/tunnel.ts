import { Duplex, PassThrough } from 'node:stream';
import { CHUNK_BYTES } from '../../shared/limits.js';
import type { TunnelRequest } from '../../shared/node-protocol.js';
import { firstAndRest } from '../../shared/rpc/streams.js';
import type { NodeLink } from '../nodes/node.js';

/** The port that stands for the screen. */
export const SCREEN_PORT = 0;

/** A connection into a computer, through its node agent and guest, as a socket. It is destroyed when the signal aborts. */
export async function openTunnel(
  { inside }: NodeLink,
  computerId: string,
  port: number,
  signal: AbortSignal,
): Promise<Duplex> {
  const outgoing = new PassThrough();
  const closed = new AbortController();
  const close = (): void => {
    signal.removeEventListener('abort', close);
    closed.abort();
    outgoing.destroy();
  };
  signal.addEventListener('abort', close);
  if (signal.aborted) close();

  async function* requests(): AsyncGenerator<Partial<TunnelRequest>> {
    yield { computerId, port };
    for await (const data of outgoing as AsyncIterable<Buffer>) {
      for (let at = 0; at < data.length; at += CHUNK_BYTES) yield { data: data.subarray(at, at + CHUNK_BYTES) };
    }
  }
  const [, answers] = await firstAndRest(inside.tunnel(requests(), { signal: closed.signal })).catch(
    (error: unknown) => {
      close();
      throw error;
    },
  );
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
      close();
      done(error);
    },
  });
  closed.signal.addEventListener('abort', () => socket.destroy());
  return socket.on('error', () => undefined);
}
