// Turns a computer's totals into usage, and shares that out among its turns. Pure.
import { ComputerState, type Receipt, TurnState } from '../../shared/api.js';
import { SIZES } from '../../shared/sizes.js';
import { GIB } from '../../shared/units.js';
import type { ComputerRow, Metered, Spent, TurnRow } from '../store/rows.js';
import type { Charge } from '../store/usage.js';

export type Totals = Pick<ComputerRow, 'runningSeconds' | 'cpuSeconds'>;

/** One that version 0.1 made is charged from the upgrade on. */
export function meteredOf({ metered, runningSeconds, cpuSeconds }: ComputerRow): Metered {
  return metered ?? { runningSeconds, cpuSeconds, storedBytes: 0 };
}

export function storedBytesOf({ state, diskBytes = 0, checkpointBytes = 0 }: ComputerRow): number {
  return state === ComputerState.DISCARDED ? 0 : diskBytes + checkpointBytes;
}

/** The charges of one change. Each step also returns the new mark, which must be committed with them. */
export class Bill {
  readonly charges: Charge[] = [];

  /** What it has used up to these totals is set aside for its busy turns in equal parts, or else charged to itself. */
  running(row: ComputerRow, totals: Totals, turns: TurnRow[], at: number): Metered {
    const before = meteredOf(row);
    const seconds = Math.max(0, totals.runningSeconds - before.runningSeconds);
    const cpu = Math.max(0, totals.cpuSeconds - before.cpuSeconds);
    if (seconds + cpu === 0) return before;
    const busy = turns.filter(({ state }) => state === TurnState.BUSY).length;
    const amounts = { outside_seconds: seconds, outside_cpu: cpu };
    if (busy === 0) this.charges.push({ account: row, from: at - seconds * 1000, to: at, size: row.size, amounts });
    return {
      runningSeconds: Math.max(totals.runningSeconds, before.runningSeconds),
      cpuSeconds: Math.max(totals.cpuSeconds, before.cpuSeconds),
      storedBytes: before.storedBytes,
      share: busy > 0 ? added(before.share, { [row.size]: [seconds / busy, cpu / busy] }) : undefined,
    };
  }

  /** Brings an open turn's receipt up to date. A busy one is charged what has been set aside since the last time. */
  turn(computer: ComputerRow, turn: TurnRow, at: number): TurnRow {
    const { state, waitingSince = at, workedMs = 0, waitedMs = 0 } = turn;
    if (state !== TurnState.BUSY) return { ...turn, waitedMs: waitedMs + Math.max(0, at - waitingSince) };
    const [{ share }, { at: from, share: earlier }] = [meteredOf(computer), turn.billed ?? { at: turn.beganAt }];
    const [owed, to] = [added(share, earlier, -1), Math.max(from, at)];
    const used = Object.entries(owed).filter(([, [seconds, cpu]]) => seconds + cpu > 0);
    // Its computer was measured a moment before it became busy, and that moment is not the turn's.
    const ranSeconds = used.reduce((sum, [, [seconds]]) => sum + seconds, 0);
    const own = ranSeconds > 0 ? Math.min(1, (to - from) / 1000 / ranSeconds) : 1;
    const sizes = used.map(([size, [seconds, cpu]]): [string, Spent[string]] => [size, [seconds * own, cpu]]);
    const charges: Charge[] = used.map(([size, [seconds, cpu]]) => ({
      ...{ account: turn, from, to, size },
      amounts: { turn_seconds: seconds * own, turn_cpu: cpu, outside_seconds: seconds * (1 - own) },
    }));
    // Its first charge counts it.
    if (!turn.spent) {
      charges[0] ??= { account: turn, from, to, size: computer.size, amounts: {} };
      charges[0].amounts.turns = 1;
    }
    this.charges.push(...charges);
    const spent = added(turn.spent, Object.fromEntries(sizes));
    return { ...turn, spent, workedMs: workedMs + to - from, billed: { at: to, share } };
  }

  storage(row: ComputerRow, storedBytes: number, at: number): Metered {
    const before = meteredOf(row);
    if (storedBytes === before.storedBytes) return before;
    const amounts = { stored_change: storedBytes - before.storedBytes };
    this.charges.push({ account: row, from: at, to: at, size: '', amounts });
    return { ...before, storedBytes };
  }
}

/** Undefined while it is open, and if it ended before Casulo kept receipts. */
export function receiptOf(turn: TurnRow, publicUrl: URL): Receipt | undefined {
  const { id, tenant, spent = {}, workedMs = 0, waitedMs = 0, commands } = turn;
  if (turn.state !== TurnState.ENDED || (turn.workedMs ?? turn.waitedMs) === undefined) return undefined;
  const sizes = SIZES.flatMap(({ name: size, memoryBytes }) => {
    const [seconds, cpuSeconds = 0] = spent[size] ?? [];
    return seconds === undefined ? [] : { size, seconds, cpuSeconds, gbSeconds: (seconds * memoryBytes) / GIB };
  });
  const sum = (part: 'cpuSeconds' | 'gbSeconds'): number => sizes.reduce((total, each) => total + each[part], 0);
  const page = `console/#/turns/${encodeURIComponent(id)}?tenant=${tenant}`;
  return {
    ...{ caller: turn.caller, workSeconds: workedMs / 1000, waitSeconds: waitedMs / 1000 },
    ...{ sizes, cpuSeconds: sum('cpuSeconds'), gbSeconds: sum('gbSeconds'), peakMemoryBytes: turn.peakBytes ?? 0 },
    commands: commands?.count ?? 0,
    causes: commands?.causes.toSorted((a, b) => b.count - a.count) ?? [],
    hosts: turn.hosts ?? [],
    changesUrl: turn.number ? new URL(page, publicUrl).href : '',
  };
}

function added(base: Spent = {}, more: Spent = {}, times = 1): Spent {
  const sum = { ...base };
  for (const [size, [seconds, cpu]] of Object.entries(more)) {
    const [hadSeconds, hadCpu] = base[size] ?? [0, 0];
    sum[size] = [hadSeconds + times * seconds, hadCpu + times * cpu];
  }
  return sum;
}
