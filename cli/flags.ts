import { resolve } from 'node:path';
import { type Command, Option } from 'commander';
import { z } from 'zod';
import { DEFAULT_ADDRESS, DEFAULT_IMAGE_DIR, DEFAULT_NODE_ADDRESS, defaultDataDir } from '../shared/connection.js';
import { SetupError } from '../shared/errors.js';
import type { Endpoint } from '../shared/rpc/listen.js';
import * as values from './values.js';

const variableOf = (flags: string): string =>
  `CASULO_${/--([\w-]+)/.exec(flags)?.[1]?.toUpperCase().replaceAll('-', '_')}`;

/** A flag that is also a variable: --idle-timeout is CASULO_IDLE_TIMEOUT. */
function setting<T>(flags: string, help: string, parse: (text: string) => T, fallback?: string): Option {
  const option = new Option(flags, help).env(variableOf(flags)).argParser(parse);
  return fallback === undefined ? option : option.default(parse(fallback), fallback);
}

/** Commander would take any value of the variable as yes, "false" included. */
function toggle(flag: string, help: string): Option {
  const variable = variableOf(flag);
  const given = z.stringbool().safeParse(process.env[variable] || 'false');
  if (!given.success) throw new SetupError(`${variable} must be true or false.`);
  const option = new Option(flag, `${help} (env: ${variable})`);
  return given.data ? option.default(true) : option;
}

const folder = (text: string): string => resolve(values.nonEmpty(text));

export function withFlags(command: Command, ...groups: Option[][]): Command {
  for (const option of groups.flat()) command.addOption(option);
  return command;
}

export interface DataFlags {
  dataDir: string;
}

export const dataFlags = (): Option[] => [
  setting('--data-dir <folder>', "the installation's data folder", folder, defaultDataDir()),
];

export interface ConnectFlags extends DataFlags {
  address?: string[];
  token?: string;
  tenant?: string;
  tls?: boolean;
  tlsCa?: string;
}

export const connectFlags = (): Option[] =>
  [
    ...dataFlags(),
    setting(
      '--address <host:port,...>',
      'the coordinator and any standbys, if not the one in connection.json',
      values.addresses,
    ),
    setting('--token <token>', 'its API token', values.nonEmpty),
    setting('--tenant <id>', 'the tenant that an admin acts in, if not "default"', values.tenantId),
    toggle('--tls', 'reach the coordinator over TLS'),
    setting('--tls-ca <file>', "trust this authority instead of the system's; implies --tls", values.readableFile),
  ].map((option) => option.helpGroup('Connection:'));

export const jsonFlag = (): Option[] => [new Option('--json', 'print JSON, for programs')];

export interface DaemonFlags extends DataFlags {
  logLevel: string;
}

const logFlag = (level: string): Option =>
  setting('--log-level <level>', 'how much to log', String, level).choices([
    'debug',
    'info',
    'warn',
    'error',
    'silent',
  ]);

export const daemonFlags = (logLevel: string): Option[] => [...dataFlags(), logFlag(logLevel)];

export interface SecurityFlags {
  tlsCert?: string;
  tlsKey?: string;
  insecure?: boolean;
}

export interface NatsFlags {
  natsUrl?: string;
  natsToken?: string;
  natsCreds?: string;
  natsCa?: string;
}

export const natsFlags = (help: string): Option[] => [
  setting('--nats-url <url>', help, values.natsUrl),
  setting('--nats-token <token>', "that server's token", String),
  setting('--nats-creds <file>', "a user's credentials file, in place of a token", values.readableFile),
  setting('--nats-ca <file>', "the authority of that server's certificate, if private", values.readableFile),
];

export interface DatabaseFlags extends DataFlags {
  databaseUrl?: string;
}

export const databaseFlags = (): Option[] => [
  setting('--database-url <url>', 'PostgreSQL, in place of SQLite in the data folder', values.databaseUrl),
];

export interface KeyFlags {
  secretsKeyFile?: string;
}

export const keyFlags = (): Option[] => [
  setting(
    '--secrets-key-file <file>',
    'the key that secrets are encrypted with (default on SQLite: secrets-key in the data folder)',
    (path) => resolve(values.readableFile(path)),
  ),
];

export interface StoreFlags {
  objectStore?: string;
  objectStoreEndpoint?: string;
}

export const storeFlags = (): Option[] => [
  setting('--object-store <url>', "where computers' files are saved: s3://BUCKET[/PREFIX] or file:///FOLDER", String),
  setting('--object-store-endpoint <url>', 'the S3 service, if it is not AWS; nodes must reach it too', String),
];

export interface CoordinatorFlags extends DaemonFlags, NatsFlags, DatabaseFlags, KeyFlags, StoreFlags, SecurityFlags {
  tlsCa?: string;
  nodeListen: Endpoint;
  nodeAddress?: string[];
  takeoverAfter: number;
  historyRetention: number;
  listen: Endpoint;
  httpListen: Endpoint;
  publicUrl?: URL;
  previewDomain: string;
  linkLifetime: number;
  eventRetention: number;
  natsReplicas?: number;
  idleTimeout: number;
  stopAfter: number;
  discardAfter: number;
  signalTimeout: number;
  renewalInterval: number;
  waitTimeout: number;
  askTimeout: number;
  nodeTimeout: number;
  restoreAfter: number;
  archiveAfter: number;
  saveInterval: number;
  rateLimit: number;
  openCallLimit: number;
}

export const coordinatorFlags = (nodeListen = '127.0.0.1:0'): Option[] => [
  setting(
    '--listen <host:port>',
    'where the gRPC API listens; port 0 picks a free one',
    values.endpoint,
    DEFAULT_ADDRESS,
  ),
  setting(
    '--http-listen <host:port>',
    'where the console, screens and previews are served',
    values.endpoint,
    '127.0.0.1:7412',
  ),
  setting('--tls-cert <file>', 'serve TLS on those two, with this certificate', values.readableFile),
  setting('--tls-key <file>', "the certificate's key", values.readableFile),
  setting('--tls-ca <file>', 'its authority, if private, for commands on this machine', values.readableFile),
  toggle('--insecure', 'allow plaintext on those two off loopback'),
  setting('--node-listen <host:port>', 'where node agents connect, always by mutual TLS', values.endpoint, nodeListen),
  setting(
    '--node-address <host:port,...>',
    'how they reach that port here and on standbys, for join-command',
    values.addresses,
  ),
  ...databaseFlags(),
  ...keyFlags(),
  ...storeFlags(),
  setting('--rate-limit <count>', 'calls a second for each token', values.count, '10000'),
  setting('--open-call-limit <count>', 'streams and calls that each token may have open', values.count, '50000'),
  setting('--public-url <url>', 'where people reach the HTTP listener, for links', values.httpUrl),
  setting('--preview-domain <domain>', 'previews are served from its subdomains', values.domain, 'localhost'),
  setting('--link-lifetime <duration>', 'how long a link can be opened', values.duration, '24h'),
  setting('--event-retention <duration>', 'how long JetStream keeps events', values.duration, '7d'),
  setting('--nats-replicas <count>', "how many of a NATS cluster's servers keep them", values.replicas),
  setting(
    '--history-retention <duration>',
    'how long ended turns and erased computers are kept',
    values.duration,
    '30d',
  ),
  ...[
    ['--idle-timeout', 'until an idle computer hibernates', '10m'],
    ['--stop-after', 'from its last use until it is stopped, files kept', '1h'],
    ['--discard-after', 'from its last use until its files are deleted, unless its agent says', '7d'],
    ['--signal-timeout', 'until a silent turn is ended', '90s'],
    ['--renewal-interval', 'between rounds of renewal', '30s'],
    ['--wait-timeout', 'how long a turn may wait for a person', '30d'],
    ['--ask-timeout', 'how long a connection is held while a person is asked about its host', '2m'],
    ['--node-timeout', 'until a silent node is lost', '60s'],
    ['--save-interval', "between a running computer's saves to the object store", '3m'],
    ['--archive-after', 'until a stopped, saved computer leaves its node', '1d'],
    ['--restore-after', "until a silent node's computers are restored elsewhere", '5m'],
    ['--takeover-after', 'until a standby replaces a silent coordinator', '5s'],
  ].map(([flag, help = '', fallback]) =>
    setting(`${flag} <duration>`, help, values.duration, fallback).helpGroup('Timers:'),
  ),
];

export interface ImageFlags {
  imageDir: string;
}

export const imageFlags = (): Option[] => [
  setting(
    '--image-dir <folder>',
    "where images' files are unpacked, for all of the host's installations",
    folder,
    DEFAULT_IMAGE_DIR,
  ),
];

export interface PoolFlags extends ImageFlags {
  poolSize?: number;
  poolDir?: string;
  diskReserve: number;
}

export const poolDirFlag = (): Option =>
  setting('--pool-dir <folder>', 'an XFS volume for the disks, in place of a file in the data folder', folder);

export const poolFlags = (): Option[] => [
  setting(
    '--pool-size <size>',
    "the most that the pool of computers' disks grows to; by default half of the free space",
    values.bytes,
  ),
  poolDirFlag().conflicts('poolSize'),
  setting('--disk-reserve <size>', "what to leave free of the host's disk", values.bytes, '2gb'),
  ...imageFlags(),
];

export interface CapacityFlags extends PoolFlags {
  renewalCapacity: number;
  nodeMemory?: number;
  warm: number;
  guestTimeout: number;
  cgroupParent?: string;
}

export const capacityFlags = (): Option[] => [
  setting('--renewal-capacity <count>', 'computers renewed in one round', values.count, '32'),
  setting(
    '--node-memory <size>',
    "memory to promise to computers; by default the host's, less a reserve",
    values.memory,
  ),
  setting('--warm <count>', 'computers to keep started for new conversations; 0 for none', values.warmCount, '2'),
  ...poolFlags(),
  setting('--guest-timeout <duration>', 'until a computer that does not answer is stopped', values.duration, '30s'),
  setting('--cgroup-parent <name>', "the cgroup, or systemd's slice, to put new computers under", values.nonEmpty),
];

export interface NodeAgentFlags extends DaemonFlags, CapacityFlags {
  coordinator?: string[];
  joinToken?: string;
  caFingerprint?: string;
  listen?: Endpoint;
  advertise?: string;
}

const coordinatorsFlag = (): Option =>
  setting(
    '--coordinator <host:port,...>',
    `where the coordinator and any standbys take nodes; by default ${DEFAULT_NODE_ADDRESS}`,
    values.addresses,
  );

export const nodeAgentFlags = (): Option[] => [
  coordinatorsFlag(),
  setting('--join-token <token>', 'from "casulo node join-command"; needed once', values.nonEmpty),
  setting('--ca-fingerprint <sha256:hex>', 'from the same line', values.fingerprint),
  setting(
    '--listen <host:port>',
    'where coordinators call this node agent; by default port 7414 of the address that faces them',
    values.endpoint,
  ),
  setting('--advertise <host>', 'the name by which they reach this host, if not that of --listen', values.nonEmpty),
];

export interface GatewayFlags extends SecurityFlags {
  logLevel: string;
  coordinator?: string[];
  gatewayToken?: string;
  caFingerprint?: string;
  httpListen: Endpoint;
}

export const gatewayFlags = (): Option[] => [
  logFlag('info'),
  coordinatorsFlag(),
  setting('--gateway-token <token>', 'from "casulo gateway join-command"', values.nonEmpty),
  setting('--ca-fingerprint <sha256:hex>', 'from the same line', values.fingerprint),
  setting('--http-listen <host:port>', 'where links are served', values.endpoint, '127.0.0.1:7415'),
  setting('--tls-cert <file>', 'serve TLS there, with this certificate', values.readableFile),
  setting('--tls-key <file>', "the certificate's key", values.readableFile),
  toggle('--insecure', 'allow plaintext there off loopback'),
];

export interface UpFlags extends CoordinatorFlags, CapacityFlags {
  natsListen?: Endpoint;
}

export const upFlags = (): Option[] => [
  setting(
    '--nats-listen <host:port>',
    'where its own NATS listens; by default a free loopback port, kept for next time',
    values.endpoint,
  ),
];
