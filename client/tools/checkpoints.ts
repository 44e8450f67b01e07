import { randomBytes } from 'node:crypto';
import { z } from 'zod';
import type { Checkpoint } from '../../shared/api.js';
import { hasReason, quoted } from '../../shared/errors.js';
import { ago } from '../ago.js';
import type { Casulo } from '../casulo.js';
import { type Tool, tool } from './tool.js';

const name = z.string().min(1).max(64);

/**
 * Checkpoints' names are global, so a model's are made unique. This also lets a new one be taken before the one that
 * it replaces is deleted.
 */
const fullName = (own: string): string => `mcp/${own}/${randomBytes(6).toString('hex')}`;
const ownName = (checkpoint: Checkpoint): string | undefined => /^mcp\/(.+)\/[\da-f]{12}$/s.exec(checkpoint.name)?.[1];

export type CheckpointToolName = 'save_checkpoint' | 'list_checkpoints' | 'restore_checkpoint' | 'delete_checkpoint';

/** `awaitRestore` may show the progress of a restore, which can take long. */
export function checkpointTools(
  casulo: Casulo,
  conversation: { agentId: string; conversationId: string },
  awaitRestore = (restore: Promise<unknown>): Promise<unknown> => restore,
): Record<CheckpointToolName, Tool> {
  /** Newest first. Only what is listed here is ever restored or deleted. */
  async function saved(): Promise<Checkpoint[]> {
    // An empty id would be no filter.
    const all = conversation.conversationId ? await casulo.listCheckpoints(conversation) : [];
    return all.filter(ownName);
  }

  async function named(own: string): Promise<[Checkpoint, ...Checkpoint[]]> {
    const [newest, ...older] = (await saved()).filter((each) => ownName(each) === own);
    if (!newest) throw new Error(`There is no checkpoint ${quoted(own)}. Call list_checkpoints.`);
    return [newest, ...older];
  }

  return {
    save_checkpoint: tool({
      description:
        "Save all the computer's files, installed packages included, so that you can go back to them. It takes a moment: " +
        'do it before anything risky. Running processes are not saved. It replaces an earlier checkpoint of the same name.',
      input: { name },
      alone: true,
      async run(computer, { name: own }) {
        const { agent } = await casulo.api.agents.getAgent({ agentId: conversation.agentId });
        if (agent?.sharedEnvironment)
          throw new Error('Other conversations share this computer, so it cannot go back to a checkpoint.');
        const replaced = (await saved()).filter((each) => ownName(each) === own);
        await computer.checkpoint(fullName(own));
        for (const each of replaced) {
          await casulo.deleteCheckpoint(each.name).catch((error: unknown) => {
            // Someone has made it an agent's environment. The newer one hides it.
            if (!hasReason(error, 'CHECKPOINT_IN_USE')) throw error;
          });
        }
        return `Saved ${quoted(own)}${replaced.length > 0 ? ', in place of the earlier one' : ''}.`;
      },
    }),

    list_checkpoints: tool({
      description: 'The checkpoints that you have saved in this conversation, newest first.',
      input: {},
      readOnly: true,
      async runOutsideTurn() {
        const lines = new Map<string | undefined, string>();
        for (const each of await saved()) {
          const own = ownName(each);
          if (!lines.has(own)) lines.set(own, `${JSON.stringify(own)}, saved ${ago(each.createTime)}`);
        }
        return [...lines.values()].join('\n') || 'You have saved none.';
      },
    }),

    restore_checkpoint: tool({
      description:
        'Put all the files back as they were at a checkpoint, which is kept. Every change since is lost, unless you ' +
        'save that too, and every process is stopped, the browser included.',
      input: { name },
      alone: true,
      async runOutsideTurn({ name: own }) {
        const [newest] = await named(own);
        await awaitRestore(casulo.restore({ name: newest.name }, conversation));
        return `The files are as they were at ${quoted(own)}. No process is running.`;
      },
    }),

    delete_checkpoint: tool({
      description: "Delete a checkpoint that you no longer need. The computer's files stay as they are.",
      input: { name },
      async runOutsideTurn({ name: own }) {
        for (const each of await named(own)) await casulo.deleteCheckpoint(each.name);
        return `Deleted ${quoted(own)}.`;
      },
    }),
  };
}
