import { type CasuloEvent, Cause, subscribeToEvents } from '../../client/index.js';
import { readConnection } from '../../shared/connection.js';
import { quoted, SetupError } from '../../shared/errors.js';
import { EVENT_TYPES } from '../../shared/events.js';
import { formatMemory } from '../../shared/units.js';
import { word } from '../../shared/word.js';
import { natsAccessOf, natsAddressOf } from '../daemons/nats-settings.js';
import type { DataFlags, NatsFlags } from '../flags.js';
import { note, printable, say } from '../output.js';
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

function conversationOf({ data }: CasuloEvent): string | undefined {
  return data.turn?.conversationId ?? data.computer?.conversationId;
}

export function describeEvent(event: CasuloEvent): string {
  const { computer } = event.data;
  const who = conversationOf(event) || (computer ? `${computer.agentId} (shared)` : event.subject);
  return `${event.type.padEnd(19)}  ${printable(who).padEnd(12)}  ${detailOf(event)}`.trimEnd();
}

function detailOf({ type, data: { computer, turn, usage, explanation, thresholdPercent } }: CasuloEvent): string {
  if (type === 'memory.warning' && usage) {
    return `passed ${thresholdPercent}%: ${formatMemory(usage.memoryBytes)} of ${formatMemory(usage.memoryLimitBytes)}`;
  }
  if (
    type === 'computer.resized' &&
    explanation &&
    [Cause.OUT_OF_MEMORY, Cause.HOST_OUT_OF_MEMORY].includes(explanation.cause)
  )
    return explanation.message;
  if (type === 'computer.created' || type === 'computer.resized') return computer?.size ?? '';
  if (type === 'turn.paused' && turn) return `waits for ${word(turn.waitReason)}`;
  return explanation?.message ?? '';
}
