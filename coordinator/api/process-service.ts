import { constants } from 'node:os';
import {
  Cause,
  type ExecRequest,
  type ExecResponse,
  type Exit,
  type Process,
  ProcessRole,
  type ProcessServiceDefinition,
  type TerminalSize,
} from '../../shared/api.js';
import { toMs } from '../../shared/clock.js';
import { CasuloError, quoted } from '../../shared/errors.js';
import { LIMITS } from '../../shared/limits.js';
import type { Computer } from '../computers/computer.js';
import { variablesOf } from '../computers/settings.js';
import type { Core } from '../core.js';
import { explain } from '../explanations/explain.js';
import type { NodeLink } from '../nodes/node.js';
import type { OpenTurn } from '../computers/open-turn.js';
import { checkEnv, checkOptionalPath, checkOptionalText, checkText, invalid } from '../checks.js';
import type { Served } from './gate.js';

/** These may have stopped the computer. DISK_FULL does on a node agent of version 0.1. */
const STOPPING_CAUSES = new Set([Cause.CRASHED, Cause.HOST_DISK_FULL, Cause.DISK_FULL]);

export function processService(core: Core): Served<ProcessServiceDefinition> {
  const { agents, turns, registry, workers, access } = core;

  const worded = ({ row }: Computer, exit: Exit | undefined): Exit | undefined =>
    exit?.explanation && { code: exit.code, explanation: explain(row.locale, 'command', exit.explanation, exit.code) };

  /** Only a stream on a foreground command keeps the computer awake. */
  function holdFor(computer: Computer, { role, turnId }: Process): (() => void) | undefined {
    if (role !== ProcessRole.FOREGROUND) return undefined;
    const turn = computer.turns.get(turnId);
    return turnId && !turn ? undefined : access.hold(computer, turn);
  }

  async function* relay(
    computer: Computer,
    turn: OpenTurn | undefined,
    call: (link: NodeLink) => AsyncIterable<ExecResponse>,
  ): AsyncGenerator<ExecResponse> {
    let release: (() => void) | undefined = access.hold(computer, turn);
    let [driver, outside] = [false, false];
    try {
      for await (const message of call(await access.wake(computer))) {
        const event = message.event?.event;
        if (event?.$case === 'started') {
          release?.();
          release = holdFor(computer, event.value);
          driver = event.value.role === ProcessRole.DRIVER;
          outside = event.value.role === ProcessRole.FOREGROUND && !event.value.turnId;
          event.value.exit = worded(computer, event.value.exit);
        } else if (event?.$case === 'exit') {
          const { cause, memoryKill } = event.value.explanation ?? {};
          // Whoever hears this exit must find the turn and the computer already changed by it.
          const known =
            !!memoryKill?.processId && turn?.row.lastMemoryKill?.memoryKill?.processId === memoryKill.processId;
          if (driver || (memoryKill && !known) || (cause && STOPPING_CAUSES.has(cause))) {
            await workers.run(computer, (worker) => worker.orLater(worker.refresh()));
          }
          if (outside) await workers.noteChange(computer);
          event.value = worded(computer, event.value) ?? event.value;
        }
        yield message;
      }
    } finally {
      release?.();
    }
  }

  return {
    async *exec(request, signal, { tenant }) {
      checkExec(request);
      const turn = request.turnId ? await turns.signalWork(tenant, request.turnId, request.computerId) : undefined;
      const computer = await registry.usable(request.computerId);
      const env = { ...variablesOf(agents.of(computer.row), computer.row), ...request.env };
      const stdin = request.stdin || request.terminal !== undefined;
      const role = request.role === ProcessRole.UNSPECIFIED ? ProcessRole.FOREGROUND : request.role;
      const follow = request.follow && role === ProcessRole.BACKGROUND;
      yield* relay(computer, turn, ({ processes }) => {
        if (follow || request.user === 'root') requireUsers(computer);
        return processes.exec({ ...request, env, role, stdin, follow }, { signal });
      });
    },

    async *attach(request, signal) {
      checkProcess(request);
      if (request.onlyNew && request.offset > 0) throw invalid('Give offset or only_new, and not both.');
      const computer = await registry.usable(request.computerId);
      yield* relay(computer, undefined, ({ processes }) => {
        if (request.onlyNew) requireUsers(computer);
        return processes.attach(request, { signal });
      });
    },

    writeInput(request, signal) {
      checkProcess(request);
      // It lasts for as long as the command takes to read.
      return access[request.data.length > 0 ? 'input' : 'call'](request.computerId, ({ processes }) =>
        processes.writeInput(request, { signal, timeoutMs: Infinity }),
      );
    },

    resizeTerminal(request, signal) {
      checkProcess(request);
      checkTerminal(request.size);
      return access.call(request.computerId, ({ processes }) => processes.resizeTerminal(request, { signal }));
    },

    killProcess(request, signal) {
      checkProcess(request);
      const name = request.signal.toUpperCase().replace(/^(SIG)?/, 'SIG');
      if (request.signal && !Object.hasOwn(constants.signals, name)) {
        throw invalid(`There is no signal ${quoted(request.signal)}. Give a name such as SIGTERM, SIGINT or SIGKILL.`);
      }
      const whole = { ...request, signal: request.signal ? name : 'SIGKILL' };
      return access.call(request.computerId, ({ processes }) => processes.killProcess(whole, { signal }));
    },

    listProcesses: (request, signal) =>
      access.call(checkText('computer_id', request.computerId), async (link, computer) => {
        const { processes } = await link.processes.listProcesses(request, { signal });
        return { processes: processes.map((process) => ({ ...process, exit: worded(computer, process.exit) })) };
      }),
  };
}

/** An older node agent would ignore these fields. */
function requireUsers({ node }: Computer): void {
  if (node.capacity.knowsUsers) return;
  throw new CasuloError(
    'UNSUPPORTED',
    `The node ${node.id} runs a node agent from before commands had user, follow and only_new. Upgrade it.`,
  );
}

function checkProcess({ computerId, processId }: { computerId: string; processId: string }): void {
  checkText('computer_id', computerId);
  checkText('process_id', processId);
}

function checkExec(request: ExecRequest): void {
  const { computerId, turnId, processId, command, cwd, env, timeout, role, terminal, user } = request;
  checkText('computer_id', computerId);
  checkOptionalText('turn_id', turnId);
  checkOptionalText('process_id', processId);
  checkText('command', command, LIMITS.commandBytes);
  checkOptionalPath('cwd', cwd);
  checkEnv('env', env);
  checkTimeout(timeout);
  if (role === ProcessRole.UNRECOGNIZED) throw invalid('role must be FOREGROUND, BACKGROUND or DRIVER.');
  if (role === ProcessRole.DRIVER && !turnId) throw invalid('A driver needs the turn_id of the turn that it drives.');
  if (!['', 'user', 'root'].includes(user)) throw invalid(`user must be "user" or "root", not ${quoted(user)}.`);
  if (terminal) checkTerminal(terminal);
}

export function checkTimeout(timeout: ExecRequest['timeout']): void {
  if (timeout && toMs(timeout) <= 0) throw invalid('timeout must be above zero. Leave it unset for no limit.');
}

function checkTerminal({ columns, rows }: TerminalSize = { columns: 0, rows: 0 }): void {
  if (Math.min(columns, rows) >= 1 && Math.max(columns, rows) <= LIMITS.terminalCells) return;
  throw invalid(`A terminal has from 1 to ${LIMITS.terminalCells} columns and rows, not ${columns} by ${rows}.`);
}
