// E2B's commands and terminals. Each is a background command, since it must outlive a pause, which ends the turn.
import { randomUUID } from 'node:crypto';
import type { MessageInitShape } from '@bufbuild/protobuf';
import type { ConnectRouter, HandlerContext } from '@connectrpc/connect';
import { LRUCache } from 'lru-cache';
import {
  Cause,
  type ExecResponse,
  type Exit,
  type Process as Command,
  ProcessRole,
  ProcessServiceDefinition,
} from '../../shared/api.js';
import { toDuration } from '../../shared/clock.js';
import {
  type EventSchema,
  type Input,
  type NewsSchema,
  Process,
  type Program,
  type Selector,
  Signal,
  type Terminal,
} from '../../shared/generated/e2b/process_pb.js';
import type { LocalStub } from '../api/local.js';
import { absolute, entryOf } from './entry.js';
import { Refusal } from './errors.js';
import { withKeepalive } from './keepalive.js';

type Event = MessageInitShape<typeof EventSchema>['event'];
type News = MessageInitShape<typeof NewsSchema>;

/** What the SDKs put before a command's text. Casulo's shell has the login profile already. */
const LOGIN_SHELL = ['/bin/bash', '-l', '-c'];
/** A command's id is this, a random part, and its tag. */
const ID = /^e2b [\w-]+ (.*)$/s;
const REMEMBERED_PIDS = 10_000;

export function routeProcesses(router: ConnectRouter): void {
  /** Saves a listing at each keystroke. */
  const known = new LRUCache<string, string>({ max: REMEMBERED_PIDS });
  const keyOf = (context: HandlerContext, pid: number): string => `${entryOf(context).turnId} ${pid}`;

  async function choose(context: HandlerContext, { selector }: Partial<Selector> = {}): Promise<Target> {
    if (!selector?.case) throw new Refusal(400, 'The call names no process. Give its pid or its tag.');
    const found = (await running(context)).find((each) =>
      selector.case === 'pid' ? each.pid === selector.value : tagOf(each) === selector.value,
    );
    if (!found) throw new Refusal(404, `No command with the ${selector.case} ${selector.value} is running.`);
    known.set(keyOf(context, found.pid), found.id);
    return { computerId: entryOf(context).computerId, processId: found.id };
  }

  async function recall(context: HandlerContext, process: Selector | undefined): Promise<Target> {
    const processId = process?.selector.case === 'pid' && known.get(keyOf(context, process.selector.value));
    return processId ? { computerId: entryOf(context).computerId, processId } : choose(context, process);
  }

  async function* translate(context: HandlerContext, messages: AsyncIterable<ExecResponse>): AsyncGenerator<News> {
    let command: Command | undefined;
    const output = (stream: 'stdout' | 'stderr', value: Uint8Array): Event => ({
      case: 'data',
      value: { output: { case: command?.terminal ? 'pty' : stream, value } },
    });
    for await (const message of messages) {
      const given = message.event?.event;
      let event: Event;
      if (given?.$case === 'started') {
        command = given.value;
        known.set(keyOf(context, command.pid), command.id);
        event = { case: 'start', value: { pid: command.pid } };
      } else if (given?.$case === 'exit') {
        known.delete(keyOf(context, command?.pid ?? 0));
        event = ended(given.value);
      } else if (given?.$case === 'skippedBytes')
        event = output('stderr', Buffer.from(`\n[${given.value} bytes of output are missing here]\n`));
      else if (given) event = output(given.$case, given.value);
      if (event) yield { event: { event } };
    }
  }

  const follow = (context: HandlerContext, messages: AsyncIterable<ExecResponse>): AsyncIterable<News> =>
    withKeepalive(context, translate(context, messages), { event: { event: { case: 'keepalive', value: {} } } });

  router.service(Process, {
    start({ process, pty, tag = '', stdin = true }, context) {
      if (!process?.cmd) throw new Refusal(400, 'The call has no command.');
      const { computerId, turnId, user } = entryOf(context);
      const timeoutMs = context.timeoutMs();
      const messages = commands(context).exec({
        ...{ computerId, turnId, user, stdin, role: ProcessRole.BACKGROUND, follow: true },
        processId: `e2b ${randomUUID()} ${tag}`,
        command: lineOf(process),
        cwd: absolute({ user }, process.cwd ?? ''),
        env: process.envs,
        terminal: pty && sizeOf(pty),
        timeout: timeoutMs === undefined ? undefined : toDuration(Math.max(1, timeoutMs)),
      });
      return follow(context, messages);
    },

    async *connect({ process }, context) {
      const target = await choose(context, process);
      yield* follow(context, commands(context).attach({ ...target, onlyNew: true, takeOver: true }));
    },

    list: async (_, context) => ({
      processes: (await running(context)).map((each) => ({
        ...{ pid: each.pid, tag: tagOf(each) || undefined },
        config: { cmd: LOGIN_SHELL[0], args: [...LOGIN_SHELL.slice(1), each.command], cwd: each.cwd },
      })),
    }),

    async update({ process, pty }, context) {
      if (pty) await commands(context).resizeTerminal({ ...(await recall(context, process)), size: sizeOf(pty) });
      return {};
    },

    async sendInput({ process, input }, context) {
      await write(context, await recall(context, process), input);
      return {};
    },

    async streamInput(parts, context) {
      let target: Target | undefined;
      for await (const { event } of parts) {
        if (event.case === 'start') target = await choose(context, event.value.process);
        else if (!target) throw new Refusal(400, 'A stream of input must first name its process.');
        else if (event.case === 'data') await write(context, target, event.value.input);
      }
      return {};
    },

    async closeStdin({ process }, context) {
      await commands(context).writeInput({ ...(await recall(context, process)), close: true });
      return {};
    },

    async sendSignal({ process, signal }, context) {
      if (signal !== Signal.SIGKILL && signal !== Signal.SIGTERM)
        throw new Refusal(400, 'The signal must be SIGKILL or SIGTERM.');
      await commands(context).killProcess({ ...(await choose(context, process)), signal: Signal[signal] });
      return {};
    },
  });
}

interface Target {
  computerId: string;
  processId: string;
}

function commands(context: HandlerContext): LocalStub<ProcessServiceDefinition> {
  return entryOf(context).api(ProcessServiceDefinition);
}

async function running(context: HandlerContext): Promise<Command[]> {
  const { processes } = await commands(context).listProcesses({ computerId: entryOf(context).computerId });
  return processes.filter(({ exit, service }) => !exit && !service);
}

async function write(context: HandlerContext, target: Target, input: Input | undefined): Promise<void> {
  await commands(context).writeInput({ ...target, data: input?.input.value });
}

const tagOf = ({ id }: Command): string => ID.exec(id)?.[1] ?? '';

const sizeOf = ({ size }: Terminal): { columns?: number; rows?: number } => ({ columns: size?.cols, rows: size?.rows });

/** For bash, with each argument as it was given. */
export function lineOf({ cmd, args }: Pick<Program, 'cmd' | 'args'>): string {
  const words = [cmd, ...args];
  if (words.length === 4 && LOGIN_SHELL.every((word, at) => words[at] === word)) return words[3] || ':';
  return `exec -- ${words.map((word) => `'${word.replaceAll("'", "'\\''")}'`).join(' ')}`;
}

/** An SDK throws `error` when the code is not 0, so that carries the cause, unless the command simply exited. */
function ended({ code, explanation }: Exit): Event {
  const { cause, message = '', memoryKill } = explanation ?? {};
  if (cause === Cause.TIMED_OUT) throw new Refusal(504, message);
  const [status, exited] = [`exit status ${code}`, cause === Cause.EXITED];
  const error = exited && !memoryKill ? (code === 0 ? undefined : status) : message;
  return { case: 'end', value: { exitCode: code, exited, status, error } };
}
