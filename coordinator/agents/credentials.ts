// What an agent's or a conversation's credentials may be. No message here repeats a value.
import type { Agent, Credential } from '../../shared/api.js';
import { CasuloError, quoted } from '../../shared/errors.js';
import { formatHost } from '../../shared/hosts.js';
import { LIMITS } from '../../shared/limits.js';
import { parseHost } from '../../shared/network.js';
import { checkEnv, invalid } from '../checks.js';

export type Credentials = Agent['credentials'];

export const AUTHORIZATION = 'authorization';
/** These say where a request goes and how it is framed. */
const OWN_HEADERS =
  /^(host|connection|keep-alive|upgrade|expect|te|trailer|transfer-encoding|content-length|accept-encoding)$/;

export const headerOf = ({ header }: Credential): string => header.toLowerCase() || AUTHORIZATION;

export function withoutValues(credentials: Credentials): Credentials {
  return Object.fromEntries(Object.entries(credentials).map(([name, each]) => [name, { ...each, value: '' }]));
}

/**
 * The given credentials, tidied, with what each leaves out taken from the present one of its name. `inherited` gives only
 * hosts and headers, and never a value. Throws unless they are valid.
 */
export function completed(given: Credentials, present: Credentials, inherited: Credentials = {}): Credentials {
  checkNames('credentials', Object.keys(given));
  const whole = Object.entries(given).map(([name, credential]): [string, Credential] => {
    const [before, like] = [own(present, name), own(present, name) ?? own(inherited, name)];
    const { hosts: written, header } =
      credential.hosts.length > 0 || !like
        ? credential
        : { hosts: like.hosts, header: credential.header || like.header };
    if (written.length === 0) throw invalid(`The credential ${name} has no hosts. Name those that are to get it.`);
    if (written.length > LIMITS.credentials.hosts)
      throw invalid(
        `The credential ${name} has ${written.length} hosts, and the limit is ${LIMITS.credentials.hosts}.`,
      );
    const hosts = [...new Set(written.map((host) => checkHost(name, host)))];
    const tidied = { value: credential.value.trim(), hosts, header: checkHeader(name, header.trim()) };
    // Otherwise whoever may change an agent could have its key sent to a host of their own.
    const narrower =
      before && headerOf(before) === headerOf(tidied) && hosts.every((host) => before.hosts.includes(host));
    if (!tidied.value && narrower) return [name, { ...tidied, value: before.value }];
    if (!tidied.value && before)
      throw invalid(`The credential ${name} gets a new host or header, so give its value again.`);
    checkValue(name, tidied.value);
    return [name, tidied];
  });
  return Object.fromEntries(whole);
}

export function checkNames(field: string, names: string[]): void {
  checkEnv(field, Object.fromEntries(names.map((name) => [name, ''])));
}

/** For all of an agent's, or all of one conversation's. */
export function checkTogether(credentials: Credentials, { env, secretEnv }: Agent): void {
  const { count, allHosts } = LIMITS.credentials;
  const names = Object.keys(credentials);
  const hosts = new Set(Object.values(credentials).flatMap((each) => each.hosts));
  if (names.length > count) throw invalid(`There would be ${names.length} credentials, and the limit is ${count}.`);
  if (hosts.size > allHosts)
    throw invalid(`The credentials would have ${hosts.size} hosts, and the limit is ${allHosts}.`);
  const twice = names.find((name) => Object.hasOwn(env, name) || Object.hasOwn(secretEnv, name));
  if (twice)
    throw invalid(
      `${twice} would be both a credential and in the agent's ${Object.hasOwn(env, twice) ? 'env' : 'secret_env'}. Remove it from one.`,
    );
}

/** A conversation's own credentials, once these have been added. */
export function withConversations(present: Credentials = {}, given: Credentials, agent: Agent): Credentials {
  if (Object.keys(given).length === 0) return present;
  if (agent.sharedEnvironment)
    throw new CasuloError(
      'SHARED_ENVIRONMENT',
      'A conversation on a shared computer cannot have credentials of its own, since the others could use them. Give them to the agent.',
    );
  const all = { ...present, ...completed(given, present, agent.credentials) };
  checkTogether(all, agent);
  return all;
}

const own = (credentials: Credentials, name: string): Credential | undefined =>
  Object.hasOwn(credentials, name) ? credentials[name] : undefined;

function checkHost(name: string, text: string): string {
  const host = parseHost(text, `the hosts of ${name}`);
  // Programs refuse a certificate for a whole top-level domain.
  if (host.below && !host.name.includes('.'))
    throw invalid(`${quoted(text)} in the hosts of ${name} is too wide. Give at least two labels after the *.`);
  return formatHost(host);
}

function checkHeader(name: string, header: string): string {
  if (!/^[\w-]{0,128}$/.test(header))
    throw invalid(`The header of ${name} must be only a header's name, such as x-api-key.`);
  if (OWN_HEADERS.test(header.toLowerCase())) throw invalid(`The header of ${name} cannot be ${header}.`);
  return header;
}

function checkValue(name: string, value: string): void {
  const { leastBytes, mostBytes } = LIMITS.credentials;
  if (!value) throw invalid(`The credential ${name} has no value.`);
  if (!/^[ -~]+$/.test(value))
    throw invalid(`The value of ${name} has a line break, or a character that is not ASCII, which no header can hold.`);
  // A short one would also be masked wherever an answer has those letters by chance.
  if (value.length < leastBytes || value.length > mostBytes)
    throw invalid(
      `The value of ${name} has ${value.length} characters. It must have from ${leastBytes} to ${mostBytes}.`,
    );
}
