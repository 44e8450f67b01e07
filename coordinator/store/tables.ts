import type { Cause } from '../../shared/api.js';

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
  computers: CommonColumns & { announced: number; erased: number; memory_killed: number; search: string };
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
