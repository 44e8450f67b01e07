import { randomUUID } from 'node:crypto';
import type { EventData } from '../../shared/api.js';
import { eventDataToJson } from '../../shared/event-json.js';
import type { CloudEvent, EventType } from '../../shared/events.js';
import type { Context } from '../context.js';
import type { OutgoingEvent } from '../store/rows.js';
import type { Writes } from '../store/writes.js';

/** What an event is about. The id is safe as one token of a NATS subject. The installation's own have no tenant. */
export interface Subject {
  id: string;
  tenant?: string;
}

const sourceOf = (installationId: string): string => `/casulo/${installationId}`;

/** The id is fixed here, before the commit, so every delivery of the event carries the same one. */
export function envelope(
  installationId: string,
  type: EventType,
  { id: subjectId, tenant }: Subject,
  at: number,
  data: Partial<EventData>,
): OutgoingEvent {
  const event: CloudEvent = {
    specversion: '1.0',
    id: randomUUID(),
    source: sourceOf(installationId),
    type: `casulo.${type}`,
    subject: subjectId,
    tenant,
    time: new Date(at).toISOString(),
    datacontenttype: 'application/json',
    data: eventDataToJson(data),
  };
  return { id: event.id, subjectId, tenant, type, madeAt: at, body: JSON.stringify(event) };
}

/** Undefined for a message that another program, or another installation, put in the stream. */
export function readOwn(installationId: string, body: string): CloudEvent | undefined {
  return body.includes(`"source":"${sourceOf(installationId)}"`) ? (JSON.parse(body) as CloudEvent) : undefined;
}

/** Commits an event that happens now, together with the change that it tells of. */
export async function announce(
  { store, clock, tally }: Pick<Context, 'store' | 'clock' | 'tally'>,
  type: EventType,
  subject: Subject,
  data: Partial<EventData>,
  writes: Omit<Writes, 'events'> = {},
): Promise<void> {
  await store.commit({ ...writes, events: [envelope(store.installationId, type, subject, clock.now(), data)] });
  tally?.(type, {});
}
