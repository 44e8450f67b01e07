import { Admission, type FileServiceDefinition, type ProcessServiceDefinition } from '../../shared/api.js';
import { LIMITS } from '../../shared/limits.js';
import {
  Capacity,
  type HistoryServiceDefinition,
  type InsideServiceDefinition,
  type KernelServiceDefinition,
  type MoveServiceDefinition,
  type NodeServiceDefinition,
  type SaveServiceDefinition,
  warmId,
} from '../../shared/node-protocol.js';
import type { Stub } from '../../shared/rpc/channel.js';
import type { NodeRow } from '../store/rows.js';
import { Load } from './load.js';
import type { Session } from './session.js';

/** The way to call a node agent. */
export interface NodeLink {
  node: Stub<NodeServiceDefinition>;
  processes: Stub<ProcessServiceDefinition>;
  kernels: Stub<KernelServiceDefinition>;
  files: Stub<FileServiceDefinition>;
  inside: Stub<InsideServiceDefinition>;
  moves: Stub<MoveServiceDefinition>;
  history: Stub<HistoryServiceDefinition>;
  saves: Stub<SaveServiceDefinition>;
  close(): void;
}

export type Dial = (target: { nodeId: string; keyId: string; address: string; term: string }) => NodeLink;

/** A host, as the coordinator sees it. */
export class Node {
  capacity = Capacity.fromPartial({});
  /** Its stream, while it has one. */
  session?: Session;
  /** Outlives a stream, so that commands are not cut off when only that broke. */
  link?: NodeLink & { runId: string };
  /** On the monotonic clock. */
  nextRoundAt = 0;
  /** Its silence up to this time has already been taken off its turns' timeouts. */
  excusedAt = 0;
  /** When its stream is next due a heartbeat. */
  beatAt = 0;
  /** How many steps of upkeep are under way on it. */
  steps = 0;
  /** What keeps it from connecting or draining. */
  problem = '';
  readonly load = new Load();
  /** Its warm computers by seed, each with the id of its environment, or none. */
  warm: ReadonlyMap<string, string> = new Map();
  /** Of the warm computers that it still offers, those that have been given to a conversation. */
  private takenSeeds: string[] = [];

  constructor(
    public row: NodeRow,
    /** On the monotonic clock. */
    public heardAt: number,
  ) {}

  get id(): string {
    return this.row.id;
  }

  get ready(): boolean {
    return this.session?.synced === true;
  }

  get admission(): Admission {
    return this.row.admission ?? Admission.OPEN;
  }

  /** It has connected at some time, and has not been removed. */
  get listed(): boolean {
    return this.row.eventSequence > 0 && !this.row.removed;
  }

  noteCapacity(capacity: Capacity): void {
    const plain = capacity.warmSeeds.map((seed): [string, string] => [seed, '']);
    this.capacity = capacity;
    this.warm = new Map([...plain, ...Object.entries(capacity.environmentSeeds)].slice(0, LIMITS.warmComputers));
    this.takenSeeds = this.takenSeeds.filter((seed) => this.warm.has(seed));
  }

  /** The id under which a new computer gets a warm one, if any is left. Each is given out once. */
  takeWarmId(isInUse: (id: string) => boolean, environmentId = ''): string | undefined {
    const seed = [...this.warm.keys()].find(
      (each) =>
        this.warm.get(each) === environmentId && !this.takenSeeds.includes(each) && !isInUse(warmId(this.id, each)),
    );
    if (seed === undefined) return undefined;
    this.takenSeeds.push(seed);
    return warmId(this.id, seed);
  }
}
