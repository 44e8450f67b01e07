import type { Duplex } from 'node:stream';
import type { Computer } from '../computers/computer.js';
import type { ComputerRow } from '../store/rows.js';

/** Long enough for a page's burst of requests. A server with one thread takes no other connection meanwhile. */
const IDLE_MS = 100;

interface Idle {
  tunnel: Duplex;
  port: number;
  /** Its computer's when it was opened. */
  row: ComputerRow;
  timer: NodeJS.Timeout;
}

/** Connections to previews' servers that have answered, and wait for the next request. */
export class IdleTunnels {
  private readonly byComputer = new WeakMap<Computer, Set<Idle>>();

  /**
   * Any change of the computer voids them. Its node sees only a tunnel's opening, and that is when it wakes the
   * computer, and keeps writes out of a checkpoint that is due.
   */
  take(computer: Computer, port: number): Duplex | undefined {
    const all = this.byComputer.get(computer);
    for (const idle of all ?? []) {
      if (idle.port !== port) continue;
      const { tunnel, row, timer } = idle;
      all?.delete(idle);
      clearTimeout(timer);
      if (row === computer.row && tunnel.readable && tunnel.writable) return tunnel.off('data', close);
      tunnel.destroy();
    }
    return undefined;
  }

  keep(computer: Computer, row: ComputerRow, port: number, tunnel: Duplex): void {
    const all = this.byComputer.get(computer) ?? new Set();
    const timer = setTimeout(() => (all.delete(idle), tunnel.destroy()), IDLE_MS).unref();
    const idle = { tunnel: tunnel.on('data', close), port, row, timer };
    this.byComputer.set(computer, all.add(idle));
  }
}

/** What a server sends unasked must not be taken for the next answer. */
function close(this: Duplex): void {
  this.destroy();
}
