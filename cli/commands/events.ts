import { subscribeToEvents } from '../../client/index.js';
import { readConnection } from '../../shared/connection.js';
import { quoted, SetupError } from '../../shared/errors.js';
import { EVENT_TYPES } from '../../shared/events.js';
import { natsAccessOf, natsAddressOf } from '../daemons/nats-settings.js';
import { conversationOf, describeEvent } from '../event-line.js';
import type { DataFlags, NatsFlags } from '../flags.js';
import { note, say } from '../output.js';
import { untilStopped } from '../signals.js';

export interface EventFlags extends DataFlags, NatsFlags {
  since?: number;
  type?: string;
  conversation?: string;
  json?: boolean;
}

export async function events(flags: EventFlags): Promise<void> {
  const named = natsAddressOf(flags);
  const { natsUrl, natsToken, natsCredsFile, natsTls } = named
    ? natsAccessOf(named)
    : (readConnection(flags.dataDir) ?? {});
  if (!natsUrl)
    throw new SetupError(`Casulo is not running with the data folder ${flags.dataDir}. Start it, or give --nats-url.`);
  const wanted = (type: string): boolean => !flags.type || `${type}.`.startsWith(`${flags.type}.`);
  if (!EVENT_TYPES.some(wanted)) {
    throw new SetupError(
      `There is no event type ${quoted(flags.type ?? '')}. The types are ${EVENT_TYPES.join(', ')}.`,
    );
  }
  const since = flags.since === undefined ? undefined : new Date(Math.max(0, Date.now() - flags.since));
  const stream = await subscribeToEvents({
    natsUrl,
    natsToken: flags.natsToken || natsToken || undefined,
    natsCredsFile,
    natsTls,
    since,
    signal: untilStopped(),
  });
  if (!flags.json && process.stderr.isTTY) note('listening for events; Ctrl-C stops');
  for await (const event of stream) {
    if (!wanted(event.type) || (flags.conversation !== undefined && conversationOf(event) !== flags.conversation))
      continue;
    say(flags.json ? JSON.stringify(event.raw) : `${event.time.toTimeString().slice(0, 8)}  ${describeEvent(event)}`);
  }
}
