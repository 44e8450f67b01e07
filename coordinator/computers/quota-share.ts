// What one computer takes of its tenant's quotas, and the one check of whether it may take more.
import { ComputerState } from '../../shared/api.js';
import { sizeNamed } from '../../shared/sizes.js';
import type { ComputerRow } from '../store/rows.js';
import type { Tenant } from '../tenants/tenant.js';
import { meteredOf, storedBytesOf } from './bill.js';

/** To run at a size, and perhaps for one more turn. */
export interface Run {
  size: string;
  growsTo?: string;
  turn?: boolean;
}

export interface Counted {
  row: ComputerRow;
  busyTurns: number;
  hasOpenCall: boolean;
  /** It is archived, or its node is lost. Otherwise the loss of a host would keep its tenants from going on. */
  away: boolean;
}

const bytesOf = ({ size, growsTo }: Run): number =>
  Math.max(sizeNamed(size).memoryBytes, growsTo ? sizeNamed(growsTo).memoryBytes : 0);

/** Throws unless the quotas have room. `has`: what its computer counts for already. */
export function requireRoom(tenant: Tenant, run: Run, has = { bytes: 0, busy: false }): void {
  if (!has.busy) tenant.requireSize(run.size);
  if (run.turn) tenant.requireBusyTurn();
  const more = Math.max(0, bytesOf(run) - has.bytes);
  if (more > 0 || (run.turn && !has.busy)) tenant.requireMemory(more);
}

export class QuotaShare {
  private has = { bytes: 0, busy: false };
  /** For the start, resize or turn that is under way. `turns`: how many are busy once that one is. */
  private admitted = { bytes: 0, turns: 0 };
  private counted?: Counted;

  constructor(
    private readonly tenant: Tenant,
    private readonly recount: () => void,
  ) {}

  /** It counts against its tenant's memory. */
  get awake(): boolean {
    return this.has.bytes > 0;
  }

  require(run: Run): void {
    requireRoom(this.tenant, run, this.has);
  }

  /** Checks and takes the room at once, until the returned function is called. Only its worker calls this. */
  admit(run: Run): () => void {
    this.require(run);
    const [before, { bytes: had }] = [this.admitted, this.has];
    const turns = run.turn ? (this.counted?.busyTurns ?? 0) + 1 : before.turns;
    this.admitted = { bytes: Math.max(before.bytes, bytesOf(run)), turns };
    this.recount();
    return () => {
      this.admitted = before;
      // If it did not start, no open call keeps it counted.
      this.has = { ...this.has, bytes: had };
      this.recount();
    };
  }

  /** Adds it to its tenant's use. Returns the function that takes it off again. */
  count(counted: Counted): () => void {
    const { row, busyTurns, hasOpenCall, away } = (this.counted = counted);
    const { admitted } = this;
    const gone = row.state === ComputerState.DISCARDED;
    // If it freezes under a call, its node wakes it again without asking.
    const runs = row.state === ComputerState.RUNNING || busyTurns > 0 || (hasOpenCall && this.awake && !admitted.bytes);
    const bytes = gone || away ? 0 : Math.max(runs ? bytesOf(row) : 0, admitted.bytes);
    this.has = { bytes, busy: busyTurns > 0 };
    return this.tenant.add({
      memoryBytes: bytes,
      busyTurns: gone ? 0 : Math.max(busyTurns, admitted.turns),
      // Of a new one, until its first commit.
      storedBytes: Math.max(0, storedBytesOf(row) - meteredOf(row).storedBytes),
    });
  }
}
