// nice-grpc-web would replace this protocol, and docs/performance.md says why it does not.
import type { Duplex } from 'node:stream';
import type { WebSocket } from 'ws';
import { TokenRole } from '../../shared/api.js';
import { systemClock as clock } from '../../shared/clock.js';
import { ConsoleCall, type Part } from '../../shared/console-call.js';
import { Frame, HEARTBEAT_MS } from '../../shared/console-protocol.js';
import { CasuloError } from '../../shared/errors.js';
import { LIMITS } from '../../shared/limits.js';
import { encode } from '../../shared/rpc/definition.js';
import { cancelled } from '../../shared/rpc/status.js';
import { onAbort } from '../../shared/signals.js';
import { MIB } from '../../shared/units.js';
import type { Tokens } from '../credentials/tokens.js';
import type { ConsoleRoutes } from './console-routes.js';

/** A terminal whose page has vanished would keep its computer awake. */
const SILENT_BEATS = 30;
const SIGN_IN_BEATS = (LIMITS.consoleSignIn.seconds * 1000) / HEARTBEAT_MS;
/** More than all of a page's calls have room for, so only one that does not read its socket gets here. */
const MAX_UNSENT_BYTES = LIMITS.consoleCalls * MIB;

/** One page's socket, and the calls on it. */
export class ConsoleSocket {
  private readonly calls = new Map<number, ConsoleCall>();
  private readonly closed = new AbortController();
  private authorization?: string;
  private signedIn = false;
  private silentBeats = 0;

  constructor(
    private readonly socket: WebSocket,
    private readonly tokens: Tokens,
    private readonly routes: ConsoleRoutes,
    private readonly onSignIn: () => void,
  ) {}

  /** `transport` is the connection under the socket. */
  serve(transport: Duplex): void {
    const stopBeating = clock.every(HEARTBEAT_MS, () => this.beat());
    const heard = (): void => void (this.signedIn && (this.silentBeats = 0));
    // Counted here, so that pings and unfinished frames count too. The socket has already handled each piece.
    let receivedBytes = 0;
    transport.on('data', ({ length }: Buffer) => {
      if (!this.signedIn && (receivedBytes += length) > LIMITS.consoleSignIn.bytes) this.socket.terminate();
    });
    this.socket
      .on('error', () => undefined)
      .on('pong', heard)
      .on('message', (bytes: Buffer) => {
        heard();
        try {
          this.receive(Frame.decode(bytes));
        } catch {
          this.socket.terminate();
        }
      })
      .once('close', () => {
        stopBeating();
        this.closed.abort();
        this.cancelAll();
      });
  }

  private beat(): void {
    if (++this.silentBeats > (this.signedIn ? SILENT_BEATS : SIGN_IN_BEATS)) return this.socket.terminate();
    if (!this.signedIn || !this.checkToken()) return;
    // A browser answers a ping even while it holds a hidden page's timers back, but does not show it to the page.
    this.socket.ping();
    this.send(0);
  }

  /** Closes the socket unless its token is good. Then it returns the signal of that token's revocation. */
  private checkToken(): AbortSignal | undefined {
    try {
      return this.tokens.check(this.authorization, TokenRole.CALLER).revoked.signal;
    } catch (error) {
      this.refuse(0, error);
      this.socket.close();
      this.cancelAll();
      return undefined;
    }
  }

  private signIn(authorization: string): void {
    this.authorization = authorization;
    const revoked = this.checkToken();
    if (!revoked) return;
    onAbort(revoked, () => this.checkToken(), this.closed.signal);
    this.signedIn = true;
    this.onSignIn();
  }

  private receive({ call: id, part, tenant }: Frame): void {
    if (this.socket.readyState !== this.socket.OPEN) return;
    if (!this.signedIn) return part?.$case === 'authorization' ? this.signIn(part.value) : this.socket.terminate();
    if (!part) return;
    if (part.$case === 'authorization') return this.socket.terminate();
    const call = this.calls.get(id);
    if (part.$case === 'method') return call ? this.socket.terminate() : void this.answer(id, part.value, tenant);
    if (part.$case === 'refusal') return call?.fail(cancelled());
    if (call && !call.receive(part)) this.socket.terminate();
  }

  private async answer(id: number, path: string, tenant: string): Promise<void> {
    const call = new ConsoleCall((part) => this.send(id, part));
    try {
      if (this.calls.size >= LIMITS.consoleCalls)
        throw new CasuloError('LIMIT_EXCEEDED', `The page has ${this.calls.size} calls open. Wait for some to end.`);
      this.calls.set(id, call);
      for await (const message of this.routes.call(
        path,
        { authorization: this.authorization, tenant },
        call.read(),
        call.signal,
      ))
        await call.write(message);
      this.send(id, { $case: 'end', value: true });
    } catch (error) {
      this.refuse(id, error);
      call.fail(cancelled());
    } finally {
      this.calls.delete(id);
    }
  }

  private cancelAll(): void {
    for (const call of this.calls.values()) call.fail(cancelled());
  }

  private refuse(id: number, error: unknown): void {
    const { reason, message } = error as CasuloError;
    this.send(id, { $case: 'refusal', value: { reason, message } });
  }

  private send(call: number, part?: Part): void {
    if (this.socket.bufferedAmount > MAX_UNSENT_BYTES) this.socket.terminate();
    else this.socket.send(encode(Frame, { call, part }));
  }
}
