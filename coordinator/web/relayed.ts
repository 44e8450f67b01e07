import { createServer } from 'node:http';
import type { TLSSocket } from 'node:tls';
import { type HttpHandler, serveHttp } from '../../gateway/web/listener.js';
import type { ConnectionHandler } from '../../shared/rpc/port.js';
import { keyIdOf } from '../credentials/node-keys.js';
import type { Gateways } from '../links/gateways.js';

/** Serves the requests that gateways pass on, such as the console's. A certificate counts only while its gateway is connected. */
export function relayedTo(handler: HttpHandler, gateways: Gateways): ConnectionHandler<TLSSocket> {
  const server = serveHttp(createServer(), () => handler);
  return (socket) => {
    const key = socket.getPeerX509Certificate()?.publicKey;
    const over = key && gateways.find(keyIdOf(key))?.over;
    const cut = (): void => void socket.destroy();
    if (!over) return cut();
    over.addEventListener('abort', cut);
    socket.once('close', () => over.removeEventListener('abort', cut));
    server.emit('connection', socket);
  };
}
