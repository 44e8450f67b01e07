// What is stored. Times are milliseconds since 1970. A row is JSON beside the few columns that queries need.
import {
  type Actor,
  type Admission,
  type Agent,
  type BuildState,
  type Cause,
  type CauseCount,
  type CheckpointRef,
  ComputerState,
  type Explanation,
  type HostTraffic,
  type Question,
  type SandboxEnd,
  type SandboxNetwork,
  type Start,
  type TokenRole,
  type TurnState,
  type WaitReason,
} from '../../shared/api.js';
import type { History, Shelf } from '../../shared/node-protocol.js';

/** The node id of a computer that is on none. */
export const NOWHERE = '';

/** An id that a caller chose names something only together with its tenant. */
export const keyIn = (tenant: string, id: string): string => `${tenant}/${id}`;

export interface AgentRef {
  tenant: string;
  agentId: string;
}

export const agentKey = ({ tenant, agentId }: AgentRef): string => keyIn(tenant, agentId);
export const refOf = ({ tenant, agent }: AgentRow): AgentRef => ({ tenant, agentId: agent.id });

export type Labels = Record<string, string>;

/** An agent's settings at one revision. A computer keeps the revision that it had when a turn began. */
export interface AgentRow {
  tenant: string;
  /** The subject of its events, since its id may be any text, and how many it has had. */
  events?: { subjectId: string; sequence: number };
  revision: number;
  /** The revision that last changed its size. */
  sizeRevision: number;
  /** The revision that last changed its start command or what that is given. */
  appRevision?: number;
  agent: Agent;
}

export interface Copy {
  nodeId: string;
  copyId: string;
  /** It was the computer when its node was given up. What it has that was not saved becomes a named checkpoint. */
  stranded?: { /** The store's name for the disk that the computer went on from. */ savedName?: string };
}

/** A move that is under way. If its coordinator crashes, the next one carries it out. */
export interface Move {
  /** Where to. */
  nodeId: string;
  /** The copy there, from just before that is made. The computer is sealed by then. */
  copyId?: string;
  /** It is to run on arrival at this size, so that room is kept for it meanwhile. */
  runSize?: string;
  /** A turn waits to begin on it, which takes its place among the busy with it. */
  forTurn?: boolean;
  /** Its files come from the object store alone, since it is archived or its node is lost. */
  retrieval?: { acceptLoss: boolean };
}

/** Counts what has happened to a computer, so that a save can say how much of that it has. */
export interface Progress {
  /** How many turns have ended, and the last of them. */
  ended: number;
  lastTurnId?: string;
  /** How many of those are finished work. Any later one may have been cut short by the loss of its host. */
  finished: number;
  /** Rises with changes outside any turn. */
  changes: number;
  /** The value of `changes` that stands for all that was forgotten when the database was restored. */
  unrecorded?: number;
  /** Rises when its record in the object store is outdated, as by a move. */
  edits: number;
  /** When the oldest of these that is not saved happened. */
  since?: number;
}

/** What the object store has of a computer. */
export interface Saved {
  shelf: Shelf & { history: History };
  /** `sequence`: its last fact, if it was not running. Until there is another, its files are the same. */
  covers: Progress & { sequence?: number };
  /** The moment whose files these are. */
  at: number;
  /** A turn was open then, and some of its changes may be among them. */
  midTurn?: boolean;
  /** The number of its record there, which rises. 0: it has none yet. */
  record: number;
}

/** The objects in one folder of the object store that one of a computer's saved snapshots needs. */
export interface UseRow {
  holderId: string;
  /** The snapshot's, in the store. */
  name: string;
  folder: string;
  /** Without the folder. None for an image, which is needed whole. */
  objects: string[];
}

/** A folder of the object store that may hold garbage. `late`: it has had its time of grace. */
export interface SweepRow {
  folder: string;
  dueAt: number;
  late?: boolean;
  /** Saves of an image whose deletion has begun, and may land until then. */
  condemned?: string[];
}

/**
 * A hidden computer belongs to no conversation, has no events and is in no list. It exists so that moves, drains and
 * the removal of nodes treat its files as they do any other's. It holds an environment or builds one, holds the named
 * checkpoints of a computer that was discarded, or takes a checkpoint to the node of a computer that is to be restored.
 */
export interface Hidden extends AgentRef {
  purpose: 'environment' | 'checkpoints' | 'transfer';
  buildId?: string;
}

export interface RestoreRow {
  id: string;
  checkpoint?: CheckpointRef;
  at: number;
  /** What the disk that it replaced held. */
  bytes?: number;
}

/** One that was allowed for a whole conversation. A shared computer has several conversations. */
export interface AllowedHost {
  host: string;
  conversationId: string;
}

/** By size. */
export type Spent = Record<string, [seconds: number, cpuSeconds: number]>;

/** How much of a computer's totals is in the table of usage, or set aside for its busy turns. */
export interface Metered {
  runningSeconds: number;
  cpuSeconds: number;
  storedBytes: number;
  /** What each of its busy turns owes, counted from a time when none was busy. */
  share?: Spent;
}

export const NOT_METERED: Metered = { runningSeconds: 0, cpuSeconds: 0, storedBytes: 0 };

export interface SandboxRow {
  template: string;
  metadata: Labels;
  network?: SandboxNetwork;
  atTimeout: SandboxEnd;
  autoResume: boolean;
  privatePorts: boolean;
  /** The latest that it was given, and when that ends. A pause unsets `endAt`. */
  timeoutMs: number;
  endAt?: number;
  /** Set while it runs. */
  turnId?: string;
  /** Why its turn ended, if that was neither a pause nor its timeout. */
  interruption?: string;
  /** The processes of this boot are not to be resumed. */
  stopBoot?: number;
  /** The tokens that last made or resumed it, newest first. */
  keyIds: string[];
}

export interface KernelRow {
  id: string;
  cwd: string;
  /** The one that ran its latest code, and in which boot. Empty once a caller has been told that this has gone. */
  processId: string;
  boot: number;
}

export interface ComputerRow extends Partial<Hidden> {
  id: string;
  tenant: string;
  labels?: Labels;
  /** Rises with each new computer or turn, and orders the lists. */
  position: number;
  /** Of one that a rebuild took from the object store: the position that it was made with. */
  firstPosition?: number;
  agentId: string;
  conversationId: string;
  /** NOWHERE once it is archived. */
  nodeId: string;
  /** Which copy on that node is the computer. Unset until it first moves. */
  copyId?: string;
  move?: Move;
  /** Copies that a move made or left, which never serve and are to be deleted. */
  spares?: Copy[];
  size: string;
  /** Never UNREACHABLE, which follows from the node. */
  state: ComputerState;
  explanation?: Explanation;
  /** Why its processes were last lost. */
  stopExplanation?: Explanation;
  lastMemoryKill?: { explanation: Explanation; at: number };
  boot: number;
  /** The last fact from its node that has been applied. */
  factSequence: number;
  /** 0 until `computer.created`. One that never started is shown to nobody. */
  eventSequence: number;
  agentRevision: number;
  sizeRevision: number;
  locale: string;
  hadTurn: boolean;
  /** Its node's number for its latest turn that had checkpoints. */
  lastTurn?: number;
  /** What it was made from, and by which call. */
  fork?: { checkpoint: CheckpointRef; requestId: string };
  /** Its latest ones, oldest first. */
  restores?: RestoreRow[];
  /** Why its files are not as its conversation left them, until a turn has been told. */
  replaced?: Explanation;
  /** Pins that its node may have, and that no named checkpoint does. They are to be dropped. */
  loosePins?: string[];
  /** Digests of the ids of the latest calls that dropped its history, whose repeats change nothing. */
  historyDrops?: string[];
  /** Unset in a row that version 0.1 wrote. */
  progress?: Progress;
  saved?: Saved;
  /** The computer that it was copied from, whose saved objects it may share. */
  originId?: string;
  /** Once it is discarded: the hidden computer that has taken over its saved named checkpoints. */
  heirId?: string;
  /** Its node lost its disk with work that was not saved, and no caller has accepted that yet. */
  lossUnaccepted?: boolean;
  /** The latest turns whose changes were lost with a host, as ranges of their ordinals. */
  lostTurns?: [first: number, last: number][];
  /** `computer.expiring` was sent. That holds while its last use and its agent's keeping time are these. */
  warned?: { usedAt: number; keepMs: number; expiresAt: number };
  /** Its conversation's own, until it is discarded. */
  credentials?: Agent['credentials'];
  sandbox?: SandboxRow;
  /** A sandbox's variables, which may be secret. */
  env?: Record<string, string>;
  /** Oldest first. */
  allowedHosts?: AllowedHost[];
  screenId?: string;
  kernels?: KernelRow[];
  /** How many times its links were revoked. */
  linkEpoch?: number;
  createdAt: number;
  usedAt: number;
  discardedAt?: number;
  erasedAt?: number;
  /** When its node was removed, which will therefore never confirm that the files are gone. */
  abandonedAt?: number;
  runningSeconds: number;
  cpuSeconds: number;
  /** What its disk held when last measured, and the sum of its named checkpoints' `bytes`. */
  diskBytes?: number;
  checkpointBytes?: number;
  /** The size that its node lets it grow to. */
  growsTo?: string;
  /** Unset in a row that version 0.1 wrote. */
  metered?: Metered;
}

/** What a turn found when it began or resumed, kept for a repeat of that call. */
export interface Arrival {
  start: Start;
  explanation?: Explanation;
}

export interface QuestionRow extends Omit<Question, 'askTime' | 'holdEndTime'> {
  askedAt: number;
  heldUntil: number;
}

export interface TurnRow extends AgentRef {
  id: string;
  position: number;
  labels?: Labels;
  caller?: Actor;
  conversationId: string;
  computerId: string;
  /** The computer's boot when the turn last became busy. */
  boot: number;
  /** Its node's number for it, which names its checkpoints. Unset if it has none. */
  number?: number;
  /** Set if, while it waited, its node was told of a turn that then never began. Its last checkpoint has that number. */
  lastNumber?: number;
  /** Its computer's count of ended turns, once it had ended. */
  ordinal?: number;
  state: TurnState;
  version: number;
  waitReason: WaitReason;
  waitingSince?: number;
  /** The `casulo-turn pause` that waits for the answer, if one does. */
  pauseId?: string;
  explanation?: Explanation;
  lastMemoryKill?: Explanation;
  peakBytes?: number;
  /** The highest limit of its computer's own at which something was killed during it. */
  killedAtBytes?: number;
  questions?: QuestionRow[];
  hosts?: HostTraffic[];
  /** What its computer's disk held as it began, and as it ended. */
  bytesBefore?: number;
  bytesAfter?: number;
  commands?: { count: number; causes: CauseCount[] };
  /** What is on its receipt so far. */
  spent?: Spent;
  workedMs?: number;
  waitedMs?: number;
  /** While it is busy: when that was last brought up to date, and its computer's `share` then. */
  billed?: { at: number; share?: Spent };
  began: Arrival;
  resumed?: Arrival & { resumeId: string; pauseId?: string };
  /** The resume whose payload was last sent to a pause. It may have arrived though the resume never committed. */
  answered?: { resumeId: string; pauseId: string };
  /** Digests of the ids of its latest pauses and resumes, whose repeats change nothing. */
  appliedCalls?: string[];
  beganAt: number;
  endedAt?: number;
}

/** Where a conversation's latest turn was last busy. */
export interface LastVisit extends Pick<TurnRow, 'computerId' | 'boot'> {
  /** Why that computer was discarded, if it was. */
  cause: Cause;
  lostWork?: Explanation['lostWork'];
}

/** A named checkpoint. Its id is the pin on its snapshot. */
export interface CheckpointRow extends AgentRef {
  id: string;
  position: number;
  name: string;
  requestId: string;
  /** What its computer's disk held. */
  bytes?: number;
  conversationId: string;
  computerId: string;
  /** The computer that has its snapshot: the one that it was taken on, or a hidden one once that is discarded. */
  holderId: string;
  createdAt: number;
  gone?: { at: number; cause: Cause; requestId?: string };
}

/** An agent's latest build. If its coordinator crashes, the next one carries it on. */
export interface EnvironmentRow extends AgentRef {
  buildId: string;
  /** A hash of the agent's `setup` and `checkpoint`. */
  source: string;
  requestId?: string;
  state: BuildState;
  scripted?: boolean;
  /** While it is building: the names and values that its script may have been given. The agent's may change meanwhile. */
  secrets?: [string, string][];
  /** The build that new computers start from. */
  servingId?: string;
  error?: string;
  /** The end of its log, and the whole one's length. */
  log?: string;
  logLength?: number;
  beganAt: number;
  endedAt?: number;
}

export interface NodeRow {
  id: string;
  lost: boolean;
  /** 0 until it first connects. */
  eventSequence: number;
  /** A hash of the key in its certificate. */
  keyId?: string;
  /** Unset: OPEN. */
  admission?: Admission;
  joinedAt?: number;
  /** The join token that it has used, until an event has named that. */
  joinedWith?: Actor;
  /** When it was last found lost, and what an operator has said of its computers since. */
  lostAt?: number;
  recover?: { acceptLoss: boolean };
  /** It has been silent for --restore-after, which the next coordinator need not wait for again. */
  fenced?: boolean;
  revokedAt?: number;
  /** Its row stays, so that its certificate stays refused. */
  removed?: boolean;
  hostname?: string;
  address?: string;
  version?: string;
}

export interface TokenRow {
  id: string;
  name: string;
  role: TokenRole;
  /** Of a caller's. */
  tenant?: string;
  /** Of the secret. */
  hash: string;
  createdAt: number;
  expiresAt?: number;
  revokedAt?: number;
  /** It is the api-token in a coordinator's data folder. */
  inFolder?: boolean;
}

export interface OutgoingEvent {
  id: string;
  /** The computer or node, whose events stay in order. */
  subjectId: string;
  /** Unset for the installation's own. */
  tenant?: string;
  type: string;
  body: string;
  madeAt: number;
}

/** When it was last on any node, if it no longer is. */
export function goneAt({ erasedAt, abandonedAt }: ComputerRow): number | undefined {
  return erasedAt ?? abandonedAt;
}

/** It is archived, and nothing is left to do for it but to expire it. The coordinator need not hold it in memory. */
export function isDormant(row: ComputerRow): boolean {
  const { state, move, spares, loosePins, purpose, progress, saved, sandbox } = row;
  if (state !== ComputerState.ARCHIVED || move || spares?.length || loosePins?.length) return false;
  return purpose !== 'environment' && sandbox?.endAt === undefined && progress?.edits === saved?.covers.edits;
}

export interface OutboxRow extends OutgoingEvent {
  position: number;
}
