// What a worker does to a sandbox, at a caller's request or at its timeout.
import { Cause, ComputerState, SandboxEnd } from '../../shared/api.js';
import type { SandboxRow } from '../store/rows.js';
import type { Timers } from '../timers.js';
import type { Worker } from './worker.js';

/**
 * Nobody could extend a timeout while there was no coordinator, so a new one gives each sandbox a little time. That
 * changes no timeout that it has set itself.
 */
export function isOverdue(sandbox: SandboxRow | undefined, now: number, activeMs: number, timers: Timers): boolean {
  if (sandbox?.endAt === undefined || now < sandbox.endAt) return false;
  return activeMs >= Math.min(sandbox.timeoutMs, timers.signalTimeoutMs);
}

/** One whose first turn never began was given to nobody, so it is not kept. */
export async function timeOut(worker: Worker): Promise<void> {
  const { sandbox, hadTurn } = worker.computer.row;
  const end = hadTurn ? sandbox?.atTimeout : SandboxEnd.DISCARD;
  if (end === SandboxEnd.DISCARD) await worker.discard(Cause.TIMED_OUT);
  else await pause(worker, end === SandboxEnd.STOP, Cause.TIMED_OUT);
}

/** False if it was paused already. If its node is away, the computer hibernates there by itself. */
export async function pause(worker: Worker, stop: boolean, cause = Cause.COMPLETED): Promise<boolean> {
  const { computer } = worker;
  if (computer.row.sandbox?.endAt === undefined) return false;
  await worker.measure();
  const { sandbox, boot } = computer.row;
  await worker.change((change) => {
    change.updateSandbox({ endAt: undefined, interruption: undefined, stopBoot: stop ? boot : undefined });
    const turn = change.openTurn(sandbox.turnId ?? '');
    if (turn) change.endTurn(turn, { cause });
  });
  if (!worker.nodeAnswers || computer.busy || computer.move) return true;
  const sleep = async (): Promise<void> => {
    await worker.sendPermitsSoon();
    await worker.releaseTurns();
    await (stop ? stopProcesses(worker) : worker.hibernate());
  };
  await worker.orLater(sleep());
  return true;
}

/** Ends the processes that a pause was not to keep, or those of `stopBoot`, if they are still there. */
export async function stopProcesses(worker: Worker, stopBoot = worker.computer.row.sandbox?.stopBoot): Promise<void> {
  const { computer } = worker;
  const { sandbox, boot, state } = computer.row;
  if (stopBoot !== boot || !(computer.runs || state === ComputerState.HIBERNATED)) return;
  if (sandbox?.stopBoot !== boot) await worker.change((change) => change.updateSandbox({ stopBoot }));
  await worker.hibernate();
  await worker.stopIdle();
}
