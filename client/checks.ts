// Types do not bind a caller in plain JavaScript, and a misspelt option that is ignored can mean an open network or no
// timeout. No message here repeats a value, which may be a secret.
import { CasuloError, quoted } from '../shared/errors.js';

/** Throws unless the value, which is neither undefined nor null, is fit for the field. */
export type Kind = (value: unknown, field: string) => void;

export function invalid(message: string): CasuloError {
  return new CasuloError('INVALID_ARGUMENT', message);
}

export function kind(words: string, fits: (value: unknown) => boolean): Kind {
  return (value, field) => {
    if (!fits(value)) throw invalid(`${field} must be ${words}.`);
  };
}

/** A Map, a Date or a promise keeps what it holds out of its fields. */
const isRecord = (value: unknown): value is Record<string, unknown> =>
  Object.prototype.toString.call(value) === '[object Object]';

const object = kind('an object with fields', isRecord);
const string = kind('a string', (value) => typeof value === 'string');
const list = kind('an array', Array.isArray);

function text(value: unknown, field: string): void {
  string(value, field);
  // UTF-8 has no way to write one, so different texts would arrive as the same.
  if (/\p{Surrogate}/u.test(value as string))
    throw invalid(`${field} is not well-formed text: it holds half of a surrogate pair.`);
}

function between(least: number, most: number): Kind {
  return kind(
    `a whole number from ${least} to ${most}`,
    (value) => Number.isInteger(value) && (value as number) >= least && (value as number) <= most,
  );
}

function checkFields(owner: string, prefix: string, given: object, kinds: Record<string, Kind>): void {
  for (const [name, value] of Object.entries(given)) {
    if (Object.hasOwn(kinds, name)) checkOptional(prefix + name, value, kinds[name] as Kind);
    else if (value !== undefined) {
      const known = Object.keys(kinds).join(', ') || 'none';
      throw invalid(`There is no field ${quoted(prefix + name)}. ${owner} takes ${known}.`);
    }
  }
}

/** A slip may have put NAME=value in a name's place. */
const entryOf = (field: string, name: string): string => `${field}.${name.replace(/=.*/s, '=…')}`;

export const is = {
  text,
  object,
  between,
  boolean: kind('true or false', (value) => typeof value === 'boolean'),
  number: kind('a number', Number.isFinite),
  wholeNumber: between(0, Number.MAX_SAFE_INTEGER),
  milliseconds: kind(
    'a number of milliseconds, not below 0',
    (value) => typeof value === 'number' && ((value >= 0 && value <= Number.MAX_SAFE_INTEGER) || value === Infinity),
  ),
  bytes: kind('a Buffer or a Uint8Array', (value) => value instanceof Uint8Array),
  stringOrBytes: kind('a string or bytes', (value) => typeof value === 'string' || value instanceof Uint8Array),
  date: kind('a Date', (value) => value instanceof Date && !Number.isNaN(value.getTime())),
  signal: kind('an AbortSignal', (value) => typeof (value as AbortSignal).addEventListener === 'function'),
  callback: kind('a function', (value) => typeof value === 'function'),

  oneOf: (...values: string[]): Kind =>
    kind(`one of ${values.join(', ')}`, (value) => values.includes(value as string)),

  listOf:
    (each: Kind): Kind =>
    (value, field) => {
      list(value, field);
      for (const [at, item] of (value as unknown[]).entries()) check(`${field}[${at}]`, item, each);
    },

  mapOf:
    (each: Kind): Kind =>
    (value, field) => {
      object(value, field);
      for (const [name, item] of Object.entries(value as object)) {
        text(name, `A name in ${field}`);
        check(entryOf(field, name), item, each);
      }
    },

  fields:
    (kinds: Record<string, Kind>): Kind =>
    (value, field) => {
      object(value, field);
      checkFields(field, `${field}.`, value as object, kinds);
    },

  user: kind("'user' or 'root'", (value) => value === 'user' || value === 'root'),

  /** The encoder would drop one that is undefined or named __proto__, and a filter would then match too much. */
  labels: (value: unknown, field: string): void => {
    is.mapOf(text)(value, field);
    if (Object.hasOwn(value as object, '__proto__')) throw invalid(`${field} cannot have the name __proto__.`);
  },

  /** As in Node's own `env`, a number or a boolean stands for its text. */
  variables: (value: unknown, field: string): void => {
    object(value, field);
    for (const [name, each] of Object.entries(value as object)) {
      text(name, `A name in ${field}`);
      if (each !== undefined && typeof each !== 'boolean' && !Number.isFinite(each)) text(each, entryOf(field, name));
    }
  },
} satisfies Record<string, Kind | ((...parameters: never[]) => Kind)>;

export function check(field: string, value: unknown, wanted: Kind): void {
  if (value === undefined || value === null) throw invalid(`${field} is missing.`);
  wanted(value, field);
}

export function checkOptional(field: string, value: unknown, wanted: Kind): void {
  if (value !== undefined && value !== null) wanted(value, field);
}

/** `kinds` must name every option of the type, so a new one cannot be forgotten. */
export function checkOptions<Options extends object>(
  call: string,
  options: Options,
  kinds: NoInfer<Record<keyof Options, Kind>>,
): void {
  object(options, `The options of ${call}`);
  checkFields(call, '', options, kinds);
}

export function checkRequest(method: string, request: unknown, kinds: Record<string, Kind>): void {
  object(request, `The request of ${method}`);
  checkFields(method, '', request as object, kinds);
}
