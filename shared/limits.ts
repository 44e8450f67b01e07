const KIB = 1024;

/** The limits that docs/settings.md lists. */
export const LIMITS = {
  messageBytes: 4096 * KIB,
  idBytes: 1024,
  commandBytes: 2048 * KIB,
  startCommandBytes: 120 * KIB,
  // Linux takes at most 128 KiB in one variable.
  envValueBytes: 120 * KIB,
  envBytes: 256 * KIB,
  envNames: 1000,
  pathBytes: 4095,
  payloadBytes: 1024 * KIB,
  pageSize: 1000,
  openTurnsPerComputer: 1000,
  rememberedTurnCalls: 256,
  drainHoldMs: 15 * 60_000,
  runningCommands: 256,
  rememberedCommands: 256,
  commandsPerTurn: 100_000,
  listedCommandCharacters: 1000,
  pendingInputBytes: 8192 * KIB,
  tasksPerComputer: 4096,
  openFiles: 16_384,
  networkEntries: 256,
  credentials: { count: 64, hosts: 32, allHosts: 128, leastBytes: 8, mostBytes: 8 * KIB },
  questions: { unanswered: 16, turn: 64, commandCharacters: 200 },
  allowedHostsPerComputer: 256,
  hostsPerTurn: 200,
  refusalsPerCommand: 5,
  proxy: { connections: 1024, lookups: 256, names: 4096, perSecond: 500, burst: 2000 },
  tenants: 100_000,
  agents: { defaultTenant: 100_000, otherTenant: 1000 },
  labels: { count: 32, nameBytes: 128, valueBytes: 512 },
  usage: { groupBy: 8, sums: 1_000_000, atOnce: 4 },
  webhooks: { tenant: 16, all: 20_000, urlBytes: 2 * KIB, atOnce: 8, answerSeconds: 15, failures: 20 },
  eventStreamsPerTenant: 64,
  erasuresPerTenant: 10_000,
  // For each tenant, once there are several.
  shares: { startsPerNode: 4, builds: 2, retrievals: 8 },
  warmComputers: 256,
  terminalCells: 2000,
  urlBytes: 64 * KIB,
  browserAsks: 16,
  actions: 100,
  typedBytes: 10_000,
  // The X server ignores a clipboard of 256 KiB or more.
  pastedBytes: 256_000,
  scrollNotches: 100,
  heldSeconds: 100,
  pageSeconds: 30,
  rememberedDownloads: 100,
  uploadedFiles: 100,
  cdpMessageBytes: 256 * KIB ** 2,
  watchesPerComputer: 32,
  watchedPaths: 20_000,
  unsentChanges: 10_000,
  connectionsPerComputer: 512,
  consoleCalls: 64,
  consoleDownloads: 1000,
  consoleSignIn: { sockets: 1000, bytes: 16 * KIB, seconds: 10 },
  copiedOut: { entries: 1_000_000, nameBytes: 128 * KIB ** 2 },
  relayedDownloads: 1000,
  transfers: { tokenInComputer: 512, computer: 768, token: 1024 },
  openingWritesPerToken: 64,
  listings: { tokenInComputer: 32, computer: 48, token: 256, folder: 8 },
  outputStreamsPerComputer: 1024,
  unreadOutputStreamsPerToken: 1024,
  tokens: 200_000,
  nodes: 10_000,
  checkpointedTurns: { usual: 20, most: 100 },
  namedCheckpoints: { computer: 100, defaultTenant: 100_000, otherTenant: 10_000, nameBytes: 256 },
  rememberedRestores: 32,
  rememberedTombstones: 1000,
  changesPerPage: { usual: 1000, most: 10_000 },
  checkpointReads: { token: 64, node: 1024 },
  rememberedRequests: 32,
  setup: { scriptBytes: 120 * KIB, minutes: 60, atOnce: 8, logCharacters: 256 * KIB, leastSecretBytes: 6 },
  warmEnvironments: { count: 8, minutes: 60 },
  savesPerNode: 4,
  retrievals: { node: 2, all: 32 },
  keepFilesYears: 100,
} as const;

/** The most bytes that Casulo puts in one message of output or of a file. */
export const CHUNK_BYTES = 256 * KIB;
/** How much of one stream may be on its way on one hop. */
export const WINDOW_BYTES = 1024 * KIB;

export const SCREEN = { width: 1280, height: 800 } as const;

/** A computer's disk allowance. One above `largestDisk` gives a disk of that size. */
export const DISK_BYTES = {
  least: 64 * KIB ** 2,
  usual: 20 * KIB ** 3,
  largestDisk: 8 * KIB ** 4,
  most: 1024 * KIB ** 4,
} as const;
