import { randomBytes } from 'node:crypto';
import { type AttachRequest, ExecRequest, type ProcessEvent, ProcessRole } from '../../shared/api.js';
import { toMs } from '../../shared/clock.js';
import { CasuloError, hasReason, quoted } from '../../shared/errors.js';
import type { RunResponse } from '../../shared/guest-protocol.js';
import { LIMITS } from '../../shared/limits.js';
import type { ReleaseTurnRequest } from '../../shared/node-protocol.js';
import { firstAndRest } from '../../shared/rpc/streams.js';
import type { Boot, Boots, Connection } from './boot.js';
import { hostDiskFull } from '../disks/watch.js';
import type { Shell } from '../guest/shells.js';
import type { Host } from '../host.js';
import type { Journal } from '../journal.js';
import { largestFor } from '../memory/growth.js';
import { heapOptions, limitsIn, ownLimits } from '../memory/runtimes.js';
import { SIGKILL } from './supervisor.js';
import { type ProcessRecord, type ProcessTable, toProcess } from '../processes/table.js';

/** A command may have killed the waiting shells, all of them. */
const LAUNCH_ATTEMPTS = 4;
/** How long a broken stream or a killed command waits to learn how things ended. */
const VERDICT_MS = 5000;
const REFILL_AFTER_MS = 3;
const REMEMBERED_SERVICE_RUNS = 3;
const REMEMBERED_TURNS = 64;

type ServiceTags = Pick<ProcessRecord, 'service' | 'appRevision' | 'kernelId'>;
type LaunchRequest = ExecRequest & { tags?: ServiceTags };
type Reading = Omit<AttachRequest, 'computerId'>;

interface Launched {
  process: ProcessRecord;
  boot: Boot;
  output: AsyncIterable<RunResponse>;
}

/** Starts one computer's commands, and follows them for callers. */
export class Commands {
  private readonly launching = new Map<string, Promise<unknown>>();
  /** An Exec can be overtaken on its way here by the end of its turn. */
  private readonly releasedTurnIds: string[] = [];

  constructor(
    private readonly host: Host,
    private readonly journal: Journal,
    private readonly processes: ProcessTable,
    private readonly boots: Boots,
  ) {}

  async *exec(request: ExecRequest, signal: AbortSignal): AsyncGenerator<ProcessEvent> {
    const id = request.processId || `p${randomBytes(8).toString('hex')}`;
    const unfollowed = request.role === ProcessRole.BACKGROUND && !request.follow;
    while (this.launching.has(id)) await this.launching.get(id);
    const known = this.processes.repeated(id, request.turnId);
    if (known) {
      const reading = { offset: 0, takeOver: request.follow, replayOnly: false, onlyNew: false };
      yield* unfollowed
        ? [started(known)]
        : this.follow(await this.boots.use({ writes: false }), known, reading, signal);
      return;
    }

    // The launch runs to its end even if the caller leaves, or nobody would know whether the command ran.
    const reader = new AbortController();
    const launch = this.launch(id, request, reader.signal).finally(() => this.launching.delete(id));
    this.launching.set(id, Promise.allSettled([launch]));
    const { process, boot, output } = await launch;
    if (signal.aborted) reader.abort();
    signal.addEventListener('abort', () => reader.abort());
    try {
      yield started(process);
      yield* this.relay(process, boot, output, 0, signal, unfollowed);
    } finally {
      // A moment later, so that starting the next shell does not hold up this command's exit.
      void this.host.clock.sleep(REFILL_AFTER_MS).then(() => boot.connection?.shells.refill());
    }
  }

  async *attach({ processId: id, ...reading }: Reading, signal: AbortSignal): AsyncGenerator<ProcessEvent> {
    await this.launching.get(id);
    yield* this.follow(await this.boots.use({ writes: false }), this.processes.get(id), reading, signal);
  }

  /** Starts a background command of Casulo's own. */
  async startService(
    tags: ServiceTags,
    command: string,
    env: Record<string, string>,
    cwd = '',
  ): Promise<ProcessRecord> {
    const id = `${tags.service}-${randomBytes(4).toString('hex')}`;
    // A service that keeps failing must not push every other command out of the process table.
    const same = (old: ProcessRecord): boolean => old.service === tags.service && old.kernelId === tags.kernelId;
    this.processes.forgetEnded(same, REMEMBERED_SERVICE_RUNS);
    const request = ExecRequest.fromPartial({ command, env, cwd, role: ProcessRole.BACKGROUND });
    const { process, boot, output } = await this.launch(id, { ...request, tags }, new AbortController().signal);
    // A healthy guest ends the stream here.
    const ended = firstAndRest(output);
    const [more] = await (boot.connection?.watchdog.expect(ended) ?? ended);
    if (more) boot.giveUp();
    return process;
  }

  /** Kills what ends with the turn, and waits until it is dead. */
  async releaseTurn({
    turnId,
    cause,
    keepDeadline,
  }: Omit<ReleaseTurnRequest, 'computerId' | 'endedTurn'>): Promise<void> {
    const { processes, boots } = this;
    this.releasedTurnIds.push(turnId);
    if (this.releasedTurnIds.length > REMEMBERED_TURNS) this.releasedTurnIds.shift();
    processes.releaseTurn(turnId);
    const toKill = processes.boundToTurns().filter((process) => process.turnId === turnId);
    // If a guest never reports an exit, its computer must not be woken for that again and again.
    const killedBefore = keepDeadline && toKill.every((process) => process.signalsSent[SIGKILL]);
    for (const process of toKill) boots.boot?.supervisor.signal(process, SIGKILL, cause);
    boots.boot?.refusePause(turnId);
    if (toKill.length === 0 || killedBefore) return;
    // A frozen process dies only when it thaws, and its readers are waiting for that.
    await boots.use();
    await this.awaitExits(toKill);
  }

  /** Throws unless the turn, if one is named, may start more work. */
  checkTurn(turnId: string): void {
    if (this.releasedTurnIds.includes(turnId)) {
      throw new CasuloError('TURN_ENDED', `The turn ${quoted(turnId)} has just ended. Begin a new one.`);
    }
    if (turnId && this.processes.countIn(turnId) >= LIMITS.commandsPerTurn) {
      throw new CasuloError(
        'LIMIT_EXCEEDED',
        `The turn has run ${LIMITS.commandsPerTurn} commands. Begin a new one, or in a sandbox pause and resume.`,
      );
    }
  }

  /** Once a command's stream is over, waits a while to learn how it ended. */
  async awaitVerdict(process: ProcessRecord, boot: Boot, signal: AbortSignal): Promise<void> {
    if (!process.exit) await this.awaitExits([process], signal);
    // A computer may be slow to stop, and a caller that attached again would start it anew.
    if (!process.exit && !boot.connection) await this.boots.use({ wake: false }).catch(() => undefined);
  }

  async awaitExits(awaited: ProcessRecord[], signal?: AbortSignal): Promise<void> {
    const { processes } = this;
    const over = (): boolean => awaited.every((process) => process.exit || processes.find(process.id) !== process);
    await processes.changed.untilAtMost(this.host.clock, VERDICT_MS, over, signal);
  }

  private async *follow(
    { boot, connection }: { boot: Boot; connection: Connection },
    process: ProcessRecord,
    reading: Omit<Reading, 'processId'>,
    signal: AbortSignal,
  ): AsyncGenerator<ProcessEvent> {
    const { onlyNew, offset, replayOnly } = reading;
    const open = (): AsyncIterable<RunResponse> =>
      connection.link.guest.follow({ ...reading, slot: process.slot }, { signal });
    let output: AsyncIterable<RunResponse> | undefined;
    if (onlyNew && process.exit) output = nothing();
    else if (onlyNew) {
      if (!connection.knowsUsers) throw tooOld("leave out a command's earlier output");
      // Whatever the caller makes the command print once it has heard `started` must count as new.
      [, output] = await firstAndRest(open());
    }
    yield started(process);
    const from = onlyNew ? Infinity : offset;
    yield* this.relay(process, boot, output ?? open(), from, signal, replayOnly && !process.exit);
  }

  private async launch(id: string, request: LaunchRequest, signal: AbortSignal): Promise<Launched> {
    for (let attempt = 1; ; attempt++) {
      // The computer itself can start a service, which must not wake it. An API caller has already woken it.
      const { boot, connection } = await this.boots.use({ wake: !request.tags });
      this.checkAllowed(request);
      if (!connection.knowsUsers && request.user === 'root') throw tooOld('run a command as root');
      if (!connection.knowsUsers && request.follow) throw tooOld('follow a background command');
      if (this.host.disks.room().exhausted) throw hostDiskFull();
      const shell = await connection.shells.take();
      try {
        return await this.launchIn(shell, boot, connection, id, request, signal);
      } catch (error) {
        if (!hasReason(error, 'PROCESS_NOT_FOUND')) throw error;
        if (attempt === LAUNCH_ATTEMPTS) throw new CasuloError('UNAVAILABLE', 'New shells keep dying. Try again.');
      }
    }
  }

  private async launchIn(
    { slot, pid, innerPid }: Shell,
    boot: Boot,
    connection: Connection,
    id: string,
    request: LaunchRequest,
    signal: AbortSignal,
  ): Promise<Launched> {
    const { processes, journal } = this;
    const { record } = journal;
    const { command, cwd, user, follow, stdin, role, turnId, timeout, terminal, tags } = request;
    // With a heap larger than the computer, Node would let its garbage grow until the kernel killed it.
    const heapSize = largestFor(record.size, record.terms.maxSize);
    const process: ProcessRecord = {
      id,
      slot,
      pid,
      innerPid,
      cwd: cwd.slice(0, LIMITS.listedCommandCharacters),
      user,
      command: command.slice(0, LIMITS.listedCommandCharacters),
      role,
      turnId,
      ...tags,
      terminal: terminal !== undefined,
      beganAt: journal.runningMs,
      timeoutAt: timeout && journal.runningMs + toMs(timeout),
      signalsSent: {},
      kills: 0,
      heapSize,
      ownLimits: ownLimits(limitsIn([...Object.values(request.env), command].join('\n'))),
    };
    const kernel = tags?.service === 'kernel';
    const env = {
      // nproc obeys this even where the host has no cpusets.
      OMP_THREAD_LIMIT: String(record.size.cpus),
      ...(terminal && { TERM: 'xterm-256color' }),
      // A browser runs untrusted code.
      ...((!tags || tags.service === 'app' || kernel) && boot.credentialVariables),
      ...request.env,
      CASULO_COMPUTER_ID: record.id,
      ...(turnId && { CASULO_TURN_ID: turnId }),
    };
    try {
      // Things may have changed while the shell was on its way.
      this.checkAllowed(request);
      if (boot.connection !== connection) throw new CasuloError('PROCESS_NOT_FOUND', 'The shell went with its guest.');
      // On disk before it runs, so that no crash can make a retry run it again.
      processes.add(process);
      const background = role === ProcessRole.BACKGROUND;
      const drivenTurnId = role === ProcessRole.DRIVER ? turnId : '';
      const options = heapOptions(heapSize.memoryBytes);
      const run = connection.link.guest.run(
        {
          slot,
          command,
          cwd,
          env,
          options,
          stdin,
          background,
          drivenTurnId,
          terminal,
          follow,
          kernel,
          root: user === 'root',
        },
        { signal },
      );
      const [, output] = await connection.watchdog.expect(firstAndRest(run));
      boot.memory.hurry();
      return { process, boot, output };
    } catch (error) {
      // With the guest gone, the command may or may not have begun. Its record stays until that is known.
      if (hasReason(error, 'UNAVAILABLE')) {
        await this.awaitExits([process]);
        if (!process.exit) throw error;
        return { process, boot, output: nothing() };
      }
      processes.forget(process);
      boot.dropSlot(slot);
      throw error;
    }
  }

  private checkAllowed({ turnId, role }: ExecRequest): void {
    const running = this.processes.running();
    this.checkTurn(turnId);
    if (role === ProcessRole.DRIVER && running.some((other) => other.role === role && other.turnId === turnId)) {
      throw new CasuloError('TURN_HAS_DRIVER', `The turn ${quoted(turnId)} already has a driver. Attach to that one.`);
    }
    if (running.length >= LIMITS.runningCommands) {
      throw new CasuloError('LIMIT_EXCEEDED', `The computer already runs ${running.length} commands. End some first.`);
    }
  }

  /** Passes on the guest's output, and ends with the node's own verdict, even if the guest is gone. */
  private async *relay(
    process: ProcessRecord,
    boot: Boot,
    messages: AsyncIterable<RunResponse>,
    from: number,
    signal: AbortSignal,
    /** The stream is to end without the command's exit. */
    endsEarly: boolean,
  ): AsyncGenerator<ProcessEvent> {
    let offset = from;
    try {
      for await (const message of messages) {
        const event = message.output?.output;
        if (event?.$case === 'exit') {
          await boot.settle({ ...event.value, slot: process.slot });
          break;
        }
        const bytes = event?.$case === 'skippedBytes' ? event.value : event?.value.length;
        if (!event || !bytes) {
          // Empty messages reach no reader, so nothing would slow a flood of them.
          boot.giveUp();
          break;
        }
        offset += bytes;
        yield { event };
      }
    } catch (error) {
      if (!hasReason(error, 'UNAVAILABLE', 'PROCESS_NOT_FOUND')) throw error;
    }
    if (endsEarly) return;
    await this.awaitVerdict(process, boot, signal);
    if (!process.exit) throw new CasuloError('UNAVAILABLE', 'The stream from the computer broke. Attach again.');
    const missing = (process.outputBytes ?? 0) - offset;
    if (missing > 0) yield { event: { $case: 'skippedBytes', value: missing } };
    yield { event: { $case: 'exit', value: process.exit } };
  }
}

export function tooOld(what: string): CasuloError {
  return new CasuloError(
    'UNSUPPORTED',
    `This computer has run since before Casulo could ${what}. It can once it has been stopped and started again.`,
  );
}

function started(process: ProcessRecord): ProcessEvent {
  return { event: { $case: 'started', value: toProcess(process) } };
}

async function* nothing(): AsyncGenerator<never> {}
