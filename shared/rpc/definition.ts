// The shape of ts-proto's service definitions, and the types that follow from one.

interface Codec<Whole = unknown, Given = never> {
  encode(message: Whole): { finish(): Uint8Array };
  decode(bytes: Uint8Array): Whole;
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

export function encode(codec: Codec, message: unknown): Buffer {
  const bytes = codec.encode(codec.fromPartial(message as never)).finish();
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength);
}
