import {
  AgentKind,
  Cause,
  type Computer as ComputerView,
  type ComputerServiceDefinition,
  ComputerState,
  type Usage,
} from '../../shared/api.js';
import { quoted } from '../../shared/errors.js';
import { sizeNamed } from '../../shared/sizes.js';
import { checkAppSize } from '../agents/edit.js';
import { archive, inUseError } from '../computers/archiver.js';
import { awaitSaved } from '../computers/awaiting.js';
import type { Worker } from '../computers/worker.js';
import type { Core } from '../core.js';
import { checkOptionalText, checkText, invalid, readPage } from '../checks.js';
import { requireStore } from '../saves/object-store.js';
import type { Served } from './gate.js';

export function computerService({ context, agents, registry, workers }: Core): Served<ComputerServiceDefinition> {
  async function change(id: string, job: (worker: Worker) => Promise<void>): Promise<{ computer: ComputerView }> {
    const computer = await registry.usable(checkText('computer_id', id));
    await workers.run(computer, job);
    return { computer: registry.view(computer.row) };
  }

  return {
    getComputer: async ({ computerId }) => ({
      computer: registry.view(await registry.row(checkText('computer_id', computerId))),
    }),

    async listComputers(request, _, { tenant }) {
      checkOptionalText('search', request.search);
      // Every conversation of a shared environment has the one computer that names none.
      const shared = agents.find({ tenant, agentId: request.agentId })?.sharedEnvironment;
      const { rows, nextPageToken } = await readPage(tenant, request, (page) =>
        context.store.computers(shared && page.conversationId ? { ...page, conversationId: '' } : page, request),
      );
      return { computers: rows.map((row) => registry.view(row)), nextPageToken };
    },

    hibernateComputer: ({ computerId }) => change(computerId, (worker) => worker.hibernate()),

    resizeComputer({ computerId, size }) {
      sizeNamed(size);
      return change(computerId, async (worker) => {
        const { agent, sizeRevision } = agents.get(worker.computer.row);
        if (agent.kind === AgentKind.APP) checkAppSize(size);
        await worker.resize(size);
        // This is newer than any size that the agent was given before.
        await worker.change((draft) => draft.update({ sizeRevision }));
      });
    },

    async discardComputer({ computerId }) {
      const row = await registry.row(checkText('computer_id', computerId));
      const computer = await registry.recall(computerId);
      if (computer) await workers.run(computer, (worker) => worker.discard(Cause.REQUESTED));
      return { computer: registry.view(computer?.row ?? row) };
    },

    async saveComputer({ computerId, turnId }, _, { tenant }) {
      checkOptionalText('turn_id', turnId);
      const saver = requireStore(workers.saver);
      const computer = await registry.usable(checkText('computer_id', computerId));
      const turn = turnId ? await registry.turn(tenant, turnId) : undefined;
      if (turn && turn.computerId !== computerId)
        throw invalid(`The turn ${quoted(turnId)} ran on the computer ${turn.computerId}, not this one.`);
      await awaitSaved(workers, saver, computer, turn);
      return { computer: registry.view(computer.row) };
    },

    async archiveComputer({ computerId }) {
      const saver = requireStore(workers.saver);
      const computer = await registry.usable(checkText('computer_id', computerId));
      if (!(await archive(workers, saver, computer))) throw inUseError();
      return { computer: registry.view(computer.row) };
    },

    retrieveComputer({ computerId, acceptLoss }) {
      requireStore(workers.saver);
      return change(computerId, (worker) => worker.bringBack({ acceptLoss }));
    },

    async *watchUsage({ computerId }, signal) {
      const computer = await registry.usable(checkText('computer_id', computerId));
      let sent: Usage | undefined;
      const fresh = (): boolean => computer.row.state === ComputerState.RUNNING && computer.meter.usage !== sent;
      const unfollow = computer.follow();
      try {
        while ((await computer.changed.until(() => fresh() || computer.discarded, signal)) && !computer.discarded) {
          sent = computer.meter.usage;
          computer.node.session?.watch(computerId);
          yield { usage: sent };
        }
      } finally {
        unfollow();
      }
    },
  };
}
