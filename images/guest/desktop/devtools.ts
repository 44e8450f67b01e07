import { EventEmitter, once } from 'node:events';
import { WebSocket } from 'ws';

const ANSWER_MS = 15_000;

interface Answer {
  id?: number;
  result?: unknown;
  error?: { message: string };
}

interface Event {
  method?: string;
  params?: unknown;
  sessionId?: string;
}

/** The few calls that the guest makes on Chromium's debugging socket. */
export class DevTools {
  readonly closed: Promise<void>;
  private nextId = 1;
  private readonly events = new EventEmitter();
  private readonly waiting = new Map<number, (answer: Answer) => void>();

  private constructor(
    private readonly socket: WebSocket,
    readonly port: number,
    readonly path: string,
  ) {
    socket.on('message', (data: Buffer) => {
      const message = JSON.parse(data.toString()) as Answer & Event;
      if (message.method) this.events.emit(message.method, message.params, message.sessionId);
      else this.waiting.get(message.id ?? 0)?.(message);
    });
    this.closed = new Promise((resolve) => socket.once('close', () => resolve()));
    socket.on('close', () => this.waiting.forEach((settle) => settle({ error: { message: 'the browser closed' } })));
  }

  static async connect(port: number, path: string): Promise<DevTools> {
    const socket = new WebSocket(`ws://127.0.0.1:${port}${path}`, { handshakeTimeout: ANSWER_MS }).on(
      'error',
      () => undefined,
    );
    await once(socket, 'open');
    return new DevTools(socket, port, path);
  }

  get open(): boolean {
    return this.socket.readyState === WebSocket.OPEN;
  }

  close(): void {
    this.socket.terminate();
  }

  call<Result>(method: string, params: object = {}, sessionId?: string, timeoutMs = ANSWER_MS): Promise<Result> {
    const id = this.nextId++;
    return new Promise((resolve, reject) => {
      const settle = ({ result, error }: Answer): void => {
        clearTimeout(timer);
        this.waiting.delete(id);
        if (error) reject(new Error(error.message));
        else resolve(result as Result);
      };
      const timer = setTimeout(() => settle({ error: { message: `${method} got no answer` } }), timeoutMs);
      this.waiting.set(id, settle);
      this.socket.send(JSON.stringify({ id, method, params, sessionId }), (error) => error && settle({ error }));
    });
  }

  /** Listens until the signal aborts. */
  on<Params>(event: string, listener: (params: Params, sessionId?: string) => unknown, signal?: AbortSignal): void {
    this.events.on(event, listener);
    signal?.addEventListener('abort', () => this.events.off(event, listener));
  }

  /** The ids of the tabs, the one in front first. */
  async pages(): Promise<string[]> {
    const response = await fetch(`http://127.0.0.1:${this.port}/json/list`, { signal: AbortSignal.timeout(ANSWER_MS) });
    return ((await response.json()) as { id: string; type: string }[])
      .filter(({ type }) => type === 'page')
      .map(({ id }) => id);
  }

  /** Returns the session's id. */
  async attach(targetId: string): Promise<string> {
    return (await this.call<{ sessionId: string }>('Target.attachToTarget', { targetId, flatten: true })).sessionId;
  }

  async detach(sessionId: string): Promise<void> {
    await this.call('Target.detachFromTarget', { sessionId }).catch(() => undefined);
  }

  async inPage<T>(targetId: string, step: (sessionId: string) => Promise<T>): Promise<T> {
    const sessionId = await this.attach(targetId);
    try {
      return await step(sessionId);
    } finally {
      void this.detach(sessionId);
    }
  }

  /** Undefined if the page does not say in time, as when a dialog blocks it. */
  async evaluate(expression: string, sessionId: string, timeoutMs: number): Promise<unknown> {
    const params = { expression, awaitPromise: true };
    const answer = this.call<{ result: { value?: unknown } }>('Runtime.evaluate', params, sessionId, timeoutMs);
    return (await answer.catch(() => undefined))?.result.value;
  }
}
