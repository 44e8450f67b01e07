// What the walk asks of each RPC. A request is made from `ids`, which are the owner's or never existed, and from `own`,
// which are the caller's. The owner makes them in this order, so those that destroy come last.

/** Not even the owner's token may ask this. */
const forAdmin = (make) => Object.assign((...all) => make(...all), { forAdmin: true });
/** The walk has no object store, whose first save takes a minute. saving.test.ts has these succeed. */
const withStore = (make) => Object.assign(make, { ownerGets: 'NO_OBJECT_STORE' });
/** Anyone gets an answer, and the owner's has none of its data. */
const forAnyone = (make) => Object.assign(make, { showsNothing: true });

const nothing = () => ({});
const agent = ({ agentId }) => ({ agentId });
/** Every tenant has this agent, so the call gets as far as looking for the conversation. */
const conversation = ({ conversationId }) => ({ agentId: 'default', conversationId });
const labelled = ({ label }) => ({ labels: { team: label } });
const computer = ({ computerId }) => ({ computerId });
const endedTurn = ({ turnId }) => ({ turnId });
const openTurn = ({ openTurnId }) => ({ turnId: openTurnId });
const process = ({ computerId, processId }) => ({ computerId, processId });
const sandbox = ({ sandboxId }) => ({ sandboxId });
const webhook = ({ webhookId }) => ({ webhookId });
const erasure = ({ erasureId }) => ({ erasureId });
const node = ({ nodeId }) => ({ nodeId });
const tenant = ({ tenant: tenantId }) => ({ tenantId });
const plus = (make, more) => (ids, own) => ({ ...make(ids, own), ...more });

const inComputer = (more) => plus(computer, more);
/** In the owner's computer, and then in the caller's own with the owner's turn. */
const inTurn = (first, second = first) => [
  inComputer(first),
  (ids, own) => ({ ...computer(own), ...openTurn(ids), ...second }),
];
const fromEachCheckpoint = (more) =>
  [
    ({ checkpoint }) => ({ name: checkpoint }),
    ({ turnId }) => ({ afterTurn: turnId }),
    ({ undoneTurnId }) => ({ beforeTurn: undoneTurnId }),
    ({ restoreId }) => ({ beforeRestore: restoreId }),
  ].map((ref, at) => (ids, own) => ({ checkpoint: ref(ids), ...more(at, own) }));
const CREDENTIALS = { ADDED: { value: 'a-value-of-the-walk', hosts: ['added.test'] } };

export const REQUESTS = {
  ListSizes: forAnyone(() => ({})),
  GetCaller: nothing,
  GetAgent: agent,
  ListAgents: nothing,
  AdviseSize: agent,
  ListSecrets: agent,
  SetSecrets: plus(agent, { secrets: { ANOTHER: 'a value' } }),
  RemoveSecrets: (ids) => ({ ...agent(ids), names: [ids.variable] }),
  PutAgent: [
    ({ agentId }) => ({ agent: { id: agentId, locale: 'en' }, mustExist: true }),
    ({ checkpoint }) => ({ agent: { id: 'seeded', checkpoint } }),
  ],
  GetEnvironment: agent,
  WatchEnvironment: agent,

  GetTurn: [endedTurn, openTurn],
  WatchTurn: [endedTurn, openTurn],
  ListTurns: [nothing, conversation, labelled],
  SignalTurn: openTurn,
  GetComputer: computer,
  ListComputers: [
    nothing,
    conversation,
    labelled,
    ({ computerId }) => ({ search: computerId }),
    ({ conversationId }) => ({ search: conversationId }),
  ],
  WatchUsage: computer,
  GetMemoryHistory: computer,
  ListEvents: computer,
  SumUsage: [
    () => ({ groupBy: ['tenant', 'agent', 'label:team'] }),
    plus(agent, { groupBy: ['tenant'] }),
    plus(labelled, { groupBy: ['tenant'] }),
    forAdmin(() => ({ allTenants: true, groupBy: ['tenant'] })),
  ],
  WatchEvents: [
    () => ({ sinceTime: { seconds: 1 }, untilNow: true }),
    forAdmin(() => ({ sinceTime: { seconds: 1 }, untilNow: true, allTenants: true })),
  ],

  Exec: inTurn({ command: 'touch ran' }),
  ListProcesses: computer,
  Attach: plus(process, { replayOnly: true }),
  WriteInput: plus(process, { data: Buffer.from('typed\n') }),
  SendInput: (ids) => [process(ids), { data: Buffer.from('typed\n') }],
  ResizeTerminal: plus(process, { size: { columns: 100, rows: 30 } }),
  KillProcess: process,

  RunCode: inTurn({ code: '1' }),
  StartKernel: computer,
  ListKernels: computer,
  InterruptKernel: computer,
  StopKernel: computer,

  GetE2bAddresses: forAnyone(() => ({})),
  GetSandbox: sandbox,
  ListSandboxes: [nothing, ({ label }) => ({ metadata: { team: label } }), ({ agentId }) => ({ template: agentId })],
  ListSandboxUsage: sandbox,
  CreateSandbox: [({ agentId }) => ({ template: agentId }), ({ checkpoint }) => ({ template: checkpoint })],
  ForkSandbox: sandbox,
  SetSandboxTimeout: sandbox,
  SetSandboxNetwork: plus(sandbox, { network: { deny: ['0.0.0.0/0'] } }),
  PauseSandbox: sandbox,
  ResumeSandbox: sandbox,

  CreateFileLink: [false, true].map((upload) => inComputer({ path: 'note', upload })),
  ReadFile: inComputer({ path: 'note' }),
  StatFile: inComputer({ path: 'note' }),
  ListFolder: inComputer({ path: '.' }),
  WatchFolder: inComputer({ path: '.' }),
  WriteFile: inTurn({ path: 'written', data: Buffer.from('text') }),
  MakeFolder: inTurn({ path: 'made' }),
  SetFileMode: inTurn({ path: 'note', mode: 0o600 }),
  MoveFile: inTurn({ path: 'first', target: 'moved' }, { path: 'second', target: 'moved too' }),
  RemoveFile: inTurn({ path: 'third' }, { path: 'fourth' }),

  OpenBrowser: inComputer({ url: 'http://localhost:8000/' }),
  GetScreen: computer,
  TakeScreenshot: computer,
  PerformActions: inComputer({ actions: [{ move: { x: 1, y: 1 } }] }),
  UploadFiles: inComputer({ paths: ['note'] }),
  StartDownload: inComputer({ url: 'http://localhost:8000/note' }),
  ListDownloads: computer,
  ExposePort: inComputer({ port: 8000 }),
  RevokeLinks: computer,

  ListCredentials: [agent, conversation],
  SetCredentials: [agent, conversation].map((owner) => plus(owner, { credentials: CREDENTIALS })),
  RemoveCredentials: [agent, conversation].map((owner) => (ids) => ({ ...owner(ids), names: [ids.credential] })),
  ListAllowedHosts: conversation,
  RevokeHosts: (ids) => ({ ...conversation(ids), hosts: [ids.host] }),
  AnswerQuestion: (ids) => ({ ...openTurn(ids), host: ids.host, answer: 'ANSWER_REFUSE' }),
  PauseTurn: plus(openTurn, { reason: 'WAIT_REASON_APPROVAL' }),
  ResumeTurn: openTurn,
  EndTurn: [openTurn, endedTurn],
  BeginTurn: ({ agentId, conversationId }) => ({ agentId, conversationId }),
  RebuildEnvironment: agent,

  ListChanges: endedTurn,
  ListHistory: computer,
  GetCheckpoint: ({ checkpoint }) => ({ name: checkpoint }),
  ListCheckpoints: [nothing, conversation],
  ReadCheckpointFile: fromEachCheckpoint(() => ({ path: 'note' })),
  ForkCheckpoint: fromEachCheckpoint((at) => ({ conversationId: `fork ${at}` })),
  CreateCheckpoint: inComputer({ name: 'made in the walk' }),
  DeleteCheckpoint: ({ spareCheckpoint }) => ({ name: spareCheckpoint }),
  HibernateComputer: computer,
  ResizeComputer: inComputer({ size: '2cpu-4gb' }),
  RestoreCheckpoint: [
    ({ turnId }) => ({ checkpoint: { afterTurn: turnId } }),
    ...fromEachCheckpoint((_, own) => conversation(own)),
  ],
  UndoTurn: endedTurn,
  SaveComputer: [computer, (ids, own) => ({ ...computer(own), ...endedTurn(ids) })].map((make) =>
    withStore(plus(make)),
  ),
  ArchiveComputer: withStore(plus(computer)),
  RetrieveComputer: withStore(plus(computer)),
  DropHistory: computer,
  DiscardComputer: computer,

  GetWebhook: webhook,
  ListWebhooks: nothing,
  CreateWebhook: [
    ({ tenant: id }, { receiver }) => ({ webhook: { url: receiver, tenant: id, types: ['tenant.created'] } }),
    forAdmin((_, { receiver }) => ({ webhook: { url: receiver, allTenants: true, disabled: true } })),
  ],
  UpdateWebhook: ({ webhookId }) => ({ webhook: { id: webhookId, types: ['key.*'] } }),
  RotateWebhookSecret: webhook,
  DeleteWebhook: webhook,

  GetErasure: erasure,
  WatchErasure: erasure,
  // erasure.test.ts has one that is not done.
  ListErasures: forAnyone(() => ({})),
  DeleteAgent: ({ spareAgentId }) => ({ agentId: spareAgentId }),
  EraseConversation: conversation,
  EraseAgent: agent,

  GetStore: forAdmin(nothing),
  GetKey: forAdmin(nothing),
  RotateKey: forAdmin(nothing),
  CreateToken: forAdmin(({ tenant: id }) => ({ name: 'made in the walk', tenant: id })),
  ListTokens: [forAdmin(nothing), forAdmin(({ tenant: id }) => ({ tenant: id }))],
  RevokeToken: forAdmin(({ tokenId }) => ({ tokenId })),
  PutTenant: forAdmin(({ tenant: id }) => ({ tenant: { id, quotas: { busyTurns: 5 } } })),
  GetTenant: forAdmin(tenant),
  ListTenants: forAdmin(nothing),
  EraseTenant: forAdmin(tenant),
  CreateJoinToken: forAdmin(nothing),
  CreateGatewayToken: forAdmin(nothing),
  ListGateways: forAdmin(nothing),
  ListNodes: forAdmin(nothing),
  GetNode: forAdmin(node),
  CordonNode: forAdmin(node),
  UncordonNode: forAdmin(node),
  DrainNode: forAdmin(node),
  RecoverNode: withStore(forAdmin(node)),
  RevokeNode: forAdmin(node),
  RemoveNode: forAdmin(plus(node, { discardComputers: true })),
};
