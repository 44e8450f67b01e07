// What is stored. Times are milliseconds since 1970. A row is JSON beside the few columns that queries need.
import type {
  Admission,
  Agent,
  Cause,
  ComputerState,
  Explanation,
  Start,
  TokenRole,
  TurnState,
  WaitReason,
} from '../../shared/api.js';

/** An agent's settings at one revision. A computer keeps the revision that it had when a turn began. */
export interface AgentRow {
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
}

export interface ComputerRow {
  id: string;
  /** Rises with each new computer or turn, and orders the lists. */
  position: number;
  agentId: string;
  conversationId: string;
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
  screenId?: string;
  /** How many times its links were revoked. */
  linkEpoch?: number;
  createdAt: number;
  usedAt: number;
  erasedAt?: number;
  /** When its node was removed, which will therefore never confirm that the files are gone. */
  abandonedAt?: number;
  runningSeconds: number;
  cpuSeconds: number;
}

/** What a turn found when it began or resumed, kept for a repeat of that call. */
export interface Arrival {
  start: Start;
  explanation?: Explanation;
}

export interface TurnRow {
  id: string;
  position: number;
  agentId: string;
  conversationId: string;
  computerId: string;
  /** The computer's boot when the turn last became busy. */
  boot: number;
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
  type: string;
  body: string;
  madeAt: number;
}

/** When it was last on any node, if it no longer is. */
export function goneAt({ erasedAt, abandonedAt }: ComputerRow): number | undefined {
  return erasedAt ?? abandonedAt;
}

export interface OutboxRow extends OutgoingEvent {
  position: number;
}
