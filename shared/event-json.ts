// ts-proto's own JSON writes a Duration as an object, which other languages' proto3 JSON parsers refuse.
import {
  createFileRegistry,
  type DescMessage,
  fromBinary,
  fromJson,
  type JsonValue,
  toBinary,
  toJson,
} from '@bufbuild/protobuf';
import { FileDescriptorSetSchema } from '@bufbuild/protobuf/wkt';
import { EventData } from './api.js';
import { EVENT_DESCRIPTORS } from './generated/event-descriptors.js';

const descriptors = fromBinary(FileDescriptorSetSchema, Buffer.from(EVENT_DESCRIPTORS, 'base64'));
const schema = createFileRegistry(descriptors).getMessage('casulo.v1.EventData') as DescMessage;

export function eventDataToJson(data: Partial<EventData>): unknown {
  return toJson(schema, fromBinary(schema, EventData.encode(EventData.fromPartial(data)).finish()));
}

export function eventDataFromJson(json: unknown): EventData {
  return EventData.decode(toBinary(schema, fromJson(schema, json as JsonValue, { ignoreUnknownFields: true })));
}
