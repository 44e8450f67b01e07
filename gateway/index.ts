import type { IncomingMessage } from 'node:http';
import { hostname } from 'node:os';
import { systemClock as clock } from '../shared/clock.js';
import { steadyHeap } from '../shared/heap.js';
import type { Log } from '../shared/log.js';
import { PROTOCOL } from '../shared/node-protocol.js';
import { packageVersion } from '../shared/package-root.js';
import { type Endpoint, formatEndpoint, type ListenerSecurity, requireSecurity } from '../shared/rpc/listen.js';
import { Teardown } from '../shared/teardown.js';
import { Relay } from './relay.js';
import { Uplink, type UplinkOptions } from './uplink.js';
import { previewLabelOf } from './web/hosts.js';
import { LinkServer } from './web/link-server.js';
import { type HttpHandler, HttpListener, showing } from './web/listener.js';
import { NO_COORDINATOR } from './web/notice.js';

const TEXT = { 'content-type': 'text/plain' };

export interface GatewaySettings extends Pick<UplinkOptions, 'addresses' | 'token' | 'caFingerprint'> {
  httpListen: Endpoint;
  security: ListenerSecurity;
}

export interface Gateway {
  httpUrl: string;
  /** Resolves with the links' public address, once a coordinator has said it. Rejects if one refuses the gateway. */
  joined: Promise<URL>;
  stop(): Promise<void>;
}

export function startGateway(settings: GatewaySettings, log: Log): Promise<Gateway> {
  steadyHeap();
  return Teardown.guard(async (teardown) => {
    const { httpListen, security } = settings;
    requireSecurity('--http-listen', httpListen, security);
    const http = await HttpListener.open(httpListen, security, showing(NO_COORDINATOR));
    teardown.add(() => http.close());
    const address = formatEndpoint(http.endpoint);
    const hello = { protocol: PROTOCOL, version: packageVersion(), hostname: hostname(), address };
    const uplink = new Uplink(clock, log, { ...settings, hello, connections: (): number => links.connections });
    teardown.add(() => uplink.stop());
    const [links, relay] = [new LinkServer(uplink), new Relay(uplink)];
    teardown.add(() => relay.close());
    const joined = uplink.joined.then(() => {
      http.setHandler(routing(uplink, links, relay));
      return uplink.site.publicUrl;
    });
    return { httpUrl: http.url, joined, stop: () => teardown.run() };
  });
}

function routing(uplink: Uplink, links: LinkServer, relay: Relay): HttpHandler {
  const handlerOf = (request: IncomingMessage): HttpHandler => (links.recognises(request) ? links : relay);
  return {
    onUpgrade: (upgrade) => handlerOf(upgrade.request).onUpgrade(upgrade),
    onRequest(request, response) {
      const { url = '', headers } = request;
      if (url.split('?')[0] !== '/healthz' || previewLabelOf(headers.host, uplink.site) !== undefined)
        handlerOf(request).onRequest(request, response);
      else if (uplink.serving) response.writeHead(200, TEXT).end('ok\n');
      else response.writeHead(503, TEXT).end("No coordinator is active, or none takes this gateway's token.\n");
    },
  };
}
