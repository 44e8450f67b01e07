// ts-proto's own JSON writes a Duration as an object, which other languages' proto3 JSON parsers refuse.
import { type DescMessage, fromBinary, fromJson, type JsonValue, toBinary, toJson } from '@bufbuild/protobuf';
import { EventData } from './api.js';
import { contract } from './descriptors.js';
import { type CloudEvent, type EventType, typeOf } from './events.js';
import { DEFAULT_TENANT } from './tenants.js';

const schema = contract.getMessage('casulo.v1.EventData') as DescMessage;

export function eventDataToJson(data: Partial<EventData>): unknown {
  return toJson(schema, fromBinary(schema, EventData.encode(EventData.fromPartial(data)).finish()));
}

export function eventDataFromJson(json: unknown): EventData {
  return EventData.decode(toBinary(schema, fromJson(schema, json as JsonValue, { ignoreUnknownFields: true })));
}

export interface CasuloEvent {
  /** The same in every delivery of the event. */
  id: string;
  type: EventType;
  /** The id of what it is about, such as a computer or a node. */
  subject: string;
  /** Unset for the installation's own. */
  tenant?: string;
  time: Date;
  data: EventData;
  /** The CloudEvents object as it came. */
  raw: CloudEvent;
}

/** An event that version 0.1 stored names no tenant. If it is about a computer, it belongs to "default". */
export function tenantOf({ tenant, data }: CloudEvent): string | undefined {
  return tenant ?? ('computer' in (data as object) ? DEFAULT_TENANT : undefined);
}

/** Reads the body of a message from NATS, or of a webhook's request. */
export function parseEvent(body: string | Uint8Array): CasuloEvent {
  const raw = JSON.parse(typeof body === 'string' ? body : new TextDecoder().decode(body)) as CloudEvent;
  const { id, subject } = raw;
  return {
    id,
    type: typeOf(raw),
    subject,
    tenant: tenantOf(raw),
    time: new Date(raw.time),
    data: eventDataFromJson(raw.data),
    raw,
  };
}
