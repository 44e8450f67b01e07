import { Journal, newRecord } from '../../node-agent/computers/journal.js';
import { ComputerState } from '../../shared/api.js';
import { FactKind } from '../../shared/node-protocol.js';
import { sizeNamed } from '../../shared/sizes.js';
import { MIB } from '../../shared/units.js';

/** A computer with a journal and a deadline, and no container. One that runs is busy throughout. */
export class SimulatedComputer {
  deadline = 0;
  renewals = 0;
  /** The least time that it ever had left. At zero or below, a real one would have hibernated. */
  leastMarginMs = Infinity;

  constructor(host, id, size, past = {}) {
    this.host = host;
    this.record = { ...newRecord(id, sizeNamed(size)), ...past };
    this.journal = new Journal(host, this.record);
  }

  get running() {
    return this.record.state === ComputerState.RUNNING;
  }

  /** What the uplink samples. */
  get boot() {
    const usage = {
      time: new Date(),
      memoryBytes: 200 * MIB,
      memoryLimitBytes: this.record.size.memoryBytes,
      cpus: 0.5,
    };
    return { memory: { usage, takePeak: () => usage.memoryBytes } };
  }

  start() {
    this.noteMargin();
    this.deadline = performance.now() + this.host.identity.idleTimeoutMs;
    if (this.running) return;
    this.journal.tell({ kind: FactKind.STARTED }, { state: ComputerState.RUNNING, boot: this.record.boot + 1 });
  }

  renew(ms) {
    this.noteMargin();
    this.renewals++;
    this.deadline = Math.max(this.deadline, performance.now() + ms);
  }

  noteMargin() {
    if (this.running) this.leastMarginMs = Math.min(this.leastMarginMs, this.deadline - performance.now());
  }

  report() {
    const { id, state, size, boot, sequence } = this.record;
    return {
      computerId: id,
      state,
      size: size.name,
      boot,
      sequence,
      facts: this.journal.facts,
      hibernateInMs: this.running ? Math.max(0, this.deadline - performance.now()) : 0,
      runningSeconds: this.journal.runningMs / 1000,
    };
  }
}
