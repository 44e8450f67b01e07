// Which credentials and answers each computer may have, by what callers gave and the database committed.
import { Answer, ComputerState, TurnState } from '../../shared/api.js';

/** Every credential's value begins with it. */
export const VALUE_PREFIX = 'hush-';
/** Upkeep has this long to bring a change to a node that is in touch. It may wait behind a boot, or a retry. */
export const SPREAD_MS = 2500;

export class Permits {
  /** By value: the agent and the conversation that it was given for. */
  readonly values = new Map();
  /** Each answer that a caller has sent, as `turnId host answer`. */
  readonly answers = new Set();

  constructor(private readonly world) {}

  committed({ table, row }) {
    const { computers, agents } = this.world.database;
    const isOwner = table === 'agents' ? agents.get(row.agent.id) === row : table === 'computers' && !isDiscarded(row);
    if (!isOwner) this.requireNoValue(row, `a row of ${table}`);
    if (table === 'computers') this.update(row);
    if (table === 'turns') this.update(computers.get(row.computerId));
    if (table === 'agents') for (const each of computers.values()) if (each.agentId === row.agent.id) this.update(each);
  }

  requireNoValue(data, where) {
    if (this.values.size === 0) return;
    const text = Buffer.isBuffer(data) ? data : JSON.stringify(data ?? '');
    this.world.check(!text.includes(VALUE_PREFIX), 'secrets', `${where} has a credential's value`);
  }

  recordWritten(name, data) {
    const { active } = this.world;
    if (active && this.values.size > 0)
      this.requireNoValue(active.core.safekeeping.objects.keys.open(name, data), name);
  }

  /** What a proxy is told must have been its computer's at some time. */
  given({ computerId, host }, { credentials, allowed }) {
    const { world } = this;
    const own = [...this.of(computerId)];
    for (const what of [...credentials.map(({ value }) => value), ...allowed])
      world.check(
        own.some((permit) => permit.what === what),
        'permits',
        `${computerId} was given ${what}, which was never its own`,
      );
    this.requireNoValue(host.store.recordOf(computerId), `the node's record of ${computerId}`);
  }

  /** `what`: a value, or the host of a question. */
  used({ computerId, host }, what) {
    const { world } = this;
    const isCopy = world.database.computers.get(computerId).nodeId !== host.id;
    const mayLast = ({ until = Infinity, withdrawn }) =>
      isCopy || (!withdrawn && !world.faults.inTouchFor(host, SPREAD_MS, until));
    const permits = [...this.of(computerId)].filter((permit) => permit.what === what);
    world.check(permits.length > 0, 'permits', `${computerId} used ${what}, which nobody gave it`);
    world.check(permits.some(mayLast), 'permits', `${computerId} used ${what} after its end`);
  }

  /**
   * A call that was made at `askedAt` has returned. It has put an end to the permits that `ends` accepts, and `given`
   * has the values that it set.
   */
  returned(askedAt, rows, ends, given = []) {
    const { world } = this;
    for (const { id, nodeId } of rows.filter((row) => !isDiscarded(row))) {
      const reachable = nodeId && world.faults.inTouchSince(world.host(nodeId)) < askedAt;
      for (const permit of this.of(id)) {
        if (given.includes(permit.what)) permit.promisedAt = world.scheduler.now;
        if (!reachable || permit.withdrawn || permit.since >= askedAt || !ends(permit)) continue;
        world.check(permit.until !== undefined, 'permits', `${id} still has ${permit.what}`);
        permit.withdrawn = true;
        world.reached.add(`${permit.hosts ? 'credential' : 'answer'} withdrawn at once`);
      }
    }
  }

  /** It has the credentials that a caller had been told were set, before it asked for the command. */
  commandStarted(computerId, askedAt, env, trusted) {
    for (const { name, hosts, until, promisedAt } of this.of(computerId)) {
      if (until !== undefined || !(promisedAt < askedAt)) continue;
      const trusts = hosts.every((host) => trusted.includes(host)) && env.NODE_EXTRA_CA_CERTS;
      this.world.check(env[name], 'stand-ins', `a command in ${computerId} has no stand-in for ${name}`);
      this.world.check(trusts, 'stand-ins', `a command in ${computerId} does not trust ${hosts}`);
    }
    this.requireNoValue(env, `a command's variables in ${computerId}`);
  }

  /** Since when the question's host has been allowed, if it is. */
  allowedSince(computerId, host) {
    return [...this.of(computerId)].find(({ what, until }) => what === host && until === undefined)?.since;
  }

  /** For a proxy at rest. */
  *outdatedIn({ computerId, permits: { credentials = [], allowed = [], asking = [] } = {} }) {
    const present = [...this.of(computerId)].filter(({ until }) => until === undefined);
    const values = credentials.map(({ value }) => value);
    for (const what of [...values, ...allowed, ...asking.map(({ turnId }) => turnId)])
      if (!present.some((permit) => permit.what === what)) yield `${computerId} still has ${what}`;
    for (const { what, hosts } of present) if (hosts && !values.includes(what)) yield `${computerId} lacks ${what}`;
  }

  private of(computerId) {
    return this.world.truth.computer(computerId).permits.values();
  }

  private update(row) {
    const { world } = this;
    if (!world.online) return;
    const { now } = world.scheduler;
    const { permits } = world.truth.computer(row.id);
    const present = new Map(this.storedFor(row).map((each) => [`${each.what} ${each.owner}`, each]));
    for (const [key, permit] of permits) if (!present.has(key)) permit.until ??= now;
    for (const [key, permit] of present) {
      if (permits.has(key) && permits.get(key).until === undefined) continue;
      world.check(this.wasGiven(row, permit), 'permits', `nobody gave ${permit.what} to ${row.id}`);
      permits.set(key, { ...permit, since: now });
    }
  }

  /** `owner` is a conversation's id, a turn's, or empty for the agent. */
  private storedFor(row) {
    const { agents, turns } = this.world.database;
    if (isDiscarded(row)) return [];
    const credentials = Object.entries({ ...agents.get(row.agentId)?.agent.credentials, ...row.credentials });
    const open = [...turns.values()].filter((turn) => turn.computerId === row.id && turn.state !== TurnState.ENDED);
    const present = [row, ...open].map(({ conversationId }) => conversationId);
    const answer = (host, owner) => ({ what: host, name: host, owner });
    return [
      ...credentials.map(([name, { value, hosts }]) => {
        return { what: value, name, hosts, owner: row.credentials?.[name] ? row.conversationId : '' };
      }),
      ...(row.allowedHosts ?? []).flatMap(({ host, conversationId }) =>
        present.includes(conversationId) ? answer(host, conversationId) : [],
      ),
      ...open.flatMap(({ id, questions = [] }) =>
        questions.flatMap((each) => (each.answer === Answer.ALLOW_TURN ? answer(each.host, id) : [])),
      ),
    ];
  }

  private wasGiven({ id, agentId }, { what, owner, hosts }) {
    if (hosts) return this.values.get(what) === `${agentId} ${owner}`;
    if (this.answers.has(`${owner} ${what} ${Answer.ALLOW_TURN}`)) return true;
    return [...this.world.database.turns.values()].some(
      (turn) =>
        turn.computerId === id &&
        turn.conversationId === owner &&
        this.answers.has(`${turn.id} ${what} ${Answer.ALLOW_CONVERSATION}`),
    );
  }
}

const isDiscarded = ({ state }) => state === ComputerState.DISCARDED;
