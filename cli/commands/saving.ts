import type { Casulo } from '../../client/index.js';
import { Computer, ComputerState } from '../../shared/api.js';
import { computerOf, type ConversationFlags, retrieveComputer, withClient } from '../connect.js';
import { printable, say, sayJson } from '../output.js';

type Flags = ConversationFlags & { json?: boolean; acceptLoss?: boolean };

function acting(
  act: (casulo: Casulo, computer: Computer, conversationId: string, flags: Flags) => Promise<Computer>,
  outcome: (name: string, after: Computer, before: Computer) => string,
): (conversationId: string, flags: Flags) => Promise<void> {
  return (conversationId, flags) =>
    withClient(flags, async (casulo) => {
      const before = await computerOf(casulo, { agentId: flags.agent, conversationId });
      const after = await act(casulo, before, conversationId, flags);
      if (flags.json) sayJson(Computer.toJSON(after));
      else say(outcome(printable(conversationId), after, before));
    });
}

export const save = acting(
  (casulo, { id }) => casulo.computer(id).save(),
  (name) => `The files of ${name} are in the object store.`,
);

export const archive = acting(
  (casulo, { id }) => casulo.computer(id).archive(),
  (name) => `Archived the computer of ${name}. It comes back when it is next used.`,
);

export const retrieve = acting(
  (casulo, { id }, conversationId, { agent, acceptLoss }) =>
    retrieveComputer(casulo, id, { agentId: agent, conversationId, acceptLoss }),
  (name, { state, nodeId, explanation }, before) => {
    const loss = explanation?.lostWork ? ` ${explanation.message}` : '';
    if (state === ComputerState.DISCARDED) return `Discarded the computer of ${name}.${loss}`;
    if (nodeId === before.nodeId) return `The computer of ${name} is already on node ${nodeId}.`;
    return `The computer of ${name} is on node ${nodeId}.${loss}`;
  },
);
