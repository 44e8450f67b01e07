// All that the package exports.
export {
  Admission,
  AgentKind,
  Answer,
  BuildState,
  Cause,
  ChangeKind,
  ComputerState,
  DownloadState,
  ErasureKind,
  ErasureStep,
  FileType,
  MouseButton,
  NodeState,
  ProcessRole,
  Recovery,
  RefusalReason,
  RetrievalStep,
  SandboxEnd,
  Start,
  TokenRole,
  TurnState,
  WaitReason,
} from '../shared/api.js';
export type {
  Actor,
  Agent,
  Checkpoint,
  CheckpointStatus,
  CodeError,
  Computer,
  Credential,
  Download,
  Environment,
  Erasure,
  EventData,
  Exit,
  Explanation,
  FileChange,
  FileDetails,
  FileInfo,
  HostTraffic,
  Kernel,
  LostWork,
  MemoryKill,
  Node,
  ObjectStore,
  PathChange,
  Point,
  Question,
  Quotas,
  QuotaUse,
  Receipt,
  Refusal,
  Restore,
  Retrieval,
  Sandbox,
  SandboxStatus,
  SaveStatus,
  Screen,
  SecretsKey,
  Tenant,
  TerminalSize,
  Process,
  Size,
  StoreCheck,
  Token,
  Turn as TurnInfo,
  TurnHistory,
  Usage,
  UsageSum,
  Webhook,
  WebhookFailure,
} from '../shared/api.js';
export { CasuloError, type Reason } from '../shared/errors.js';
export { type CasuloEvent, parseEvent } from '../shared/event-json.js';
export type { CloudEvent, EventType } from '../shared/events.js';
export type { CallOptions } from '../shared/rpc/channel.js';
export type { Api } from './api.js';
export { type BeginOptions, Casulo } from './casulo.js';
export type {
  ChangesOptions,
  ForkOptions,
  ListCheckpointsOptions,
  Ref as CheckpointRef,
  RestoreOptions,
  RestoreResult,
  UndoResult,
} from './checkpoints.js';
export type { CodeRun, KernelOptions, Kernels, RunCodeOptions, StartKernelOptions } from './code.js';
export type { CodeResult, CodeTable } from './code-results.js';
export type { AttachOptions, Command, Outcome, OutputBytes, OutputText, StreamName } from './command.js';
export type { Data } from './data.js';
export type { AwaitEnvironmentOptions } from './environments.js';
export type { AwaitErasureOptions, EraseOptions } from './erasures.js';
export type { EventsOptions, EventStream, StreamedEvent } from './event-stream.js';
export { type SubscribeOptions, subscribeToEvents } from './events.js';
export type { ConversationRef, CredentialOptions, CredentialOwner, Credentials, ListedCredentials } from './network.js';
export type { Decision } from './questions.js';
export type { RetrieveOptions, WaitOptions } from './saving.js';
export type { ModelStream, Streamable, Streamed } from './streaming.js';
export type { CasuloOptions } from './target.js';
export type { Caller, TenantSettings } from './tenants.js';
export type { UsageOptions, UsageReport } from './usage.js';
export type { WebhookChanges, WebhookOptions, WebhookWithSecret } from './webhooks.js';
export type { OnQuestion, ResumeOptions, Turn } from './turn.js';
export type { CommandOptions, ExecOptions, ExecResult, SpawnOptions, Workspace } from './workspace.js';
export type { Browser, ButtonOptions, ClickOptions, OpenedBrowser, UploadOptions } from './browser.js';
export type { FileLinkOptions, UploadLinkOptions, User, WatchOptions, WriteOptions } from './files.js';
export type { Range } from './reading.js';
