import * as v1 from '../shared/api.js';
import { ConsoleServiceDefinition } from '../shared/console-protocol.js';
import type { Stub } from '../shared/rpc/channel.js';
import type { Method, Service } from '../shared/rpc/definition.js';
import { namedTenant } from './address.js';
import { connection } from './connection.js';

interface Place {
  tenant: string;
  signal?: AbortSignal;
}

async function* invoke(service: Service, method: Method, request: unknown, { tenant, signal }: Place): AsyncGenerator {
  signal?.throwIfAborted();
  const { requestType, responseType } = method;
  const { call, endRequests, close } = connection().open(`/${service.fullName}/${method.name}`, tenant);
  const sendAll = async (): Promise<void> => {
    for await (const message of method.requestStream ? (request as AsyncIterable<unknown>) : [request])
      await call.write(requestType.encode(requestType.fromPartial(message as never)).finish());
    endRequests();
  };
  signal?.addEventListener('abort', close);
  try {
    sendAll().catch((error: Error) => call.fail(error));
    for await (const message of call.read()) {
      signal?.throwIfAborted();
      yield responseType.decode(message);
    }
  } finally {
    signal?.removeEventListener('abort', close);
    close();
  }
}

async function only(messages: AsyncIterable<unknown>): Promise<unknown> {
  let answer: unknown;
  for await (answer of messages);
  return answer;
}

/** Without a `tenant`, each call acts in the one that the address names at the time. */
export function stub<S extends Service>(service: S, tenant?: string): Stub<S> {
  const callers = Object.entries(service.methods).map(([name, method]) => [
    name,
    (request: unknown, options?: { signal?: AbortSignal }): unknown => {
      const messages = invoke(service, method, request, { tenant: tenant ?? namedTenant(), signal: options?.signal });
      return method.responseStream ? messages : only(messages);
    },
  ]);
  return Object.fromEntries(callers) as Stub<S>;
}

/** `crypto.randomUUID` is missing from a page that came over plain HTTP. */
export const newRequestId = (): string => crypto.getRandomValues(new BigUint64Array(2)).join('-');

export const api = {
  agents: stub(v1.AgentServiceDefinition),
  turns: stub(v1.TurnServiceDefinition),
  computers: stub(v1.ComputerServiceDefinition),
  processes: stub(v1.ProcessServiceDefinition),
  files: stub(v1.FileServiceDefinition),
  code: stub(v1.CodeServiceDefinition),
  links: stub(v1.LinkServiceDefinition),
  screens: stub(v1.ScreenServiceDefinition),
  checkpoints: stub(v1.CheckpointServiceDefinition),
  environments: stub(v1.EnvironmentServiceDefinition),
  network: stub(v1.NetworkServiceDefinition),
  fleet: stub(v1.FleetServiceDefinition),
  store: stub(v1.StoreServiceDefinition),
  tenants: stub(v1.TenantServiceDefinition),
  usage: stub(v1.UsageServiceDefinition),
  erasures: stub(v1.ErasureServiceDefinition),
  webhooks: stub(v1.WebhookServiceDefinition),
  events: stub(v1.EventServiceDefinition),
  console: stub(ConsoleServiceDefinition),
};
