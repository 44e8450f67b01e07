import {
  AgentKind,
  Cause,
  type Computer as ComputerView,
  type ComputerServiceDefinition,
  ComputerState,
  type Usage,
} from '../../shared/api.js';
import type { Handlers } from '../../shared/rpc/serve.js';
import { sizeNamed } from '../../shared/sizes.js';
import { checkAppSize } from '../agents/edit.js';
import type { Worker } from '../computers/worker.js';
import type { Core } from '../core.js';
import { checkOptionalText, checkText, readPage } from '../checks.js';

export function computerService({ context, agents, registry, workers }: Core): Handlers<ComputerServiceDefinition> {
  async function change(id: string, job: (worker: Worker) => Promise<void>): Promise<{ computer: ComputerView }> {
    const computer = await registry.usable(checkText('computer_id', id));
    await workers.run(computer, job);
    return { computer: registry.view(computer.row) };
  }

  return {
    getComputer: async ({ computerId }) => ({
      computer: registry.view(await registry.row(checkText('computer_id', computerId))),
    }),

    async listComputers(request) {
      checkOptionalText('search', request.search);
      // Every conversation of a shared environment has the one computer that names none.
      const shared = agents.find(request.agentId)?.sharedEnvironment;
      const { rows, nextPageToken } = await readPage(request, (page) =>
        context.store.computers(shared && page.conversationId ? { ...page, conversationId: '' } : page, request),
      );
      return { computers: rows.map((row) => registry.view(row)), nextPageToken };
    },

    hibernateComputer: ({ computerId }) => change(computerId, (worker) => worker.hibernate()),

    resizeComputer({ computerId, size }) {
      sizeNamed(size);
      return change(computerId, async (worker) => {
        const { agent, sizeRevision } = agents.get(worker.computer.row.agentId);
        if (agent.kind === AgentKind.APP) checkAppSize(size);
        await worker.resize(size);
        // This is newer than any size that the agent was given before.
        await worker.change((draft) => draft.update({ sizeRevision }));
      });
    },

    async discardComputer({ computerId }) {
      const row = await registry.row(checkText('computer_id', computerId));
      const computer = registry.find(computerId);
      if (computer) await workers.run(computer, (worker) => worker.discard(Cause.REQUESTED));
      return { computer: registry.view(computer?.row ?? row) };
    },

    async *watchUsage({ computerId }, signal) {
      const computer = await registry.usable(checkText('computer_id', computerId));
      let sent: Usage | undefined;
      const fresh = (): boolean => computer.row.state === ComputerState.RUNNING && computer.meter.usage !== sent;
      while ((await computer.changed.until(() => fresh() || computer.discarded, signal)) && !computer.discarded) {
        sent = computer.meter.usage;
        yield { usage: sent };
      }
    },
  };
}
