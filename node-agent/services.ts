import { constants } from 'node:os';
import { Cause, type FileServiceDefinition, type ProcessServiceDefinition } from '../shared/api.js';
import type { Clock } from '../shared/clock.js';
import { CasuloError, hasReason } from '../shared/errors.js';
import { LIMITS } from '../shared/limits.js';
import type { NodeServiceDefinition } from '../shared/node-protocol.js';
import type { Handlers } from '../shared/rpc/serve.js';
import { firstAndRest, prepend } from '../shared/rpc/streams.js';
import type { Computer } from './computers/computer.js';
import type { Computers } from './computers/computers.js';
import { Commands } from './processes/commands.js';
import { toProcess } from './processes/table.js';

export interface Services {
  node: Handlers<NodeServiceDefinition>;
  processes: Handlers<ProcessServiceDefinition>;
  files: Handlers<FileServiceDefinition>;
}

/** What the coordinator calls. It has checked the requests already. */
export function createServices(clock: Clock, computers: Computers): Services {
  const commandsByComputer = new WeakMap<Computer, Commands>();
  const commandsOf = (computer: Computer): Commands => {
    const commands = commandsByComputer.get(computer) ?? new Commands(clock, computer, computers.admitIfFree);
    commandsByComputer.set(computer, commands);
    return commands;
  };
  const use = (computerId: string): ReturnType<Computer['use']> => computers.get(computerId).use(computers.admitIfFree);
  const reportAfter = async (computerId: string, step: (computer: Computer) => Promise<void>): Promise<object> => {
    const computer = computers.get(computerId);
    await step(computer);
    return { report: computer.report() };
  };

  const node: Services['node'] = {
    async start({ computerId, createSize, heldComputerIds }) {
      if (createSize) return { report: (await computers.create(computerId, createSize, heldComputerIds)).report() };
      return reportAfter(computerId, (computer) => computer.start(computers.admitSparing(heldComputerIds)));
    },
    hibernate: ({ computerId }) => reportAfter(computerId, (computer) => computer.hibernate()),
    stopIdle: ({ computerId }) => reportAfter(computerId, (computer) => computer.stopIfHibernated(Cause.IDLE)),
    resize: ({ computerId, size, heldComputerIds }) =>
      reportAfter(computerId, (each) => each.resize(computers.size(size), computers.admitSparing(heldComputerIds))),
    erase: async ({ computerId, cause }) => ({ report: await computers.erase(computerId, cause) }),
    async inspect({ computerId }) {
      await computers.find(computerId)?.settled();
      return { report: computers.find(computerId)?.report() };
    },
    releaseTurn: ({ computerId, turnId, cause }) =>
      reportAfter(computerId, (computer) => commandsOf(computer).releaseTurn(turnId, cause)),
    async answerPause({ computerId, pauseId, payload }) {
      await (await use(computerId)).boot.answerPause(pauseId, payload);
      return {};
    },
  };

  const processes: Services['processes'] = {
    async *exec(request, signal) {
      for await (const event of commandsOf(computers.get(request.computerId)).exec(request, signal)) yield { event };
    },
    async *attach({ computerId, processId, offset, takeOver }, signal) {
      const commands = commandsOf(computers.get(computerId));
      for await (const event of commands.attach(processId, offset, takeOver, signal)) yield { event };
    },
    async writeInput({ computerId, processId, data, close, offset }, signal) {
      const { connection } = await use(computerId);
      const { slot } = computers.get(computerId).processes.get(processId);
      return connection.link.guest.writeInput({ slot, data, close, offset }, { signal }).catch((error: unknown) => {
        throw hasReason(error, 'PROCESS_NOT_FOUND') ? new CasuloError('INPUT_CLOSED', 'The command has ended.') : error;
      });
    },
    async killProcess({ computerId, processId, signal }) {
      const { boot } = await use(computerId);
      const process = computers.get(computerId).processes.get(processId);
      boot.supervisor.signal(process, constants.signals[signal as NodeJS.Signals], Cause.REQUESTED);
      return {};
    },
    async listProcesses({ computerId }) {
      await use(computerId);
      const all = computers.get(computerId).processes.all();
      const listed = all.filter((process, index) => !process.exit || all.length - index <= LIMITS.rememberedCommands);
      return { processes: listed.map(toProcess) };
    },
  };

  const files: Services['files'] = {
    async *readFile(request, signal) {
      yield* (await use(request.computerId)).connection.link.files.readFile(request, { signal });
    },
    async writeFile(messages, signal) {
      const [first, rest] = await firstAndRest(messages);
      if (!first) throw new CasuloError('WRITE_INCOMPLETE', 'The stream had no message.');
      return (await use(first.computerId)).connection.link.files.writeFile(prepend(first, rest), { signal });
    },
  };

  return { node, processes, files };
}
