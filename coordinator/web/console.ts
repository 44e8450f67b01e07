import { type WebSocket, WebSocketServer } from 'ws';
import type { TokenRole } from '../../shared/api.js';
import { LIMITS } from '../../shared/limits.js';
import type { Service } from '../../shared/rpc/definition.js';
import type { ServeOptions } from '../../shared/rpc/serve.js';
import type { Caller, Gate, Served } from '../api/gate.js';
import type { Tokens } from '../credentials/tokens.js';
import { ConsoleDownloads } from './console-downloads.js';
import { ConsoleRoutes } from './console-routes.js';
import { ConsoleSocket } from './console-socket.js';
import { Page } from '../../gateway/web/page.js';
import type { Upgrade } from '../../gateway/web/upgrade.js';

/** The console's page, which holds no data, and the calls that it makes with a token. */
export class WebConsole {
  private readonly sockets = new WebSocketServer({
    noServer: true,
    maxPayload: LIMITS.messageBytes,
    clientTracking: false,
  });
  /** The sockets that have not signed in yet, oldest first. */
  private readonly anonymous = new Set<WebSocket>();
  private readonly routes: ConsoleRoutes;
  readonly downloads: ConsoleDownloads;
  readonly page: Page;

  constructor(
    private readonly tokens: Tokens,
    gate: Gate,
    options: Omit<ServeOptions<Caller>, 'guard'>,
    /** Where the live screen's page is. */
    publicUrl: URL,
  ) {
    this.routes = new ConsoleRoutes(gate, options);
    this.downloads = new ConsoleDownloads(tokens, this.routes);
    // The terminal sets styles of its own.
    const policy = `default-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:; frame-src ${publicUrl.origin}; frame-ancestors 'none'; form-action 'none'; base-uri 'none'`;
    this.page = new Page('dist/pages/console', ['index.html', 'main.js', 'main.css'], policy);
  }

  offer<S extends Service>(service: S, handlers: Served<S>, role: TokenRole): void {
    this.routes.offer(service, handlers, role);
  }

  /** Any site may open the socket: it gives nothing without the token, which no browser sends by itself. */
  accept({ request, socket, head }: Upgrade): void {
    this.sockets.handleUpgrade(request, socket, head, (accepted) => {
      const forget = (): void => void this.anonymous.delete(accepted);
      this.anonymous.add(accepted.once('close', forget));
      // A page signs in at once. Refusing the newest instead would let idle sockets keep it out.
      for (const oldest of this.anonymous) {
        if (this.anonymous.size <= LIMITS.consoleSignIn.sockets) break;
        this.anonymous.delete(oldest);
        oldest.terminate();
      }
      new ConsoleSocket(accepted, this.tokens, this.routes, forget).serve(socket);
    });
  }
}
