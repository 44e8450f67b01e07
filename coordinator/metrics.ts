import { collectDefaultMetrics, Counter, Gauge, Histogram, Registry } from 'prom-client';
import { ComputerState, type Node as NodeView, NodeState, type ObjectStore, Recovery } from '../shared/api.js';
import { toMs } from '../shared/clock.js';
import type { Reason } from '../shared/errors.js';
import type { Method } from '../shared/rpc/definition.js';
import type { Context } from './context.js';
import type { Core } from './core.js';
import { nodeView } from './api/node-view.js';

/** Each has the labels `node` and `hostname`. Undefined leaves the node out. */
const NODE_GAUGES: Record<string, [help: string, read: (node: NodeView) => number | undefined]> = {
  up: ['1 if the node answers.', ({ state }) => Number(state === NodeState.READY)],
  memory_bytes: ['What it may promise to computers.', (node) => node.memoryBytes],
  running_bytes: ['The sizes of its running computers.', (node) => node.runningBytes],
  hibernated_bytes: ['The sizes of its hibernated computers.', (node) => node.hibernatedBytes],
  used_bytes: ['What its computers really hold.', (node) => node.usedBytes],
  disk_free_bytes: ['Free on the file system that holds its computers.', (node) => node.diskFreeBytes],
  computers: ['Computers whose files it has.', (node) => node.computers],
  orphans: ['Containers on its host that no node agent knows.', (node) => node.orphans],
  restores_held: [
    '1 if it is lost, and its computers wait for an operator.',
    ({ recovery }) => Number(recovery === Recovery.HELD),
  ],
  busy_computers: ['Its computers with a busy turn.', (node) => node.busyComputers],
  busy_limit: ['The most busy computers that it can keep awake.', (node) => node.busyLimit],
  busy_deadline_seconds: [
    'The least time that one of its busy computers has until it hibernates.',
    ({ nearestBusyDeadline }) => nearestBusyDeadline && toMs(nearestBusyDeadline) / 1000,
  ],
};

/** These have a value only with an object store. */
const STORE_GAUGES: Record<string, [help: string, read: (store: ObjectStore, now: number) => number]> = {
  store_up: ['1 if the object store works, for the coordinator and the nodes.', ({ problem }) => Number(!problem)],
  unsaved_computers: ['Computers with finished work that is not saved yet.', (store) => store.unsavedComputers],
  oldest_unsaved_seconds: [
    'How long ago the oldest such work was done. 0 if there is none.',
    ({ unsavedSinceTime }, now) => Math.max(0, now - (unsavedSinceTime?.getTime() ?? now)) / 1000,
  ],
  retrievals: ['Computers on their way from the object store to a node.', (store) => store.retrievingComputers],
};

const label = (value: string): string => value.replace(/^(CAUSE|COMPUTER_STATE|TURN_STATE)_/, '').toLowerCase();

/** What /metrics says. Counters last as long as the process; the rest is read from the core when asked for. */
export class Metrics {
  private readonly registry = new Registry();
  private readonly registers = [this.registry];
  private readonly events = this.counter('events_total', 'Events committed.', ['type', 'cause']);
  private readonly frozen = this.counter('busy_hibernations_total', 'Computers that hibernated under a busy turn.', []);
  private readonly calls = this.counter('calls_total', 'API calls that ended, by their reason or OK.', [
    'method',
    'reason',
  ]);
  private readonly durations = new Histogram({
    name: 'casulo_call_seconds',
    help: 'How long API calls with one request and one answer took.',
    labelNames: ['method'],
    buckets: [0.005, 0.025, 0.1, 0.5, 2.5, 10, 60],
    registers: this.registers,
  });
  private readonly active = this.gauge('coordinator_active', '1 on the active coordinator, 0 on a standby.');
  private readonly idleTimeout = this.gauge('idle_timeout_seconds', 'The setting, for alerts to compare with.');
  private readonly outbox = this.gauge('outbox_events', 'Events that wait for NATS.');
  private readonly computers = this.gauge('computers', 'Computers whose files may exist.', ['state']);
  private readonly turns = this.gauge('open_turns', 'Turns that have not ended.', ['state']);
  private readonly saves = this.counter('saves_total', 'Tries to save a computer in the object store.', ['outcome']);
  private readonly savedBytes = this.counter('saved_bytes_total', 'What saves have sent to the object store.', []);
  private readonly deliveries = this.counter('webhook_requests_total', 'Requests to webhooks.', ['outcome']);
  private readonly failingWebhooks = this.gauge('failing_webhooks', 'Webhooks whose latest request failed.');
  private readonly tenants = this.gauge('tenants', 'Tenants, "default" included.');
  private readonly gateways = this.gauge('gateways', 'Gateways that are connected.');
  private readonly gatewayConnections = this.gauge('gateway_connections', 'Open requests and sockets of links.', [
    'hostname',
    'address',
  ]);
  private readonly oldestErasure = this.gauge(
    'oldest_erasure_seconds',
    'How long the oldest erasure that is not done has taken. 0 if there is none.',
  );
  private readonly ofStore = Object.entries(STORE_GAUGES).map(([name, [help, read]]) => ({
    gauge: this.gauge(name, help),
    read,
  }));
  private readonly nodes = Object.entries(NODE_GAUGES).map(([name, [help, read]]) => ({
    gauge: this.gauge(`node_${name}`, help, ['node', 'hostname']),
    read,
  }));

  readonly contentType = this.registry.contentType;

  constructor() {
    collectDefaultMetrics({ register: this.registry });
  }

  readonly tally: NonNullable<Context['tally']> = (type, { cause = '', underBusyTurn }) => {
    this.events.inc({ type, cause: label(cause) });
    if (type === 'computer.hibernated' && underBusyTurn) this.frozen.inc();
  };

  readonly tallySave: NonNullable<Context['tallySave']> = (outcome, sentBytes) => {
    this.saves.inc({ outcome });
    this.savedBytes.inc(sentBytes);
  };

  readonly tallyDelivery: NonNullable<Context['tallyDelivery']> = (outcome) => this.deliveries.inc({ outcome });

  /** Returns the function to call at the call's end. */
  call({ name: method, requestStream, responseStream }: Method): (reason?: Reason) => void {
    const stopTimer = requestStream || responseStream ? undefined : this.durations.startTimer({ method });
    return (reason) => {
      stopTimer?.();
      this.calls.inc({ method, reason: reason ?? 'OK' });
    };
  }

  /** All that a standby says. It knows no tokens, so anyone may read this. */
  ofStandby(): Promise<string> {
    this.active.set(0);
    return this.registry.getSingleMetricAsString('casulo_coordinator_active').then((text) => `${text}\n`);
  }

  async ofActive(core: Core): Promise<string> {
    this.outbox.set(await core.context.store.outbox.length());
    this.active.set(1);
    this.tenants.set(core.tenants.count);
    this.failingWebhooks.set(
      core.webhooks.all().filter(({ health, disabled }) => health.failingSince && !disabled).length,
    );
    const now = core.context.clock.now();
    const erasingSince = core.erasures.all().reduce((at, { beginTime }) => Math.min(at, Number(beginTime)), now);
    this.oldestErasure.set((now - erasingSince) / 1000);
    this.idleTimeout.set(core.context.timers.idleTimeoutMs / 1000);
    for (const gauge of [this.computers, this.turns, ...this.nodes.map((each) => each.gauge)]) gauge.reset();
    for (const { row, node, turns, discarded } of core.registry.all()) {
      if (row.purpose) continue;
      this.computers.inc({ state: label(node.row.lost && !discarded ? ComputerState.UNREACHABLE : row.state) });
      for (const turn of turns.values()) this.turns.inc({ state: label(turn.row.state) });
    }
    const { total: dormant } = core.registry.dormant;
    if (dormant > 0) this.computers.inc({ state: label(ComputerState.ARCHIVED) }, dormant);
    const gateways = core.gateways.list();
    this.gateways.set(gateways.length);
    this.gatewayConnections.reset();
    for (const { hostname, address, connections } of gateways)
      this.gatewayConnections.inc({ hostname, address }, connections);
    const store = core.safekeeping?.view();
    for (const { gauge, read } of this.ofStore) {
      if (store) gauge.set(read(store, now));
      else gauge.remove({});
    }
    for (const node of core.nodes.all().filter(({ listed }) => listed)) {
      const view = nodeView(core, node);
      for (const { gauge, read } of this.nodes) {
        const value = read(view);
        if (value !== undefined) gauge.set({ node: view.id, hostname: view.hostname }, value);
      }
    }
    return this.registry.metrics();
  }

  private gauge(name: string, help: string, labelNames: string[] = []): Gauge {
    return new Gauge({ name: `casulo_${name}`, help, labelNames, registers: this.registers });
  }

  private counter(name: string, help: string, labelNames: string[]): Counter {
    return new Counter({ name: `casulo_${name}`, help, labelNames, registers: this.registers });
  }
}
