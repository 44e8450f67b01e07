// ts-proto's own JSON writes a Duration as an object, which other languages' proto3 JSON parsers refuse.
import { type DescMessage, fromBinary, fromJson, type JsonValue, toBinary, toJson } from '@bufbuild/protobuf';
import { EventData } from './api.js';
import { contract } from './descriptors.js';
import type { CloudEvent, EventType } from './events.js';

const schema = contract.getMessage('casulo.v1.EventData') as DescMessage;

export function eventDataToJson(data: Partial<EventData>): unknown {
  return toJson(schema, fromBinary(schema, EventData.encode(EventData.fromPartial(data)).finish()));
}

function eventDataFromJson(json: unknown): EventData {
  return EventData.decode(toBinary(schema, fromJson(schema, json as JsonValue, { ignoreUnknownFields: true })));
}

export interface CasuloEvent {
  /** The same in every delivery of the event. */
  id: string;
  type: EventType;
  /** The id of the computer, node, checkpoint or build. */
  subject: string;
  time: Date;
  data: EventData;
  /** The CloudEvents object as it came. */
  raw: CloudEvent;
}

/** Reads the body of a message from `casulo.events.>`. */
export function parseEvent(body: string | Uint8Array): CasuloEvent {
  const raw = JSON.parse(typeof body === 'string' ? body : new TextDecoder().decode(body)) as CloudEvent;
  const type = raw.type.slice('casulo.'.length) as EventType;
  return { id: raw.id, type, subject: raw.subject, time: new Date(raw.time), data: eventDataFromJson(raw.data), raw };
}
