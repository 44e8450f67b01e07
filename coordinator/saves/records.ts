// Beside each computer's saved files is a record of its rows, from which a database that was restored catches up.
import type { AgentRow, CheckpointRow, ComputerRow, EnvironmentRow, NodeRow, Saved, UseRow } from '../store/rows.js';
import type { TenantRow } from '../store/tenant-rows.js';
import { recordNumberOf } from './layout.js';
import type { ObjectStore } from './object-store.js';

export interface ComputerRecord {
  /**
   * Without its variables, credentials and allowed hosts, which a rebuild must not bring back once they were taken away.
   * A sandbox is recorded as paused, since its timeout may have been extended since.
   */
  computer: ComputerRow & { saved: Saved };
  checkpoints: CheckpointRow[];
  uses: UseRow[];
  tenant: TenantRow;
  /** Without its secrets and credentials, which a record would keep long after they were removed. */
  agent?: AgentRow;
  node?: NodeRow;
  /** Of a computer that holds an environment. */
  environment?: EnvironmentRow;
}

export async function writeRecord({ bucket, keys, layout }: ObjectStore, record: ComputerRecord): Promise<void> {
  const { computer, agent } = record;
  const name = layout.record(computer.id, computer.saved.record);
  const sandbox = computer.sandbox && { ...computer.sandbox, turnId: undefined, endAt: undefined };
  const stored: ComputerRecord = {
    ...record,
    computer: {
      ...computer,
      sandbox,
      env: undefined,
      move: undefined,
      credentials: undefined,
      allowedHosts: undefined,
    },
    agent: agent && { ...agent, agent: { ...agent.agent, secretEnv: {}, credentials: {} } },
  };
  await bucket.put(name, keys.seal(name, stored));
}

/** The latest in a computer's folder. Undefined if it has none, as when it was discarded. */
export async function readRecord(
  objects: ObjectStore,
  folder: string,
): Promise<ComputerRecord | 'damaged' | undefined> {
  const names = (await objects.list(folder)).filter((name) => recordNumberOf(name) !== undefined);
  const [name] = names.sort((a, b) => (recordNumberOf(b) ?? 0) - (recordNumberOf(a) ?? 0));
  const data = name && (await objects.bucket.get(name));
  return data ? (objects.keys.open<ComputerRecord>(name, data) ?? 'damaged') : undefined;
}
