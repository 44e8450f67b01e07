import { createServer, type RequestListener, type Server } from 'node:http';
import { createServer as createTlsServer } from 'node:https';
import type { ListenerSecurity } from '../../shared/rpc/listen.js';

/** A health check for load balancers that do not speak gRPC. */
export function createHttpServer({ tls }: ListenerSecurity): Server {
  const handle: RequestListener = (request, response) => {
    const healthy = request.url === '/healthz';
    response.writeHead(healthy ? 200 : 404, { 'content-type': 'text/plain; charset=utf-8' });
    response.end(healthy ? 'ok\n' : 'This is Casulo. Its API is gRPC, on another port. Its health is at /healthz.\n');
  };
  return tls ? createTlsServer(tls, handle) : createServer(handle);
}
