import { randomUUID } from 'node:crypto';
import type { EventData } from '../../shared/api.js';
import { eventDataToJson } from '../../shared/event-json.js';
import type { CloudEvent, EventType } from '../../shared/events.js';
import type { OutgoingEvent } from '../store/rows.js';

/** The id is fixed here, before the commit, so every delivery of the event carries the same one. */
export function envelope(
  installationId: string,
  type: EventType,
  subjectId: string,
  at: number,
  data: Partial<EventData>,
): OutgoingEvent {
  const event: CloudEvent = {
    specversion: '1.0',
    id: randomUUID(),
    source: `/casulo/${installationId}`,
    type: `casulo.${type}`,
    subject: subjectId,
    time: new Date(at).toISOString(),
    datacontenttype: 'application/json',
    data: eventDataToJson(data),
  };
  return { id: event.id, subjectId, type, madeAt: at, body: JSON.stringify(event) };
}
