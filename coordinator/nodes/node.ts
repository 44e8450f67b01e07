import type { FileServiceDefinition, ProcessServiceDefinition } from '../../shared/api.js';
import type { Capacity, Hello, InsideServiceDefinition, NodeServiceDefinition } from '../../shared/node-protocol.js';
import type { Stub } from '../../shared/rpc/channel.js';
import type { Computer } from '../computers/computer.js';
import type { NodeRow } from '../store/rows.js';
import type { Session } from './session.js';

/** The way to call a node agent. */
export interface NodeLink {
  node: Stub<NodeServiceDefinition>;
  processes: Stub<ProcessServiceDefinition>;
  files: Stub<FileServiceDefinition>;
  inside: Stub<InsideServiceDefinition>;
  close(): void;
}

export type Dial = (hello: Hello) => NodeLink;

/** A host, as the coordinator sees it. */
export class Node {
  capacity: Capacity = { memoryBytes: 0, renewalCapacity: 0, sizes: [] };
  /** Its stream, while it has one. */
  session?: Session;
  /** Outlives a stream, so that commands are not cut off when only that broke. */
  link?: NodeLink & { token: string };
  /** On the monotonic clock. */
  nextRoundAt = 0;
  /** Up to when its turns have been let off its silence. */
  excusedAt = 0;
  chores = 0;
  readonly computers = new Set<Computer>();
  /** Those with a busy turn or an open call. */
  readonly held = new Set<Computer>();
  /** The sum of its computers' loads. */
  readonly load = { runningBytes: 0, evictableBytes: 0, busy: 0 };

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

  get heldIds(): string[] {
    return [...this.held].map((computer) => computer.row.id);
  }
}
