import { JournalWriter } from '../../node-agent/computers/journal.js';
import { fromStored, newRecord, toStored } from '../../node-agent/computers/record.js';
import { reported } from '../../node-agent/computers/state.js';
import { Fact, FactKind } from '../../shared/node-protocol.js';
import { sizeNamed } from '../../shared/sizes.js';
import { MIB } from '../../shared/units.js';
import { WORKING_SHARE } from './load.js';

/** A computer with a journal and a deadline, and no container. One that runs is busy throughout. */
export class SimulatedComputer {
  deadline = 0;
  renewals = 0;
  swing = 0;
  permitsRevision = '';
  /** The least time that it ever had left. At zero or below, a real one would have hibernated. */
  leastMarginMs = Infinity;

  constructor(host, id, size, past) {
    this.host = host;
    this.id = id;
    this.worker = this;
    const fresh = newRecord(id, sizeNamed(size));
    this.record = past ? fromStored({ ...toStored(fresh), ...past }) : fresh;
    this.journal = new JournalWriter(host, this.record);
  }

  get running() {
    return this.record.state.is === 'running';
  }

  takeSample() {
    if (!this.running) return undefined;
    const usage = {
      time: new Date(),
      memoryBytes: (200 + (Math.random() < WORKING_SHARE ? (this.swing = 50 - this.swing) : this.swing)) * MIB,
      memoryLimitBytes: this.record.size.memoryBytes,
      cpus: 0.5,
    };
    return { computerId: this.id, usage, peakBytes: usage.memoryBytes, ...this.journal.totals };
  }

  start() {
    this.noteMargin();
    this.deadline = performance.now() + this.host.identity.idleTimeoutMs;
    if (this.running) return;
    this.journal.tell({ kind: FactKind.STARTED }, { state: { is: 'running' }, boot: this.record.boot + 1 });
  }

  forgetOrder() {}

  acknowledge(sequence) {
    this.journal.acknowledge(sequence);
  }

  renew({ ms }) {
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
      state: reported(state),
      size: size.name,
      boot,
      sequence,
      permitsRevision: this.permitsRevision,
      facts: this.record.facts.map((fact) => Fact.fromJSON(fact)),
      hibernateInMs: this.running ? Math.max(0, this.deadline - performance.now()) : 0,
      runningSeconds: this.journal.runningMs / 1000,
    };
  }
}
