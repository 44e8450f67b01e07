// What must hold at every moment. The fakes call these as things happen.
import { homeOf } from '../../coordinator/computers/computer.js';
import { silenceMs } from '../../coordinator/timers.js';
import { Cause, ComputerState, TurnState } from '../../shared/api.js';
import { isTrueOfTurn, mayLoseFiles, wasWarned } from './causes.js';
import { checkFirstBoot } from './usage.js';

const isLive = ({ state }) => state !== ComputerState.DISCARDED;
const isOpen = ({ state }) => state !== TurnState.ENDED;
const isBusy = ({ state }) => state === TurnState.BUSY;

export class Invariants {
  private readonly rounds = new Map();

  constructor(private readonly world) {}

  /**
   * Renewal is owed once a node has been in touch for half an idle timeout, since after an outage all may be due at
   * once and the rounds need that long. To that comes the longest silence that a stream survives: a report that was
   * held up for so long makes its deadline look as much later.
   */
  hibernated(host, computerId) {
    const { scheduler, timers, active, database, faults } = this.world;
    const turn = this.turnsOn(computerId).find(isBusy);
    if (!turn || database.computers.get(computerId).nodeId !== host.id) return;
    const inTouchSince = Math.max(active?.hearing.syncedAt.get(host.id) ?? Infinity, faults.undisturbedSince(host));
    const owed = scheduler.now - inTouchSince > timers.idleTimeoutMs / 2 + silenceMs(timers);
    this.world.check(!owed, 'awake', `${computerId} hibernated under the busy turn ${turn.id}`);
    this.world.reach('frozen under a busy turn in an outage');
  }

  /** A late round does not delay the next, so two may come close together, but three never within one interval. */
  renewed(hearing, nodeId, renewals) {
    const { scheduler, timers } = this.world;
    const earlier = this.rounds.get(nodeId);
    const times = [...(earlier?.hearing === hearing ? earlier.times : []), scheduler.now].slice(-3);
    this.rounds.set(nodeId, { hearing, times });
    const inTime = times.length < 3 || times[2] - times[0] >= timers.renewalIntervalMs;
    const fits = renewals.length <= this.world.host(nodeId).renewalCapacity;
    this.world.check(inTime && fits, 'capacity', `${nodeId} was sent more renewals than it can take`);
  }

  /** A warm computer holds next to nothing, and one that may grow has its size by the record, under a higher limit. */
  memoryTaken({ id, docker, store, memoryBytes }, computerId) {
    this.world.quotas.checkMemory(computerId);
    let bytes = 0;
    for (const container of docker.containers.values()) {
      const { guest, size } = container;
      const record = guest && store.recordOf(container.id);
      if (!guest || (container.warm && !record?.boot)) continue;
      const grows = record?.terms.maxSize || record?.ceiling || container.grew;
      container.grew = grows;
      bytes += guest.heldBytes ?? (grows && record ? record.size : size).memoryBytes;
    }
    this.world.check(bytes <= memoryBytes, 'capacity', `${id} runs containers of ${bytes} bytes in ${memoryBytes}`);
  }

  /** While a slow copy lasts, the computer's other jobs are done. A call to a node may hold them up for a few seconds. */
  async copying(computerId, copy, ms) {
    const { world } = this;
    const term = world.active;
    const computer = term?.core.registry.find(computerId);
    if (!computer?.move) return copy;
    const [{ process }, { copyId }] = [term.holder, computer.move];
    const { awakeMs } = process;
    let served = false;
    void term.core.workers.run(computer, async () => (served = true));
    await copy;
    if (world.active !== term || computer.move?.copyId !== copyId || process.awakeMs - awakeMs < ms) return;
    world.check(served, 'no long lock', `${computerId} did no other job during its move`);
    world.reach('job during a move');
  }

  /** A turn that is alone on its computer finds the settings that its agent had when it was asked for, or later ones. */
  settingsTaken(computerId, versions) {
    const { world } = this;
    const host = world.host(world.database.computers.get(computerId).nodeId);
    const container = host.docker.containers.get(computerId);
    if (!container?.guest || !container.network) return;
    const { allowanceBytes = Infinity } = host.pool.disks.get(computerId) ?? {};
    const fits = ({ network, diskBytes }) =>
      String(network) === container.network && (host.id === 'node2' || allowanceBytes >= diskBytes);
    world.check(versions.some(fits), 'settings', `${computerId} has ${container.network} and ${allowanceBytes} bytes`);
  }

  /** A command or a write took effect. One that was on its way to a computer since discarded, or given up with its node, harms nothing. */
  served(host, computerId) {
    const row = this.world.database.computers.get(computerId);
    const given = !isLive(row) || (this.world.bucket && this.world.truth.forcedOut.has(host.id));
    this.world.check(given || row.nodeId === host.id, 'one computer', `a spare of ${computerId} did work`);
    this.world.check(host.docker.containers.get(computerId).network, 'settings', `${computerId} has no firewall`);
    this.world.sandboxes.runs(host, computerId);
    this.memoryTaken(host, computerId);
  }

  committed({ table, row, before }) {
    const { checkpoints, builds, losses, saved, permits, connections, truth, scheduler } = this.world;
    this.world.sandboxes.committed({ table, row, before });
    permits.committed({ table, row });
    this.world.quotas.committed({ table, row, before });
    if (table === 'computers') {
      if (row.nodeId) truth.computer(row.id).lastNodeId = row.nodeId;
      for (const judge of [losses, saved, this, checkpoints, builds]) judge.computerChanged(row, before);
    }
    if (table === 'turns' && !before) losses.turnBegan(row);
    if (table === 'turns') for (const judge of [this, checkpoints, connections]) judge.turnChanged(row, before);
    if (table === 'checkpoints') checkpoints.namedChanged(row, before);
    if (table === 'environments') builds.changed(row, before);
    if (table === 'nodes') this.nodeChanged(row, before);
    if (table !== 'outbox') return;
    if (row.tenant) this.world.tenants.shown(row.tenant, row, row.type);
    const { turn, explanation, sequence } = row.data;
    if (row.type === 'casulo.computer.expiring') {
      const aheadMs = Date.parse(row.data.computer.expireTime) - Date.parse(row.time);
      truth.computer(row.subject).warning = { at: scheduler.now, aheadMs };
    }
    if (row.type === 'casulo.computer.resized') this.world.reach(`resized as ${explanation.cause}`);
    this.world.reach(
      row.type.replace('casulo.', ''),
      `${row.subject} #${sequence} ${turn?.id ?? ''} ${explanation?.cause ?? ''}`,
    );
  }

  /** A caller is told of damage only if there is some. */
  refused(method, { reason, message }) {
    if (reason === 'SAVE_DAMAGED') {
      const { bucket, reached } = this.world;
      const pried = method !== 'beginTurn' && reached.has("a node that asks for another's object");
      this.world.check(bucket.damaged.size > 0 || pried, 'saved', `${method} was refused: ${message}`);
    }
    this.world.reached.add(`refused as ${reason}`);
    if (reason === 'QUOTA_EXCEEDED') this.world.reached.add(`${method} refused for ${/ for (\w+)/.exec(message)[1]}`);
  }

  filesKept(row) {
    const { id, nodeId } = row;
    if (this.world.truth.computer(id).diskDeleted) return;
    const kept = nodeId ? this.world.host(nodeId).pool.filesOf(id) : this.world.saved.headOf(row);
    const lost = this.world.truth.computer(id).files.filter((path) => !kept?.has(path));
    this.world.check(lost.length === 0, 'files', `${id} on ${nodeId} lacks ${lost}`);
  }

  private computerChanged(row, before) {
    const { world } = this;
    const rivals = [...world.database.computers.values()].filter(
      (each) => isLive(each) && homeOf(each) === homeOf(row),
    );
    world.check(rivals.length <= 1, 'one computer', `${rivals.map(({ id }) => id)} serve one conversation`);
    if (!before) return;
    if (!isLive(before)) return world.check(!isLive(row), 'one computer', `${row.id} came back from being discarded`);
    if (row.boot === 1 && !before.boot) checkFirstBoot(world, row);
    if (isLive(row)) this.filesKept(row);
    else if (row.hadTurn || (row.fork && before.eventSequence > 0)) {
      world.check(mayLoseFiles(world, row), 'files', `${row.id} was discarded as ${row.explanation.cause}`);
      world.reach(`discarded as ${row.explanation.cause}`);
    }
    if (!isLive(row) && !row.purpose && before.eventSequence > 0 && row.explanation.cause === Cause.EXPIRED) {
      world.check(wasWarned(world, row), 'warned', `${row.id} expired without a warning in time`);
      if (!row.nodeId) world.reach('archived computer expired');
    }
    if (row.nodeId !== before.nodeId && row.nodeId && !before.move.retrieval) {
      const drained = world.database.nodes.get(before.nodeId).admission === 'ADMISSION_DRAINING';
      world.reach(drained ? 'move for a drain' : 'move for room');
    }
  }

  private turnChanged(row, before) {
    const { world } = this;
    const { database, truth } = world;
    const known = truth.turn(row.id);
    if (before && !isOpen(before)) return world.check(false, 'ends', `${row.id} changed after its end`);
    known.firstRun ??= truth.computer(row.computerId).runs.length - 1;
    if (!isOpen(row)) {
      const { cause } = row.explanation;
      world.check(isTrueOfTurn(world, row, before), 'ends', `${row.id} ended as ${cause}, which is not what happened`);
      return world.reach(`turn ended as ${cause}`);
    }
    // The workload pauses a turn once at most.
    const pausedAgain = before?.resumed && isBusy(before) && !isBusy(row);
    world.check(!pausedAgain, 'ends', `a repeated pause undid the resume of ${row.id}`);
    const open = [...database.turns.values()].filter(isOpen);
    const own = open.filter(({ conversationId }) => conversationId === row.conversationId);
    world.check(own.length === 1, 'one computer', `${row.conversationId} has ${own.length} open turns`);

    const { nodeId } = database.computers.get(row.computerId);
    world.check(nodeId, 'one computer', `${row.id} is open on an archived computer`);
    if (!nodeId) return;
    known.nodeWasLost ||= database.nodes.get(nodeId).lost;
    const busyIds = new Set(open.filter(isBusy).map(({ computerId }) => computerId));
    const busy = [...busyIds].filter((id) => database.computers.get(id).nodeId === nodeId).length;
    const { idleTimeoutMs, renewalIntervalMs } = world.timers;
    const limit = world.host(nodeId).renewalCapacity * (Math.floor(idleTimeoutMs / 2 / renewalIntervalMs) - 1);
    world.check(busy <= limit, 'capacity', `${nodeId} has ${busy} busy computers, and can renew ${limit}`);
    if (busy === limit) world.reach('node at its busy limit');
  }

  private nodeChanged(row, before) {
    const { truth, database, timers, active } = this.world;
    if (!row.lost || before?.lost) return;
    const shutOut = truth.revoked.has(row.id) || truth.removed.has(row.id);
    const silent = active.hearing.silenceOf(row.id) >= timers.nodeTimeoutMs;
    this.world.check(shutOut || silent, 'ends', `${row.id} was called lost, though it spoke`);
    this.world.builds.nodeLost(row.id);
    for (const turn of database.turns.values())
      if (database.computers.get(turn.computerId).nodeId === row.id) truth.turn(turn.id).nodeWasLost = true;
  }

  private turnsOn(computerId) {
    return [...this.world.database.turns.values()].filter((turn) => turn.computerId === computerId);
  }
}
