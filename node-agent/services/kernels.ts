import { randomBytes } from 'node:crypto';
import { Cause, type Explanation, ProcessRole, RunCodeRequest } from '../../shared/api.js';
import { toMs } from '../../shared/clock.js';
import { CODE_LIMITS, tooManyKernels } from '../../shared/code-limits.js';
import { CasuloError, hasReason } from '../../shared/errors.js';
import type { CellOutcome } from '../../shared/guest-protocol.js';
import type { CellEnd, KernelDeath, RunCellRequest, RunCellResponse } from '../../shared/node-protocol.js';
import type { Boot, Boots, Connection } from '../boot/boot.js';
import { type Commands, tooOld } from '../boot/commands.js';
import { SIGKILL } from '../boot/supervisor.js';
import type { Journal } from '../journal.js';
import type { ProcessRecord, ProcessTable } from '../processes/table.js';

/** The guest kills a kernel that ignores an interrupt, and a large one is slow to die. */
const INTERRUPT_MS = 3 * CODE_LIMITS.interruptSeconds * 1000;
const LAST_WORDS_CHARACTERS = 1000;

type CellEvent = NonNullable<RunCellResponse['event']>;

interface Cell {
  id: string;
  call: RunCodeRequest;
  kernel?: ProcessRecord;
  /** On the computer's own clock. */
  beganAt?: number;
  /** Why it was interrupted. */
  cause?: Cause;
}

/** One computer's Jupyter kernels. Each is a background command, to which the guest passes cells. */
export class Kernels {
  private readonly cells = new Set<Cell>();
  private readonly starting = new Map<string, Promise<ProcessRecord>>();

  constructor(
    private readonly journal: Journal,
    private readonly processes: ProcessTable,
    private readonly commands: Commands,
    private readonly boots: Boots,
  ) {}

  /** The turns that have code running or waiting. */
  get turnIds(): string[] {
    return [...this.cells].flatMap(({ call, cause }) => (call.turnId && !cause ? call.turnId : []));
  }

  async *run(request: RunCellRequest, signal: AbortSignal): AsyncGenerator<CellEvent> {
    const call = request.call ?? RunCodeRequest.fromPartial({});
    const cell: Cell = { id: `code-${randomBytes(8).toString('hex')}`, call };
    let end: CellEnd | undefined;
    this.cells.add(cell);
    try {
      // A kernel may die while the cell waits for it.
      while (!end) end = yield* this.attempt(cell, request, signal);
    } finally {
      this.cells.delete(cell);
      if (cell.kernel && cell.beganAt !== undefined) {
        cell.kernel.turnId = this.begunIn(call.kernelId).at(-1)?.call.turnId ?? '';
        this.count(cell, end?.explanation?.cause ?? Cause.REQUESTED);
      }
    }
    yield { $case: 'end', value: end };
  }

  async interrupt(kernelId: string): Promise<void> {
    await this.interruptAll(this.begunIn(kernelId), Cause.REQUESTED);
  }

  async releaseTurn(turnId: string, cause: Cause): Promise<void> {
    const cells = [...this.cells].filter(({ call }) => call.turnId === turnId);
    await this.interruptAll(cells, cause);
  }

  /** False if it was not running. */
  async stop(kernelId: string): Promise<boolean> {
    await this.starting.get(kernelId)?.catch(() => undefined);
    const kernel = this.find(kernelId);
    if (!kernel) return false;
    // Those that wait would start it again.
    for (const cell of this.cells) if (cell.kernel === kernel) cell.cause ??= Cause.REQUESTED;
    (await this.boots.use()).boot.supervisor.signal(kernel, SIGKILL, Cause.REQUESTED);
    await this.commands.awaitExits([kernel]);
    return true;
  }

  tick(): void {
    for (const cell of this.cells) {
      const { call, beganAt = Infinity, cause } = cell;
      if (!cause && call.timeout && this.journal.runningMs - beganAt >= toMs(call.timeout))
        void this.interruptAll([cell], Cause.TIMED_OUT);
    }
  }

  /** Returns nothing if the kernel had died before the cell could begin. */
  private async *attempt(
    cell: Cell,
    { variables, knownProcessId, startOnly }: RunCellRequest,
    signal: AbortSignal,
  ): AsyncGenerator<CellEvent, CellEnd | undefined> {
    const { turnId, kernelId, code } = cell.call;
    const { boot, connection } = await this.boots.use();
    if (!connection.runsCode) throw tooOld('run code');
    if (!cell.cause) this.commands.checkTurn(turnId);
    const found = this.starting.has(kernelId) ? undefined : this.find(kernelId);
    const kernel = cell.cause ? undefined : (found ?? (await this.start(cell.call, variables)));
    if (!kernel || cell.cause) return ending(cell.cause ?? Cause.REQUESTED);
    cell.kernel = kernel;
    const env = { ...cell.call.env, ...(turnId && { CASULO_TURN_ID: turnId }) };
    const order = { slot: kernel.slot, cellId: cell.id, code, env, startOnly };
    const standing = { ...boot.credentialVariables, ...variables };
    let lastWords = '';
    try {
      for await (const { event } of connection.link.guest.runCell({ ...order, variables: standing }, { signal })) {
        const begun = cell.beganAt !== undefined;
        if (event?.$case === 'began' && !begun) {
          this.begin(cell, kernel, boot, startOnly);
          const earlier = deathOf(this.processes.find(knownProcessId));
          yield { $case: 'began', value: { processId: kernel.id, earlier } };
        } else if (
          event?.$case === 'output' &&
          begun &&
          !['restarted', 'end'].includes(event.value.event?.$case ?? 'end')
        ) {
          yield event;
        } else if (event?.$case === 'outcome') {
          return await this.judge(cell, kernel, boot, event.value);
        } else {
          if (event?.$case !== 'death' || !event.value.exit) boot.giveUp();
          else await boot.settle({ ...event.value.exit, slot: kernel.slot });
          if (event?.$case === 'death') lastWords = event.value.lastWords.slice(-LAST_WORDS_CHARACTERS);
          break;
        }
      }
    } catch (error) {
      if (!hasReason(error, 'UNAVAILABLE', 'PROCESS_NOT_FOUND')) throw error;
    }
    await this.commands.awaitVerdict(kernel, boot, signal);
    const death = deathOf(kernel);
    if (!death?.exit?.explanation) throw new CasuloError('UNAVAILABLE', 'The stream from the computer broke.');
    const { explanation, code: exitCode } = death.exit;
    if (cell.beganAt === undefined) {
      if (found) return undefined;
      if (explanation.cause === Cause.EXITED || explanation.cause === Cause.SIGNALED)
        throw new CasuloError(
          'KERNEL_FAILED',
          `The Python kernel did not start: ${lastWords || `exit code ${exitCode}.`}`,
        );
    }
    return { ...(death.ignoredInterrupt ? ending(cell.cause ?? Cause.REQUESTED) : { explanation, count: 0 }), death };
  }

  private find(kernelId: string): ProcessRecord | undefined {
    return this.processes.running().find((each) => each.service === 'kernel' && each.kernelId === kernelId);
  }

  private begunIn(kernelId: string): Cell[] {
    return [...this.cells].filter(({ call, beganAt }) => call.kernelId === kernelId && beganAt !== undefined);
  }

  private start({ kernelId, cwd }: RunCodeRequest, variables: Record<string, string>): Promise<ProcessRecord> {
    const underWay = this.starting.get(kernelId);
    if (underWay) return underWay;
    const running = this.processes.running().flatMap((each) => each.kernelId ?? []);
    if (new Set([...running, ...this.starting.keys()]).size >= CODE_LIMITS.kernelsPerComputer) throw tooManyKernels();
    const start = this.commands
      .startService({ service: 'kernel', kernelId }, 'Python kernel', variables, cwd)
      .finally(() => this.starting.delete(kernelId));
    this.starting.set(kernelId, start);
    return start;
  }

  private begin(cell: Cell, kernel: ProcessRecord, boot: Boot, startOnly: boolean): void {
    if (startOnly) return;
    cell.beganAt = this.journal.runningMs;
    // Its questions, its signals and a kill for memory are now this turn's.
    kernel.turnId = cell.call.turnId;
    boot.traffic.forgetRefusals(kernel);
    boot.memory.hurry();
    this.count(cell);
    // The interrupt may have overtaken the cell on the way to the guest.
    if (cell.cause) void this.interruptAll([cell], cell.cause);
  }

  private async judge(cell: Cell, kernel: ProcessRecord, boot: Boot, outcome: CellOutcome): Promise<CellEnd> {
    const { failed, interrupted, count } = outcome;
    const plain = interrupted ? (cell.cause ?? Cause.REQUESTED) : failed ? Cause.FAILED : Cause.COMPLETED;
    if (cell.beganAt === undefined) return ending(plain);
    await boot.traffic.beforeExit(kernel);
    const explanation = boot.supervisor.explainCell(kernel, plain, { beganAt: cell.beganAt, noSpace: outcome.noSpace });
    return { explanation, count, death: undefined };
  }

  /** In its turn's receipt a cell is a command. */
  private count({ id, call: { turnId } }: Cell, cause?: Cause): void {
    if (!turnId) return;
    const own = cause === Cause.COMPLETED || cause === Cause.FAILED ? Cause.EXITED : cause;
    const exit = own && { code: Number(cause !== Cause.COMPLETED), explanation: bare(own) };
    const role = ProcessRole.FOREGROUND;
    this.processes.countInTurn({ id, turnId, role, exit, slot: '', pid: 0, command: '', signalsSent: {}, kills: 0 });
  }

  /** Resolves once they have stopped. Never rejects: a cell whose guest cannot be reached ends with its stream. */
  private async interruptAll(cells: Cell[], cause: Cause): Promise<void> {
    for (const cell of cells) cell.cause ??= cause;
    const tell = ({ link }: Connection, { id, kernel }: Cell): Promise<unknown> | undefined =>
      kernel && link.guest.interruptCell({ slot: kernel.slot, cellId: id }, { timeoutMs: INTERRUPT_MS });
    // The last first, or one that waits would begin when the one before it ends.
    const sent = cells.filter(({ kernel }) => kernel && !kernel.exit).reverse();
    await Promise.allSettled(
      sent.map(async (cell) => tell((await this.boots.use({ writes: false })).connection, cell)),
    );
  }
}

const bare = (cause: Cause): Explanation => ({ cause, message: '', memoryKill: undefined });

const ending = (cause: Cause): CellEnd => ({ explanation: bare(cause), death: undefined, count: 0 });

function deathOf(kernel: ProcessRecord | undefined): KernelDeath | undefined {
  return kernel?.exit && { exit: kernel.exit, ignoredInterrupt: !!kernel.ignoredInterrupt };
}
