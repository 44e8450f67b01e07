import { Bell } from '../../shared/bell.js';
import { atMost } from '../../shared/clock.js';
import { CasuloError } from '../../shared/errors.js';
import type { Hello } from '../../shared/node-protocol.js';
import { sizeNamed } from '../../shared/sizes.js';
import type { Context } from '../context.js';
import { envelope } from '../events/envelope.js';
import { Locks } from '../locks.js';
import { place, renewalShortage } from '../placement/place.js';
import { busyLimit } from '../renewal/plan.js';
import type { NodeRow } from '../store/rows.js';
import { heartbeatMs } from '../timers.js';
import { type Dial, Node, type NodeLink } from './node.js';
import { Session } from './session.js';

/** After a restart of either daemon, a node is back within about this long. */
const RECONNECT_MS = 2000;
const MISSED_HEARTBEATS = 3;

export function nodeUnavailable(nodeId: string, details?: string): CasuloError {
  const why = details ? ` (${details.slice(0, 200)})` : '';
  return new CasuloError('NODE_UNAVAILABLE', `The node ${nodeId} is not answering${why}. Try again when it is back.`);
}

/** The fleet: who is connected, who is lost, and where a new computer goes. */
export class Nodes {
  private readonly byId = new Map<string, Node>();
  private readonly locks = new Locks();
  private readonly arrived = new Bell();

  constructor(
    private readonly context: Context,
    private readonly dial: Dial,
    rows: NodeRow[],
  ) {
    for (const row of rows) this.byId.set(row.id, new Node(row, context.clock.monotonic()));
  }

  all(): Node[] {
    return [...this.byId.values()];
  }

  find(id: string): Node | undefined {
    return this.byId.get(id);
  }

  get(id: string): Node {
    const node = this.byId.get(id) ?? new Node({ id, lost: false, eventSequence: 0 }, this.context.clock.monotonic());
    this.byId.set(id, node);
    return node;
  }

  /** Takes a node's new stream, in place of any that it had. */
  open(hello: Hello): Promise<{ node: Node; session: Session }> {
    return this.locks.exclusive(hello.nodeId, async () => {
      const node = this.get(hello.nodeId);
      node.heardAt = this.context.clock.monotonic();
      if (node.row.eventSequence === 0) await this.record(node, 'node.joined');
      else if (node.row.lost) await this.record(node, 'node.returned');
      node.session?.fail(new CasuloError('UNAVAILABLE', 'Another stream took over for this node.'));
      // A node agent makes a new token each time it starts.
      if (node.link?.token !== hello.token) {
        node.link?.close();
        node.link = { ...this.dial(hello), token: hello.token };
      }
      node.session = new Session();
      return { node, session: node.session };
    });
  }

  markSynced(node: Node, session: Session): void {
    session.synced = true;
    for (const computer of node.computers) computer.changed.ring();
    this.arrived.ring();
  }

  /** It is connected and has spoken lately, so what its computers say can arrive. */
  audible(node: Node, now: number): boolean {
    return node.ready && now - node.heardAt <= MISSED_HEARTBEATS * heartbeatMs(this.context.timers);
  }

  overdue(node: Node): boolean {
    return !node.row.lost && this.context.clock.monotonic() - node.heardAt > this.context.timers.nodeTimeoutMs;
  }

  loseIfOverdue(node: Node): Promise<void> {
    return this.locks.exclusive(node.id, async () => {
      if (!this.overdue(node)) return;
      await this.record(node, 'node.lost');
      this.disconnect(node);
    });
  }

  disconnect(node: Node): void {
    node.session?.fail(nodeUnavailable(node.id));
    node.link?.close();
    node.session = node.link = undefined;
  }

  /** Waits a moment for a node that may be reconnecting. */
  async reach(node: Node): Promise<NodeLink> {
    if (!node.ready && !node.row.lost) await this.awaitArrival(() => node.ready);
    if (!node.ready || !node.link) throw nodeUnavailable(node.id);
    return node.link;
  }

  /** Waits a moment if every node that could serve is reconnecting. */
  async awaitAny(): Promise<void> {
    const anyReady = (): boolean => this.all().some((node) => node.ready);
    const expected = anyReady() ? undefined : this.all().find((node) => !node.row.lost);
    if (!expected) return;
    await this.awaitArrival(anyReady);
    if (!anyReady()) throw nodeUnavailable(expected.id);
  }

  /** The caller must add the computer before it next waits, so that the following choice counts it. */
  choose(size: string, except: Node[]): Node {
    const offers = this.all()
      .filter((node) => node.ready && !except.includes(node))
      .map(({ id, capacity, load }) => ({
        nodeId: id,
        ...capacity,
        ...load,
        busyLimit: busyLimit(capacity.renewalCapacity, this.context.timers),
      }));
    const placement = place(sizeNamed(size), offers);
    if ('shortage' in placement) throw new CasuloError('NO_CAPACITY', placement.shortage);
    return this.get(placement.nodeId);
  }

  requireRenewalRoom(node: Node): void {
    if (node.load.busy < busyLimit(node.capacity.renewalCapacity, this.context.timers)) return;
    throw new CasuloError('NO_CAPACITY', renewalShortage("the node with this conversation's files"));
  }

  private async awaitArrival(condition: () => boolean): Promise<void> {
    const done = new AbortController();
    await atMost(this.context.clock, RECONNECT_MS, this.arrived.until(condition, done.signal));
    done.abort();
  }

  private async record(node: Node, type: 'node.joined' | 'node.lost' | 'node.returned'): Promise<void> {
    const { store, clock, log } = this.context;
    const row = { ...node.row, lost: type === 'node.lost', eventSequence: node.row.eventSequence + 1 };
    const data = { nodeId: row.id, sequence: row.eventSequence };
    await store.commit({ node: row, events: [envelope(store.installationId, type, row.id, clock.now(), data)] });
    node.row = row;
    log.info({ nodeId: row.id }, type);
  }
}
