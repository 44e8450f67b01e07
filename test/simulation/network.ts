// Calls as gRPC makes them: each stream keeps its order, and breaks as a whole.
import { Condition } from '../../shared/condition.js';
import { CasuloError } from '../../shared/errors.js';
import { cancelled } from '../../shared/rpc/status.js';
import { TENANT_HEADER } from '../../shared/tenants.js';

/** A call that can send nothing for this long is broken by its keepalive. */
const KEEPALIVE_MS = 4000;
const RESEND_MS = 200;
export const LATEST_DELIVERY_MS = 3000;

export class Inbox {
  private readonly messages = [];
  private readonly changed = new Condition();
  private ending;

  push(message) {
    if (!this.ending) this.messages.push(message);
    this.changed.notify();
  }

  end(error?) {
    this.ending ??= { error };
    this.changed.notify();
  }

  async *[Symbol.asyncIterator]() {
    for (;;) {
      if (this.messages.length > 0) yield this.messages.shift();
      else if (!this.ending) await this.changed.next();
      else if (this.ending.error) throw this.ending.error;
      else return;
    }
  }
}

export class Network {
  /** By address: `{ process, services, refusal? }`. */
  readonly listeners = new Map();
  /** One entry for each partition in force: `{ from, to }`, both machines. */
  readonly cuts = new Set();
  /** The share of calls between machines that go wrong. */
  mishapOdds = 0;
  /** Until when the latest of those may have its effect. */
  troubledUntil = 0;

  constructor(private readonly world) {}

  /** As a gRPC server in the product. `refusal` answers a call to a service that is not on offer. */
  listen(address, process, refusal?) {
    const services = new Map();
    this.listeners.set(address, { process, services, refusal });
    return (service, handlers, options) => void services.set(service, { handlers, options });
  }

  isCut(from, to) {
    for (const cut of this.cuts) if (cut.from === from && cut.to === to) return true;
    return false;
  }

  /** As `Channel` in the product. */
  channel(process, address, options) {
    const channel = { process, address, ...options, open: new Set(), closed: false };
    const stub = (service) =>
      Object.fromEntries(
        Object.entries(service.methods).map(([name, method]) => {
          const call = (request, given) => this.call(channel, { service, name, method }, request, given ?? {});
          return [name, method.responseStream ? call : (request, given) => only(call(request, given))];
        }),
      );
    const close = () => {
      channel.closed = true;
      for (const call of channel.open) call.cancel(channel.unreachable('the connection was closed'));
    };
    return { stub, close };
  }

  private async *call(channel, target, request, { signal, timeoutMs }) {
    if (signal?.aborted) throw cancelled();
    const listener = this.listeners.get(channel.address);
    if (channel.closed || !listener?.process.alive) {
      await channel.process.clock.sleep(1);
      throw channel.unreachable('connection refused');
    }
    const call = new Call(this.world, channel, listener, target);
    const cancel = () => call.cancel(cancelled());
    const late = () => call.cancel(new CasuloError('DEADLINE_EXCEEDED', 'The call ran out of time.'));
    const stopTimer = timeoutMs < Infinity && channel.process.after(timeoutMs, late);
    signal?.addEventListener('abort', cancel);
    channel.open.add(call);
    try {
      this.send(call, channel, listener, target, request);
      yield* call.answers;
    } finally {
      if (stopTimer) stopTimer();
      signal?.removeEventListener('abort', cancel);
      channel.open.delete(call);
      if (!call.over) cancel();
    }
  }

  private send(call, channel, listener, target, request) {
    const { chance, scheduler } = this.world;
    const { method } = target;
    const remote = channel.process.machine !== listener.process.machine;
    if (!remote || !chance.odds(this.mishapOdds)) return call.start(request);

    const unary = !method.requestStream && !method.responseStream;
    const mishap = unary ? chance.pick(['call lost', 'answer lost', 'call late', 'call repeated']) : 'stream broken';
    this.troubledUntil = scheduler.now + LATEST_DELIVERY_MS;
    this.world.reach(mishap, `${method.name} to ${channel.address}`);
    if (mishap === 'call late' || mishap === 'call repeated') {
      const echo = () => listener.process.alive && new Call(this.world, channel, listener, target).start(request);
      scheduler.after(chance.between(1, LATEST_DELIVERY_MS), echo);
    }
    if (mishap !== 'call lost' && mishap !== 'call late') call.start(request);
    if (mishap === 'answer lost') call.deaf = true;
    if (mishap !== 'call repeated') scheduler.after(chance.between(1, chance.pick([20, 500])), call.break);
  }
}

class Call {
  readonly answers = new Inbox();
  over = false;
  deaf = false;
  private broken = false;
  private readonly requests = new Inbox();
  private readonly gone = new AbortController();
  private readonly up;
  private readonly down;

  constructor(
    private readonly world,
    private readonly channel,
    private readonly listener,
    private readonly target,
  ) {
    this.up = this.wire(channel.process, listener.process);
    this.down = this.wire(listener.process, channel.process);
    for (const { process } of [channel, listener]) process.onDeath.add(this.break);
  }

  start(request) {
    const { requestStream, requestType } = this.target.method;
    const whole = requestStream ? this.requests : requestType.fromPartial(request);
    this.up(() => void this.serve(whole));
    if (requestStream) void this.stream(request);
  }

  cancel(error) {
    this.answers.end(error);
    if (!this.over) this.up(() => this.hangUp());
    this.finish();
  }

  readonly break = () => {
    if (this.broken) return;
    this.broken = true;
    this.channel.process.after(1, () => this.answers.end(this.channel.unreachable('the connection broke')));
    this.listener.process.after(1, () => this.hangUp());
    this.finish();
  };

  private finish() {
    this.over = true;
    for (const { process } of [this.channel, this.listener]) process.onDeath.delete(this.break);
  }

  private hangUp() {
    this.gone.abort();
    this.requests.end(cancelled());
  }

  private async stream(messages) {
    try {
      for await (const message of messages) {
        if (this.over) return;
        const whole = this.target.method.requestType.fromPartial(message);
        this.up(() => this.requests.push(whole));
      }
      this.up(() => this.requests.end());
    } catch (error) {
      this.cancel(error);
    }
  }

  private async serve(request) {
    const { service, name, method } = this.target;
    const { signal } = this.gone;
    const answer = (message) => {
      const whole = method.responseType.fromPartial(message);
      this.down(() => this.deaf || this.answers.push(whole));
    };
    let failure, ended;
    try {
      const { handlers, options } = this.listener.services.get(service) ?? {};
      if (!handlers) throw this.listener.refusal;
      const { token, tenant, certified } = this.channel;
      const metadata = { get: (name) => [name === TENANT_HEADER ? tenant : `Bearer ${token}`] };
      const { caller = '' } = options?.guard({ metadata, certified }, method.name) ?? {};
      ended = options?.onCall?.(method, caller);
      const response = handlers[name](request, signal, caller);
      if (!method.responseStream) answer(await response);
      else {
        for await (const message of response) {
          if (signal.aborted) break;
          answer(message);
        }
      }
      if (name === 'erase') this.world.losses.answeredErase(this.listener.process, request.computerId);
    } catch (error) {
      this.world.noteError(error);
      failure = error instanceof CasuloError ? error : new CasuloError('INTERNAL', `${method.name} failed.`);
    }
    ended?.(failure?.reason);
    if (method.requestStream) this.requests.end(cancelled());
    this.down(() => this.deaf || (this.finish(), this.answers.end(failure)));
  }

  /** One direction. A partition holds its messages back, as TCP does, until it heals or the call breaks. */
  private wire(from, to) {
    const { scheduler, chance, network } = this.world;
    const waiting = [];
    let stalledMs = 0;
    const flush = () => {
      if (this.broken) return;
      if (!to.alive) return this.break();
      if (network.isCut(from.machine, to.machine))
        return (stalledMs += RESEND_MS) > KEEPALIVE_MS ? this.break() : scheduler.after(RESEND_MS, flush);
      stalledMs = 0;
      const arrived = waiting.splice(0);
      const deliver = () => arrived.forEach((step) => step());
      to.after(0, deliver);
    };
    return (step) => {
      if (waiting.push(step) === 1) scheduler.after(from.machine === to.machine ? 1 : chance.between(1, 12), flush);
    };
  }
}

async function only(answers) {
  let only;
  for await (const answer of answers) only = answer;
  return only;
}
