// What really happened, kept apart from what the product believes.
import { isShared, qualified } from './names.js';

function entry(map, key, make) {
  if (!map.has(key)) map.set(key, make());
  return map.get(key);
}

export class Truth {
  /** Nodes that an operator asked to revoke, and to remove. */
  readonly revoked = new Set();
  readonly removed = new Set();
  /** Those that were to be removed with their computers. */
  readonly forcedOut = new Set();
  /** Nodes whose unsaved work an operator gave up. */
  readonly lossAccepted = new Set();
  readonly deletedAgents = new Set();
  /** The settings that the agent `own` was given, oldest first, and how many of those were surely replaced. */
  readonly settings = { versions: [], replaced: 0 };
  /** How far all wall clocks together have jumped. */
  jumpedMs = 0;
  /** By node: when any coordinator last had a message from it. */
  readonly heardAt = new Map();
  /** How many connections commands have tried. */
  attempts = 0;
  /** By a request's id, or a sandbox's. */
  readonly askedAt = new Map();
  /** By path. */
  readonly writesAskedAt = new Map();
  /** By path: the index of the version of its computer that it was last written in. */
  readonly writtenIn = new Map();
  private readonly checkpoints = new Map();
  private readonly turns = new Map();
  private readonly computers = new Map();
  private readonly homes = new Map();

  /** `causes`: the ends that its caller asked for, or that its driver met. */
  turn(id) {
    return entry(this.turns, id, () => ({ causes: new Set(), driverSignals: false }));
  }

  /** A late call has begun an erased turn again. */
  beginAnew(id) {
    const { askedAt, causes, waitingSince, resumeAskedAt } = this.turn(id);
    this.turns.set(id, { askedAt, causes, waitingSince, resumeAskedAt, driverSignals: false });
  }

  /**
   * `files`: the writes that were acknowledged, and that no restore has undone. `versions`: all that its disk has held.
   * `acknowledged`: each write, restore or fork that a caller was told of, with the `index` of its version.
   * `calls`: the commands outside any turn whose callers still wait, each with the `term` in which it started.
   */
  computer(id) {
    return entry(this.computers, id, () => ({
      ...{ runs: [], files: [], versions: [], usedAt: 0, discardAsked: false },
      ...{ acknowledged: [], untoldLoss: [], savedNames: new Set() },
      ...{ permits: new Map(), connections: [], calls: [] },
    }));
  }

  checkpoint(name) {
    return entry(this.checkpoints, name, () => ({ deleteAsked: false }));
  }

  /** The turns that were asked for on a conversation's computer, or a shared one. */
  begins({ agentId, conversationId }) {
    return entry(this.homes, isShared(agentId) ? agentId : conversationId, () => []);
  }
}

/** What one term of a coordinator was told, timed by how long its process had been awake. */
export class Hearing {
  /** By node: when its present stream had reported everything, in the world's time. */
  readonly syncedAt = new Map();
  private readonly heard = new Map();
  private readonly began;

  constructor(
    private readonly world,
    private readonly process,
  ) {
    this.began = process.awakeMs;
  }

  /** A verdict takes a moment to commit, so a silence that was broken within that moment still counts. */
  silenceOf(id) {
    const now = this.process.awakeMs;
    const times = [this.began, ...(this.heard.get(id) ?? []), now];
    return Math.max(...times.slice(1).map((at, index) => (now - at <= COMMIT_MS ? at - times[index] : 0)));
  }

  turns(handlers) {
    const signalTurn = (request, signal, caller) => {
      this.hear(qualified(caller.tenant, request.turnId));
      return handlers.signalTurn(request, signal, caller);
    };
    return { ...handlers, signalTurn };
  }

  uplink(handlers) {
    return { connect: (messages, signal, caller) => this.connect(handlers, messages, signal, caller) };
  }

  private async *connect(handlers, messages, signal, caller) {
    const [nodeId] = caller.split(' ');
    const stream = { nodeId };
    try {
      for await (const message of handlers.connect(this.listen(stream, messages), signal, caller)) {
        if (message.renewals?.length) this.world.invariants.renewed(this, nodeId, message.renewals);
        yield message;
      }
    } finally {
      stream.over = true;
      if (this.syncedAt.get(nodeId) === stream.syncedAt) this.syncedAt.delete(nodeId);
    }
  }

  private async *listen(stream, messages) {
    for await (const message of messages) {
      if (!message.hello && !stream.over) {
        this.hear(stream.nodeId);
        this.world.truth.heardAt.set(stream.nodeId, this.world.scheduler.now);
        for (const { computerId, turnId } of message.signals) this.hear(this.world.tenants.idOn(computerId, turnId));
        if (message.synced) this.syncedAt.set(stream.nodeId, (stream.syncedAt = this.world.scheduler.now));
      }
      yield message;
    }
  }

  private hear(id) {
    entry(this.heard, id, () => []).push(this.process.awakeMs);
  }
}

/** Two transactions, its own and the one before it, with room to spare. */
const COMMIT_MS = 50;
