import { constants } from 'node:os';
import { Cause, FileServiceDefinition, type ProcessEvent, type ProcessServiceDefinition } from '../../shared/api.js';
import { CasuloError, hasReason } from '../../shared/errors.js';
import { LIMITS } from '../../shared/limits.js';
import {
  type HistoryServiceDefinition,
  InsideServiceDefinition,
  type KernelServiceDefinition,
  type MoveServiceDefinition,
  type NodeServiceDefinition,
  type SaveServiceDefinition,
} from '../../shared/node-protocol.js';
import { forward } from '../../shared/rpc/forward.js';
import { free } from '../../shared/rpc/free.js';
import type { Handlers } from '../../shared/rpc/serve.js';
import { firstAndRest, prepend } from '../../shared/rpc/streams.js';
import type { Boots } from '../boot/boot.js';
import { NO_PERMITS } from '../boot/traffic.js';
import type { Computer } from '../computers/computer.js';
import type { Computers } from '../computers/computers.js';
import { historyService } from './history-service.js';
import { moveService } from './move-service.js';
import type { Passes } from './passes.js';
import { saveService } from './save-service.js';
import type { Wish } from '../computers/plan.js';
import { hostDiskFull } from '../disks/watch.js';
import type { Host } from '../host.js';
import { toProcess } from '../processes/table.js';

export interface Services {
  node: Handlers<NodeServiceDefinition>;
  moves: Handlers<MoveServiceDefinition>;
  history: Handlers<HistoryServiceDefinition>;
  saves: Handlers<SaveServiceDefinition>;
  processes: Handlers<ProcessServiceDefinition>;
  kernels: Handlers<KernelServiceDefinition>;
  files: Handlers<FileServiceDefinition>;
  inside: Handlers<InsideServiceDefinition>;
}

/** What the coordinator calls. It has checked the requests already. */
export function createServices(host: Host, computers: Computers, passes: Passes): Services {
  const use = (computerId: string, writes = true): ReturnType<Boots['use']> =>
    computers.get(computerId).worker.use({ writes });
  const reportAfter = async (computerId: string, step: (computer: Computer) => Promise<void>): Promise<object> => {
    const computer = computers.get(computerId);
    await step(computer);
    return { report: computer.report() };
  };
  const ask = ({ computerId, order }: { computerId: string; order: number }, wish: Wish): Promise<object> =>
    reportAfter(computerId, (computer) => computer.inOrder(order).ask(wish));

  const node: Services['node'] = {
    ping: () => ({}),
    async start(request) {
      const { computerId, createSize, heldComputerIds: heldIds, terms, permits, beginning } = request;
      // What it has reached between two turns belongs to neither.
      if (beginning) await computers.find(computerId)?.worker.boot?.traffic.collect();
      if (!createSize) return ask(request, { to: 'run', terms, permits, heldIds, beginning });
      return { report: (await computers.create(request)).report() };
    },
    hibernate: (request) => ask(request, { to: 'hibernate' }),
    stopIdle: (request) => ask(request, { to: 'stop', cause: Cause.IDLE, onlyIf: 'hibernated' }),
    resize: (request) =>
      ask(request, { to: 'resize', size: computers.size(request.size), heldIds: request.heldComputerIds }),
    async erase({ computerId, cause }) {
      const report = await computers.erase(computerId, cause);
      host.store.scrub();
      return { report };
    },
    async inspect({ computerId }) {
      await computers.find(computerId)?.worker.settled();
      return { report: computers.find(computerId)?.report() };
    },
    releaseTurn: ({ computerId, endedTurn, ...request }) =>
      reportAfter(computerId, async ({ worker, commands, kernels }) => {
        if (!request.keepDeadline) worker.renew({ by: 'end of turn' });
        if (request.turnId)
          await Promise.all([commands.releaseTurn(request), kernels.releaseTurn(request.turnId, request.cause)]);
        if (endedTurn && worker.keeper.openTurn) await worker.ask({ to: 'end turn', upTo: endedTurn });
      }),
    async openBrowser({ computerId, url, env }) {
      const computer = computers.get(computerId);
      return { ...(await computer.desktop.open(url, env)), report: computer.report() };
    },
    setApp: (request) => reportAfter(request.computerId, (computer) => Promise.resolve(computer.app.set(request))),
    setPermits: (request) => ask(request, { to: 'permit', permits: request.permits ?? NO_PERMITS }),
    measure: ({ computerId }) => reportAfter(computerId, async ({ worker }) => worker.boot?.measure()),
    async answerPause({ computerId, pauseId, payload }) {
      await (await use(computerId)).boot.answerPause(pauseId, payload);
      return {};
    },
    issuePass: (scope) => ({ pass: passes.issue(computers.get(scope.computerId), scope) }),
    endPasses({ computerId }) {
      passes.end(computers.get(computerId));
      return {};
    },
  };

  const processes: Services['processes'] = {
    exec: (request, signal) => sent(computers.get(request.computerId).commands.exec(request, signal)),
    attach: (request, signal) => sent(computers.get(request.computerId).commands.attach(request, signal)),
    async resizeTerminal({ computerId, processId, size }, signal) {
      const { connection } = await use(computerId);
      const { slot, terminal, exit } = computers.get(computerId).processes.get(processId);
      if (!terminal) throw new CasuloError('NOT_A_TERMINAL', 'The process was started without a terminal.');
      return exit ? {} : connection.link.guest.resizeTerminal({ slot, size }, { signal });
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
      await use(computerId, false);
      const all = computers.get(computerId).processes.all();
      const listed = all.filter((process, index) => !process.exit || all.length - index <= LIMITS.rememberedCommands);
      return { processes: listed.map(toProcess) };
    },
  };

  const kernels: Services['kernels'] = {
    async *runCell(request, signal) {
      for await (const event of computers.get(request.call?.computerId ?? '').kernels.run(request, signal))
        yield { event };
    },
    async interrupt({ computerId, kernelId }) {
      await computers.get(computerId).kernels.interrupt(kernelId);
      return {};
    },
    stop: async ({ computerId, kernelId }) => ({ wasRunning: await computers.get(computerId).kernels.stop(kernelId) }),
  };

  const filesOf = (writes: boolean): Services['files'] =>
    forward(FileServiceDefinition, async ({ computerId }) => (await use(computerId, writes)).connection.link.files);
  const guestFiles = filesOf(true);
  const { readFile, statFile, listFolder, watchFolder } = filesOf(false);
  const files: Services['files'] = {
    ...guestFiles,
    ...{ readFile, statFile, listFolder, watchFolder },
    async writeFile(messages, ...rest) {
      const [first, others] = await firstAndRest(messages);
      try {
        if (host.disks.room().exhausted) throw hostDiskFull();
        return await guestFiles.writeFile(first ? prepend(first, others) : others, ...rest);
      } catch (error) {
        // The guest cannot tell whose disk it was.
        const disk = hasReason(error, 'DISK_FULL') && computers.find(first?.computerId ?? '')?.worker.boot?.disk;
        throw disk && disk.underQuota() ? hostDiskFull() : error;
      }
    },
  };

  const inside = forward(InsideServiceDefinition, async ({ computerId, port }) => {
    const { worker } = computers.get(computerId);
    if (port !== 0) return (await worker.use()).connection.link.inside;
    // Watching the screen wakes nothing, even if the computer froze a moment ago.
    const link = worker.running && worker.boot?.connection?.link;
    if (!link) throw new CasuloError('SCREEN_NOT_RUNNING', 'The computer is not running.');
    return link.inside;
  });

  return {
    node,
    moves: moveService(host, computers),
    history: historyService(host, computers),
    saves: saveService(host, computers),
    processes,
    kernels,
    files,
    inside,
  };
}

async function* sent(events: AsyncIterable<ProcessEvent>): AsyncGenerator<{ event: ProcessEvent }> {
  for await (const event of events) {
    yield { event };
    // It has been copied into its new message by now.
    if (event.event?.value instanceof Uint8Array) free(event.event.value);
  }
}
