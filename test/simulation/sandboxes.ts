// What must hold of sandboxes. It judges by the calls as they reach a coordinator, late and repeated ones too.
import { Cause, ComputerState, SandboxEnd, TurnState } from '../../shared/api.js';
import { toMs } from '../../shared/clock.js';
import { hasPassed } from './causes.js';

/** Some outlast the timeouts for signals and for idleness. */
export const TIMEOUTS_MS = [500, 3000, 7000, 7000, 15_000];
const [CREATE, FORK, RESUME] = ['createSandbox', 'forkSandbox', 'resumeSandbox'];
const [PAUSE, SET_TIMEOUT, SET_NETWORK] = ['pauseSandbox', 'setSandboxTimeout', 'setSandboxNetwork'];
const OPENING = [CREATE, FORK, RESUME];

const isLive = ({ state }) => state !== ComputerState.DISCARDED;
export const isForking = ({ name }) => name.startsWith('forking ');
const ownNameIn = (network) => /own\d+\.test/.exec(JSON.stringify(network ?? ''))?.[0];
/** The call can have done nothing since the other began. */
const precedes = (call, other) => call.began < other.began && (call.ended < other.began || call.lease !== other.lease);

export class Sandboxes {
  /** `ids`: the sandboxes that it is known to be about. `answer` is set once it is acknowledged. */
  private readonly calls = [];
  /** Orders what happens within one millisecond. */
  private step = 0;
  /** By a computer's id: the step at which it was `made`, and at which its place in lists last `changed`. */
  private readonly steps = new Map();
  /** The guests that a stop or a reboot has promised to end. */
  private readonly stopped = new Set();

  constructor(private readonly world) {}

  watch(handlers, lease) {
    const watched = (method) => async (request, signal, caller) => {
      const { scheduler, database, network } = this.world;
      const call = {
        ...{ method, request, lease, at: scheduler.now, began: ++this.step, ended: Infinity },
        overtakes: scheduler.now < network.troubledUntil,
        ids: method === FORK ? [] : [request.sandboxId],
        key: request.requestId && `${caller.tenant} ${request.requestId}`,
      };
      const row = this.rows().findLast(({ conversationId }) => conversationId === request.sandboxId);
      // A stopped one may have a guest from a start that never finished, which has run nothing.
      const counts = ({ slots }) =>
        row.state !== ComputerState.STOPPED || [...slots.values()].some(({ running }) => running);
      const guests = row ? [...this.world.truth.computer(row.id).runs].filter(counts) : [];
      this.calls.push(call);
      try {
        const answer = await handlers[method](request, signal, caller);
        // Only a pause that changes nothing needs no commit, so a replaced coordinator may still answer it.
        if (answer.paused !== false || database.holder === lease)
          this.acknowledged(Object.assign(call, { answer }), row, guests);
        return answer;
      } finally {
        call.ended = ++this.step;
      }
    };
    const methods = [...OPENING, PAUSE, SET_TIMEOUT, SET_NETWORK];
    return { ...handlers, ...Object.fromEntries(methods.map((method) => [method, watched(method)])) };
  }

  /** Before the other judges, who are told here of what Casulo named by itself. */
  committed({ table, row, before }) {
    const { truth, database } = this.world;
    if (table === 'computers') this.computerChanged(row, before);
    if (table === 'checkpoints' && !before && isForking(row))
      Object.assign(truth.checkpoint(row.name), {
        computerId: row.computerId,
        askedAt: this.askedAt(),
        deleteAsked: true,
      });
    const computer = table === 'turns' && database.computers.get(row.computerId);
    if (!computer?.sandbox) return;
    this.requireOneTurn(computer);
    if (!before) truth.computer(computer.id).usedAt = truth.turn(row.id).askedAt = this.askedAt();
    if (this.callsOn(computer).some(({ method, ended }) => method === PAUSE && ended === Infinity))
      truth.turn(row.id).causes.add(Cause.COMPLETED);
    const { cause } = row.explanation ?? {};
    this.check(cause !== Cause.NO_SIGNAL, `the turn of ${computer.id} ended for lack of a signal`);
    if (cause && computer.sandbox.endAt !== undefined) this.world.reach('sandbox interrupted', computer.id);
  }

  /** A caller has been told that it exists. */
  wasGiven(row) {
    return this.answered(row, OPENING).length > 0;
  }

  /** Something is about to run in the computer. */
  runs(host, computerId) {
    const row = this.world.database.computers.get(computerId);
    if (!row?.sandbox || !isLive(row) || row.nodeId !== host.id || !this.wasGiven(row)) return;
    // A call that was on its way to the node wakes a paused one with the rules that the node has.
    if (!row.sandbox.turnId && this.answered(row, [SET_NETWORK]).at(-1)?.overtakes) return;
    const [has, may] = [ownNameIn(host.docker.containers.get(computerId).network), this.networksOf(row)];
    this.check(may.includes(has), `${computerId} runs with the network ${has}, and was given ${may}`);
  }

  /** Those that did not change meanwhile are listed once and in order, or not at all. */
  async checkList(tenant, filter) {
    const { world } = this;
    const [since, listed] = [++this.step, []];
    for (let pageToken; pageToken !== '';) {
      const request = { ...filter, pageSize: 2, pageToken };
      const { sandboxes, nextPageToken } = await world.tenants
        .callerOf(tenant)
        .ask('sandboxes', 'listSandboxes', request);
      if (!sandboxes) return;
      listed.push(...sandboxes.map(({ computer }) => computer.id));
      pageToken = nextPageToken;
    }
    const isSteady = (id) => this.steps.get(id)?.changed < since;
    const { metadata = {}, running, oldestFirst } = filter;
    const wanted = this.rows()
      .filter((row) => row.tenant === tenant && row.eventSequence > 0 && isSteady(row.id))
      .filter(
        ({ sandbox }) => running !== !sandbox.turnId && [undefined, sandbox.metadata.plan].includes(metadata.plan),
      )
      .sort((a, b) => (a.position - b.position) * (oldestFirst ? 1 : -1))
      .map(({ id }) => id);
    this.check(String(listed.filter(isSteady)) === String(wanted), `[${listed}] are listed, and not [${wanted}]`);
    if (wanted.length > 2) world.reach('sandboxes listed in pages');
  }

  /** From when no timeout is far off. One that a crash left half made has a long one, and a clock may have jumped back. */
  get nearlyDueAt() {
    return Math.max(0, ...this.rows().map(({ sandbox }) => (sandbox.endAt ?? 0) - Math.max(...TIMEOUTS_MS)));
  }

  *unsettled() {
    for (const { id, sandbox, hadTurn } of this.rows()) {
      if (sandbox.endAt !== undefined) yield `${id} has not timed out`;
      else if (!hadTurn) yield `${id} is left half made`;
    }
    for (const row of this.world.database.checkpoints.values())
      if (isForking(row) && !row.gone) yield `a fork has left the checkpoint ${row.name}`;
  }

  private acknowledged(call, row, guests) {
    const { world } = this;
    const { method, request, answer } = call;
    const given = answer.forks?.flatMap(({ sandbox }) => sandbox ?? []) ?? [answer.sandbox ?? []].flat();
    call.ids.push(...given.map(({ id }) => id));
    call.networks = method === FORK && row ? this.networksOf(row, call) : undefined;
    if ((answer.paused && request.stop) || (answer.resumed && request.reboot))
      for (const guest of guests) this.stopped.add(guest);
    for (const { computer } of given) {
      const { id, nodeId, fork, sandbox } = world.database.computers.get(computer.id);
      if (method === CREATE && fork) world.reach('sandbox from a checkpoint', id);
      if (method === FORK) world.reach('sandbox forked', id);
      const { guest } = world.host(nodeId)?.docker.containers.get(id) ?? {};
      if (!sandbox.turnId || !guest) continue;
      this.check(!this.stopped.has(guest), `the processes of ${id} have survived its stop`);
      if (answer.resumed)
        world.reach(`sandbox resumed ${guests.includes(guest) ? 'with' : 'without'} its processes`, id);
    }
    if (answer.resumed && request.reboot) world.reach('sandbox rebooted');
    if (
      method === CREATE &&
      this.calls.some((each) => each !== call && each.answer && call.key && each.key === call.key)
    )
      world.reach('sandbox asked for twice');
    if (method === SET_NETWORK) world.reach(`network of a ${row?.sandbox.turnId ? 'running' : 'paused'} sandbox set`);
  }

  private computerChanged(row, before) {
    const { world } = this;
    if (!before && !row.purpose && this.calls.some(({ ids }) => ids.includes(row.conversationId))) {
      const repeated = this.callsOn(row).some(({ method, ended }) => method === CREATE && ended === Infinity);
      this.check(repeated && row.sandbox, `the sandbox ${row.conversationId} was given the new computer ${row.id}`);
    }
    if (!row.sandbox) return;
    if (!before) this.steps.set(row.id, { made: ++this.step });
    if (!before) world.truth.askedAt.set(row.conversationId, this.askedAt());
    const listedAs = (each) => each && [isLive(each), each.eventSequence > 0, !!each.sandbox.turnId].join();
    if (listedAs(row) !== listedAs(before)) this.steps.get(row.id).changed = ++this.step;
    this.requireOneTurn(row);
    if (before?.sandbox.endAt === undefined || row.sandbox.endAt !== undefined) return;
    const turn = world.database.turns.get(before.sandbox.turnId);
    const pausing = this.callsOn(row).some(({ method, ended }) => method === PAUSE && ended === Infinity);
    const cause = isLive(row) ? (turn?.explanation?.cause ?? (!pausing && Cause.TIMED_OUT)) : row.explanation.cause;
    if (cause === Cause.TIMED_OUT) this.timedOut(row);
  }

  private timedOut(row) {
    const { world } = this;
    const { id, sandbox, hadTurn } = row;
    const calls = this.callsOn(row);
    const since = (told, methods) => calls.filter((call) => methods.includes(call.method) && !precedes(call, told));
    const isDue = ({ at, request }) => hasPassed(world, at, toMs(request.timeout));
    for (const told of this.answered(row, [...OPENING, SET_TIMEOUT])) {
      // The resume of one that runs never shortens its timeout.
      const shortening = since(told, [...OPENING, SET_TIMEOUT]).filter(({ answer }) => answer?.resumed !== false);
      this.check([told, ...shortening].some(isDue), `${id} timed out before the time that ${told.method} gave it`);
    }
    for (const told of this.answered(row, [PAUSE]))
      this.check(since(told, OPENING).length > 0, `${id} timed out, though it was paused`);
    if (!hadTurn) return world.reach('half-made sandbox timed out', id);
    this.check(isLive(row) === (sandbox.atTimeout !== SandboxEnd.DISCARD), `${id} did not end as ${sandbox.atTimeout}`);
    if (sandbox.atTimeout === SandboxEnd.STOP)
      for (const guest of world.truth.computer(id).runs) this.stopped.add(guest);
    world.reach(`timeout as ${sandbox.atTimeout}`, id);
  }

  private requireOneTurn({ id, sandbox }) {
    const open = [...this.world.database.turns.values()].filter(
      ({ computerId, state }) => computerId === id && state !== TurnState.ENDED,
    );
    const holds = String(open.map((turn) => turn.state === TurnState.BUSY && turn.id)) === (sandbox.turnId ?? '');
    this.check(holds, `${id} runs as ${sandbox.turnId}, and has the turns [${open.map((turn) => turn.id)}]`);
    this.check(!sandbox.turnId || sandbox.endAt !== undefined, `${id} runs with no timeout`);
  }

  /** The own names of the networks that it may have had since `from` began, or has now. */
  private networksOf(row, from = { began: Infinity }) {
    const told = this.answered(row, [SET_NETWORK]).findLast(({ ended }) => ended < from.began);
    const methods = told ? [SET_NETWORK] : [CREATE, FORK, SET_NETWORK];
    return this.callsOn(row)
      .filter((call) => methods.includes(call.method) && !(told && precedes(call, told)))
      .flatMap(({ networks, request }) => networks ?? [ownNameIn(request.network)]);
  }

  private callsOn({ conversationId }) {
    const { key } = this.calls.find(({ method, ids }) => method === CREATE && ids.includes(conversationId)) ?? {};
    return this.calls.filter((call) => call.ids.includes(conversationId) || (key && call.key === key));
  }

  /** A late repeat of its creation may have made the sandbox anew, of which earlier answers say nothing. */
  private answered(row, methods) {
    const { made } = this.steps.get(row.id) ?? {};
    return this.callsOn(row).filter(({ method, answer, ended }) => methods.includes(method) && answer && ended > made);
  }

  /** No later than the call that is making a sandbox, its turn or a fork's checkpoint. */
  private askedAt() {
    const { holder } = this.world.database;
    const isOpen = ({ method, ended, lease }) => OPENING.includes(method) && ended === Infinity && lease === holder;
    return this.calls.find(isOpen)?.at ?? this.calls.findLast(({ method }) => OPENING.includes(method)).at;
  }

  private rows() {
    return [...this.world.database.computers.values()].filter((row) => row.sandbox && isLive(row));
  }

  private check(holds, text) {
    this.world.check(holds, 'sandboxes', text);
  }
}
