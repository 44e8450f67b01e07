import type { Connection } from '../shared/connection.js';
import { is } from './checks.js';

const FIELDS = [
  'address',
  'token',
  'tls',
  'httpUrl',
  'dockerHost',
  'natsUrl',
  'natsToken',
  'natsCredsFile',
  'natsTls',
] satisfies (keyof Connection)[];

/** A program may pass on the whole of connection.json. This leaves out its fields that are not among `own`. */
export function withoutOthers<Options extends object>(options: Options, own: object): Options {
  is.object(options, 'The options');
  const isOthers = (name: string): boolean => FIELDS.some((field) => field === name) && !(name in own);
  return Object.fromEntries(Object.entries(options).filter(([name]) => !isOthers(name))) as Options;
}
