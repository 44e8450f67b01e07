import type { Command } from 'commander';
import { type CasuloEvent, subscribeToEvents } from '../../client/index.js';
import { readConnection } from '../../shared/connection.js';
import { hasReason, SetupError } from '../../shared/errors.js';
import { AUDIT_TYPES, isWanted } from '../../shared/events.js';
import { withClient } from '../connect.js';
import { type NatsAccess, natsAccessOf, natsAddressOf } from '../daemons/nats-settings.js';
import { conversationOf, eventLine } from '../event-line.js';
import { eventPatterns } from '../event-types.js';
import type { ConnectFlags, NatsFlags } from '../flags.js';
import { note, say } from '../output.js';
import { shellQuote } from '../shell-quote.js';
import { untilStopped } from '../signals.js';

export interface EventFlags extends ConnectFlags, NatsFlags {
  since?: Date;
  cursor?: string;
  untilNow?: boolean;
  type?: string[];
  audit?: boolean;
  allTenants?: boolean;
  conversation?: string;
  json?: boolean;
}

const NATS_FLAGS = ['natsUrl', 'natsToken', 'natsCreds', 'natsCa'] as const;

export async function events(flags: EventFlags, command: Command): Promise<void> {
  const types = typesOf(flags, command);
  const isTyped = (name: string): boolean => command.getOptionValueSource(name) === 'cli';
  // NATS knows no tokens, so it could not tell whose events a token is to get.
  const needsCoordinator = Boolean(flags.token ?? flags.cursor ?? flags.untilNow);
  if (NATS_FLAGS.some(isTyped) && (isTyped('token') || flags.cursor || flags.untilNow))
    command.error('error: --token, --cursor and --until-now are for the coordinator. Leave out the flags for NATS.');
  if (NATS_FLAGS.some((name) => isTyped(name) || (flags[name] && !needsCoordinator))) return fromNats(flags, types);
  let answered = false;
  try {
    await withClient(flags, async (casulo) => {
      answered = true;
      const { cursor, allTenants, untilNow, since = untilNow && !cursor ? new Date(0) : undefined } = flags;
      const stream = await casulo.events({ cursor, since, types, allTenants, untilNow, signal: untilStopped() });
      await print(stream, flags, types);
      if (stream.cursor && (cursor || untilNow || process.stderr.isTTY))
        note(`to go on from here, give --cursor ${shellQuote(stream.cursor)}`);
    });
  } catch (error) {
    // A standby, or a coordinator that was killed, has left the way to NATS in connection.json.
    if (answered || needsCoordinator || flags.address || !hasReason(error, 'UNAVAILABLE', 'STANDBY')) throw error;
    if (!readConnection(flags.dataDir)?.natsUrl) throw error;
    await fromNats(flags, types);
  }
}

/** Empty for all. */
function typesOf({ type = [], audit }: EventFlags, command: Command): string[] {
  const patterns = eventPatterns(type);
  if (!audit) return patterns;
  const audited = AUDIT_TYPES.filter((each) => isWanted(each, patterns));
  if (audited.length === 0) command.error('error: no event of that --type is part of the audit trail.');
  return audited;
}

async function fromNats(flags: EventFlags, types: string[]): Promise<void> {
  const named = natsAddressOf(flags);
  const access: Partial<NatsAccess> = named ? natsAccessOf(named) : (readConnection(flags.dataDir) ?? {});
  const { natsUrl, natsCredsFile, natsTls } = access;
  if (!natsUrl)
    throw new SetupError(`Casulo is not running with the data folder ${flags.dataDir}. Start it, or give --nats-url.`);
  const { since, tenant, allTenants } = flags;
  const stream = await subscribeToEvents({
    natsUrl,
    natsToken: flags.natsToken || access.natsToken || undefined,
    natsCredsFile,
    natsTls,
    since,
    ...(allTenants ? { allTenants } : { tenant }),
    signal: untilStopped(),
  });
  await print(stream, flags, types);
}

async function print(
  stream: AsyncIterable<CasuloEvent & { cursor?: string }>,
  { json, untilNow, conversation, allTenants }: EventFlags,
  types: string[],
): Promise<void> {
  if (!json && !untilNow && process.stderr.isTTY) note('listening for events; Ctrl-C stops');
  for await (const event of stream) {
    if (!isWanted(event.type, types) || (conversation !== undefined && conversationOf(event) !== conversation))
      continue;
    say(json ? JSON.stringify({ ...event.raw, cursor: event.cursor }) : eventLine(event, allTenants));
  }
}
