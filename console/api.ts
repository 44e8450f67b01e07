import * as v1 from '../shared/api.js';
import { ConsoleServiceDefinition, FRAME, FRAME_HEAD_BYTES, type Refusal } from '../shared/console-protocol.js';
import type { Stub } from '../shared/rpc/channel.js';
import type { Method, Service } from '../shared/rpc/definition.js';

const TOKEN_KEY = 'casulo-token';

export class Refused extends Error {
  constructor(
    readonly reason: string,
    message: string,
  ) {
    super(message);
  }
}

/** Kept for this tab only. `session-ending` fires on the window while the old token still serves, and then `session`. */
export const session = {
  notice: '',
  get token(): string | null {
    return sessionStorage.getItem(TOKEN_KEY);
  },
  set(token: string | null, notice = ''): void {
    dispatchEvent(new Event('session-ending'));
    if (token) sessionStorage.setItem(TOKEN_KEY, token);
    else sessionStorage.removeItem(TOKEN_KEY);
    this.notice = notice;
    dispatchEvent(new Event('session'));
  },
};

async function* call(service: Service, method: Method, request: unknown, signal?: AbortSignal): AsyncGenerator {
  const away = (): never => {
    throw new Refused('UNAVAILABLE', 'The coordinator is not answering, or is standing by.');
  };
  const { requestType, responseType } = method;
  const response = await fetch(`api/${service.fullName}/${method.name}`, {
    method: 'POST',
    headers: { authorization: `Bearer ${encodeURI(session.token ?? '')}` },
    body: requestType.encode(requestType.fromPartial(request as never)).finish(),
    signal,
    // The page sends this one as it closes.
    keepalive: method.name === 'KillProcess',
  }).catch(away);
  const reader = (response.ok && response.body?.getReader()) || away();
  let bytes = new Uint8Array();
  async function take(count: number): Promise<Uint8Array> {
    while (bytes.length < count) {
      const part = (await reader.read().catch(away)).value ?? away();
      const joined = new Uint8Array(bytes.length + part.length);
      joined.set(bytes);
      joined.set(part, bytes.length);
      bytes = joined;
    }
    const taken = bytes.slice(0, count);
    bytes = bytes.subarray(count);
    return taken;
  }
  try {
    for (;;) {
      const head = new DataView((await take(FRAME_HEAD_BYTES)).buffer);
      const [kind, body] = [head.getUint8(0), await take(head.getUint32(1))];
      if (kind === FRAME.end) return;
      if (kind === FRAME.message) yield responseType.decode(body);
      if (kind !== FRAME.refusal) continue;
      const { reason, message } = JSON.parse(new TextDecoder().decode(body)) as Refusal;
      if (reason === 'UNAUTHENTICATED') session.set(null, message);
      throw new Refused(reason, message);
    }
  } finally {
    reader.cancel().catch(() => undefined);
  }
}

async function only(messages: AsyncIterable<unknown>): Promise<unknown> {
  let answer: unknown;
  for await (answer of messages);
  return answer;
}

function stub<S extends Service>(service: S): Stub<S> {
  const callers = Object.entries(service.methods).map(([name, method]) => [
    name,
    (request: unknown, options?: { signal?: AbortSignal }): unknown => {
      const messages = call(service, method, request, options?.signal);
      return method.responseStream ? messages : only(messages);
    },
  ]);
  return Object.fromEntries(callers) as Stub<S>;
}

export const api = {
  agents: stub(v1.AgentServiceDefinition),
  turns: stub(v1.TurnServiceDefinition),
  computers: stub(v1.ComputerServiceDefinition),
  processes: stub(v1.ProcessServiceDefinition),
  files: stub(v1.FileServiceDefinition),
  screens: stub(v1.ScreenServiceDefinition),
  fleet: stub(v1.FleetServiceDefinition),
  console: stub(ConsoleServiceDefinition),
};
