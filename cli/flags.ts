import { resolve } from 'node:path';
import { type Command, Option } from 'commander';
import { z } from 'zod';
import { DEFAULT_ADDRESS, defaultDataDir } from '../shared/connection.js';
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

export function withFlags(command: Command, ...groups: Option[][]): Command {
  for (const option of groups.flat()) command.addOption(option);
  return command;
}

export interface DataFlags {
  dataDir: string;
}

export const dataFlags = (): Option[] => [
  setting(
    '--data-dir <folder>',
    "the installation's data folder",
    (text) => resolve(values.nonEmpty(text)),
    defaultDataDir(),
  ),
];

export interface ConnectFlags extends DataFlags {
  address?: string;
  token?: string;
  tls?: boolean;
  tlsCa?: string;
}

const trustFlags = (): Option[] => [
  toggle('--tls', 'reach the coordinator over TLS'),
  setting('--tls-ca <file>', "trust this authority instead of the system's; implies --tls", values.readableFile),
];

export const connectFlags = (): Option[] =>
  [
    ...dataFlags(),
    setting('--address <host:port>', 'the coordinator, if not the one in connection.json', values.address),
    setting('--token <token>', 'its API token', values.nonEmpty),
    ...trustFlags(),
  ].map((option) => option.helpGroup('Connection:'));

export const jsonFlag = (): Option[] => [new Option('--json', 'print JSON, for programs')];

export interface DaemonFlags extends DataFlags {
  tlsCert?: string;
  tlsKey?: string;
  tlsCa?: string;
  insecure?: boolean;
  logLevel: string;
}

export const daemonFlags = (logLevel: string): Option[] => [
  ...dataFlags(),
  setting('--tls-cert <file>', 'serve TLS with this certificate', values.readableFile),
  setting('--tls-key <file>', "the certificate's key", values.readableFile),
  toggle('--insecure', 'allow plaintext off loopback'),
  setting('--log-level <level>', 'how much to log', String, logLevel).choices([
    'debug',
    'info',
    'warn',
    'error',
    'silent',
  ]),
];

export interface NatsFlags {
  natsUrl?: string;
  natsToken?: string;
}

export const natsFlags = (help: string): Option[] => [
  setting('--nats-url <url>', help, values.natsUrl),
  setting('--nats-token <token>', "that server's token", String),
];

export interface CoordinatorFlags extends DaemonFlags, NatsFlags {
  listen: Endpoint;
  httpListen: Endpoint;
  publicUrl?: URL;
  previewDomain: string;
  linkLifetime: number;
  eventRetention: number;
  idleTimeout: number;
  stopAfter: number;
  discardAfter: number;
  signalTimeout: number;
  renewalInterval: number;
  waitTimeout: number;
  nodeTimeout: number;
}

export const coordinatorFlags = (): Option[] => [
  setting(
    '--listen <host:port>',
    'where the gRPC API listens; port 0 picks a free one',
    values.endpoint,
    DEFAULT_ADDRESS,
  ),
  setting('--http-listen <host:port>', 'where screens and previews are served', values.endpoint, '127.0.0.1:7412'),
  setting('--tls-ca <file>', "trust this authority instead of the system's", values.readableFile),
  setting('--public-url <url>', 'where people reach that listener, for links', values.httpUrl),
  setting('--preview-domain <domain>', 'previews are served from its subdomains', values.domain, 'localhost'),
  setting('--link-lifetime <duration>', 'how long a link can be opened', values.duration, '24h'),
  setting('--event-retention <duration>', 'how long JetStream keeps events', values.duration, '7d'),
  ...[
    ['--idle-timeout', 'until an idle computer hibernates', '10m'],
    ['--stop-after', 'from its last use until it is stopped, files kept', '1h'],
    ['--discard-after', 'from its last use until its files are deleted', '7d'],
    ['--signal-timeout', 'until a silent turn is ended', '90s'],
    ['--renewal-interval', 'between rounds of renewal', '30s'],
    ['--wait-timeout', 'how long a turn may wait for a person', '30d'],
    ['--node-timeout', 'until a silent node is lost', '60s'],
  ].map(([flag, help = '', fallback]) =>
    setting(`${flag} <duration>`, help, values.duration, fallback).helpGroup('Timers:'),
  ),
];

export interface CapacityFlags {
  renewalCapacity: number;
  nodeMemory?: number;
}

export const capacityFlags = (): Option[] => [
  setting('--renewal-capacity <count>', 'computers renewed in one round', values.count, '32'),
  setting(
    '--node-memory <size>',
    "memory to promise to computers; by default the host's, less a reserve",
    values.memory,
  ),
];

export interface NodeAgentFlags extends DaemonFlags, CapacityFlags {
  coordinator?: string;
  nodeToken?: string;
  tls?: boolean;
  listen: Endpoint;
  advertise?: string;
}

export const nodeAgentFlags = (): Option[] => [
  setting(
    '--coordinator <host:port>',
    `the coordinator; by default the one in connection.json, or ${DEFAULT_ADDRESS}`,
    values.address,
  ),
  setting('--node-token <token>', "the text of node-token in the coordinator's data folder", values.nonEmpty),
  ...trustFlags(),
  setting('--listen <host:port>', 'where the coordinator calls this node agent', values.endpoint, '127.0.0.1:0'),
  setting('--advertise <host>', 'the name by which it reaches this host, if not that of --listen', values.nonEmpty),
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
