// What must hold of commands' connections, of the questions that hold them, and of their counts.
import { Answer, Cause, RefusalReason, TurnState } from '../../shared/api.js';
import { LIMITS } from '../../shared/limits.js';
import { SPREAD_MS } from './permits.js';

/** A turn's last count is made a moment before its end is committed. */
const LAST_COUNT_MS = 500;
/** Its computer is still there to be asked. */
const ORDERLY_ENDS = 'COMPLETED CANCELLED FAILED NO_SIGNAL SUPERSEDED EXPIRED REQUESTED'
  .split(' ')
  .map((name) => Cause[name]);

const keyOf = ({ host, port }) => `${host}:${port}`;
const totalOf = ({ connections = 0, refusals = 0 }) => connections + refusals;

export class Connections {
  /** Each question that has held a connection, as `computerId host`. */
  private readonly questions = new Set();

  constructor(private readonly world) {}

  passed(proxy, { target: { name, port, named }, question, daemons }, values) {
    const { world } = this;
    const { network } = proxy;
    for (const value of values) world.permits.used(proxy, value);
    if (values.length > 0) world.reach('credential used', `${values} by ${proxy.computerId}`);
    if (network.includes('internet') || (named && network.includes(name.replace(/^\w+/, '*')))) return;
    world.check(network.includes('ask'), 'permits', `${proxy.computerId} reached ${name} under ${network}`);
    // A name with a port also allows the connections that show their name.
    world.permits.used(proxy, named ? name : `${name}:${port}`);
    if (!question) return;
    world.reach('held connection approved', `${question} for ${proxy.computerId}`);
    if (daemons[0] !== proxy.host.process) world.reach('held through a restart of the node agent');
    if (daemons[1] !== world.active) world.reach('held through a change of coordinator');
  }

  held(proxy, attempt) {
    const { world } = this;
    const { computerId, permits } = proxy;
    const { question } = attempt;
    this.questions.add(`${computerId} ${question}`);
    attempt.turnId = world.tenants.idOn(
      computerId,
      permits.asking.find(({ hosts }) => hosts.includes(question))?.turnId,
    );
    const since = world.permits.allowedSince(computerId, question);
    world.check(!this.isOverdue(proxy, since), 'questions', `${computerId} still holds ${question}, which is allowed`);
    attempt.unaskedSince = attempt.turnId ? undefined : (attempt.unaskedSince ?? world.scheduler.now);
    const unasked = this.isOverdue(proxy, attempt.unaskedSince);
    world.check(!unasked, 'questions', `${computerId} holds ${question}, and no turn asks about it`);
  }

  refused({ computerId, network }, { question, turnId }, reason) {
    const { world } = this;
    world.reached.add(`connection refused as ${reason}`);
    const { state, questions } = world.database.turns.get(turnId) ?? { state: TurnState.ENDED };
    if (state === TurnState.ENDED || !network.includes('ask')) return;
    const owed = questions.find(({ host }) => host === question).answer !== Answer.REFUSE;
    const decided = reason === RefusalReason.PENDING || reason === RefusalReason.DECLINED;
    world.check(decided || !owed, 'questions', `${computerId} gave up holding ${question} as ${reason}`);
  }

  /** A command tried to connect, and nothing listened. */
  unheard(proxy) {
    const { world } = this;
    const overdue = this.isOverdue(proxy, Math.max(proxy.lostAt, proxy.host.docker.upAt));
    world.check(!overdue, 'settings', `the proxy of ${proxy.computerId} is not mended`);
  }

  turnChanged(row, before) {
    const { world } = this;
    const { id, computerId, questions = [], state } = row;
    world.truth.turn(id).beganAt ??= world.scheduler.now;
    const hosts = questions.map(({ host }) => host);
    const waiting = questions.filter(({ answer }) => answer === Answer.UNSPECIFIED).length;
    const fits = waiting <= LIMITS.questions.unanswered && hosts.length <= LIMITS.questions.turn;
    world.check(fits && new Set(hosts).size === hosts.length, 'questions', `${id} asks about ${hosts}`);
    for (const host of hosts)
      world.check(this.questions.has(`${computerId} ${host}`), 'questions', `${id} asks about ${host} for nothing`);
    if (waiting > 0 && state === TurnState.WAITING && before.state === TurnState.BUSY) world.reach('pause while held');
    if (state === TurnState.ENDED) this.checkCounts(row);
  }

  private checkCounts({ id, computerId, hosts = [], explanation }) {
    const { world } = this;
    const { connections } = world.truth.computer(computerId);
    if (connections.length + hosts.length === 0) return;
    const { beganAt } = world.truth.turn(id);
    const made = {};
    for (const each of connections) (made[keyOf(each.counts)] ??= []).push(each);
    for (const counts of hosts) {
      const right = counts.host === '*' || totalOf(counts) <= made[keyOf(counts)]?.length;
      world.check(right, 'traffic', `${id} counts ${keyOf(counts)} ${totalOf(counts)} times`);
    }
    const host = world.host(world.database.computers.get(computerId).nodeId);
    if (!host || !ORDERLY_ENDS.includes(explanation.cause) || world.faults.inTouchSince(host) > beganAt) return;
    if (hosts.some((counts) => counts.host === '*')) return;
    const isOwed = ({ at, lost, stray }) => !lost && !stray && at > beganAt && at < world.scheduler.now - LAST_COUNT_MS;
    for (const [key, all] of Object.entries(made)) {
      const [owed, counted] = [all.filter(isOwed).length, totalOf(hosts.find((each) => keyOf(each) === key) ?? {})];
      world.check(counted >= owed, 'traffic', `${id} counts ${counted} of ${owed} connections to ${key}`);
      if (owed > 0) world.reached.add('traffic counted in full');
    }
  }

  /** What was due at `since` has had its time to reach the computer's node. */
  private isOverdue({ computerId, host }, since = Infinity) {
    const { database, faults } = this.world;
    return database.computers.get(computerId).nodeId === host.id && faults.inTouchFor(host, SPREAD_MS, since);
  }
}
