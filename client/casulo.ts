import { randomUUID } from 'node:crypto';
import {
  Cause,
  type Checkpoint,
  type Computer,
  type Environment,
  type Erasure,
  type ListChangesResponse,
  type PathChange,
  type Retrieval,
  type Tenant,
  type Turn as TurnInfo,
  type Webhook,
} from '../shared/api.js';
import { quoted } from '../shared/errors.js';
import { type Api, createApi, type Link } from './api.js';
import * as checkpoints from './checkpoints.js';
import { check, checkOptions, invalid, is } from './checks.js';
import { Coordinators } from './coordinators.js';
import { awaitEnvironment, type AwaitEnvironmentOptions } from './environments.js';
import * as erasures from './erasures.js';
import { type EventsOptions, type EventStream, watchEvents } from './event-stream.js';
import * as network from './network.js';
import { answer, type Decision } from './questions.js';
import { type Range, readStream, readWhole } from './reading.js';
import { isWaitForSave, type WaitOptions, withProgress } from './saving.js';
import { isModelStream, type Streamable, type Streamed, StreamingTurns } from './streaming.js';
import { type CasuloOptions, findTarget } from './target.js';
import * as tenants from './tenants.js';
import { type OnQuestion, type ResumeOptions, resumeTurn, Turn, watchTurn } from './turn.js';
import { usage, type UsageOptions, type UsageReport } from './usage.js';
import * as webhooks from './webhooks.js';
import { Workspace } from './workspace.js';

const RETRY_FOR_MS = 60_000;

export interface BeginOptions {
  /** Your own name for the conversation: any text. */
  conversationId: string;
  /** Default: "default". */
  agentId?: string;
  /** Your own name for the turn, such as the id of the message that it answers. */
  turnId?: string;
  /** Discard the conversation's computer first. */
  clean?: boolean;
  /** Turns with the same group count as one among those whose checkpoints are kept. */
  checkpointGroup?: string;
  /** If the computer's host is lost with finished work that was not saved, go on without it. Otherwise: UNSAVED_WORK. */
  acceptLoss?: boolean;
  /** For this conversation alone, in place of the agent's of the same names. They last as long as its computer. */
  credentials?: network.Credentials;
  /** For the turn, and for its computer, which gives them to later turns too. An empty value takes that label off. */
  labels?: Record<string, string>;
  /** For this turn alone. */
  turnLabels?: Record<string, string>;
  /** Called once for each host that `ask` holds a connection to, until the turn pauses or ends. */
  onQuestion?: OnQuestion;
  /** Called about once a second while the turn waits for its computer to come from the object store. */
  onRetrieval?: (progress: Retrieval) => unknown;
  /** Ending the turn as COMPLETED also waits for `turn.saved()`, with these options if there are any. */
  waitForSave?: boolean | WaitOptions;
  /** Ends the wait for the turn to begin. If it had just begun, it ends after the signal timeout. */
  signal?: AbortSignal;
}

export class Casulo {
  readonly api: Api;
  private readonly link: Link;
  private readonly coordinators: Coordinators;
  private readonly streaming = new StreamingTurns();

  constructor(options: CasuloOptions = {}) {
    this.coordinators = new Coordinators(findTarget(options));
    const retryForMs = options.retryForMs ?? RETRY_FOR_MS;
    this.api = createApi(this.coordinators, retryForMs);
    this.link = { api: this.api, retryForMs, closed: false };
  }

  /**
   * Runs the callback as one turn, which ends COMPLETED when it returns and FAILED when it throws.
   * A turn that the callback paused, or handed to a driver, stays open when it returns.
   * If it returns the result of the AI SDK's `streamText`, this is `streamTurn()`.
   */
  async turn<T>(conversation: string | BeginOptions, work: (turn: Turn) => T | Promise<T>): Promise<T> {
    check('work', work, is.callback);
    return this.run(await this.beginTurn(conversation), work);
  }

  /**
   * Like `turn()`, for a callback that returns a stream, a Response, or the result of the AI SDK's `streamText`. Read
   * what this returns. The turn stays busy until that is finished (COMPLETED), fails (FAILED) or is abandoned (CANCELLED).
   */
  async streamTurn<T extends Streamable>(
    conversation: string | BeginOptions,
    work: (turn: Turn) => T | Promise<T>,
  ): Promise<Streamed<T>> {
    check('work', work, is.callback);
    return (await this.run(await this.beginTurn(conversation), work, true)) as Streamed<T>;
  }

  /** Like `turn()`, for a turn that was waiting for a person. */
  async resume<T>(turnId: string, options: ResumeOptions, work: (turn: Turn) => T | Promise<T>): Promise<T> {
    check('work', work, is.callback);
    return this.run(await this.resumeTurn(turnId, options), work);
  }

  /** Like `streamTurn()`, for a turn that was waiting for a person. */
  async streamResume<T extends Streamable>(
    turnId: string,
    options: ResumeOptions,
    work: (turn: Turn) => T | Promise<T>,
  ): Promise<Streamed<T>> {
    check('work', work, is.callback);
    return (await this.run(await this.resumeTurn(turnId, options), work, true)) as Streamed<T>;
  }

  /** For a turn that does not fit in one callback. End it with `turn.end()`. */
  async beginTurn(conversation: string | BeginOptions): Promise<Turn> {
    const options = typeof conversation === 'string' ? { conversationId: conversation } : conversation;
    checkOptions('beginTurn', options, {
      conversationId: is.text,
      agentId: is.text,
      turnId: is.text,
      clean: is.boolean,
      checkpointGroup: is.text,
      acceptLoss: is.boolean,
      credentials: network.isCredentials,
      labels: is.labels,
      turnLabels: is.labels,
      onQuestion: is.callback,
      onRetrieval: is.callback,
      waitForSave: isWaitForSave,
      signal: is.signal,
    });
    const { onQuestion, onRetrieval, waitForSave, signal, ...request } = options;
    const latest = { agentId: request.agentId || 'default', conversationId: request.conversationId, pageSize: 1 };
    await this.streaming.settled(latest.agentId, latest.conversationId);
    const begun = await withProgress(
      this.api.turns.beginTurn({ ...request, turnId: request.turnId || randomUUID() }, { signal }),
      async (call) =>
        (await this.api.computers.listComputers({ ...latest, excludeDiscarded: true }, call)).computers[0],
      onRetrieval,
    );
    return new Turn(this.link, begun, waitForSave, onQuestion);
  }

  async resumeTurn(turnId: string, options: ResumeOptions = {}): Promise<Turn> {
    return new Turn(this.link, await resumeTurn(this.link, turnId, options), options.waitForSave, options.onQuestion);
  }

  /** Answers an open turn's question about a host, from any process. */
  answer(turnId: string, host: string, decision: Decision): Promise<TurnInfo> {
    return answer(this.link, turnId, host, decision);
  }

  /** The turn now and at each change, until it has ended. */
  watchTurn(turnId: string, signal?: AbortSignal): AsyncIterable<TurnInfo> {
    return watchTurn(this.link, turnId, signal);
  }

  /** A computer's commands and files, outside any turn. */
  computer(computerId: string): Workspace {
    return new Workspace(this.link, computerId);
  }

  /** Puts the files back as the turn found them, which undoes every later turn too. Stops the computer's processes. */
  undo(turnId: string): Promise<checkpoints.UndoResult> {
    return checkpoints.undo(this.link, turnId);
  }

  /** Like `undo()`, to any checkpoint. A conversation that has no computer gets one. */
  restore(checkpoint: checkpoints.Ref, options: checkpoints.RestoreOptions = {}): Promise<checkpoints.RestoreResult> {
    return checkpoints.restore(this.link, checkpoint, options);
  }

  /** Gives a new conversation the files as a turn left them, or those of any checkpoint. */
  fork(turnIdOrCheckpoint: string | checkpoints.Ref, options: checkpoints.ForkOptions): Promise<Computer> {
    return checkpoints.fork(this.link, turnIdOrCheckpoint, options);
  }

  /** One page of the paths that an ended turn created, modified and removed. */
  changes(turnId: string, options: checkpoints.ChangesOptions = {}): Promise<ListChangesResponse> {
    return checkpoints.changes(this.link, turnId, options);
  }

  /** Like `changes()`, through every page. */
  eachChange(turnId: string, options: { folder?: string } = {}): AsyncGenerator<PathChange> {
    return checkpoints.eachChange(this.link, turnId, options);
  }

  /** A file as it was at a checkpoint. The computer is not woken. */
  readCheckpointFile(checkpoint: checkpoints.Ref, path: string, range?: Range): Promise<Buffer>;
  readCheckpointFile(checkpoint: checkpoints.Ref, path: string, encoding: BufferEncoding): Promise<string>;
  readCheckpointFile(
    checkpoint: checkpoints.Ref,
    path: string,
    how: BufferEncoding | Range = {},
  ): Promise<Buffer | string> {
    const file = checkpoints.checkpointFile(this.link, checkpoint, path);
    return readWhole('readCheckpointFile', how, this.link.retryForMs, file);
  }

  /** For files too large to hold. It is retried only until its first bytes have arrived. */
  readCheckpointFileStream(checkpoint: checkpoints.Ref, path: string, range: Range = {}): AsyncGenerator<Uint8Array> {
    const file = checkpoints.checkpointFile(this.link, checkpoint, path);
    return readStream('readCheckpointFileStream', range, this.link.retryForMs, file);
  }

  /** All the named ones, newest first. */
  listCheckpoints(options: checkpoints.ListCheckpointsOptions = {}): Promise<Checkpoint[]> {
    return checkpoints.listCheckpoints(this.link, options);
  }

  /** Deleting one that is already gone changes nothing. */
  async deleteCheckpoint(name: string): Promise<void> {
    check('name', name, is.text);
    await this.api.checkpoints.deleteCheckpoint({ name });
  }

  /** Waits until the agent's latest build is ready. Throws SETUP_FAILED, with the end of the log, if it fails. */
  awaitEnvironment(agentId: string, options: AwaitEnvironmentOptions = {}): Promise<Environment> {
    return awaitEnvironment(this.link, agentId, options);
  }

  /** Adds or replaces these credentials of an agent or of one conversation. Running computers use them at once. */
  setCredentials(owner: network.CredentialOwner, credentials: network.Credentials): Promise<void> {
    return network.setCredentials(this.link, owner, credentials);
  }

  /** Returns those of the names that the owner had. */
  removeCredentials(owner: network.CredentialOwner, names: string[]): Promise<string[]> {
    return network.removeCredentials(this.link, owner, names);
  }

  /** Their hosts and headers, by name. A value is never given back. */
  listCredentials(owner: network.CredentialOwner): Promise<network.ListedCredentials> {
    return network.listCredentials(this.link, owner);
  }

  /** The hosts that were allowed for the whole conversation, oldest first. */
  allowedHosts(conversation: network.ConversationRef): Promise<string[]> {
    return network.allowedHosts(this.link, conversation);
  }

  /** Takes those answers back, and cuts their connections. Returns those of the hosts that were allowed. */
  revokeHosts(conversation: network.ConversationRef, hosts: string[]): Promise<string[]> {
    return network.revokeHosts(this.link, conversation, hosts);
  }

  /** Adds or replaces these secrets of an agent, and leaves its others. */
  async setSecrets(agentId: string, secrets: Record<string, string>): Promise<void> {
    is.object(secrets, 'secrets');
    // Such as a variable that is not set, which would otherwise leave the old value in use.
    for (const [name, value] of Object.entries(secrets))
      if (value === undefined) throw invalid(`The secret ${quoted(name)} has no value.`);
    await this.api.agents.setSecrets({ agentId, secrets });
  }

  /** Returns those of the names that the agent had. */
  async removeSecrets(agentId: string, names: string[]): Promise<string[]> {
    return (await this.api.agents.removeSecrets({ agentId, names })).removedNames;
  }

  /** Their names. A value is never given back. */
  async listSecrets(agentId: string): Promise<string[]> {
    return (await this.api.agents.listSecrets({ agentId })).names;
  }

  /** This client's token, and the tenant that it acts in, with its quotas and how much of them is in use. */
  caller(): Promise<tenants.Caller> {
    return tenants.caller(this.link);
  }

  /** Makes a tenant, or changes the settings that are given. Like the next two, it needs an admin's token. */
  putTenant(tenantId: string, settings: tenants.TenantSettings = {}): Promise<Tenant> {
    return tenants.putTenant(this.link, tenantId, settings);
  }

  getTenant(tenantId: string): Promise<Tenant> {
    return tenants.getTenant(this.link, tenantId);
  }

  listTenants(): Promise<Tenant[]> {
    return tenants.listTenants(this.link);
  }

  /** Adds up what was used in a period. */
  usage(options: UsageOptions = {}): Promise<UsageReport> {
    return usage(this.link, options);
  }

  /** Resolves once it listens. The events come in order, with none missed while the coordinator was away. */
  events(options: EventsOptions = {}): Promise<EventStream> {
    return watchEvents(this.link, options);
  }

  /** Has the tenant's events sent to the URL from now on. */
  createWebhook(url: string, options: webhooks.WebhookOptions = {}): Promise<webhooks.WebhookWithSecret> {
    return webhooks.createWebhook(this.link, url, options);
  }

  /** With its latest failures. */
  getWebhook(webhookId: string): Promise<Webhook> {
    return webhooks.getWebhook(this.link, webhookId);
  }

  listWebhooks(): Promise<Webhook[]> {
    return webhooks.listWebhooks(this.link);
  }

  updateWebhook(webhookId: string, changes: webhooks.WebhookChanges): Promise<Webhook> {
    return webhooks.updateWebhook(this.link, webhookId, changes);
  }

  /** For a day, events are signed with the old secret too. */
  rotateWebhookSecret(webhookId: string): Promise<webhooks.WebhookWithSecret> {
    return webhooks.rotateWebhookSecret(this.link, webhookId);
  }

  deleteWebhook(webhookId: string): Promise<void> {
    return webhooks.deleteWebhook(this.link, webhookId);
  }

  /** Removes its files, checkpoints, saved data, rows and events for good, and waits until that is done. */
  eraseConversation(
    conversation: string | network.ConversationRef,
    options: erasures.EraseOptions = {},
  ): Promise<Erasure> {
    return erasures.eraseConversation(this.link, conversation, options);
  }

  /** Likewise for an agent and all its conversations. */
  eraseAgent(agentId: string, options: erasures.EraseOptions = {}): Promise<Erasure> {
    return erasures.eraseAgent(this.link, agentId, options);
  }

  /** Likewise for a tenant and all that it has. It needs an admin's token. */
  eraseTenant(tenantId: string, options: erasures.EraseOptions = {}): Promise<Erasure> {
    return erasures.eraseTenant(this.link, tenantId, options);
  }

  /** Waits until an erasure is done, whichever process began it. */
  awaitErasure(erasureId: string, options: erasures.AwaitErasureOptions = {}): Promise<Erasure> {
    return erasures.awaitErasure(this.link, erasureId, options);
  }

  /** Ends its calls. Turns that are still busy end by themselves after the signal timeout. */
  close(): void {
    this.link.closed = true;
    this.coordinators.close();
  }

  private async run<T>(turn: Turn, work: (turn: Turn) => T | Promise<T>, streams = false): Promise<T> {
    let result: T;
    try {
      result = await work(turn);
      // Any other stream, such as a file's or a download's, may be meant to outlive its turn.
      if (streams || isModelStream(result)) return this.streaming.hold(turn, result) as T;
    } catch (error) {
      await turn.end(Cause.FAILED).catch(() => undefined);
      throw error;
    }
    if (turn.ownsWork) await turn.end();
    return result;
  }
}
