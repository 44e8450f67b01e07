import type { IncomingHttpHeaders, IncomingMessage } from 'node:http';
import type { Duplex } from 'node:stream';

export interface Upgrade {
  request: IncomingMessage;
  socket: Duplex;
  /** What arrived after the request. */
  head: Buffer;
}

/** Joins the visitor to a server, which makes the handshake itself. */
export function splice(
  { request, socket, head }: Upgrade,
  server: Duplex,
  path: string,
  headers: IncomingHttpHeaders,
): void {
  const all = Object.entries({ ...headers, connection: 'Upgrade', upgrade: request.headers.upgrade });
  const lines = all.flatMap(([name, values]) => [values ?? []].flat().map((value) => `${name}: ${value}\r\n`));
  server.write(`${request.method} ${path} HTTP/1.1\r\n${lines.join('')}\r\n`, 'latin1');
  if (head.length > 0) server.write(head);
  socket.pipe(server).pipe(socket);
  server.once('close', () => socket.end(() => socket.destroy()));
}
