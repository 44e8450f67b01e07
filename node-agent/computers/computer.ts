import { ProcessRole } from '../../shared/api.js';
import { CasuloError } from '../../shared/errors.js';
import type { Report } from '../../shared/node-protocol.js';
import { Commands } from '../boot/commands.js';
import type { Host } from '../host.js';
import { ProcessTable } from '../processes/table.js';
import { App } from '../services/app.js';
import { Desktop } from '../services/desktop.js';
import { Kernels } from '../services/kernels.js';
import type { ComputerRecord } from './record.js';
import type { Room } from './room.js';
import { Worker } from './worker.js';

/** One computer's parts: the worker that owns its state, and what runs inside it. */
export class Computer {
  readonly id: string;
  readonly worker: Worker;
  readonly processes: ProcessTable;
  readonly commands: Commands;
  readonly desktop: Desktop;
  readonly app: App;
  readonly kernels: Kernels;
  /** The highest `order` that the present coordinator has given it. */
  private lastOrder = 0;

  constructor(host: Host, room: Room, record: ComputerRecord) {
    this.id = record.id;
    const processes = (this.processes = new ProcessTable(host.store, record.id));
    const worker = new Worker(host, room, record, processes, (ask, link) => void this.desktop.answer(ask, link));
    this.worker = worker;
    this.commands = new Commands(host, worker.journal, processes, worker);
    this.desktop = new Desktop(worker.journal, processes, this.commands, worker);
    this.app = new App(host, worker.journal, processes, this.commands, worker);
    this.kernels = new Kernels(worker.journal, processes, this.commands, worker);
  }

  /** Its worker, for a call of the coordinator's. A call that was given up on must not undo a later one. */
  inOrder(order: number): Worker {
    // Nor may one count twice: a second Start would end the turn that the first began.
    if (order < this.lastOrder || (order > 0 && order === this.lastOrder))
      throw new CasuloError('UNAVAILABLE', 'A later call has overtaken this one.');
    this.lastOrder = order;
    return this.worker;
  }

  forgetOrder(): void {
    this.lastOrder = 0;
  }

  tick(now: number): void {
    if (!this.worker.tick(now)) return;
    this.app.tick();
    this.kernels.tick();
  }

  report(): Report {
    const working = this.processes.boundToTurns();
    return {
      ...this.worker.report(),
      appRevision: this.app.revision,
      turnCommands: this.processes.tallyByTurn(),
      workingTurnIds: [...new Set([...working.map(({ turnId }) => turnId), ...this.kernels.turnIds])],
      drivenTurnIds: working.filter(({ role }) => role === ProcessRole.DRIVER).map(({ turnId }) => turnId),
    };
  }
}
