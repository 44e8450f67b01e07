import { randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import {
  Cause,
  type Checkpoint,
  type Computer,
  type Environment,
  type ListChangesResponse,
  type PathChange,
  type Retrieval,
  type Turn as TurnInfo,
} from '../shared/api.js';
import { connectionPath, DEFAULT_ADDRESS, defaultDataDir, readConnection } from '../shared/connection.js';
import { quoted, SetupError } from '../shared/errors.js';
import { type Api, createApi, type Link } from './api.js';
import * as checkpoints from './checkpoints.js';
import { check, checkOptions, invalid, is, type Kind } from './checks.js';
import { withoutOthers } from './connection-fields.js';
import { Coordinators, type Target } from './coordinators.js';
import { awaitEnvironment, type AwaitEnvironmentOptions } from './environments.js';
import * as network from './network.js';
import { answer, type Decision } from './questions.js';
import { type Range, readStream, readWhole } from './reading.js';
import { isWaitForSave, type WaitOptions, withProgress } from './saving.js';
import { type OnQuestion, type ResumeOptions, resumeTurn, Turn, watchTurn } from './turn.js';
import { Workspace } from './workspace.js';

const RETRY_FOR_MS = 60_000;

export interface CasuloOptions {
  /**
   * `host:port`, or those of a coordinator and its standbys, as a list or between commas.
   * Default: CASULO_ADDRESS, else what connection.json says.
   */
  address?: string | string[];
  /** Default: CASULO_TOKEN, else what connection.json says. */
  token?: string;
  /** Where connection.json is. Default: CASULO_DATA_DIR, else the folder that `casulo up` uses. */
  dataDir?: string;
  /** `true` trusts the system's authorities; `{ ca }` trusts that PEM text instead. */
  tls?: boolean | { ca: string | Buffer };
  /** How long a safe call is retried while the coordinator or a node is away. Default: a minute. */
  retryForMs?: number;
}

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
  /** Called once for each host that `ask` holds a connection to, until the turn pauses or ends. */
  onQuestion?: OnQuestion;
  /** Called about once a second while the turn waits for its computer to come from the object store. */
  onRetrieval?: (progress: Retrieval) => unknown;
  /** Ending the turn as COMPLETED also waits for `turn.saved()`, with these options if there are any. */
  waitForSave?: boolean | WaitOptions;
  /** Ends the wait for the turn to begin. If it had just begun, it ends after the signal timeout. */
  signal?: AbortSignal;
}

const OPTIONS: Record<keyof CasuloOptions, Kind> = {
  address: (value, field) => (Array.isArray(value) ? is.listOf(is.text) : is.text)(value, field),
  token: is.text,
  dataDir: is.text,
  tls(value, field) {
    if (typeof value !== 'object') return is.boolean(value, field);
    is.fields({ ca: is.stringOrBytes })(value, field);
    check('tls.ca', (value as { ca?: unknown }).ca, is.stringOrBytes);
  },
  retryForMs: is.milliseconds,
};

export class Casulo {
  readonly api: Api;
  private readonly link: Link;
  private readonly coordinators: Coordinators;

  constructor(options: CasuloOptions = {}) {
    checkOptions('new Casulo', withoutOthers(options, OPTIONS), OPTIONS);
    this.coordinators = new Coordinators(findTarget(options));
    const retryForMs = options.retryForMs ?? RETRY_FOR_MS;
    this.api = createApi(this.coordinators, retryForMs);
    this.link = { api: this.api, retryForMs, closed: false };
  }

  /**
   * Runs the callback as one turn, which ends COMPLETED when it returns and FAILED when it throws.
   * A turn that the callback paused, or handed to a driver, stays open when it returns.
   */
  async turn<T>(conversation: string | BeginOptions, work: (turn: Turn) => T | Promise<T>): Promise<T> {
    check('work', work, is.callback);
    return runTurn(await this.beginTurn(conversation), work);
  }

  /** Like `turn()`, for a turn that was waiting for a person. */
  async resume<T>(turnId: string, options: ResumeOptions, work: (turn: Turn) => T | Promise<T>): Promise<T> {
    check('work', work, is.callback);
    return runTurn(await this.resumeTurn(turnId, options), work);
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
      onQuestion: is.callback,
      onRetrieval: is.callback,
      waitForSave: isWaitForSave,
      signal: is.signal,
    });
    const { onQuestion, onRetrieval, waitForSave, signal, ...request } = options;
    const latest = { agentId: request.agentId || 'default', conversationId: request.conversationId, pageSize: 1 };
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

  /** Ends its calls. Turns that are still busy end by themselves after the signal timeout. */
  close(): void {
    this.link.closed = true;
    this.coordinators.close();
  }
}

async function runTurn<T>(turn: Turn, work: (turn: Turn) => T | Promise<T>): Promise<T> {
  let result: T;
  try {
    result = await work(turn);
  } catch (error) {
    await turn.end(Cause.FAILED).catch(() => undefined);
    throw error;
  }
  if (turn.ownsWork) await turn.end();
  return result;
}

function findTarget(options: CasuloOptions): Target {
  const { env } = process;
  const dataDir = options.dataDir ?? (env.CASULO_DATA_DIR || defaultDataDir());
  const address = options.address?.toString() ?? (env.CASULO_ADDRESS || undefined);
  const addresses = address?.split(',').map((each) => each.trim());
  if (addresses?.includes(''))
    throw new SetupError(
      `An address is missing in ${quoted(address ?? '')}. Give host:port, or several between commas.`,
    );
  const token = options.token ?? (env.CASULO_TOKEN || undefined);
  const found = address && token ? undefined : readConnection(dataDir);
  // The local token is never sent to another address.
  const local = !address || address === found?.address ? found : undefined;
  const target = { addresses: addresses ?? [local?.address ?? DEFAULT_ADDRESS], token: token ?? local?.token };
  if (target.token === undefined) {
    throw new SetupError(
      address
        ? `There is no token for ${address}. Set CASULO_TOKEN to one from "casulo token create", or to the text of api-token in that coordinator's data folder.`
        : `Casulo is not running here: there is no ${connectionPath(dataDir)}. Start it with "casulo up", ` +
            'or set CASULO_DATA_DIR, or CASULO_ADDRESS and CASULO_TOKEN.',
    );
  }
  const tls = options.tls ?? (local?.tls?.caFile ? { ca: readFileSync(local.tls.caFile) } : Boolean(local?.tls));
  const ca = typeof tls === 'object' ? Buffer.from(tls.ca) : undefined;
  return { ...target, tls: tls ? { ca, serverName: local?.tls?.serverName } : undefined };
}
