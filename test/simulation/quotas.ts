// What must hold of each tenant's quotas. It judges by the rows and the hosts, and not by the coordinator's own counts.
import { isDeepStrictEqual } from 'node:util';
import { ComputerState, TurnState } from '../../shared/api.js';
import { sizeNamed } from '../../shared/sizes.js';

const sum = (items, valueOf) => items.reduce((total, each) => total + valueOf(each), 0);
const memoryOf = (size) => (size ? sizeNamed(size).memoryBytes : 0);

export function storedOf({ state = ComputerState.DISCARDED, diskBytes = 0, checkpointBytes = 0 } = {}) {
  return state === ComputerState.DISCARDED ? 0 : diskBytes + checkpointBytes;
}

export class Quotas {
  /** Each that a tenant has had, with the time `until` which it did. */
  private readonly versions = [];
  /** By how much, and when, a tenant came to store more without asking. */
  private readonly growths = [];
  /** When a lost node last came back. */
  private returnedAt = -Infinity;

  constructor(private readonly world) {}

  committed({ table, row, before }) {
    const { world } = this;
    if (!world.shape.tenants) return;
    const { now } = world.scheduler;
    if (table === 'tenants') {
      for (const each of this.versions) if (each.tenant === row.id) each.until = Math.min(each.until, now);
      this.versions.push({ ...row.quotas, tenant: row.id, until: Infinity });
    }
    if (table === 'nodes' && before?.lost && !row.lost) this.returnedAt = now;
    if (table === 'turns' && row.state === TurnState.BUSY && before?.state !== TurnState.BUSY) this.turnBusy(row);
    if (table === 'computers') {
      const bytes = storedOf(row) - storedOf(before);
      const named = [...world.database.checkpoints.values()].find(({ id }) => before?.loosePins?.includes(id));
      const takenNow =
        named && !named.gone && !row.loosePins?.includes(named.id) && world.truth.askedAt.has(named.requestId);
      if (row.fork && !before) this.stored(row, row.fork.requestId);
      else if (bytes > 0)
        this.growths.push({ tenant: row.tenant, at: now, bytes: bytes - (takenNow ? named.bytes : 0) });
    }
    if (table === 'checkpoints' && !before) this.stored(row, row.requestId);
  }

  commandStarted(computerId, callId) {
    const call = this.world.truth.computer(computerId).calls.find(({ id }) => id === callId);
    if (call) call.term = this.world.active;
    this.checkMemory(computerId);
  }

  /** A computer has begun to run or to work, or has grown. */
  checkMemory(computerId) {
    const { world } = this;
    const { tenant } = world.database.computers.get(computerId) ?? {};
    if (!world.shape.tenants || !tenant) return;
    const working = this.running(tenant).flatMap((each) => {
      const calls = world.truth.computer(each.id).calls.filter(({ term }) => term && term === world.active);
      const since = Math.min(
        ...this.busyTurns(tenant, each.id).map(({ id }) => this.askedAt(id)),
        ...calls.map((call) => call.askedAt),
      );
      return since < Infinity ? { ...each, since } : [];
    });
    const [bytes, since] = [sum(working, (each) => each.bytes), Math.min(...working.map((each) => each.since))];
    const quota = this.highest(tenant, 'memoryBytes', since);
    const holds = bytes <= quota || this.returnedAt >= since;
    world.check(holds, 'quotas', `${tenant} works on ${working.map(({ id }) => id)} with ${bytes} of ${quota} bytes`);
    if (bytes === quota) world.reached.add('tenant at its quota of memory');
  }

  /** For once the faults have stopped. */
  *exceeded() {
    for (const { id, quotas } of this.world.database.tenants.values()) {
      const bytes = sum(this.running(id), (each) => each.bytes);
      if (bytes > (quotas.memoryBytes || Infinity)) yield `${id} runs ${bytes} of ${quotas.memoryBytes} bytes`;
    }
  }

  /** A commit, or a late call, may be under way at any one moment. */
  async checkUse() {
    const { world } = this;
    for (let tries = 0; [...this.miscounted()].length > 0 && tries < 50; tries++) await world.scheduler.sleep(100);
    for (const text of this.miscounted()) world.check(false, 'quotas', text);
  }

  private *miscounted() {
    const { active, database } = this.world;
    for (const tenant of active?.core.tenants.ids() ?? []) {
      const own = this.computersOf(tenant);
      const running = own.filter(
        ({ state, nodeId }) => state === ComputerState.RUNNING && !database.nodes.get(nodeId).lost,
      );
      const real = {
        memoryBytes: sum(running, ({ size, growsTo }) => Math.max(memoryOf(size), memoryOf(growsTo))),
        busyTurns: this.busyTurns(tenant).length,
        storedBytes: sum(own, storedOf),
      };
      const { use } = active.core.tenants.get(tenant).view;
      if (!isDeepStrictEqual(use, real))
        yield `${tenant} uses ${JSON.stringify(real)}, and is counted as using ${JSON.stringify(use)}`;
    }
  }

  private turnBusy({ id, tenant, computerId }) {
    const [busy, quota] = [this.busyTurns(tenant).length, this.highest(tenant, 'busyTurns', this.askedAt(id))];
    this.world.check(busy <= quota, 'quotas', `${tenant} has ${busy} busy turns, and may have ${quota}`);
    if (busy === quota) this.world.reached.add('tenant at its quota of busy turns');
    this.checkMemory(computerId);
  }

  /** A fork or a named checkpoint fitted, but for what disks have grown by since it was asked for. */
  private stored({ tenant }, requestId) {
    const since = this.world.truth.askedAt.get(requestId);
    if (since === undefined) return;
    const grown = this.growths.filter((each) => each.tenant === tenant && each.at >= since);
    const bytes = sum(this.computersOf(tenant), storedOf) - sum(grown, (each) => each.bytes);
    const quota = this.highest(tenant, 'storedBytes', since);
    this.world.check(bytes <= quota, 'quotas', `${requestId} has ${tenant} store ${bytes} of ${quota} bytes`);
  }

  /** A call is judged by any quota that was in force while it was under way. */
  private highest(tenant, name, since) {
    const inForce = this.versions.filter((each) => each.tenant === tenant && each.until >= since);
    return Math.max(...inForce.map((each) => each[name] || Infinity));
  }

  /** No later than the call that made the turn busy. */
  private askedAt(turnId) {
    const { askedAt, resumeAskedAt = askedAt } = this.world.truth.turn(turnId);
    return this.world.database.turns.get(turnId).resumed ? resumeAskedAt : askedAt;
  }

  private computersOf(tenant) {
    return [...this.world.database.computers.values()].filter((row) => row.tenant === tenant);
  }

  private busyTurns(tenant, computerId?) {
    return [...this.world.database.turns.values()].filter(
      (row) => row.tenant === tenant && row.state === TurnState.BUSY && (!computerId || row.computerId === computerId),
    );
  }

  /** Each with the size that its node has given it. */
  private running(tenant) {
    const { world } = this;
    return this.computersOf(tenant).flatMap(({ id, nodeId, state }) => {
      const host = world.host(nodeId);
      const container = host?.docker.containers.get(id);
      if (container?.state !== 'running' || state === ComputerState.DISCARDED) return [];
      const { size = container.size } = host.store.recordOf(id) ?? {};
      return world.database.nodes.get(nodeId).lost ? [] : { id, bytes: size.memoryBytes };
    });
  }
}
