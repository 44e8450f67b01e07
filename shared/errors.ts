import { status } from '@grpc/grpc-js';

/** Every reason that a call can be refused for, with its gRPC status. */
export const REASONS = {
  INVALID_ARGUMENT: status.INVALID_ARGUMENT,
  UNKNOWN_SIZE: status.INVALID_ARGUMENT,
  UNSUPPORTED: status.UNIMPLEMENTED,
  UNAUTHENTICATED: status.UNAUTHENTICATED,
  TLS_REQUIRED: status.UNAUTHENTICATED,
  NODE_REVOKED: status.UNAUTHENTICATED,
  NODE_NOT_FOUND: status.NOT_FOUND,
  TOKEN_NOT_FOUND: status.NOT_FOUND,
  TENANT_NOT_FOUND: status.NOT_FOUND,
  WEBHOOK_NOT_FOUND: status.NOT_FOUND,
  ERASURE_NOT_FOUND: status.NOT_FOUND,
  AGENT_NOT_FOUND: status.NOT_FOUND,
  TURN_NOT_FOUND: status.NOT_FOUND,
  COMPUTER_NOT_FOUND: status.NOT_FOUND,
  PROCESS_NOT_FOUND: status.NOT_FOUND,
  FILE_NOT_FOUND: status.NOT_FOUND,
  CHECKPOINT_NOT_FOUND: status.NOT_FOUND,
  KERNEL_NOT_FOUND: status.NOT_FOUND,
  SANDBOX_NOT_FOUND: status.NOT_FOUND,
  QUESTION_NOT_FOUND: status.NOT_FOUND,
  CHECKPOINT_GONE: status.NOT_FOUND,
  NO_ENVIRONMENT: status.NOT_FOUND,
  CHECKPOINT_EXISTS: status.ALREADY_EXISTS,
  CONVERSATION_EXISTS: status.ALREADY_EXISTS,
  CHECKPOINT_IN_USE: status.FAILED_PRECONDITION,
  SHARED_ENVIRONMENT: status.FAILED_PRECONDITION,
  SETUP_FAILED: status.FAILED_PRECONDITION,
  TURN_ID_TAKEN: status.ALREADY_EXISTS,
  TURN_IN_PROGRESS: status.FAILED_PRECONDITION,
  TURN_ENDED: status.FAILED_PRECONDITION,
  TURN_WAITING: status.FAILED_PRECONDITION,
  TURN_NOT_WAITING: status.FAILED_PRECONDITION,
  TURN_VERSION_MISMATCH: status.ABORTED,
  TURN_HAS_DRIVER: status.FAILED_PRECONDITION,
  AGENT_IN_USE: status.FAILED_PRECONDITION,
  COMPUTER_DISCARDED: status.FAILED_PRECONDITION,
  COMPUTER_FAILED: status.FAILED_PRECONDITION,
  INPUT_CLOSED: status.FAILED_PRECONDITION,
  NOT_A_FILE: status.FAILED_PRECONDITION,
  NOT_A_FOLDER: status.FAILED_PRECONDITION,
  FILE_FAILED: status.FAILED_PRECONDITION,
  FILE_EXISTS: status.ALREADY_EXISTS,
  FOLDER_NOT_EMPTY: status.FAILED_PRECONDITION,
  NOT_A_TERMINAL: status.FAILED_PRECONDITION,
  SCREEN_NOT_RUNNING: status.FAILED_PRECONDITION,
  BROWSER_FAILED: status.FAILED_PRECONDITION,
  KERNEL_FAILED: status.FAILED_PRECONDITION,
  PAGE_NOT_LOADED: status.FAILED_PRECONDITION,
  PORT_CLOSED: status.FAILED_PRECONDITION,
  OUT_OF_MEMORY: status.RESOURCE_EXHAUSTED,
  NODE_IN_USE: status.FAILED_PRECONDITION,
  MOVE_FAILED: status.FAILED_PRECONDITION,
  NO_OBJECT_STORE: status.FAILED_PRECONDITION,
  UNSAVED_WORK: status.FAILED_PRECONDITION,
  NODE_NOT_LOST: status.FAILED_PRECONDITION,
  BEING_ERASED: status.FAILED_PRECONDITION,
  KEY_UNUSABLE: status.FAILED_PRECONDITION,
  NO_EVENT_STREAM: status.FAILED_PRECONDITION,
  WORK_LOST: status.DATA_LOSS,
  SAVE_DAMAGED: status.DATA_LOSS,
  STORE_UNAVAILABLE: status.UNAVAILABLE,
  PERMISSION_DENIED: status.PERMISSION_DENIED,
  BAD_OFFSET: status.OUT_OF_RANGE,
  CURSOR_EXPIRED: status.OUT_OF_RANGE,
  WRITE_INCOMPLETE: status.ABORTED,
  NO_CAPACITY: status.RESOURCE_EXHAUSTED,
  LIMIT_EXCEEDED: status.RESOURCE_EXHAUSTED,
  QUOTA_EXCEEDED: status.RESOURCE_EXHAUSTED,
  RATE_LIMITED: status.RESOURCE_EXHAUSTED,
  DISK_FULL: status.RESOURCE_EXHAUSTED,
  NODE_UNAVAILABLE: status.UNAVAILABLE,
  STANDBY: status.UNAVAILABLE,
  UNAVAILABLE: status.UNAVAILABLE,
  CANCELLED: status.CANCELLED,
  DEADLINE_EXCEEDED: status.DEADLINE_EXCEEDED,
  INTERNAL: status.INTERNAL,
} as const;

export type Reason = keyof typeof REASONS;

/** A refusal. Programs read `reason`; `message` tells a person the cause and the way out. */
export class CasuloError extends Error {
  override readonly name = 'CasuloError';

  constructor(
    readonly reason: Reason,
    message: string,
    /** The gRPC status code. */
    readonly code: number = REASONS[reason],
    /** The same call may succeed in a moment. */
    readonly retryable: boolean = code === REASONS.UNAVAILABLE.valueOf(),
  ) {
    super(message);
  }
}

/** A daemon or command cannot start as it was set up. The message says what to change. */
export class SetupError extends Error {
  override readonly name = 'SetupError';
}

export function hasReason(error: unknown, ...reasons: Reason[]): error is CasuloError {
  return error instanceof CasuloError && reasons.includes(error.reason);
}

/** The `code` of a system error, such as ENOENT. */
export function errnoOf(error: unknown): string | undefined {
  return error instanceof Error && 'code' in error && typeof error.code === 'string' ? error.code : undefined;
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

const QUOTED_CHARACTERS = 160;

/** A user's text inside a message: escaped, and short enough for a gRPC trailer. */
export function quoted(text: string): string {
  const characters = Array.from(text.slice(0, 2 * QUOTED_CHARACTERS + 1));
  return JSON.stringify(
    characters.length > QUOTED_CHARACTERS ? `${characters.slice(0, QUOTED_CHARACTERS).join('')}…` : text,
  );
}
