import { randomUUID } from 'node:crypto';
import * as api from '../shared/api.js';
import { CasuloError } from '../shared/errors.js';
import type { CallOptions, Stub } from '../shared/rpc/channel.js';
import type { Service } from '../shared/rpc/definition.js';
import type { Coordinators } from './coordinators.js';
import { checked } from './requests.js';
import { retrying } from './retry.js';

/** Every RPC, with the contract's own messages. A unary call is retried when repeating it cannot do anything twice. */
export interface Api {
  agents: Stub<api.AgentServiceDefinition>;
  turns: Stub<api.TurnServiceDefinition>;
  computers: Stub<api.ComputerServiceDefinition>;
  processes: Stub<api.ProcessServiceDefinition>;
  files: Stub<api.FileServiceDefinition>;
  code: Stub<api.CodeServiceDefinition>;
  links: Stub<api.LinkServiceDefinition>;
  sandboxes: Stub<api.SandboxServiceDefinition>;
  screens: Stub<api.ScreenServiceDefinition>;
  network: Stub<api.NetworkServiceDefinition>;
  checkpoints: Stub<api.CheckpointServiceDefinition>;
  environments: Stub<api.EnvironmentServiceDefinition>;
  fleet: Stub<api.FleetServiceDefinition>;
  store: Stub<api.StoreServiceDefinition>;
  tokens: Stub<api.TokenServiceDefinition>;
  tenants: Stub<api.TenantServiceDefinition>;
  usage: Stub<api.UsageServiceDefinition>;
  erasures: Stub<api.ErasureServiceDefinition>;
  webhooks: Stub<api.WebhookServiceDefinition>;
  events: Stub<api.EventServiceDefinition>;
  keys: Stub<api.KeyServiceDefinition>;
}

/** What the client's classes share. */
export interface Link {
  api: Api;
  retryForMs: number;
  closed: boolean;
}

export function createApi(coordinators: Coordinators, retryForMs: number): Api {
  const stub = <S extends Service>(service: S): Stub<S> => checked(service, coordinators.stub(service));
  const agents = stub(api.AgentServiceDefinition);
  const turns = stub(api.TurnServiceDefinition);
  const computers = stub(api.ComputerServiceDefinition);
  const processes = stub(api.ProcessServiceDefinition);
  const files = stub(api.FileServiceDefinition);
  const code = stub(api.CodeServiceDefinition);
  const links = stub(api.LinkServiceDefinition);
  const sandboxes = stub(api.SandboxServiceDefinition);
  const screens = stub(api.ScreenServiceDefinition);
  const network = stub(api.NetworkServiceDefinition);
  const checkpoints = stub(api.CheckpointServiceDefinition);
  const environments = stub(api.EnvironmentServiceDefinition);
  const fleet = stub(api.FleetServiceDefinition);
  const store = stub(api.StoreServiceDefinition);
  const tokens = stub(api.TokenServiceDefinition);
  const tenants = stub(api.TenantServiceDefinition);
  const usage = stub(api.UsageServiceDefinition);
  const erasures = stub(api.ErasureServiceDefinition);
  const webhooks = stub(api.WebhookServiceDefinition);
  const keys = stub(api.KeyServiceDefinition);

  function safe<Request, Response>(
    call: (request: Request, options?: CallOptions) => Promise<Response>,
    when: (request: Request) => unknown = () => true,
  ): typeof call {
    return (request, options) =>
      retrying(when(request ?? ({} as Request)) ? retryForMs : 0, () => call(request, options), options?.signal);
  }

  /** Gives the request an id, by which the coordinator knows a repeat. */
  function once<Request extends { requestId?: string }, Response>(
    call: (request: Request, options?: CallOptions) => Promise<Response>,
  ): typeof call {
    return (request, options) => safe(call)({ ...request, requestId: request?.requestId || randomUUID() }, options);
  }

  return {
    agents: {
      ...agents,
      listSizes: safe(agents.listSizes),
      putAgent: safe(agents.putAgent),
      getAgent: safe(agents.getAgent),
      listAgents: safe(agents.listAgents),
      adviseSize: safe(agents.adviseSize),
      setSecrets: safe(agents.setSecrets),
      removeSecrets: safe(agents.removeSecrets),
      listSecrets: safe(agents.listSecrets),
    },
    turns: {
      ...turns,
      beginTurn: safe(turns.beginTurn, ({ turnId }) => turnId),
      signalTurn: safe(turns.signalTurn),
      // With an id, a repeat cannot undo the resume that answered the first attempt.
      pauseTurn: (request, options) =>
        safe(turns.pauseTurn)({ ...request, pauseId: request.pauseId || randomUUID() }, options),
      resumeTurn: safe(turns.resumeTurn, ({ resumeId }) => resumeId),
      answerQuestion: safe(turns.answerQuestion),
      endTurn: safe(turns.endTurn),
      getTurn: safe(turns.getTurn),
      listTurns: safe(turns.listTurns),
    },
    computers: {
      ...computers,
      getComputer: safe(computers.getComputer),
      listComputers: safe(computers.listComputers),
      hibernateComputer: safe(computers.hibernateComputer),
      resizeComputer: safe(computers.resizeComputer),
      discardComputer: safe(computers.discardComputer),
      saveComputer: safe(computers.saveComputer),
      archiveComputer: safe(computers.archiveComputer),
      retrieveComputer: safe(computers.retrieveComputer),
    },
    processes: {
      ...processes,
      writeInput: safe(processes.writeInput, ({ offset }) => offset !== undefined),
      killProcess: safe(processes.killProcess, ({ signal }) => !signal || signal === 'SIGKILL'),
      resizeTerminal: safe(processes.resizeTerminal),
      listProcesses: safe(processes.listProcesses),
    },
    files: {
      ...files,
      statFile: safe(files.statFile),
      makeFolder: safe(files.makeFolder),
      setFileMode: safe(files.setFileMode),
    },
    code: {
      ...code,
      startKernel: safe(code.startKernel, ({ restart }) => !restart),
      listKernels: safe(code.listKernels),
    },
    links: { ...links, createFileLink: safe(links.createFileLink) },
    sandboxes: {
      ...sandboxes,
      createSandbox: once(sandboxes.createSandbox),
      getSandbox: safe(sandboxes.getSandbox),
      listSandboxes: safe(sandboxes.listSandboxes),
      pauseSandbox: safe(sandboxes.pauseSandbox),
      resumeSandbox: safe(sandboxes.resumeSandbox),
      setSandboxTimeout: safe(sandboxes.setSandboxTimeout),
      setSandboxNetwork: safe(sandboxes.setSandboxNetwork),
      listSandboxUsage: safe(sandboxes.listSandboxUsage),
      getE2bAddresses: safe(sandboxes.getE2bAddresses),
    },
    screens: {
      ...screens,
      openBrowser: safe(screens.openBrowser),
      getScreen: safe(screens.getScreen),
      takeScreenshot: safe(screens.takeScreenshot),
      listDownloads: safe(screens.listDownloads),
      exposePort: safe(screens.exposePort),
      revokeLinks: safe(screens.revokeLinks),
    },
    network: {
      setCredentials: safe(network.setCredentials),
      removeCredentials: safe(network.removeCredentials),
      listCredentials: safe(network.listCredentials),
      listAllowedHosts: safe(network.listAllowedHosts),
      revokeHosts: safe(network.revokeHosts),
    },
    checkpoints: {
      ...checkpoints,
      undoTurn: once(checkpoints.undoTurn),
      restoreCheckpoint: once(checkpoints.restoreCheckpoint),
      forkCheckpoint: once(checkpoints.forkCheckpoint),
      listChanges: safe(checkpoints.listChanges),
      listHistory: safe(checkpoints.listHistory),
      dropHistory: once(checkpoints.dropHistory),
      createCheckpoint: once(checkpoints.createCheckpoint),
      getCheckpoint: safe(checkpoints.getCheckpoint),
      listCheckpoints: safe(checkpoints.listCheckpoints),
      deleteCheckpoint: once(checkpoints.deleteCheckpoint),
    },
    environments: {
      ...environments,
      getEnvironment: safe(environments.getEnvironment),
      rebuildEnvironment: once(environments.rebuildEnvironment),
    },
    fleet: {
      ...fleet,
      listNodes: safe(fleet.listNodes),
      listGateways: safe(fleet.listGateways),
      getNode: safe(fleet.getNode),
      cordonNode: safe(fleet.cordonNode),
      uncordonNode: safe(fleet.uncordonNode),
      drainNode: safe(fleet.drainNode),
      revokeNode: safe(fleet.revokeNode),
      recoverNode: safe(fleet.recoverNode),
      removeNode: safe(fleet.removeNode),
    },
    store: { ...store, getStore: safe(store.getStore) },
    tokens: { ...tokens, listTokens: safe(tokens.listTokens), revokeToken: safe(tokens.revokeToken) },
    tenants: {
      putTenant: safe(tenants.putTenant),
      getTenant: safe(tenants.getTenant),
      listTenants: safe(tenants.listTenants),
      eraseTenant: safe(tenants.eraseTenant),
    },
    usage: { ...usage, getCaller: safe(usage.getCaller) },
    erasures: {
      ...erasures,
      eraseConversation: safe(erasures.eraseConversation),
      eraseAgent: safe(erasures.eraseAgent),
      getErasure: safe(erasures.getErasure),
      listErasures: safe(erasures.listErasures),
    },
    webhooks: {
      ...webhooks,
      getWebhook: safe(webhooks.getWebhook),
      listWebhooks: safe(webhooks.listWebhooks),
      updateWebhook: safe(webhooks.updateWebhook),
    },
    events: stub(api.EventServiceDefinition),
    keys: { ...keys, getKey: safe(keys.getKey) },
  };
}

/** A field that the coordinator always sets. */
export function present<T>(value: T | undefined): T {
  if (value === undefined) throw new CasuloError('INTERNAL', "The coordinator's answer lacks a required field.");
  return value;
}
