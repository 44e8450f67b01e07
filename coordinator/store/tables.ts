import type { Cause } from '../../shared/api.js';

/** The id of a row in `secrets`, which is true from a restore until the object store has been read. */
export const RESTORED = 'restored';

/** The columns that computers, turns and checkpoints all have. */
export type CommonColumns = {
  id: string;
  position: number;
  agent_id: string;
  conversation_id: string;
  state: string;
  ended_at: number | null;
  body: string;
};

export interface Tables {
  migrations: { number: number };
  installation: { id: string };
  agents: { id: string; revision: number; body: string };
  computers: CommonColumns & {
    announced: number;
    erased: number;
    memory_killed: number;
    search: string;
    dormant: number;
    /** Of a conversation's computer that is dormant: it expires its agent's keeping time after this. */
    kept_from: number | null;
    /** The keeping time for which it was warned, or 0. */
    warned_for: number;
  };
  uses: { id: string; holder_id: string; folder: string; body: string };
  sweeps: { position: number; due_at: number; body: string };
  turns: CommonColumns;
  conversations: {
    agent_id: string;
    conversation_id: string;
    /** Of its latest turn. Empty once that computer has been pruned, when `discard_cause` is set. */
    computer_id: string;
    boot: number;
    discard_cause: Cause | null;
    search: string;
  };
  checkpoints: CommonColumns & { name: string };
  environments: { id: string; body: string };
  nodes: { id: string; body: string };
  tokens: { id: string; body: string };
  secrets: { id: string; body: string };
  outbox: { position: number; id: string; subject_id: string; type: string; made_at: number; body: string };
}
