// Holds each request to the contract before it is sent. The encoder would drop a field that it does not know, coerce
// one of the wrong type, or fail as if the connection had.
import { type DescField, type DescMessage, type DescOneof, ScalarType } from '@bufbuild/protobuf';
import { toDuration } from '../shared/clock.js';
import { contract } from '../shared/descriptors.js';
import type { CallOptions, Stub } from '../shared/rpc/channel.js';
import type { Service } from '../shared/rpc/definition.js';
import { check, checkOptions, checkRequest, is, type Kind, kind } from './checks.js';

type Messages = AsyncIterable<unknown> | Iterable<unknown>;
type AnyCaller = (request: unknown, options?: CallOptions) => unknown;

const SCALARS: Partial<Record<ScalarType, Kind>> = {
  [ScalarType.STRING]: is.text,
  [ScalarType.BOOL]: is.boolean,
  [ScalarType.BYTES]: is.bytes,
  [ScalarType.UINT32]: is.between(0, 2 ** 32 - 1),
  [ScalarType.INT32]: is.between(-(2 ** 31), 2 ** 31 - 1),
  [ScalarType.SINT32]: is.between(-(2 ** 31), 2 ** 31 - 1),
  [ScalarType.UINT64]: is.wholeNumber,
  [ScalarType.INT64]: is.between(Number.MIN_SAFE_INTEGER, Number.MAX_SAFE_INTEGER),
};

/** The messages that the generated code gives another shape. */
const WELL_KNOWN: Record<string, Kind> = {
  'google.protobuf.Timestamp': is.date,
  'google.protobuf.FieldMask': is.listOf(is.text),
};

const iterable = kind(
  'an array or a stream of messages',
  (value) => Symbol.iterator in Object(value) || Symbol.asyncIterator in Object(value),
);

function fieldsOf(message: DescMessage): Record<string, Kind> {
  return Object.fromEntries(
    message.members.map((member) => [member.localName, member.kind === 'oneof' ? oneofKind(member) : kindOf(member)]),
  );
}

function kindOf(field: DescField): Kind {
  if (field.fieldKind === 'map' && /(labels|metadata|attributes)$/.test(field.name)) return is.labels;
  // Each other map of texts in the contract holds variables.
  if (field.fieldKind === 'map') return field.message ? is.mapOf(is.fields(fieldsOf(field.message))) : is.variables;
  const one = field.message
    ? (WELL_KNOWN[field.message.typeName] ?? is.fields(fieldsOf(field.message)))
    : field.enum
      ? is.oneOf(...field.enum.values.map(({ name }) => name))
      : (SCALARS[field.scalar] ?? is.number);
  return field.fieldKind === 'list' ? is.listOf(one) : one;
}

function oneofKind({ fields }: DescOneof): Kind {
  const $case = is.oneOf(...fields.map(({ localName }) => localName));
  const cases = new Map(fields.map((field) => [field.localName, is.fields({ $case, value: kindOf(field) })]));
  return (given, field) => {
    is.object(given, field);
    const { $case: chosen } = given as { $case: string };
    check(`${field}.$case`, chosen, $case);
    cases.get(chosen)?.(given, field);
  };
}

/** The contract's names for those of the fields that are given. */
export function maskOf(fields: object): string[] {
  return Object.entries(fields).flatMap(([name, value]) =>
    value === undefined || value === null ? [] : name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`),
  );
}

/** Unset stands for no limit. */
export function durationOf(limitMs: number | undefined): ReturnType<typeof toDuration> | undefined {
  const given = limitMs ?? Infinity;
  return given === Infinity ? undefined : toDuration(given);
}

export function checked<S extends Service>(service: S, stub: Stub<S>): Stub<S> {
  const callers = (contract.getService(service.fullName)?.methods ?? []).map(({ localName, name, input }) => {
    const { requestStream, responseStream } = service.methods[localName] ?? {};
    let kinds: Record<string, Kind> | undefined;
    const sound = (request: unknown): unknown => {
      checkRequest(name, request, (kinds ??= fieldsOf(input)));
      return request;
    };
    async function* each(messages: Messages): AsyncGenerator {
      for await (const message of messages) yield sound(message);
    }
    function call(request: unknown = {}, options: CallOptions = {}): unknown {
      checkOptions(`A call of ${name}`, options, { signal: is.signal, timeoutMs: is.milliseconds });
      if (requestStream) check(`The request of ${name}`, request, iterable);
      return (stub[localName] as AnyCaller)(requestStream ? each(request as Messages) : sound(request), options);
    }
    async function* stream(request: unknown, options?: CallOptions): AsyncGenerator {
      yield* call(request, options) as AsyncIterable<unknown>;
    }
    const ask = async (request: unknown, options?: CallOptions): Promise<unknown> => await call(request, options);
    return [localName, responseStream ? stream : ask];
  });
  return Object.fromEntries(callers) as Stub<S>;
}
