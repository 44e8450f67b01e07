import { AgentServiceDefinition } from '../shared/api.js';
import { CasuloError, hasReason, messageOf } from '../shared/errors.js';
import { type CallOptions, Channel, type ChannelOptions, type Stub } from '../shared/rpc/channel.js';
import type { Service } from '../shared/rpc/definition.js';

const KEEPALIVE_MS = 10_000;
/** With a standby to go to, a frozen coordinator is given up on sooner. */
const FAILOVER_KEEPALIVE_MS = 2500;

export type Target = Pick<ChannelOptions, 'token' | 'tls' | 'headers'> & { addresses: string[] };

type AnyCaller = (request: unknown, options?: CallOptions) => unknown;

/** The way to whichever coordinator is active. */
export class Coordinators {
  private readonly channels: Channel[];
  private active?: Channel;
  private search?: Promise<Channel>;
  private closed = false;

  constructor({ addresses, ...credentials }: Target) {
    this.channels = addresses.map((address) => {
      const channel: Channel = new Channel({
        ...credentials,
        address,
        keepaliveMs: addresses.length > 1 ? FAILOVER_KEEPALIVE_MS : KEEPALIVE_MS,
        unreachable: (details) => {
          if (this.closed) return new CasuloError('CANCELLED', 'The client was closed.');
          if (this.active === channel) this.active = undefined;
          if (details.includes('wrong version number'))
            return new CasuloError(
              'UNAVAILABLE',
              `The coordinator at ${address} does not serve TLS. Leave out the tls option, or --tls.`,
            );
          return new CasuloError(
            'UNAVAILABLE',
            `The coordinator at ${address} is not answering (${details}). Is it running?`,
          );
        },
      });
      return channel;
    });
  }

  stub<S extends Service>(service: S): Stub<S> {
    const stubs = new Map(this.channels.map((channel) => [channel, channel.stub(service)]));
    const [only, other] = stubs.values();
    if (only && !other) return only;

    const callers = Object.entries(service.methods).map(([name, { responseStream }]) => {
      const on = (channel: Channel): AnyCaller => stubs.get(channel)?.[name] as AnyCaller;
      const find = (): Promise<Channel> => this.find();
      const fail = (channel: Channel, error: unknown): never => {
        if (hasReason(error, 'STANDBY') && this.active === channel) this.active = undefined;
        throw error;
      };
      async function ask(request: unknown, options?: CallOptions): Promise<unknown> {
        const channel = await find();
        return (on(channel)(request, options) as Promise<unknown>).catch((error: unknown) => fail(channel, error));
      }
      async function* stream(request: unknown, options?: CallOptions): AsyncGenerator {
        const channel = await find();
        try {
          yield* on(channel)(request, options) as AsyncIterable<unknown>;
        } catch (error) {
          fail(channel, error);
        }
      }
      return [name, responseStream ? stream : ask];
    });
    return Object.fromEntries(callers) as Stub<S>;
  }

  close(): void {
    this.closed = true;
    for (const channel of this.channels) channel.close();
  }

  /** All are asked at once, so a call that is not safe to repeat goes only to one that has just answered. */
  private async find(): Promise<Channel> {
    if (this.active) return this.active;
    this.search ??= Promise.any(this.channels.map(probe))
      .then((channel) => (this.active = channel))
      .catch(({ errors }: AggregateError) => {
        const refusal = (errors as CasuloError[]).find((error) => !error.retryable);
        throw (
          refusal ??
          new CasuloError('UNAVAILABLE', `No coordinator is active. ${[...new Set(errors.map(messageOf))].join(' ')}`)
        );
      })
      .finally(() => (this.search = undefined));
    return this.search;
  }
}

async function probe(channel: Channel): Promise<Channel> {
  try {
    await channel.stub(AgentServiceDefinition).listSizes({}, { timeoutMs: FAILOVER_KEEPALIVE_MS });
  } catch (error) {
    if (hasReason(error, 'DEADLINE_EXCEEDED')) throw new CasuloError('UNAVAILABLE', 'One did not answer in time.');
    if (hasReason(error, 'STANDBY')) throw new CasuloError('UNAVAILABLE', 'One is standing by.');
    // Only the active one knows the tokens and the tenants.
    if (!hasReason(error, 'UNAUTHENTICATED', 'PERMISSION_DENIED', 'TENANT_NOT_FOUND', 'BEING_ERASED')) throw error;
  }
  return channel;
}
