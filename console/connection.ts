// The page's one socket to the coordinator, which comes back by itself.
import { ConsoleCall, type Part } from '../shared/console-call.js';
import { Frame, HEARTBEAT_MS } from '../shared/console-protocol.js';
import { session } from './session.js';

/** Beats are counted instead of time, so that a page that was itself frozen does not blame the coordinator. */
const SILENT_BEATS = { said: 4, givenUp: 15 };

export class Refused extends Error {
  constructor(
    readonly reason: string,
    message: string,
  ) {
    super(message);
  }
}

/** The call may or may not have had its effect. */
export class Disconnected extends Refused {
  constructor() {
    super('UNAVAILABLE', 'The connection to the coordinator was lost.');
  }
}

/** `connection` fires on the window when this changes. */
export const coordinator = {
  /** Set while it is not answering. */
  awaySince: undefined as Date | undefined,
};

function noteAway(since: Date | undefined): void {
  if (!since === !coordinator.awaySince) return;
  coordinator.awaySince = since;
  dispatchEvent(new Event('connection'));
}

class Connection {
  private readonly socket = new WebSocket(new URL('socket', location.href).href.replace(/^http/, 'ws'));
  private readonly calls = new Map<number, ConsoleCall>();
  private readonly unsent: Uint8Array<ArrayBuffer>[] = [];
  private lastId = 0;
  private silentBeats = 0;
  private heardAt = new Date();
  closed = false;

  constructor() {
    const { socket } = this;
    socket.binaryType = 'arraybuffer';
    socket.onopen = () => this.unsent.splice(0).forEach((frame) => socket.send(frame));
    socket.onmessage = ({ data }: MessageEvent<ArrayBuffer>) => this.receive(Frame.decode(new Uint8Array(data)));
    socket.onclose = () => this.lose();
    this.send(0, { $case: 'authorization', value: session.authorization });
  }

  /** `close` cancels the call, unless it is over. */
  open(method: string, tenant: string): { call: ConsoleCall; endRequests: () => void; close: () => void } {
    const id = ++this.lastId;
    const send = (part: Part): void => void (this.calls.has(id) && this.send(id, part));
    const call = new ConsoleCall(send);
    this.calls.set(id, call);
    this.send(id, { $case: 'method', value: method }, tenant);
    const close = (): void => {
      const cancelled = new Refused('CANCELLED', 'The call was cancelled.');
      send({ $case: 'refusal', value: cancelled });
      this.calls.delete(id);
      call.fail(cancelled);
    };
    return { call, endRequests: () => send({ $case: 'end', value: true }), close };
  }

  beat(): void {
    if (++this.silentBeats > SILENT_BEATS.said) noteAway(this.heardAt);
    if (this.silentBeats > SILENT_BEATS.givenUp) this.lose();
  }

  close(): void {
    this.closed = true;
    this.socket.onclose = this.socket.onmessage = null;
    this.socket.close();
    for (const call of this.calls.values()) call.fail(new Disconnected());
    this.calls.clear();
  }

  private lose(): void {
    noteAway(this.heardAt);
    this.close();
  }

  private receive({ call: id, part }: Frame): void {
    [this.silentBeats, this.heardAt] = [0, new Date()];
    noteAway(undefined);
    if (!part) return;
    const call = this.calls.get(id);
    if (part.$case === 'end' || part.$case === 'refusal') this.calls.delete(id);
    if (part.$case !== 'refusal') return void call?.receive(part);
    const { reason, message } = part.value;
    if (id === 0 || reason === 'UNAUTHENTICATED') session.set(null, message);
    call?.fail(new Refused(reason, message));
  }

  private send(call: number, part: Part, tenant = ''): void {
    const frame = Frame.encode({ call, tenant, part }).finish();
    if (this.socket.readyState === WebSocket.CONNECTING) this.unsent.push(frame);
    else this.socket.send(frame);
  }
}

let current: Connection | undefined;

export function connection(): Connection {
  if (!session.token) throw new Refused('UNAUTHENTICATED', 'You have signed out.');
  if (!current || current.closed) current = new Connection();
  return current;
}

export function stayConnected(): void {
  addEventListener('session', () => {
    current?.close();
    noteAway(undefined);
  });
  setInterval(() => session.token && connection().beat(), HEARTBEAT_MS);
}
