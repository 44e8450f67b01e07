import { randomUUID } from 'node:crypto';
import { type Actor, Admission, type Recovery } from '../../shared/api.js';
import { Condition } from '../../shared/condition.js';
import { CasuloError, messageOf, quoted } from '../../shared/errors.js';
import type { EventType } from '../../shared/events.js';
import { LIMITS } from '../../shared/limits.js';
import type { Hello } from '../../shared/node-protocol.js';
import type { Context } from '../context.js';
import { announce } from '../events/envelope.js';
import { Locks } from '../locks.js';
import { type NodeRow, NOWHERE } from '../store/rows.js';
import { heartbeatMs, silenceMs } from '../timers.js';
import { type Dial, Node, type NodeLink } from './node.js';
import { type Peer, recoveryOf } from './recovery.js';
import { nodeLost, nodeLostWithStore, nodeRevoked, nodeUnavailable, otherKey } from './refusals.js';
import { Session } from './session.js';

/** After a restart of either daemon, a node is back within about this long. */
const RECONNECT_MS = 2000;
const PING_MS = 3000;
const MISSED_HEARTBEATS = 3;
const ADMISSION_EVENTS: Partial<Record<Admission, EventType>> = {
  [Admission.OPEN]: 'node.uncordoned',
  [Admission.CORDONED]: 'node.cordoned',
  [Admission.DRAINING]: 'node.draining',
  [Admission.DRAINED]: 'node.drained',
};

/** The fleet: who belongs to it, who is connected, and who is lost. */
export class Nodes {
  /** What this coordinator's calls carry, for as long as it is active. */
  readonly term = randomUUID();
  /** Notified when a node sends a message or its row changes. */
  readonly changed = new Condition();
  private readonly byId = new Map<string, Node>();
  private readonly locks = new Locks();
  private lastOrder = 0;

  constructor(
    private readonly context: Context,
    private readonly dial: Dial,
    rows: NodeRow[],
    private readonly hasStore = false,
  ) {
    for (const row of rows) this.byId.set(row.id, new Node(row, context.clock.monotonic()));
  }

  /** For a call that changes a computer's state, so that its node can tell one that comes late. */
  nextOrder(): number {
    return ++this.lastOrder;
  }

  /** Removed ones too, and NOWHERE, which has the archived computers that are in memory. */
  all(): Node[] {
    return [...this.byId.values()];
  }

  get(id: string): Node {
    const node = this.byId.get(id) ?? new Node({ id, lost: false, eventSequence: 0 }, this.context.clock.monotonic());
    this.byId.set(id, node);
    return node;
  }

  /** For an id that an operator gave. */
  named(id: string, evenIfRemoved = false): Node {
    const node = this.byId.get(id);
    if (node?.row.keyId && (evenIfRemoved || !node.row.removed)) return node;
    throw new CasuloError('NODE_NOT_FOUND', `There is no node ${quoted(id)}. "casulo node ls" lists their ids.`);
  }

  /** Ties an id to a key. A revoked node gets back in only with a new key, and a token made since. */
  enrol(id: string, keyId: string, tokenMadeAt: number, joinedWith?: Actor): Promise<void> {
    return this.locks.exclusive(id, async () => {
      if (!this.byId.has(id) && this.all().filter(({ row }) => row.keyId && !row.removed).length >= LIMITS.nodes) {
        throw new CasuloError('LIMIT_EXCEEDED', `The installation has ${LIMITS.nodes} nodes already. Remove some.`);
      }
      const node = this.get(id);
      const { keyId: known = keyId, revokedAt, removed } = node.row;
      if (revokedAt === undefined && known !== keyId) throw otherKey(id);
      if (revokedAt !== undefined && (known === keyId || tokenMadeAt < revokedAt)) throw nodeRevoked(id);
      const fresh = removed ? { removed: undefined, admission: undefined } : {};
      await this.record(node, { ...fresh, keyId, revokedAt: undefined, joinedWith });
    });
  }

  requireWelcome(id: string, keyId: string): void {
    const node = this.byId.get(id);
    if (node?.row.revokedAt !== undefined) throw nodeRevoked(id);
    if (!node || (node.row.keyId ?? keyId) === keyId) return;
    const error = otherKey(id);
    node.problem = error.message;
    throw error;
  }

  /** Takes a node's new stream, in place of any that it had. */
  open(id: string, keyId: string, hello: Hello): Promise<{ node: Node; session: Session }> {
    return this.locks.exclusive(id, async () => {
      // One that the database lacks joined after the backup that it was restored from.
      const node = this.get(id);
      const { row } = node;
      this.requireWelcome(id, keyId);
      const { hostname, address, version } = hello;
      const told = { keyId, hostname, address, version };
      if (Object.entries(told).some(([field, value]) => row[field as keyof typeof told] !== value))
        await this.record(node, told);
      await this.connectBack(node, keyId, hello);
      // A node obeys whoever last welcomed it, and a coordinator that was replaced may not know that yet.
      await this.context.store.confirm();
      node.heardAt = this.context.clock.monotonic();
      const back = { lost: false, joinedWith: undefined };
      if (row.eventSequence === 0)
        await this.record(node, { ...back, joinedAt: this.context.clock.now() }, 'node.joined', row.joinedWith);
      else if (row.lost)
        await this.record(node, { ...back, recover: undefined, fenced: undefined }, 'node.returned', row.joinedWith);
      node.session?.fail(new CasuloError('UNAVAILABLE', 'Another stream took over for this node.'));
      node.session = new Session();
      return { node, session: node.session };
    });
  }

  heard(node: Node): number {
    node.heardAt = this.context.clock.monotonic();
    this.changed.notify();
    return node.heardAt;
  }

  markSynced(session: Session): void {
    session.synced = true;
    this.changed.notify();
  }

  /** It is connected and has sent a message lately, so its turns' signals can arrive. */
  audible(node: Node, now: number): boolean {
    return node.ready && now - node.heardAt <= MISSED_HEARTBEATS * heartbeatMs(this.context.timers);
  }

  /** It is worth calling. This allows more silence than `audible`: a refused call is worse than a late timeout. */
  answering(node: Node): boolean {
    return node.ready && this.context.clock.monotonic() - node.heardAt <= silenceMs(this.context.timers);
  }

  overdue(node: Node): boolean {
    const silentMs = this.context.clock.monotonic() - node.heardAt;
    return node.listed && !node.row.lost && silentMs > this.context.timers.nodeTimeoutMs;
  }

  loseIfOverdue(node: Node): Promise<void> {
    return this.locks.exclusive(node.id, async () => {
      if (!this.overdue(node)) return;
      await this.record(node, { lost: true, lostAt: this.context.clock.now() }, 'node.lost');
      this.disconnect(node);
    });
  }

  /** For an installation that has an object store. */
  recoveryOf(node: Node): Recovery {
    const now = this.context.clock.monotonic();
    const peer = (each: Node): Peer => ({
      row: each.row,
      silentMs: now - each.heardAt,
      answering: this.answering(each),
    });
    const fleet = (): Peer[] => this.all().flatMap((each) => (each.listed ? peer(each) : []));
    return recoveryOf(peer(node), fleet, this.context.timers);
  }

  /** It is lost, and has been silent for so long that it has frozen its computers. That is not on record yet. */
  newlyFenced({ row, listed, heardAt }: Node): boolean {
    const { clock, timers } = this.context;
    return listed && row.lost && !row.fenced && clock.monotonic() - heardAt >= timers.restoreAfterMs;
  }

  noteFenced(node: Node): Promise<void> {
    return this.locks.exclusive(node.id, async () => {
      if (this.newlyFenced(node)) await this.record(node, { fenced: true });
    });
  }

  /** It holds until the node returns. */
  allowRecovery(node: Node, acceptLoss: boolean, actor: Actor): Promise<void> {
    return this.locks.exclusive(node.id, async () => {
      if (!node.row.lost)
        throw new CasuloError('NODE_NOT_LOST', `The node ${node.id} is not lost. To empty it, drain it.`);
      const recover = { acceptLoss: acceptLoss || !!node.row.recover?.acceptLoss };
      if (recover.acceptLoss !== node.row.recover?.acceptLoss)
        await this.record(node, { recover }, 'node.recovery_allowed', actor);
    });
  }

  /** `from`: only if it is in that state still. */
  setAdmission(node: Node, admission: Admission, { from, actor }: { from?: Admission; actor?: Actor }): Promise<void> {
    return this.locks.exclusive(node.id, async () => {
      if (node.admission === admission || (from && node.admission !== from)) return;
      node.problem = '';
      // Its first event is node.joined.
      await this.record(
        node,
        { admission },
        node.row.eventSequence > 0 ? ADMISSION_EVENTS[admission] : undefined,
        actor,
      );
    });
  }

  shutOut(node: Node, type: 'node.revoked' | 'node.removed', actor: Actor): Promise<void> {
    return this.locks.exclusive(node.id, async () => {
      const { removed, revokedAt } = node.row;
      if (type === 'node.removed' ? removed : revokedAt !== undefined) return;
      const changes = { lost: true, revokedAt: this.context.clock.now(), removed: type === 'node.removed' };
      await this.record(node, changes, type, actor);
      this.disconnect(node, nodeRevoked(node.id));
    });
  }

  disconnect(node: Node, why = nodeUnavailable(node.id)): void {
    node.session?.fail(why);
    node.link?.close();
    node.session = node.link = undefined;
  }

  /** Waits a moment for a node that may be reconnecting. */
  async reach(node: Node): Promise<NodeLink> {
    if (node.id === NOWHERE) throw new CasuloError('UNAVAILABLE', 'The computer has just been archived. Try again.');
    await this.awaitBriefly(() => this.answering(node) || node.row.lost);
    if (this.context.store.inDoubt) await this.context.store.confirm();
    if (node.row.lost && this.hasStore) throw nodeLostWithStore(node.id);
    if (node.row.lost) throw nodeLost(node.id, node.row.revokedAt !== undefined);
    if (!this.answering(node) || !node.link) throw nodeUnavailable(node.id);
    return node.link;
  }

  awaitBriefly(condition: () => boolean): Promise<boolean> {
    return this.changed.untilAtMost(this.context.clock, RECONNECT_MS, condition);
  }

  /** Refuses a node that the coordinator cannot call back. Such a node counts as lost after its timeout. */
  private async connectBack(node: Node, keyId: string, { address, runId }: Hello): Promise<void> {
    if (node.link?.runId !== runId) {
      node.link?.close();
      node.link = { ...this.dial({ nodeId: node.id, keyId, address, term: this.term }), runId };
    }
    try {
      await node.link.node.ping({}, { timeoutMs: PING_MS });
      node.problem = '';
    } catch (error) {
      const why = /\((.*)\)/.exec(messageOf(error))?.[1] ?? 'no answer in time';
      node.problem =
        `The coordinator cannot reach the node agent at ${address} (${why}). ` +
        'Open that port to it, or give the node agent --listen or --advertise.';
      throw new CasuloError('UNAVAILABLE', node.problem);
    }
  }

  private async record(node: Node, changes: Partial<NodeRow>, type?: EventType, actor?: Actor): Promise<void> {
    const { store, log } = this.context;
    const row = { ...node.row, ...changes, eventSequence: node.row.eventSequence + Number(type !== undefined) };
    const data = { nodeId: row.id, sequence: row.eventSequence, actor };
    await (type ? announce(this.context, type, row, data, { node: row }) : store.commit({ node: row, events: [] }));
    node.row = row;
    this.changed.notify();
    if (type) log.info({ nodeId: row.id }, type);
  }
}
