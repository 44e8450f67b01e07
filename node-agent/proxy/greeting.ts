// Tells from a connection's first bytes whether it carries a name.
import { METHODS } from 'node:http';
import type { Socket } from 'node:net';
import { getExtensionData, readTlsClientHello } from 'read-tls-client-hello';
import { plainName } from '../../shared/hosts.js';

const TLS_HANDSHAKE = 0x16;
const LONGEST_LINE = 64 * 1024;

export type Greeting = { is: 'tls'; name?: string } | { is: 'http' | 'ssh' | 'other' };

/** Resolves once the socket has bytes to read, or has ended. It takes none of them. */
export function spoken(socket: Socket, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const done = (): void => {
      socket.off('readable', done).off('close', done);
      signal?.removeEventListener('abort', done);
      resolve();
    };
    socket.on('readable', done).on('close', done);
    signal?.addEventListener('abort', done);
    if (socket.destroyed || socket.readableEnded || signal?.aborted) done();
  });
}

/** Leaves the bytes in the socket. Throws if they are a TLS hello that cannot be read. */
export async function readGreeting(socket: Socket): Promise<Greeting> {
  let [seen, kind]: [Buffer, Greeting['is']?] = [Buffer.alloc(0)];
  while (!kind) {
    let data = socket.read() as Buffer | null;
    if (!data) data = await spoken(socket).then(() => socket.read() as Buffer | null);
    if (!data && (socket.destroyed || socket.readableEnded)) throw new Error('it has closed');
    if (data) kind = kindOf((seen = Buffer.concat([seen, data])));
  }
  socket.unshift(seen);
  if (kind !== 'tls') return { is: kind };
  const hello = await readTlsClientHello(socket);
  const sni = getExtensionData(hello, 'server_name');
  if (sni === null) throw new Error('its name cannot be read');
  return { is: 'tls', name: sni?.serverName && plainName(sni.serverName) };
}

/** Undefined while it is too soon to say. A request that it takes for HTTP is then read by Node's own parser. */
export function kindOf(bytes: Buffer): Greeting['is'] | undefined {
  if (bytes[0] === TLS_HANDSHAKE) return 'tls';
  if (bytes.length >= LONGEST_LINE && !bytes.includes('\n')) return 'other';
  // Servers skip empty lines before a request.
  const text = bytes.toString('latin1', 0, LONGEST_LINE).replace(/^[\r\n]{1,16}/, '');
  const start = ['SSH-', ...METHODS.map((method) => `${method} `)].find((each) =>
    each.startsWith(text.slice(0, each.length)),
  );
  if (!start) return 'other';
  if (text.length < start.length) return undefined;
  if (start === 'SSH-') return 'ssh';
  const [line = '', rest] = text.split('\n', 2);
  if (rest === undefined && bytes.length < LONGEST_LINE) return undefined;
  return /\sHTTP\/1\.\d\s*$/.test(line) ? 'http' : 'other';
}
