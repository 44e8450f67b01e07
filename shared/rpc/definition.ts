// The shape of ts-proto's service definitions, and the types that follow from one.
import { type BinaryReader, BinaryWriter } from '@bufbuild/protobuf/wire';
import { CHUNK_BYTES } from '../limits.js';
import { decodeStrictly } from '../strict-text.js';

interface Codec<Whole = unknown, Given = never> {
  encode(message: Whole, writer?: BinaryWriter): BinaryWriter;
  decode(bytes: Uint8Array | BinaryReader): Whole;
  fromPartial(message: Given): Whole;
}

export interface Method {
  name: string;
  requestType: Codec;
  requestStream: boolean;
  responseType: Codec;
  responseStream: boolean;
}

export interface Service {
  fullName: string;
  methods: Record<string, Method>;
}

/** A message as it is read. */
export type Whole<C extends Codec> = ReturnType<C['decode']>;
/** A message as it is written: any field may be left out. */
export type Given<C extends Codec> = Parameters<C['fromPartial']>[0];

export function pathOf(service: Service, method: Method): string {
  return `/${service.fullName}/${method.name}`;
}

/** A writer keeps its buffer. A new one for each chunk of output would more than double the garbage. */
let spareWriter: BinaryWriter | undefined;

/**
 * Output or a part of a file that is passed on as it came need not be written out again. Nobody changes so large a
 * message, or uses it once it has been passed on, which may free its bytes.
 */
const arrivals = new WeakMap<object, { codec: Codec; bytes: Buffer }>();

export function decodeMessage(codec: Codec, bytes: Buffer): unknown {
  const message = decodeStrictly(codec, bytes);
  if (bytes.length >= CHUNK_BYTES / 8) arrivals.set(message as object, { codec, bytes });
  return message;
}

export function encode(codec: Codec, message: unknown): Buffer {
  const arrival = arrivals.get(message as object);
  if (arrival?.codec === codec) return arrival.bytes;
  const writer = spareWriter ?? new BinaryWriter();
  // One that throws halfway is not used again.
  spareWriter = undefined;
  const bytes = codec.encode(codec.fromPartial(message as never), writer).finish();
  if (bytes.length <= 2 * CHUNK_BYTES) spareWriter = writer;
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength);
}

export async function* encodeAll(
  codec: Codec,
  messages: AsyncIterable<unknown> | Iterable<unknown>,
): AsyncGenerator<Buffer> {
  for await (const message of messages) yield encode(codec, message);
}
