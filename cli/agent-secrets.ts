// The fields of an agent's file that hold secrets. No message here repeats one.
import { z } from 'zod';
import { checkTogether, completed, type Credentials } from '../coordinator/agents/credentials.js';
import type { Agent, Credential } from '../shared/api.js';
import { messageOf, quoted } from '../shared/errors.js';
import { LIMITS } from '../shared/limits.js';
import { parseHost } from '../shared/network.js';
import * as values from './values.js';

export const text = z.string('Give one value.').regex(/^\P{Surrogate}*$/u, 'It holds half of a surrogate pair.');
const PAIRS = 'Give NAME: value, one to a line.';
export const variables = z.record(z.string(), text, PAIRS);
const fields = z.record(z.string(), z.unknown(), PAIRS);

const NAME = /^[A-Za-z_]\w{0,255}$/;
const CREDENTIAL_FIELDS = ['value', 'from_env', 'hosts', 'header'];
const EXAMPLE = 'NAME: { from_env: NAME, hosts: [api.example.com] }';

export const loosely = (name: string): string => name.toLowerCase().replace(/[-_]/g, '');

/** Any other word among the secrets may be a value, or a piece of one, that a slip has put in a name's place. */
export const isSafeToShow = (name: string): boolean => /^[A-Z_][A-Z\d_]{0,63}$/.test(name);

function variable(name: string, otherwise: string): string {
  if (process.env[name] !== undefined) return process.env[name];
  throw new Error(`The variable ${isSafeToShow(name) ? quoted(name) : otherwise} is not set here.`);
}

export function readSecrets(value: unknown): Record<string, string> {
  if (Array.isArray(value)) {
    const names = z.array(text).parse(value);
    return Object.fromEntries(names.map((name, at) => [name, variable(name, `that entry ${at + 1} names`)]));
  }
  for (const [at, [name, each]] of Object.entries(fields.parse(value)).entries()) {
    if (!isSafeToShow(name) && !(NAME.test(name) && text.safeParse(each).success))
      throw new Error(`Entry ${at + 1} is not NAME: value. Put quotes around a value that holds marks.`);
  }
  return variables.parse(value);
}

/** For checks that want a value where only the coordinator has one. */
export function withSomeValues(credentials: Credentials): Credentials {
  const some = 'x'.repeat(LIMITS.credentials.leastBytes);
  return Object.fromEntries(
    Object.entries(credentials).map(([name, each]) => [name, { ...each, value: each.value || some }]),
  );
}

/** One with an empty value is to keep its present one. */
export function readCredentials(value: unknown, agent: Agent): Credentials {
  const given = fields.safeParse(value).data;
  if (!given) throw new Error(`Give one to a line, as in "${EXAMPLE}".`);
  const read = Object.entries(given).map(([name, each], at): [string, Credential] => {
    try {
      if (!NAME.test(name)) throw new Error('Its name must be that of a variable: letters, digits and _.');
      return [name, readCredential(name, each)];
    } catch (error) {
      throw new Error(`${isSafeToShow(name) ? name : `Entry ${at + 1}`}: ${messageOf(error)}`, { cause: error });
    }
  });
  const credentials = Object.fromEntries(read);
  checkTogether(completed(withSomeValues(credentials), {}), agent);
  return credentials;
}

function readCredential(name: string, value: unknown): Credential {
  const typed = fields.safeParse(value).data;
  if (!typed) throw new Error(`A credential is a set of fields, as in "${EXAMPLE}".`);
  const given = new Map<string, unknown>();
  for (const [key, each] of Object.entries(typed)) {
    const field = CREDENTIAL_FIELDS.find((known) => loosely(known) === loosely(key));
    if (!field)
      throw new Error(
        `It has a field that is none of ${CREDENTIAL_FIELDS.join(', ')}. Put quotes around a value that holds marks, and brackets around several hosts.`,
      );
    if (given.has(field)) throw new Error(`${field} is given twice.`);
    // Every scalar was read as text.
    given.set(field, each === null || (typeof each === 'string' && /^(~|null)$/i.test(each)) ? '' : each);
  }
  const textOf = (field: string): string | undefined => {
    const { success, data } = text.optional().safeParse(given.get(field));
    if (!success) throw new Error(`${field} must be one text. Put quotes around one that holds marks.`);
    return data?.trim();
  };
  const hosts = readHosts(given.get('hosts'));
  return { value: readValue(name, textOf('value'), textOf('from_env')), hosts, header: textOf('header') ?? '' };
}

function readValue(name: string, written: string | undefined, fromEnv: string | undefined): string {
  if (written !== undefined && fromEnv !== undefined) throw new Error('Give value or from_env, not both.');
  if (written === '' || fromEnv === '')
    throw new Error(`${written === '' ? 'value' : 'from_env'} is empty. To keep the present value, leave it out.`);
  if (/^\$(\{.*\}|\(.*\)|[A-Z_][A-Z\d_]*)$/s.test(written ?? ''))
    throw new Error('No variable is expanded in value. To take it from one, write "from_env: NAME" instead.');
  if (fromEnv === undefined) return written ?? '';
  if (!NAME.test(fromEnv)) throw new Error("from_env must be only a variable's name, with no $.");
  const found = variable(/^true$/i.test(fromEnv) ? name : fromEnv, 'that from_env names').trim();
  if (!found) throw new Error('The variable that from_env names is empty here.');
  return found;
}

function readHosts(value: unknown): string[] {
  const hosts = typeof value === 'string' && value ? values.list(value) : z.array(text).safeParse(value).data;
  if (!hosts?.length) throw new Error('Name the hosts that are to get it, as in "hosts: [api.example.com]".');
  for (const [at, host] of hosts.entries()) {
    try {
      parseHost(host, 'hosts');
    } catch (error) {
      throw new Error(messageOf(error).replace(/^.* in hosts /s, `Entry ${at + 1} in hosts `), { cause: error });
    }
  }
  return hosts;
}
