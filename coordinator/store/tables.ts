import type { Cause } from '../../shared/api.js';

/** The id of a row in `secrets`, which is true from a restore until the object store has been read. */
export const RESTORED = 'restored';

/** The columns that computers, turns and checkpoints all have. */
export type CommonColumns = {
  id: string;
  position: number;
  tenant: string;
  agent_id: string;
  conversation_id: string;
  state: string;
  ended_at: number | null;
  body: string;
};

export interface Tables {
  migrations: { number: number };
  installation: { id: string };
  agents: { tenant: string; id: string; revision: number; body: string };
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
    /** Null for any other computer, and once it is discarded. */
    sandbox: 'running' | 'paused' | null;
  };
  uses: { id: string; holder_id: string; folder: string; body: string };
  sweeps: { position: number; due_at: number; body: string };
  turns: CommonColumns;
  conversations: {
    tenant: string;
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
  outbox: {
    position: number;
    id: string;
    tenant: string | null;
    subject_id: string;
    type: string;
    made_at: number;
    body: string;
  };
  tenants: { id: string; body: string };
  webhooks: { id: string; body: string };
  erasures: { id: string; ended_at: number | null; body: string };
  /** The index by which lists are filtered. */
  labels: { kind: 'computers' | 'turns'; tenant: string; name: string; value: string; position: number };
  accounts: {
    id: string;
    tenant: string;
    agent_id: string;
    conversation_id: string;
    labels: string;
    /** The sum of its `stored_change`, and the end of its latest usage. */
    stored_bytes: number;
    last_at: number;
  };
  usage: { account_id: string; at: number; span_ms: number; size: string } & Record<Amount, number>;
}

/** `stored_lag` is the sum of each change of stored bytes, times how long after the row's `at` it came. */
export const AMOUNTS = [
  ...(['turns', 'turn_seconds', 'turn_cpu', 'outside_seconds', 'outside_cpu'] as const),
  ...(['stored_change', 'stored_lag'] as const),
];
export type Amount = (typeof AMOUNTS)[number];

/** No row of usage crosses the end of a quarter of an hour, so it can be folded into that. */
export const QUARTER_MS = 15 * 60_000;

/** The columns that tell a table's rows apart. */
export const KEYS: Record<Exclude<keyof Tables, 'migrations'>, string[]> = {
  installation: ['id'],
  agents: ['tenant', 'id', 'revision'],
  computers: ['id'],
  turns: ['tenant', 'id'],
  conversations: ['tenant', 'agent_id', 'conversation_id'],
  checkpoints: ['id'],
  environments: ['id'],
  uses: ['id'],
  sweeps: ['position'],
  nodes: ['id'],
  outbox: ['position'],
  tokens: ['id'],
  secrets: ['id'],
  tenants: ['id'],
  webhooks: ['id'],
  erasures: ['id'],
  labels: ['kind', 'tenant', 'name', 'value', 'position'],
  accounts: ['id'],
  usage: ['account_id', 'at', 'span_ms', 'size'],
};
